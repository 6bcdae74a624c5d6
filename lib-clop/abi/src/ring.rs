//! The life of a buffer, and the atomics that pass it between the card and the application.
//!
//! ```text
//! free --first write--> filling --publish--> ready --take--> held --release--> free
//!      '---------- the card ----------'            '----- the application -----'
//! ```
//!
//! Buffer `sequence % count` owns one [`Slot`] with three stamps, each written by one side alone.
//! No other change of state is allowed:
//!
//! - ready or held to filling would change bytes that the application is reading;
//! - filling to held would show bytes that are not written yet;
//! - skipping a held buffer for a free one would break `index == sequence % count`.
//!
//! The card only ever compares the application's stamps for equality, so whatever is written there
//! can stall or spoil that application's own ring and nothing else.

use crate::sync::{AtomicU32, AtomicU64, Ordering};

/// Why a buffer closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No room for another record, in the buffer or in its side table.
    Full = 1,
    /// The gathering time passed.
    Timeout = 2,
    /// The stream ended or the card stopped.
    Flush = 3,
}

/// The description of a closed buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Bytes written, up to the end of the last record.
    pub bytes: u32,
    /// Rows in the side table.
    pub records: u32,
    /// Why it closed.
    pub reason: Reason,
    /// Arrival of the first record.
    pub first_arrival: u64,
    /// Arrival of the last record.
    pub last_arrival: u64,
    /// When it closed.
    pub closed_at: u64,
    /// Records lost to this CLOP since the previous event.
    pub lost: u64,
    /// Its records that a stage passed on without a place in the order.
    pub strays: u32,
    /// Its records at which a stage found that the keys restart.
    pub restarts: u32,
}

/// One buffer's state: a cache line that the card writes, and one that the application writes.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Slot {
    card: CardLine,
    application: ApplicationLine,
}

/// The stamp shares its line with the event, so one cache miss brings the reader both.
#[derive(Debug, Default)]
#[repr(C, align(64))]
struct CardLine {
    ready: AtomicU64,
    first_arrival: AtomicU64,
    last_arrival: AtomicU64,
    closed_at: AtomicU64,
    lost: AtomicU64,
    bytes: AtomicU32,
    records: AtomicU32,
    reason: AtomicU32,
    strays: AtomicU32,
    restarts: AtomicU32,
}

#[derive(Debug, Default)]
#[repr(C, align(64))]
struct ApplicationLine {
    released: AtomicU64,
    /// Tells the card what has been read. No memory changes hands by it, so it orders nothing.
    taken: AtomicU64,
}

/// A position in the ring. The `Writer` and the `Reader` each keep one, in private memory.
///
/// Only they can reach a CLOP's slots, so no other cursor can move its buffers.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    sequence: u64,
    index: u32,
    /// Completed laps of the ring. Stamps count laps, so zeroed memory is a ring of free buffers.
    lap: u64,
}

impl Cursor {
    /// The number of buffers before this one.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The sequence number modulo the buffer count.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Card: whether the current buffer may be filled.
    #[inline]
    pub fn is_free(&self, slots: &[Slot]) -> bool {
        self.slot(slots).application.released.load(Ordering::Acquire) == self.lap // RELEASED
    }

    /// Card: whether the application has taken the current buffer.
    pub fn is_taken(&self, slots: &[Slot]) -> bool {
        let ApplicationLine { released, taken } = &self.slot(slots).application;
        [taken, released].iter().any(|stamp| stamp.load(Ordering::Relaxed) == self.lap + 1)
    }

    /// The position of buffer `sequence`.
    pub(crate) fn at(sequence: u64, slots: &[Slot]) -> Self {
        let count = slots.len() as u64;
        Self { sequence, index: (sequence % count) as u32, lap: sequence / count }
    }

    /// Card: how many of the buffers before this one are ready or held. Only for statistics: it
    /// orders nothing.
    pub fn occupied(&self, slots: &[Slot]) -> usize {
        let is_occupied = |&(index, slot): &(u32, &Slot)| {
            let released = slot.application.released.load(Ordering::Relaxed);
            released < self.lap + u64::from(index < self.index)
        };
        (0..).zip(slots).filter(is_occupied).count()
    }

    /// Card: hands the current buffer to the application, and moves on.
    #[inline]
    pub fn publish(&mut self, slots: &[Slot], event: &Event) {
        let line = &self.slot(slots).card;
        line.first_arrival.store(event.first_arrival, Ordering::Relaxed);
        line.last_arrival.store(event.last_arrival, Ordering::Relaxed);
        line.closed_at.store(event.closed_at, Ordering::Relaxed);
        line.lost.store(event.lost, Ordering::Relaxed);
        line.bytes.store(event.bytes, Ordering::Relaxed);
        line.records.store(event.records, Ordering::Relaxed);
        line.reason.store(event.reason as u32, Ordering::Relaxed);
        line.strays.store(event.strays, Ordering::Relaxed);
        line.restarts.store(event.restarts, Ordering::Relaxed);
        line.ready.store(self.lap + 1, Ordering::Release); // READY
        self.step(slots);
    }

    /// Application: when the current buffer closed, if it is ready.
    #[inline]
    pub fn closed_at(&self, slots: &[Slot]) -> Option<u64> {
        let line = &self.slot(slots).card;
        let ready = line.ready.load(Ordering::Acquire) == self.lap + 1; // READY
        ready.then(|| line.closed_at.load(Ordering::Relaxed))
    }

    /// Application: takes the current buffer if it is ready, and moves on.
    #[inline]
    pub fn take(&mut self, slots: &[Slot]) -> Option<(Taken, Event)> {
        let closed_at = self.closed_at(slots)?;
        let line = &self.slot(slots).card;
        let event = Event {
            bytes: line.bytes.load(Ordering::Relaxed),
            records: line.records.load(Ordering::Relaxed),
            reason: match line.reason.load(Ordering::Relaxed) {
                1 => Reason::Full,
                2 => Reason::Timeout,
                _ => Reason::Flush,
            },
            first_arrival: line.first_arrival.load(Ordering::Relaxed),
            last_arrival: line.last_arrival.load(Ordering::Relaxed),
            closed_at,
            lost: line.lost.load(Ordering::Relaxed),
            strays: line.strays.load(Ordering::Relaxed),
            restarts: line.restarts.load(Ordering::Relaxed),
        };
        let taken = Taken(Self { ..*self });
        self.step(slots);
        Some((taken, event))
    }

    #[inline]
    fn slot<'a>(&self, slots: &'a [Slot]) -> &'a Slot {
        &slots[self.index as usize]
    }

    #[inline]
    fn step(&mut self, slots: &[Slot]) {
        self.sequence += 1;
        self.index += 1;
        if self.index as usize == slots.len() {
            self.index = 0;
            self.lap += 1;
        }
    }
}

/// The right to release one buffer. Only [`Cursor::take`] makes it, and it can be used once:
///
/// ```compile_fail,E0382
/// fn twice(taken: clop_abi::ring::Taken, slots: &[clop_abi::ring::Slot]) {
///     taken.release(slots);
///     taken.release(slots);
/// }
/// ```
#[derive(Debug)]
pub struct Taken(Cursor);

impl Taken {
    /// The buffer's position.
    #[inline]
    pub fn cursor(&self) -> &Cursor {
        &self.0
    }

    /// Tells the card that the application has the buffer.
    #[inline]
    pub fn acknowledge(&self, slots: &[Slot]) {
        self.0.slot(slots).application.taken.store(self.0.lap + 1, Ordering::Relaxed);
    }

    /// Gives the buffer back to the card.
    #[inline]
    pub fn release(self, slots: &[Slot]) {
        let released = &self.0.slot(slots).application.released;
        released.store(self.0.lap + 1, Ordering::Release); // RELEASED
    }
}
