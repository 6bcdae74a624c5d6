//! What a stage tells the ordering core, and what it gets from it.

use std::ops::Range;

use super::tree::Tree;
use super::{Context, Id, Part, Position, Source, Sources, Store};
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
}

/// A stage that orders by key. It says what a key, a slot and "complete" are, and builds its output.
pub trait Keyed: Send {
    const GROUP: Group;
    /// Whether a record may hold several keys.
    const HAS_SPANS: bool = false;

    /// Reads a record from byte `from` on. If it has no use for it, it counts it and gives `None`.
    fn claim(&mut self, record: &Record<'_>, from: usize, output: &mut Output<'_>)
    -> Option<Claim>;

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

    /// See [`crate::stage::Stage::prefault`].
    fn prefault(&mut self) {}

    fn report(&self, _report: &mut Report<'_>) {}

    /// Adds to a source's row.
    fn report_source(&self, _source: &Source, _name: &str, _report: &mut Report<'_>) {}
}

/// What a record says about its place in the order.
pub struct Claim {
    /// Its key, or its first, and how far its last is beyond that.
    pub key: i128,
    pub span: u32,
    /// The bytes to hold. With `has_more`, the next claim is read from their end.
    pub bytes: Range<usize>,
    pub has_more: bool,
    pub slot: u32,
    /// How much it adds towards a complete key.
    pub weight: u32,
    /// A value for the stage's own use.
    pub tag: u32,
    /// The source, if the header names it.
    pub board: Option<u16>,
    /// What the source's packet counter shows: that a later packet came first, and how far it is.
    pub is_overtaken: bool,
    pub progress: Progress,
    /// Whether it has no key, and only shows the source's progress.
    pub is_empty: bool,
}

impl Claim {
    /// A lack of this or more is not known. Added to a weight, it says that the part makes it known.
    pub const UNKNOWN: u32 = 1 << 31;

    #[inline(always)]
    pub fn new(key: i128, bytes: Range<usize>) -> Self {
        Self {
            key,
            span: 0,
            bytes,
            has_more: false,
            slot: 0,
            weight: 1,
            tag: 0,
            board: None,
            is_overtaken: false,
            progress: Progress::Latest,
            is_empty: false,
        }
    }
}

/// The key up to which all has come from a source that sends in order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Latest,
    /// A packet is outstanding, which was sent after this key, or before any.
    Until(Option<u32>),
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
    /// Tells the application of a record's gap, or with `None` that it is a stray.
    #[inline]
    pub fn mark(gap: Option<Self>, meta: &mut Meta) {
        let Self { missing, is_restart } = gap.unwrap_or_default();
        meta.missing_before = missing.try_into().unwrap_or(u32::MAX);
        (meta.starts_run, meta.is_stray) = (is_restart, gap.is_none());
    }
}
