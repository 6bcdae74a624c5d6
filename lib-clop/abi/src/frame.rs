//! What follows the array in a frame of `assemble`. Users read these bytes too, so they never change.
//!
//! ```text
//! | array | zeros, to a multiple of 8 | mask or holes | columns | Extension | Trailer |
//! ```
//!
//! A frame has columns and an extension only if it needs them.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The most columns of a frame.
pub const MAX_COLUMNS: usize = 16;
/// The most bytes of a frame beside its array, and its mask or holes.
pub const MAX_OVERHEAD: usize = 7 + 8 * MAX_COLUMNS + size_of::<(Extension, Trailer)>();

const SLOTS: [u8; 2] = *b"AS";
const OFFSETS: [u8; 2] = *b"AO";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Trailer {
    key: U64,
    /// The number of slots and their size, or the number of bytes and of holes.
    counts: [U32; 2],
    missing: U32,
    /// The bytes after the mask or holes. Later fields would go before the columns, and raise it.
    length: U16,
    magic: [u8; 2],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Extension {
    array: U32,
    columns: U16,
    known: U16,
}

/// A stretch of a frame that did not come.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Hole {
    /// Its first byte.
    pub start: U32,
    /// The byte after its last.
    pub end: U32,
}

/// How a frame was sent, and what came of it.
#[derive(Clone, Copy, Debug)]
pub enum Placement<'a> {
    /// By `slot`.
    Slots {
        /// The number of slots.
        slots: u32,
        /// The bytes in each.
        size: u32,
        /// Slot `n` came if bit `n % 8` of byte `n / 8` is set. Its length is a multiple of 8.
        mask: &'a [u8],
    },
    /// By `at`.
    Offsets {
        /// The frame's length.
        bytes: u32,
        /// In rising order.
        holes: &'a [Hole],
    },
}

impl Placement<'_> {
    /// The frame's length as it was sent.
    pub fn bytes(&self) -> usize {
        match *self {
            Self::Slots { slots, size, .. } => slots as usize * size as usize,
            Self::Offsets { bytes, .. } => bytes as usize,
        }
    }
}

/// The header values that travel with a frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Columns<'a> {
    /// At most [`MAX_COLUMNS`].
    pub values: &'a [U64],
    /// Bit `n` is set if value `n` is known. The others are zero.
    pub known: u16,
}

/// All of a frame but its array.
#[derive(Clone, Copy, Debug)]
pub struct Ending<'a> {
    /// The low 64 bits of its key.
    pub key: u64,
    /// The length of its array, which `array` may have changed.
    pub array: usize,
    /// What came.
    pub placement: Placement<'a>,
    /// The slots or bytes that did not come.
    pub missing: u32,
    /// Its header values.
    pub columns: Columns<'a>,
}

impl<'a> Ending<'a> {
    /// Reads the last bytes, `tail`, of a record of this `length`. `None` if that is no frame.
    pub fn parse(tail: &'a [u8], length: usize) -> Option<Self> {
        let (tail, trailer) = Trailer::ref_from_suffix(tail).ok()?;
        let extra = usize::from(trailer.length.get()).checked_sub(size_of::<Trailer>())?;
        let (tail, extra) = tail.split_at(tail.len().checked_sub(extra)?);
        let (placement, table) = match (trailer.magic, trailer.counts.map(U32::get)) {
            (SLOTS, [slots, size]) => {
                let mask = &tail[tail.len().checked_sub(slots.div_ceil(64) as usize * 8)?..];
                (Placement::Slots { slots, size, mask }, mask.len())
            }
            (OFFSETS, [bytes, holes]) => {
                let (_, holes) = <[Hole]>::ref_from_suffix_with_elems(tail, holes as usize).ok()?;
                let edges = holes.iter().flat_map(|hole| [hole.start.get(), hole.end.get()]);
                let placement = Placement::Offsets { bytes, holes };
                edges.chain([bytes]).is_sorted().then_some((placement, size_of_val(holes)))?
            }
            _ => return None,
        };
        let (array, columns) = if extra.is_empty() {
            (placement.bytes(), Columns::default())
        } else {
            extension(extra)?
        };
        let ending = table + usize::from(trailer.length.get());
        (array.checked_next_multiple_of(8)? == length.checked_sub(ending)?).then(|| Self {
            key: trailer.key.get(),
            array,
            placement,
            missing: trailer.missing.get(),
            columns,
        })
    }

    /// Appends all that follows the array.
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let (magic, counts, table) = match self.placement {
            Placement::Slots { slots, size, mask } => (SLOTS, [slots, size], mask),
            Placement::Offsets { bytes, holes } => {
                (OFFSETS, [bytes, holes.len() as u32], holes.as_bytes())
            }
        };
        bytes.extend_from_slice(&[0; 8][..self.array.next_multiple_of(8) - self.array]);
        bytes.extend_from_slice(table);
        let (after_table, Columns { values, known }) = (bytes.len(), self.columns);
        if !values.is_empty() || self.array != self.placement.bytes() {
            let (array, columns) = ((self.array as u32).into(), (values.len() as u16).into());
            bytes.extend_from_slice(values.as_bytes());
            bytes.extend_from_slice(Extension { array, columns, known: known.into() }.as_bytes());
        }
        let trailer = Trailer {
            key: self.key.into(),
            counts: counts.map(U32::new),
            missing: self.missing.into(),
            length: ((bytes.len() - after_table + size_of::<Trailer>()) as u16).into(),
            magic,
        };
        bytes.extend_from_slice(trailer.as_bytes());
    }
}

/// The array's length and the columns, from the bytes between the mask or holes and the trailer.
fn extension(bytes: &[u8]) -> Option<(usize, Columns<'_>)> {
    let (bytes, Extension { array, columns, known }) = Extension::ref_from_suffix(bytes).ok()?;
    let count = Some(usize::from(columns.get())).filter(|&count| count <= MAX_COLUMNS)?;
    let (_, values) = <[U64]>::ref_from_suffix_with_elems(bytes, count).ok()?;
    Some((array.get() as usize, Columns { values, known: known.get() }))
}

/// The length of a frame without an extension, whose mask or holes take `table` bytes.
pub const fn plain_length(array: usize, table: usize) -> usize {
    array.next_multiple_of(8) + table + size_of::<Trailer>()
}

/// The bytes that so many columns add to a frame.
pub const fn columns_length(count: usize) -> usize {
    if count == 0 { 0 } else { 8 * count + size_of::<Extension>() }
}
