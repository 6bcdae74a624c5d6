//! A bounded queue of the records that have come before their application.
//!
//! Several CLOPs may take their own out of it, each at its own pace. So a record keeps its number,
//! and stays where it is until all before it have gone.

use std::collections::VecDeque;

use crate::record::{Meta, Pieces};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Waiting,
    /// An application reads its channel, and none matches it.
    LeftOut,
    /// No application reads its channel, but a tap does.
    Tapped,
    /// No application reads its channel, and the tap that did has left.
    Deserted,
    Taken,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub meta: Meta,
    pub fate: Fate,
    /// How many bytes were queued before it.
    start: usize,
    length: u32,
}

#[derive(Debug, Default)]
pub struct Early {
    entries: VecDeque<Entry>,
    bytes: VecDeque<u8>,
    /// The number of the first entry.
    first: u64,
    pending: u64,
}

impl Early {
    /// Reserves `memory`, which is touched only as it is needed. `None` if there is not that much.
    pub fn new(memory: usize) -> Option<Self> {
        let mut early = Self::default();
        early.entries.try_reserve_exact(memory / 4 / size_of::<Entry>()).ok()?;
        early.bytes.try_reserve_exact(memory - memory / 4).ok()?;
        Some(early)
    }

    pub(super) fn first(&self) -> u64 {
        self.first
    }

    /// The number that the next record will have.
    pub(super) fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// How many records have not been taken.
    pub(super) fn pending(&self) -> u64 {
        self.pending
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// False if there is no room.
    pub(super) fn push(&mut self, meta: Meta, data: Pieces<'_>, fate: Fate) -> bool {
        let has_room = self.entries.len() < self.entries.capacity()
            && self.bytes.len() + data.length() <= self.bytes.capacity();
        if has_room {
            let start = self.entries.back().map_or(0, |last| last.start + last.length as usize);
            self.entries.push_back(Entry { meta, fate, start, length: data.length() as u32 });
            data.iter().for_each(|piece| self.bytes.extend(piece));
            self.pending += 1;
        }
        has_room
    }

    /// Shows record `number` to `look`, if the queue has it.
    pub(super) fn read<T>(
        &self,
        number: u64,
        look: impl FnOnce(&Entry, Pieces<'_>) -> T,
    ) -> Option<T> {
        let entry = self.entries.get((number - self.first) as usize)?;
        let (offset, (one, two)) = (entry.start - self.entries[0].start, self.bytes.as_slices());
        let tail = [two];
        let data = match one.get(offset..) {
            Some(head) => Pieces::new(head, &tail, entry.length as usize),
            None => Pieces::new(&two[offset - one.len()..], &[], entry.length as usize),
        };
        Some(look(entry, data?))
    }

    pub(super) fn mark(&mut self, number: u64, fate: Fate) {
        let entry = &mut self.entries[(number - self.first) as usize];
        if entry.fate != Fate::Taken {
            entry.fate = fate;
            self.pending -= u64::from(fate == Fate::Taken);
        }
    }

    pub(super) fn pop(&mut self) {
        if let Some(entry) = self.entries.pop_front() {
            self.bytes.drain(..entry.length as usize);
            self.pending -= u64::from(entry.fate != Fate::Taken);
            self.first += 1;
        }
    }
}
