//! Records and frames, saved as NumPy arrays.

use clop::{Array, Dtype, Format, Frame};

use super::npy::{self, Row};
use crate::error::Result;

/// The `.npy` files. Each gets a row for each record, so that their rows correspond.
pub struct Arrays {
    pub data: Option<npy::Array>,
    pub mask: Option<npy::Array>,
    pub keys: Option<npy::Array>,
    /// Records that are in none of the files, since one had no place for them.
    pub left_out: u64,
    /// Slots that did not come, and are zeros in `data`.
    pub holes: usize,
}

impl Arrays {
    pub fn files(&mut self) -> impl Iterator<Item = &mut npy::Array> {
        [&mut self.data, &mut self.mask, &mut self.keys].into_iter().flatten()
    }

    pub fn write(&mut self, format: &Format, record: &[u8]) -> Result<()> {
        let Self { data, mask, keys, left_out, holes } = self;
        let (array, frame) = read(format, record);
        let present = frame.filter(|_| mask.is_some()).map(|frame| slots_present(&frame));
        let key = frame.map(|frame| frame.key().to_le_bytes());
        let present =
            present.as_ref().map(|bytes| Row { element: "|b1", shape: vec![bytes.len()], bytes });
        let key = key.as_ref().map(|bytes| Row { element: "<u8", shape: Vec::new(), bytes });
        let rows = [(data, Some(array)), (mask, present), (keys, key)];
        let fits = rows.iter().all(|(file, row)| {
            file.iter().all(|own| row.as_ref().is_some_and(|row| own.takes(row)))
        });
        if !fits {
            *left_out += 1;
            return Ok(());
        }
        *holes += frame.map_or(0, |frame| frame.missing());
        let mut wanted = rows.into_iter().filter_map(|(file, row)| file.as_mut().zip(row));
        wanted.try_for_each(|(file, row)| file.append(row))
    }
}

/// A record's array, and its frame if it is one.
fn read<'a>(format: &'a Format, record: &'a [u8]) -> (Row<'a>, Option<Frame<'a>>) {
    if let Some(array) = Array::new(format, record).filter(|_| format.bits.is_some()) {
        let (element, shape) = (array.dtype().descr(), array.shape().collect());
        return (Row { element, shape, bytes: array.bytes() }, array.frame());
    }
    // A plug-in may pass frames on without saying so.
    let frame = Frame::parse(record).filter(|own| own.array().len() == own.slots() * own.size());
    let bytes = frame.map_or(record, |frame| frame.array());
    // A frame that was placed by offset has no mask, and is flat.
    let by_slot = frame.filter(|frame| !frame.mask().is_empty());
    let shape = by_slot.map_or(vec![bytes.len()], |frame| vec![frame.slots(), frame.size()]);
    (Row { element: Dtype::U8.descr(), shape, bytes }, frame)
}

/// A byte for each slot: 1 if it came.
fn slots_present(frame: &Frame<'_>) -> Vec<u8> {
    let (mut present, size) = (vec![1; frame.slots()], frame.size().max(1));
    frame.holes().for_each(|hole| present[hole.start / size..hole.end / size].fill(0));
    present
}
