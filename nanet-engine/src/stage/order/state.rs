//! One order, and the steps that it takes. The rules that they apply are in the files beside this.

use std::mem;
use std::ops::Range;

use super::key::{HIGHEST, LOWEST};
use super::least::Least;
use super::memory::{Memory, reserve};
use super::seen::Seen;
use super::store::{Arrivals, Held};
use super::timing::{Log, Timing};
use super::track::{Presence, Tally, Track};
use super::tree::Tree;
use super::{Claim, Context, Due, Gap, Group, Id, Keyed, Part, Position, Rules, Sources};
use crate::error::Result;
use crate::units::NEVER;

/// How far most sources had come at one time. It settles the many keys that are due after it.
#[derive(Clone, Copy)]
pub struct Census {
    pub time: u64,
    /// What most of the sending sources had reached, and most of the awaited.
    pub sending: Position,
    pub awaited: Position,
}

/// What all orders of a stage share.
pub struct Core<K> {
    pub keyed: K,
    pub rules: Rules,
    pub sources: Sources,
    pub seen: Seen,
    /// Each source's watermark, and when keys first came. Both serve the order of all sources.
    pub watermarks: Least<Position>,
    pub log: Log,
    /// The sources whose watermarks have yet to be noted.
    moved: Vec<u16>,
    /// The parts that are going out.
    pub parts: Vec<Id>,
    /// Room for a position of each source.
    pub positions: Vec<Position>,
    /// The shortest wait that ended for want of memory.
    pub shortest_wait: Option<u64>,
    tracks: u32,
}

impl<K: Keyed> Core<K> {
    pub fn new(keyed: K, rules: Rules, sources: Sources, memory: &Memory) -> Result<Self> {
        Ok(Self {
            seen: Seen::new(if K::GROUP == Group::Open { 0 } else { memory.parts }),
            watermarks: Least::new(sources.limit, HIGHEST),
            log: Log::default(),
            moved: Vec::with_capacity(sources.limit),
            parts: reserve(Held::most_parts(memory))?,
            positions: Vec::with_capacity(sources.limit),
            shortest_wait: None,
            tracks: 0,
            keyed,
            rules,
            sources,
        })
    }

    pub fn prefault(&mut self) {
        self.seen.prefault();
        self.sources.prefault();
        self.keyed.prefault();
    }

    /// Parks a part. Those of a frame stay together, in case they make a stray.
    pub fn set_aside(&mut self, id: Id, cx: &mut Context) {
        let (position, source) = (cx.store[id].position, cx.store[id].source());
        cx.store[id].node = None;
        if K::GROUP == Group::Frame && !self.is_mere_copy(&cx.store[id]) {
            let node = self.sources.all[source].parked.entry(position, None, &mut cx.store.nodes);
            cx.store.link(node, id);
        }
    }

    /// Whether a part is a late copy, and of no run that its source has begun since.
    pub fn is_mere_copy(&self, part: &Part) -> bool {
        let behind_since = self.sources.all[part.source()].track.behind_since;
        part.is_copy && behind_since.is_none_or(|at| at > part.since)
    }

    pub fn next_track(&mut self) -> u32 {
        self.tracks = self.tracks.wrapping_add(1);
        self.tracks
    }
}

/// What is forgotten at a restart.
pub struct Run {
    /// The last key that went out, and whether most sources had reached it.
    pub floor: Position,
    pub is_firm: bool,
    /// The keys up to this one go without more waiting.
    pub limit: Position,
    /// Whether the old run is going out, to make way for a new one.
    pub is_ending: bool,
    /// When its first record came. When the latest came that was not parked, and its position.
    pub began: u64,
    pub went_on: u64,
    pub head: Position,
    /// When a source last woke, and when one was last parked. The first of those that have fallen.
    pub woke_at: u64,
    pub parked_at: u64,
    pub fallen: usize,
    /// The keys that were last found missing.
    pub gap: Range<Position>,
    pub next_tick: u64,
    pub census: Option<Census>,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            floor: LOWEST,
            is_firm: true,
            limit: LOWEST,
            is_ending: false,
            began: NEVER,
            went_on: 0,
            head: LOWEST,
            woke_at: 0,
            gap: 0..0,
            parked_at: 0,
            fallen: 0,
            next_tick: 0,
            census: None,
        }
    }
}

#[derive(Default)]
pub struct Order {
    /// Its one source, unless it has them all.
    pub only: Option<usize>,
    pub run: Run,
    pub tally: Tally,
    /// The keys that wait in order, and what the earliest is known to lack.
    pub waiting: Tree,
    pub lacking: Option<(Id, u32)>,
    /// All parts that wait or are parked. Those from `backlog` on have yet to be placed.
    pub arrivals: Arrivals,
    pub backlog: Option<Id>,
    /// The lowest watermark of its sources, and the source that was last found to hold a key up.
    pub watermark: Position,
    pub blocker: usize,
    /// When a source was last heard. Until when one that sends strays counts as away.
    pub heard: u64,
    pub astray_until: u64,
    pub timing: Timing,
    /// No later than the next time at which it has something to do.
    pub alarm: u64,
}

impl Order {
    pub fn new(only: Option<usize>) -> Self {
        Self { only, watermark: LOWEST, alarm: NEVER, ..Self::default() }
    }

    #[inline]
    pub fn members(&self, sources: &Sources) -> Range<usize> {
        self.only.map_or(0..sources.all.len(), |only| only..only + 1)
    }

    /// Awaits a source that is new, or expected.
    pub fn admit<K: Keyed>(&mut self, index: usize, core: &mut Core<K>) {
        let number = core.next_track();
        core.sources.all[index].lag.first_key.get_or_insert(self.timing.keys);
        self.change(index, core, |track| {
            *track = Track::default();
            (track.number, track.presence) = (number, Presence::Awaited);
        });
    }

    /// Changes a source's state, and all that is derived from it.
    #[inline(never)]
    pub fn change<K>(&mut self, index: usize, core: &mut Core<K>, change: impl FnOnce(&mut Track)) {
        let track = &mut core.sources.all[index].track;
        self.tally.add(track, -1);
        change(track);
        self.tally.add(track, 1);
        self.lacking = None;
        self.note_watermark(index, core);
    }

    /// Has a source's watermark noted before the next key goes out.
    #[inline(always)]
    pub fn note_moved<K>(&mut self, index: usize, core: &mut Core<K>) {
        if self.only.is_some() {
            self.note_watermark(index, core);
        } else if !mem::replace(&mut core.sources.all[index].has_moved, true) {
            core.moved.push(index as u16);
        }
    }

    #[inline(always)]
    pub fn wake_by(&mut self, time: u64) {
        self.alarm = self.alarm.min(time).min(NEVER - 1);
    }

    /// Takes what was claimed of the batch's record with this `number`, and lets out what it can.
    #[inline(always)]
    pub fn take<K: Keyed>(
        &mut self,
        source: usize,
        number: u8,
        claim: &Claim,
        hash: u64,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        if K::HAS_SPANS {
            core.sources.all[source].progress = claim.progress;
            self.note_moved(source, core);
        }
        if K::GROUP == Group::Single && self.pass_if_next(source, claim.key, hash, core, cx) {
            Gap::mark(Some(Gap::default()), cx.pass_on(&cx.store.batch[usize::from(number)]));
        } else if !claim.is_empty {
            let (id, part) = cx.store.put(number, claim);
            (part.source, part.since, part.hash) = (source as u16, cx.clock, hash);
            let follows = self.follow(part, core);
            core.sources.all[source].held += 1;
            self.arrivals.push(id, &mut cx.store);
            if follows {
                self.enqueue(id, core, cx);
            } else if self.run.is_ending || self.backlog.is_some() {
                cx.store[id].node = None;
                self.backlog.get_or_insert(id);
            } else {
                self.place(id, core, cx);
            }
            self.wake_by(cx.clock.saturating_add(core.rules.patience));
        }
        // The order of all sources waits for the batch's end, and then does the same in fewer steps.
        if self.only.is_some() && (self.waiting.len > 0 || self.run.is_ending) {
            self.advance(core, cx);
        }
    }

    /// Does all that needs no timer.
    #[inline(always)]
    pub fn advance<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) {
        loop {
            if self.run.is_ending || self.backlog.is_some() {
                self.take_backlog(core, cx);
            }
            while let Some(index) = core.moved.pop() {
                core.sources.all[usize::from(index)].has_moved = false;
                self.note_watermark(index.into(), core);
            }
            self.release(core, cx);
            if !self.run.is_ending || self.waiting.len > 0 {
                return;
            }
        }
    }

    /// Does all that is due by the clock.
    pub fn expire<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) {
        self.alarm = NEVER;
        loop {
            self.advance(core, cx);
            let is_busy = !cx.is_spent && (self.tick(core, cx) || self.end_wait(false, core, cx));
            if !is_busy {
                return;
            }
        }
    }

    /// Takes a step towards freeing the oldest part. Returns whether a wait was cut short.
    pub fn force<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) -> bool {
        let held = cx.store.parts.len();
        cx.force();
        self.advance(core, cx);
        let is_stuck = !cx.is_spent && cx.store.parts.len() == held;
        let waited = self.arrivals.oldest.map(|id| cx.clock - cx.store[id].since);
        let is_early = is_stuck && self.end_wait(true, core, cx);
        if self.arrivals.oldest.is_none() {
            self.alarm = NEVER;
        } else if is_early {
            core.shortest_wait = core.shortest_wait.into_iter().chain(waited).min();
            self.wake_by(cx.clock);
        }
        is_early
    }

    /// Whether another key may go out in this call. If not, it asks for the next.
    #[inline(always)]
    pub fn has_room<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) -> bool {
        cx.has_room(&mut core.keyed) || {
            self.wake_by(cx.output.now());
            false
        }
    }

    /// Makes a part wait in order.
    #[inline(always)]
    pub fn enqueue<K: Keyed>(&mut self, id: Id, core: &mut Core<K>, cx: &mut Context) {
        let is_overtaken = K::HAS_SPANS && cx.store[id].position <= self.run.floor;
        if is_overtaken && !core.keyed.trim(id, self.run.floor, cx) {
            self.free(id, core, cx);
            return;
        }
        let (position, weight) = (cx.store[id].position, cx.store[id].weight);
        let finger = &mut core.sources.all[cx.store[id].source()].finger;
        let nodes = &mut cx.store.nodes;
        let node = self.waiting.entry(position, finger.filter(|_| self.only.is_none()), nodes);
        (nodes[node].is_waiting, *finger) = (true, Some(node));
        cx.store.link(node, id);
        if let Some((earliest, lacking)) = &mut self.lacking
            && *earliest == node
        {
            let has_learnt = *lacking >= Claim::UNKNOWN && weight >= Claim::UNKNOWN;
            *lacking = if has_learnt { 0 } else { lacking.saturating_sub(weight % Claim::UNKNOWN) };
            self.lacking.take_if(|(_, lacking)| *lacking == 0);
        }
    }

    /// Takes the parts of a key that are `chosen` out of the order, and into `core.parts`.
    #[cold]
    pub fn take_out<K: Keyed>(
        &mut self,
        node: Id,
        chosen: impl Fn(&Part, &Sources) -> bool,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        let mut parts = mem::take(&mut core.parts);
        cx.store.take(node, &mut self.waiting, &mut parts);
        self.lacking = None;
        parts.retain(|&id| {
            chosen(&cx.store[id], &core.sources) || {
                self.enqueue(id, core, cx);
                false
            }
        });
        core.parts = parts;
    }

    /// Has the stage emit `core.parts`. Returns in how many records.
    #[inline(always)]
    pub fn emit<K: Keyed>(
        &mut self,
        (position, horizon): (Position, Position),
        gap: Option<Gap>,
        core: &mut Core<K>,
        cx: &mut Context,
    ) -> usize {
        let mut due = Due {
            position,
            gap,
            parts: &mut core.parts,
            sources: &mut core.sources,
            horizon,
            is_overdue: position <= self.run.limit,
            last: position,
            records: 1,
            waiting: &mut self.waiting,
        };
        core.keyed.emit(&mut due, cx);
        let Due { last, records, .. } = due;
        self.lacking = None;
        if gap.is_some() {
            self.run.floor = last;
            self.timing.keys += records as u64;
        } else {
            cx.output.count("strays", records as u64);
        }
        records
    }

    /// Frees those of `core.parts` that the stage is done with, after so many `records`.
    #[inline(always)]
    pub fn clear_away<K: Keyed>(&mut self, records: usize, core: &mut Core<K>, cx: &mut Context) {
        let mut bytes = 0;
        for at in 0..core.parts.len() {
            let id = core.parts[at];
            if matches!(K::GROUP, Group::Event | Group::Slice)
                && mem::take(&mut cx.store[id].is_left)
            {
                self.arrivals.restore(id, &mut cx.store);
                self.enqueue(id, core, cx);
            } else {
                bytes += self.free(id, core, cx);
            }
        }
        // A frame has been charged for whole, wherever its payloads waited.
        cx.spend(records, core.parts.len(), if K::GROUP == Group::Frame { 0 } else { bytes });
        core.parts.clear();
    }

    /// Emits `core.parts` as a stray.
    pub fn emit_stray<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) {
        for at in 0..core.parts.len() {
            let part = &cx.store[core.parts[at]];
            core.sources.all[part.source()].displaced += 1;
            if !self.run.is_ending && !part.is_aside {
                self.change(part.source(), core, |track| track.presence = Presence::Astray);
                self.astray_until = self.heard.saturating_add(core.rules.patience);
            }
        }
        let records = self.emit((cx.store[core.parts[0]].position, HIGHEST), None, core, cx);
        self.clear_away(records, core, cx);
    }

    pub fn discard<K: Keyed>(
        &mut self,
        id: Id,
        reason: &'static str,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        cx.output.discard(reason, K::GROUP.units(&cx.store[id]));
        self.free(id, core, cx);
    }

    /// Returns the number of its bytes.
    #[inline(always)]
    pub fn free<K>(&mut self, id: Id, core: &mut Core<K>, cx: &mut Context) -> usize {
        core.sources.all[cx.store[id].source()].held -= 1;
        self.arrivals.remove(id, &mut cx.store);
        cx.store.free(id)
    }
}
