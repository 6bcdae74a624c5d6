//! `strip`: removes a header.

use arrayvec::ArrayVec;

use super::{Options, Output, Record, Stage};
use crate::engine::BATCH;
use crate::error::{Error, Result};

pub struct Strip {
    bytes: usize,
}

impl Strip {
    pub fn new(options: &mut Options) -> Result<Self> {
        let missing = || Error::new("`bytes` is missing").help("add bytes=N, the header's length");
        Ok(Self { bytes: options.size("bytes")?.ok_or_else(missing)? })
    }
}

impl Stage for Strip {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for batch in batch.chunks(BATCH) {
            let stripped: ArrayVec<_, BATCH> = (batch.iter())
                .filter_map(|record| Some(Record::new(record.data.get(self.bytes..)?, record.meta)))
                .collect();
            if stripped.len() < batch.len() {
                output.discard("malformed", (batch.len() - stripped.len()) as u64);
            }
            output.emit(&stripped);
        }
    }
}
