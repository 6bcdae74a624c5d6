//! The records that have outlasted their batch, in one ring that is allocated once.
//!
//! Records are freed in any order, but room comes back in order of arrival. That wastes little,
//! because none stays longer than the stage's `hold`.

use std::collections::{TryReserveError, VecDeque};
use std::mem;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::Position;
use crate::prefault::touch;
use crate::record::{Meta, Pieces};

/// The ring has one slot for this many bytes, which bounds the number of short records.
pub const BYTES_PER_SLOT: usize = 128;

/// Names a held record. Later arrivals have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub(super) u64);

/// Where a held record is queued.
#[derive(Clone, Copy, Debug, Default)]
// The alignment of a position would pad this to 32 bytes.
#[repr(C, packed(4))]
pub struct Place {
    pub position: Position,
    pub slot: u32,
    pub(super) source: u32,
}

impl Place {
    #[inline]
    pub fn source(self) -> usize {
        self.source as usize
    }
}

/// A record in the ring.
pub struct Slot {
    pub start: usize,
    pub length: u32,
    pub since: u64,
    pub meta: Meta,
    pub place: Place,
    pub is_freed: bool,
}

/// Which bytes of the ring are taken, and by what.
pub struct Slots {
    capacity: usize,
    /// In order of arrival. Freed slots are removed from the front, so the first is always live.
    all: VecDeque<Slot>,
    front_id: u64,
    /// Where the newest record ends.
    end: usize,
    /// Whether the newest record lies before the oldest.
    wrapped: bool,
    held: u64,
}

pub struct Ring {
    /// Grows within its capacity, so that a short replay touches little of it.
    pub bytes: Vec<u8>,
    pub slots: Slots,
}

impl Ring {
    pub fn new(capacity: usize) -> Result<Self, TryReserveError> {
        let (mut bytes, mut all) = (Vec::new(), VecDeque::new());
        bytes.try_reserve_exact(capacity)?;
        all.try_reserve_exact(capacity / BYTES_PER_SLOT)?;
        let slots = Slots { capacity, all, front_id: 0, end: 0, wrapped: false, held: 0 };
        Ok(Self { bytes, slots })
    }

    /// Touches the whole ring: it advances while anything is held, so a long run uses every page.
    pub fn prefault(&mut self) {
        self.bytes.resize(self.slots.capacity, 0);
        if self.slots.all.is_empty() {
            let mut all = Vec::from(mem::take(&mut self.slots.all));
            touch(all.spare_capacity_mut());
            self.slots.all = all.into();
        }
    }

    /// Writes bytes where the next record goes, if there is room. They stay until the next write.
    #[inline(always)]
    pub fn write(&mut self, data: Pieces<'_>) -> Option<Range<usize>> {
        let start = self.slots.start_for(data.length())?;
        let place = start..start + data.length();
        self.bytes.resize(self.bytes.len().max(place.end), 0);
        data.copy_to(&mut self.bytes[place.clone()]);
        Some(place)
    }
}

impl Slots {
    /// Adds the next record. One that has been freed only takes its id and its room.
    #[inline(always)]
    pub fn push(&mut self, slot: Slot) {
        self.wrapped |= !self.all.is_empty() && slot.start < self.end;
        self.end = slot.start + slot.length as usize;
        self.held += u64::from(!slot.is_freed);
        self.all.push_back(slot);
    }

    /// Passes over the ids of records that were freed in their batch, while nothing older is held.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        debug_assert!(count == 0 || self.all.is_empty());
        self.front_id += count as u64;
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    /// Whether there is room for `count` records, of this `length` in all.
    #[inline]
    pub fn has_room(&self, count: usize, length: usize) -> bool {
        self.all.len() + count <= self.capacity / BYTES_PER_SLOT && self.start_for(length).is_some()
    }

    /// The id that the next record gets.
    #[inline]
    pub fn next_id(&self) -> Id {
        Id(self.front_id + self.all.len() as u64)
    }

    /// The oldest record, and the time at which it was stored.
    #[inline]
    pub fn oldest(&self) -> Option<(Id, u64)> {
        self.all.front().map(|slot| (Id(self.front_id), slot.since))
    }

    #[inline]
    pub fn get(&self, id: Id) -> &Slot {
        &self.all[(id.0 - self.front_id) as usize]
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> &mut Slot {
        &mut self.all[(id.0 - self.front_id) as usize]
    }

    #[inline]
    pub fn free(&mut self, id: Id) {
        let was_freed = mem::replace(&mut self.get_mut(id).is_freed, true);
        debug_assert!(!was_freed);
        self.held -= 1;
        while let Some(gone) = self.all.front().filter(|slot| slot.is_freed) {
            let end = gone.start + gone.length as usize;
            self.all.pop_front();
            self.front_id += 1;
            self.wrapped = self.wrapped && self.all.front().is_some_and(|next| next.start >= end);
        }
    }

    /// While few are held, takes the slots back to their first cache lines instead of going round.
    #[inline]
    pub fn rewind(&mut self) {
        if self.all.len() <= 8 {
            let few: ArrayVec<Slot, 8> = self.all.drain(..).collect();
            self.all.clear();
            self.all.extend(few);
        }
    }

    #[inline]
    pub fn start_for(&self, length: usize) -> Option<usize> {
        let Self { capacity, end, wrapped, .. } = *self;
        let Some(oldest) = self.all.front() else { return (length <= capacity).then_some(0) };
        if end + length <= if wrapped { oldest.start } else { capacity } {
            return Some(end);
        }
        (!wrapped && length <= oldest.start).then_some(0)
    }
}
