//! `strip`: removes a header.

use arrayvec::ArrayVec;

use super::carry::Carry;
use super::{Options, Output, Record, Stage};
use crate::error::{Error, Result};
use crate::record::BATCH;

pub struct Strip {
    bytes: usize,
    carry: Carry,
}

impl Strip {
    pub fn new(options: &mut Options) -> Result<Self> {
        let missing = || Error::missing("bytes", "N, the header's length");
        Ok(Self { bytes: options.size("bytes")?.ok_or_else(missing)?, carry: Carry::default() })
    }
}

impl Stage for Strip {
    fn sees_gaps(&self) -> bool {
        false
    }

    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for batch in batch.chunks(BATCH) {
            let mut stripped = ArrayVec::<_, BATCH>::new();
            for &Record { data, meta, .. } in batch {
                match data.get(self.bytes..) {
                    Some(rest) => stripped.push(Record::new(rest, self.carry.apply(meta))),
                    None => self.carry.save(meta),
                }
            }
            if stripped.len() < batch.len() {
                output.discard("malformed", (batch.len() - stripped.len()) as u64);
            }
            output.emit(&stripped);
        }
    }
}
