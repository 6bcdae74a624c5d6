//! How many more records a CLOP can take, so that a stage need not overrun it.

use clop_abi::layout::Geometry;
use clop_abi::writer::Writer;

use crate::record::BATCH;

/// A ring that has had no room for this long has a stalled application.
const PATIENCE_NS: u64 = 1_000_000_000;

#[derive(Debug, Default)]
pub(super) struct Room {
    /// The buffers before this one are known to be free, from the filling one on.
    free_until: u64,
    /// Every record so far has been shorter than this, and `per_buffer` of the longest fit in one.
    above: usize,
    per_buffer: usize,
    full_since: Option<u64>,
}

impl Room {
    #[inline]
    pub(super) fn note(&mut self, length: usize, geometry: &Geometry) {
        if length >= self.above {
            let Geometry { size, max_records, align, .. } = *geometry;
            self.above = length + 1;
            self.per_buffer = (size / length.max(1).next_multiple_of(align)).min(max_records);
        }
    }

    /// How many records like the longest so far will find a buffer, counted no further than a batch
    /// needs. The filling buffer has `filled` already. `None` if the application has stalled.
    pub(super) fn count(&mut self, ring: &Writer, filled: usize, now: u64) -> Option<usize> {
        let (current, per_buffer) = (ring.cursor().sequence(), self.per_buffer.max(1));
        let lap_end = current + ring.layout().geometry().buffers as u64;
        let records = |until| ((until - current) as usize * per_buffer).saturating_sub(filled);
        self.free_until = self.free_until.max(current);
        while records(self.free_until) < BATCH
            && self.free_until < lap_end
            && ring.is_free_at(self.free_until)
        {
            self.free_until += 1;
        }
        // An application that has nothing to release must not be waited for.
        let count = records(self.free_until).max((self.free_until == lap_end).into());
        self.full_since = (count == 0).then(|| self.full_since.unwrap_or(now));
        self.full_since.is_none_or(|since| now - since < PATIENCE_NS).then_some(count)
    }
}
