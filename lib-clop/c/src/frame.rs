//! Reading the frames of `assemble`.

use std::ops::Range;
use std::ptr;

use clop::Frame;
use clop_ffi::{Failure, Result, SizeTagged};

/// A record from the `assemble` stage: an array of equal slots, and which of them came. If the
/// stage places payloads by offset, with `at`, each byte is a slot. After an `array` stage, slots
/// and holes still describe the frame as it was sent.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_frame {
    struct_size: usize,
    /// The low 64 bits of its key.
    key: u64,
    /// All slots, back to back, with zeros where nothing came; or what `array` has made of them.
    /// The record starts with this.
    array: *const u8,
    /// The number of slots.
    slots: usize,
    /// The bytes in a slot.
    size: usize,
    /// Inside the record. Slot n came if `mask[n / 8] >> n % 8 & 1`. Null if the frame was placed
    /// by offset: see clop_read_holes.
    mask: *const u8,
    /// How many slots did not come.
    missing: usize,
    /// The length of `array`.
    bytes: usize,
    /// Bit n is set if column n came.
    known_columns: u64,
    /// The value of each `column`, in the order of the options: see clop_get_format.
    columns: [u64; 16],
}

impl SizeTagged for clop_frame {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, bytes);
}

impl From<Frame<'_>> for clop_frame {
    fn from(frame: Frame<'_>) -> Self {
        let (mut known_columns, mut columns) = (0, [0; _]);
        for (number, (value, column)) in frame.columns().zip(&mut columns).enumerate() {
            known_columns |= u64::from(value.is_some()) << number;
            *column = value.unwrap_or(0);
        }
        Self {
            struct_size: size_of::<Self>(),
            key: frame.key(),
            array: frame.array().as_ptr(),
            slots: frame.slots(),
            size: frame.size(),
            mask: if frame.mask().is_empty() { ptr::null() } else { frame.mask().as_ptr() },
            missing: frame.missing(),
            bytes: frame.array().len(),
            known_columns,
            columns,
        }
    }
}

/// A stretch of a frame's bytes that did not come.
#[repr(C)]
pub struct clop_hole {
    /// Its first byte.
    start: usize,
    /// The byte after its last.
    end: usize,
}

impl From<Range<usize>> for clop_hole {
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end }
    }
}

pub(crate) fn parse(record: &[u8]) -> Result<Frame<'_>> {
    Frame::parse(record).ok_or_else(|| {
        Failure::argument("the record is not a frame, or is cut off: check `--stage`")
    })
}
