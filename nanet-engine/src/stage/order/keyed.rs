//! What a stage tells the ordering core, and what it gets from it.

use super::tree::Tree;
use super::{Claim, Context, Id, Part, Position, Source, Sources, Store, digest};
use crate::record::Pieces;
use crate::stage::{Meta, Output, Record, Report};

/// What the records of one key are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// One record, which goes out as it came.
    Single,
    /// Any number of records, among which there are no repeats.
    Open,
    /// Some parts from each source. It is complete when those of the awaited sources are.
    Event,
    /// One part for each slot. Once it is full it is complete, whoever the sources are.
    Frame,
    /// Any number of parts from each source. Those that come when it has just gone out follow it.
    Slice,
}

impl Group {
    /// The lowest key that may still go out in order.
    #[inline(always)]
    pub(super) fn next_after(self, floor: Position) -> Position {
        floor + Position::from(!matches!(self, Self::Open | Self::Slice))
    }

    /// What the loss of a part counts for.
    pub(super) fn units(self, part: &Part) -> u64 {
        if self == Self::Slice { part.weight.into() } else { 1 }
    }
}

/// A stage that orders by key. It says what a key, a slot and "complete" are, and builds its output.
pub trait Keyed: Send {
    const GROUP: Group;
    /// Whether a record may hold several keys.
    const HAS_SPANS: bool = false;

    /// Reads a record from byte `from` on. If it has no use for it, it counts it and gives `None`.
    fn claim(&mut self, record: &Record<'_>, from: usize, output: &mut Output<'_>)
    -> Option<Claim>;

    /// Offers a frame's stage to copy a record's payload to its place at once, if it is of the
    /// `earliest` key. The claim is then for bytes of the first piece alone.
    fn send_ahead(
        &mut self,
        _data: &Pieces<'_>,
        _earliest: i128,
        _cx: &mut Context<'_, '_>,
    ) -> Option<Claim> {
        None
    }

    /// What tells a record from all but its copies. The record after it is `next`.
    #[inline(always)]
    fn hash(data: &Pieces<'_>, next: &[u8]) -> u64 {
        digest(data, next)
    }

    /// The weight that a key with these parts lacks: zero if it is complete. The core asks again
    /// only when that much has come.
    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, sources: &Sources) -> u32;

    /// Emits what is due. The core then frees the parts, but for those that are [`Part::is_left`].
    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>);

    /// Drops a part's keys up to `floor`, which have gone out. Returns whether any is left.
    fn trim(&mut self, _id: Id, _floor: Position, _cx: &mut Context<'_, '_>) -> bool {
        true
    }

    /// Sends on the records that it has gathered.
    fn finish(&mut self, _output: &mut Output<'_>) {}

    /// Whether [`Self::finish`] has kept records back, for want of room.
    fn is_busy(&self) -> bool {
        false
    }

    /// See [`crate::stage::Stage::prefault`].
    fn prefault(&mut self) {}

    fn report(&self, _report: &mut Report<'_>) {}

    /// How much a source has failed to send, if the format itself tells.
    fn missing_from(&self, _source: &Source) -> Option<u64> {
        None
    }
}

/// A key that is going out.
pub struct Due<'a> {
    pub position: Position,
    /// `None` for a stray.
    pub gap: Option<Gap>,
    /// In order of arrival.
    pub parts: &'a mut Vec<Id>,
    pub sources: &'a mut Sources,
    /// Later keys may go with it, up to this one. It is the highest of all if the key is complete.
    pub horizon: Position,
    /// Whether its wait ran out.
    pub is_overdue: bool,
    /// The stage says which was the last key that it emitted, and in how many records.
    pub last: Position,
    pub records: usize,
    pub(super) waiting: &'a mut Tree,
}

impl Due<'_> {
    /// The next key that is waiting. None goes with a stray.
    #[inline(always)]
    pub fn next(&self, store: &Store<'_>) -> Option<Position> {
        Some(store.nodes[self.gap.and(self.waiting.lowest())?].position)
    }

    /// Adds the parts of that key.
    #[inline(always)]
    pub fn pull(&mut self, store: &mut Store<'_>) {
        if let Some(node) = self.waiting.lowest() {
            store.take(node, self.waiting, self.parts);
        }
    }
}

/// What lies between a record and the one that went out before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gap {
    pub missing: u64,
    pub is_restart: bool,
}

impl Gap {
    /// Both gaps as one.
    pub fn after(self, earlier: Self) -> Self {
        let missing = self.missing.saturating_add(earlier.missing);
        Self { missing, is_restart: self.is_restart || earlier.is_restart }
    }

    /// Tells the application of a record's gap, or with `None` that it is a stray.
    #[inline]
    pub fn mark(gap: Option<Self>, meta: &mut Meta) {
        let Self { missing, is_restart } = gap.unwrap_or_default();
        meta.missing_before = missing.try_into().unwrap_or(u32::MAX);
        (meta.starts_run, meta.is_stray) = (is_restart, gap.is_none());
    }
}

/// A stage gathers records of its own, which go before the room is counted.
impl Context<'_, '_> {
    /// Sends on all that is ready.
    #[inline]
    pub(super) fn send(&mut self, keyed: &mut impl Keyed) {
        if !self.ready.is_empty() {
            self.output.emit(&self.ready);
            self.ready.clear();
        }
        keyed.finish(self.output);
    }

    /// Whether another key may go out in this call.
    #[inline(always)]
    pub(super) fn has_room(&mut self, keyed: &mut impl Keyed) -> bool {
        self.room > 0 && self.bytes > 0 || self.look_for_room(keyed)
    }

    #[inline(never)]
    fn look_for_room(&mut self, keyed: &mut impl Keyed) -> bool {
        if self.bytes > 0 {
            self.send(keyed);
            self.room = self.output.room();
            // What a replay decides must not depend on its application's pace. The bytes of one
            // call bound its backlog.
            if self.output.is_replay() {
                self.room = usize::MAX;
            } else if keyed.is_busy() {
                self.room = 0;
            }
        }
        self.is_spent = self.room == 0 || self.bytes == 0;
        !self.is_spent
    }
}
