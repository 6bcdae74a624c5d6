//! How many more records a CLOP can take, so that a stage need not overrun it.

use clop_abi::layout::Geometry;

use super::clop::Clop;
use crate::record::BATCH;

/// A ring that has had no room for this long has a stalled application.
const PATIENCE_NS: u64 = 1_000_000_000;

#[derive(Debug, Default)]
pub(super) struct Room {
    /// The buffers before this one are known to be free, from the filling one on.
    free_until: u64,
    /// The longest record that has begun or ended a buffer, and how many such fit in one.
    longest: usize,
    per_buffer: usize,
    full_since: Option<u64>,
}

impl Room {
    #[inline]
    pub(super) fn note(&mut self, length: usize, geometry: &Geometry) {
        if length >= self.longest {
            let Geometry { size, max_records, align, .. } = *geometry;
            self.longest = length + 1;
            self.per_buffer = (size / length.max(1).next_multiple_of(align)).min(max_records);
        }
    }
}

impl Clop {
    /// How many records like the longest so far will find a buffer, counted no further than a batch
    /// needs. `None` if the application has stalled.
    pub(crate) fn room(&mut self, now: u64) -> Option<usize> {
        let (room, region) = (&mut self.room, &self.memory.region);
        let (current, per_buffer) = (region.cursor().sequence(), room.per_buffer.max(1));
        let lap_end = current + region.layout().geometry().buffers as u64;
        let records =
            |until| ((until - current) as usize * per_buffer).saturating_sub(self.filling.records);
        room.free_until = room.free_until.max(current);
        while records(room.free_until) < BATCH
            && room.free_until < lap_end
            && region.is_free_at(room.free_until)
        {
            room.free_until += 1;
        }
        // An application that has nothing to release must not be waited for.
        let count = records(room.free_until).max((room.free_until == lap_end).into());
        room.full_since = (count == 0).then(|| room.full_since.unwrap_or(now));
        room.full_since.is_none_or(|since| now - since < PATIENCE_NS).then_some(count)
    }
}
