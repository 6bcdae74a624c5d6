//! `filter`: keeps the records for which an expression holds.

use arrayvec::ArrayVec;

use super::carry::Carry;
use super::{Options, Output, Record, Stage};
use crate::error::{Error, Result};
use crate::field::Expression;
use crate::record::BATCH;

pub struct Filter {
    keep: Expression,
    carry: Carry,
}

impl Filter {
    pub fn new(options: &mut Options) -> Result<Self> {
        options.keep_format();
        let missing = || Error::missing("keep", "TEST, such as u8@0==1");
        Ok(Self { keep: options.expression("keep")?.ok_or_else(missing)?, carry: Carry::default() })
    }
}

impl Stage for Filter {
    fn sees_gaps(&self) -> bool {
        false
    }

    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for batch in batch.chunks(BATCH) {
            let mut kept = ArrayVec::<_, BATCH>::new();
            for &Record { data, meta, .. } in batch {
                match self.keep.evaluate(data) {
                    Some(0) => output.count("filtered", 1),
                    None => output.discard("malformed", 1),
                    Some(_) => {
                        kept.push(Record::new(data, self.carry.apply(meta)));
                        continue;
                    }
                }
                self.carry.save(meta);
            }
            output.emit(&kept);
        }
    }
}
