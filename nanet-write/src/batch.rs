//! A worker's share of the job: one buffer, with its frames packed or its hits put in columns.

use anyhow::Result;
use clop::Buffer;

use crate::card::Card;
use crate::entry::Record;
use crate::pack::Compression;

#[derive(Default)]
pub struct Batch {
    /// The writer takes it, and so releases it.
    pub buffer: Option<Buffer>,
    packed: Vec<u8>,
    /// Where each record's chunk ends in `packed`.
    ends: Vec<usize>,
    /// The values of `--field` that could not be worked out, in all its buffers.
    pub failed_values: u64,
}

impl Batch {
    pub fn pack(&mut self, buffer: Buffer, card: &Card, compression: Compression) -> Result<()> {
        self.packed.clear();
        self.ends.clear();
        for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
            let format = card.format(row.channel());
            // Frames of varying length share their chunks, which only the file can put together.
            let is_chunk = compression != Compression::None && !format.shape.contains(&None);
            match Record::parse(format, record)? {
                Record::Array(array) if is_chunk => {
                    compression.pack(array.bytes(), format.dtype.size(), &mut self.packed);
                }
                Record::Slice(slice) => {
                    for column in &card.hit_columns[card.table(row.channel())] {
                        self.failed_values += column.fill(&slice, &mut self.packed);
                    }
                }
                _ => {}
            }
            self.ends.push(self.packed.len());
        }
        self.buffer = Some(buffer);
        Ok(())
    }

    /// What was made of the buffer's record `index`, if anything.
    pub fn packed(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(&self.packed[start..self.ends[index]]).filter(|chunk| !chunk.is_empty())
    }
}
