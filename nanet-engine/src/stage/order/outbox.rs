//! Records that a stage builds, gathered so that they go on in batches.

use std::mem;

use crate::record::BATCH;
use crate::recycle::recycle;
use crate::stage::{Meta, Output, Record};

/// A batch goes on before it exceeds this, while its bytes are still in the first-level cache.
const BATCH_BYTES: usize = 16 << 10;

/// A longer record makes it allocate.
const LONGEST: usize = 4 << 20;

pub struct Outbox {
    /// The records, back to back up to `end`, and then room.
    bytes: Vec<u8>,
    end: usize,
    /// They get their bytes when they are sent.
    records: Vec<Record<'static>>,
    lengths: [usize; BATCH],
}

impl Default for Outbox {
    fn default() -> Self {
        let (mut bytes, records) = (Vec::with_capacity(LONGEST), Vec::with_capacity(BATCH));
        bytes.resize(4 * BATCH_BYTES, 0);
        Self { bytes, end: 0, records, lengths: [0; BATCH] }
    }
}

impl Outbox {
    /// Whether its records must go on before one of this length is made.
    #[inline(always)]
    pub fn is_full(&self, length: usize) -> bool {
        self.records.len() == BATCH || self.end + length > BATCH_BYTES
    }

    /// Room for the next record. It holds old bytes.
    #[inline(always)]
    pub fn room(&mut self, length: usize, output: &mut Output<'_>) -> &mut [u8] {
        if self.is_full(length) {
            self.send(output);
            self.bytes.resize(self.bytes.len().max(length), 0);
        }
        &mut self.bytes[self.end..][..length]
    }

    /// Makes a record of the first bytes of the [room](Self::room). Its `Meta` is best changed in
    /// place: a copy just after a change would stall.
    #[inline(always)]
    pub fn push(&mut self, length: usize, meta: &Meta) -> &mut Meta {
        self.end += length;
        self.lengths[self.records.len()] = length;
        // Without this, the record would wait on the stack in case the vector had to grow.
        assert!(self.records.len() < self.records.capacity());
        &mut self.records.push_mut(Record::new(&[], *meta)).meta
    }

    pub fn send(&mut self, output: &mut Output<'_>) {
        self.drain(|batch| output.emit(batch));
    }

    pub fn drain(&mut self, take: impl FnOnce(&[Record<'_>])) {
        if self.records.is_empty() {
            return;
        }
        let (mut batch, mut rest): (Vec<Record<'_>>, _) =
            (mem::take(&mut self.records), &self.bytes[..]);
        for (record, &length) in batch.iter_mut().zip(&self.lengths) {
            (record.data, rest) = rest.split_at(length);
        }
        take(&batch);
        (self.records, self.end) = (recycle(batch), 0);
    }
}
