//! Reading the frames of `assemble`.

use std::iter;
use std::ops::Range;

use clop_abi::frame::{Columns, Ending, Hole, Placement};

/// A record from the `assemble` stage: an array of equal slots, and which of them came.
///
/// If the stage places payloads by offset, with `at`, each byte is a slot. After an `array` stage,
/// slots and holes still describe the frame as it was sent: see [`Array`](crate::Array).
///
/// ```
/// # fn show(record: &[u8]) -> Option<()> {
/// let frame = clop::Frame::parse(record)?;
/// println!("frame {} has {} bytes", frame.key(), frame.array().len());
/// for hole in frame.holes() {
///     println!("bytes {hole:?} did not come");
/// }
/// # Some(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    key: u64,
    array: &'a [u8],
    slots: usize,
    size: usize,
    missing: usize,
    /// A frame has either a mask or a list of holes. The other is empty.
    mask: &'a [u8],
    holes: &'a [Hole],
    columns: Columns<'a>,
}

impl<'a> Frame<'a> {
    /// Checks the trailer. `None` if the record is not a frame, or is cut off.
    pub fn parse(record: &'a [u8]) -> Option<Self> {
        let Ending { key, array, placement, missing, columns } =
            Ending::parse(record, record.len())?;
        let (slots, size, mask, holes) = match placement {
            Placement::Slots { slots, size, mask } => {
                (slots, size, &mask[..slots.div_ceil(8) as usize], &[][..])
            }
            Placement::Offsets { bytes, holes } => (bytes, 1, &[][..], holes),
        };
        let [slots, size, missing] = [slots, size, missing].map(|count| count as usize);
        Some(Self { key, array: &record[..array], slots, size, missing, mask, holes, columns })
    }

    /// The low 64 bits of its key.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The bytes in a slot.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many slots did not come.
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// All slots, back to back, with zeros where nothing came; or what `array` has made of them.
    /// The record starts with this.
    pub fn array(&self) -> &'a [u8] {
        self.array
    }

    /// A bit for each slot: bit `n % 8` of byte `n / 8` is set if slot `n` came. It is empty for a
    /// frame that was placed by offset.
    pub fn mask(&self) -> &'a [u8] {
        self.mask
    }

    /// The value of each `column`, in the order of the options. `None` if it did not come.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = Option<u64>> + use<'a> {
        let Columns { values, known } = self.columns;
        values.iter().enumerate().map(move |(n, value)| (known >> n & 1 == 1).then(|| value.get()))
    }

    /// The bytes of a slot, if it came. They are of use unless `array` has unpacked or turned them.
    pub fn slot(&self, number: usize) -> Option<&'a [u8]> {
        let came = number < self.slots && self.came(number);
        let rest = came.then(|| self.array.get(number * self.size..))??;
        Some(&rest[..rest.len().min(self.size)])
    }

    /// The stretches of the frame's bytes that did not come, in rising order.
    pub fn holes(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let (frame, mut masked) = (*self, 0..if self.mask.is_empty() { 0 } else { self.slots });
        let from_mask = iter::from_fn(move || {
            let start = masked.find(|&slot| !frame.came(slot))?;
            let end = masked.find(|&slot| frame.came(slot)).unwrap_or(frame.slots);
            Some(start * frame.size..end * frame.size)
        });
        self.holes.iter().map(range).chain(from_mask)
    }

    fn came(&self, slot: usize) -> bool {
        if let Some(byte) = self.mask.get(slot / 8) {
            return byte >> (slot % 8) & 1 == 1;
        }
        let next = self.holes.partition_point(|hole| range(hole).end <= slot);
        self.holes.get(next).is_none_or(|hole| slot < range(hole).start)
    }
}

fn range(hole: &Hole) -> Range<usize> {
    hole.start.get() as usize..hole.end.get() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frame 7, with nine slots of two bytes, of which the first and the last came.
    fn record(later_fields: &[u8]) -> Vec<u8> {
        let array = [&b"ab"[..], &[0; 14], b"yz", &[0; 6]].concat();
        let counts = [9_u32, 2, 7].map(u32::to_le_bytes).concat();
        let end = [24 + later_fields.len() as u8, 0, b'A', b'S'];
        [&array[..], &0x101_u64.to_le_bytes(), later_fields, &7_u64.to_le_bytes(), &counts, &end]
            .concat()
    }

    #[test]
    fn a_frame_reads_the_same_when_its_trailer_has_grown() {
        let extension = [18, 0, 0, 0, 0, 0, 0, 0];
        for record in [record(&[]), record(&[[0xff; 8], extension].concat())] {
            let frame = Frame::parse(&record).unwrap();
            assert_eq!((frame.key(), frame.slots(), frame.size(), frame.missing()), (7, 9, 2, 7));
            assert_eq!((frame.array(), frame.mask()), (&record[..18], &[1, 1][..]));
            let slots = [0, 1, 8, 9, usize::MAX].map(|number| frame.slot(number));
            assert_eq!(slots, [Some(&b"ab"[..]), None, Some(b"yz"), None, None]);
            assert!(frame.holes().eq(iter::once(2..16)));
        }
    }

    /// Frame 7, of ten bytes, as `at` places them.
    fn placed_by_offset(edges: [u32; 4]) -> Vec<u8> {
        let (holes, counts) = (edges.map(u32::to_le_bytes), [10_u32, 2, 6].map(u32::to_le_bytes));
        let (array, key) = (b"ab\0\0\0yz\0\0\0\0\0\0\0\0\0", 7_u64.to_le_bytes());
        [&array[..], &holes.concat(), &key, &counts.concat(), b"\x18\0AO"].concat()
    }

    #[test]
    fn a_frame_placed_by_offset_has_slots_of_one_byte() {
        let record = placed_by_offset([2, 5, 7, 10]);
        let frame = Frame::parse(&record).unwrap();
        assert_eq!((frame.key(), frame.slots(), frame.size(), frame.missing()), (7, 10, 1, 6));
        assert_eq!((frame.array(), frame.mask()), (&record[..10], &[][..]));
        assert!(frame.holes().eq([2..5, 7..10]));
        assert!((0..12).filter_map(|number| frame.slot(number)).flatten().eq(b"abyz"));
    }

    #[test]
    fn holes_out_of_order_or_beyond_the_frame_are_refused() {
        for edges in [[5, 2, 7, 10], [7, 10, 2, 5], [2, 8, 7, 10], [2, 5, 7, 11]] {
            assert!(Frame::parse(&placed_by_offset(edges)).is_none(), "{edges:?}");
        }
    }

    /// The bytes are as version 0.1.0 of the card wrote them.
    #[test]
    fn a_stored_frame_of_slots_still_reads() {
        let stored = b"\0\0\0\0\0\0\0\0\x07\x02\0\xff\0\0\0\0\x04\0\0\0\0\0\0\0\
                       \x07\0\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0\x02\0\0\0\x18\0AS";
        let frame = Frame::parse(stored).unwrap();
        assert_eq!((frame.key(), frame.slots(), frame.missing()), (7, 3, 2));
        assert_eq!([1, 2].map(|number| frame.slot(number)), [None, Some(&[7, 2, 0, 0xff][..])]);
    }

    #[test]
    fn a_cut_or_damaged_record_is_no_frame() {
        for whole in [record(&[]), placed_by_offset([2, 5, 7, 10])] {
            for cut in 1..whole.len() {
                assert!(Frame::parse(&whole[cut..]).or(Frame::parse(&whole[..cut])).is_none());
            }
            // The two counts that give the record's length, both at once, `length`, and the magic.
            for field in [40..44, 44..48, 40..48, 52..54, 54..56] {
                for byte in [0, 0xff] {
                    let mut damaged = whole.clone();
                    damaged[field.clone()].fill(byte);
                    assert!(Frame::parse(&damaged).is_none(), "{field:?} {byte}");
                }
            }
        }
    }
}
