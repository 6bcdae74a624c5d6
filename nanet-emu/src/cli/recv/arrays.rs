//! Records and frames, saved as NumPy arrays.

use clop::Frame;

use super::file::Output;
use super::npy;
use crate::error::Result;

/// The `.npy` files. Each gets a row for each record, so that their rows correspond.
pub struct Arrays {
    pub data: Option<(Output, npy::Array)>,
    pub mask: Option<(Output, npy::Array)>,
    pub keys: Option<(Output, npy::Array)>,
    /// Records that are in none of the files, since one had no place for them.
    pub left_out: u64,
    /// Slots that did not come, and are zeros in `data`.
    pub holes: usize,
}

impl Arrays {
    pub fn files(&mut self) -> impl Iterator<Item = &mut (Output, npy::Array)> {
        [&mut self.data, &mut self.mask, &mut self.keys].into_iter().flatten()
    }

    pub fn write(&mut self, record: &[u8]) -> Result<()> {
        let Self { data, mask, keys, left_out, holes } = self;
        let frame = Frame::parse(record);
        let (present, key, axes): (Vec<u8>, _, _);
        let rows: &mut [(_, &[usize], &[u8])] = match frame {
            Some(frame) => {
                present = if mask.is_some() { slots_present(&frame) } else { Vec::new() };
                (key, axes) = (frame.key().to_le_bytes(), [frame.slots(), frame.size()]);
                // A frame that was placed by offset has no mask, and is flat.
                let shape = if frame.mask().is_empty() { &axes[..1] } else { &axes };
                &mut [
                    (data, shape, frame.array()),
                    (mask, &[frame.slots()], &present),
                    (keys, &[], &key),
                ]
            }
            None if mask.is_none() && keys.is_none() => &mut [(data, &[record.len()], record)],
            None => &mut [],
        };
        let fits = rows.iter().all(|(file, shape, _)| file.iter().all(|(_, own)| own.takes(shape)));
        if rows.is_empty() || !fits {
            *left_out += 1;
            return Ok(());
        }
        *holes += frame.map_or(0, |frame| frame.missing());
        for (file, shape, row) in rows {
            if let Some((output, array)) = file {
                output.write(|file| array.append(file, shape, row))?;
            }
        }
        Ok(())
    }
}

/// A byte for each slot: 1 if it came.
fn slots_present(frame: &Frame<'_>) -> Vec<u8> {
    let (mut present, size) = (vec![1; frame.slots()], frame.size().max(1));
    frame.holes().for_each(|hole| present[hole.start / size..hole.end / size].fill(0));
    present
}
