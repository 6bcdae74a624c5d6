//! Patience: a key whose wait is over goes in order, unless half of the sources are still below it.

use super::key::{HIGHEST, LOWEST};
use super::state::{Census, Core, Order};
use super::track::{Presence, Track};
use super::{Context, Group, Id, Keyed, Part, Position, Source};

/// A census visits every source, so it is kept for this many nanoseconds for each, up to a tick.
const CENSUS_LIFE: u64 = 20_000;

/// A real hit leads the stream by at most so many times what that covers in a patience, and so
/// many slices more.
const LEAD_FACTOR: Position = 4;
const LEAD_SLICES: Position = 64;
/// A few hits say little of how sparse they are. So the margin starts at this, and halves with
/// each part that the source sends.
const FIRST_LEAD_SLICES: Position = 1 << 24;

/// Two times in a wait that is over.
#[derive(Clone, Copy)]
struct Wait {
    /// The sources that were heard after this, and are not parked, are the sending ones.
    midpoint: u64,
    /// Half a grace before its end. A source that has reached the key only since then is taken to be
    /// below it, so that a source that is far ahead cannot part two that are close.
    lately: u64,
}

impl Wait {
    /// How far a source had come, if it is sending.
    fn reached(self, track: &Track) -> Option<Position> {
        track.is_sending(self.midpoint).then(|| track.reached(self.lately))
    }
}

impl Order {
    /// Ends the oldest part's wait, if it is over or `is_forced`. Returns whether it did anything.
    #[inline(always)]
    pub fn end_wait<K: Keyed>(
        &mut self,
        is_forced: bool,
        core: &mut Core<K>,
        cx: &mut Context,
    ) -> bool {
        let Some(id) = self.arrivals.oldest else { return false };
        if self.tally.behind > 0 && self.restart_if_due(cx.clock, &core.rules) {
            return true;
        }
        let (since, patience) = (cx.store[id].since, core.rules.patience);
        if !is_forced && cx.clock < since.saturating_add(patience) {
            self.wake_by(since.saturating_add(patience));
            return false;
        }
        if !self.has_room(core, cx) {
            return false;
        }
        let nodes = &cx.store.nodes;
        match cx.store.waits_at(id) {
            // Without `hold`, the wait counts from the key's latest part.
            Some(node) if !core.rules.is_fixed && !is_forced && nodes[node].last > since => {
                self.arrivals.remove(id, &mut cx.store);
            }
            Some(node) => {
                let waited = cx.clock.saturating_sub(since).min(patience);
                let lately = since + waited - waited.min(core.rules.grace) / 2;
                // A source that has gone on below its own key makes it doubtful after just a grace.
                let mut midpoint = since + waited / 2;
                if core.sources.all[cx.store[id].source()].track.latest < cx.store[id].position {
                    midpoint = midpoint.min(since.saturating_add(core.rules.grace));
                    self.run.census = None;
                }
                self.settle_waiting(id, node, Wait { midpoint, lately }, core, cx);
            }
            None => self.settle_parked(id, core, cx),
        }
        true
    }

    #[inline(always)]
    fn settle_waiting<K: Keyed>(
        &mut self,
        id: Id,
        node: Id,
        wait: Wait,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        let position = cx.store[id].position;
        let life = core.rules.tick.min(self.members(&core.sources).len() as u64 * CENSUS_LIFE);
        let holds = |census: &Census| {
            position <= census.sending
                && (self.heard < census.time
                    || position <= census.awaited && census.sending < HIGHEST)
                && cx.clock <= census.time.saturating_add(life)
        };
        let (census, source) = (self.run.census.filter(holds), cx.store[id].source());
        if self.stays_ahead(source, position, core, cx.clock)
            || self.is_wild(node, core, cx)
            || census.is_none()
                && (self.is_beyond_window(position, core) || self.is_outvoted(node, wait, core, cx))
        {
            // The parts of other sources that have only just come keep their place.
            let is_stray =
                |part: &Part, _: &_| part.source() == source || part.since <= wait.lately;
            self.measure_stray(&cx.store[id]);
            self.take_out(node, is_stray, core, cx);
            return self.emit_stray(core, cx);
        }
        let census = census
            .unwrap_or_else(|| self.go_on_without_those_below(position, wait, core, cx.clock));
        self.run.limit = position.max(cx.store[id].last().min(census.sending));
        self.run.is_firm = position <= census.awaited;
    }

    /// Whether half of the sources have sent a key after this source's wait for it had run out. They
    /// may be too slow to be heard within any one wait, and would then undo each key with a restart.
    #[inline(always)]
    fn stays_ahead<K: Keyed>(
        &self,
        index: usize,
        position: Position,
        core: &mut Core<K>,
        now: u64,
    ) -> bool {
        let all = &mut core.sources.all;
        let Some((next, then)) = all[index].overdue.replace((K::GROUP.next_after(position), now))
        else {
            return false;
        };
        let lags = |Source { track, .. }: &&Source| {
            track.is_awaited() && track.is_sending(then) && track.latest < next
        };
        let voters = self.tally.awaited + usize::from(!all[index].is_awaited());
        (self.run.census.map_or(LOWEST, |census| census.awaited) + 1..=position).contains(&next)
            && (self.only.is_none() && self.heard > then)
            && 2 * all.iter().filter(lags).count() >= voters
    }

    /// Whether a counter has ended more than a window below a key, which must then be wild.
    pub fn is_beyond_window<K>(&self, position: Position, core: &Core<K>) -> bool {
        let latest =
            self.only.map(|only| &core.sources.all[only].track).filter(|track| track.count > 0);
        latest.is_some_and(|track| position - track.latest > core.rules.window as Position)
    }

    /// Whether a slice has only hits that are far from the others of their datagrams, and further
    /// ahead than the sources' clocks can be. That needs no vote, so nothing has to follow them.
    #[inline(always)]
    pub fn is_wild<K: Keyed>(&self, node: Id, core: &Core<K>, cx: &Context) -> bool {
        let is_out_of_reach = |part: &Part| {
            let Track { lowest, latest, woke, count: count @ 1.., .. } =
                core.sources.all[part.source()].track
            else {
                return false;
            };
            let front = latest.max(self.run.floor).max(self.run.head);
            // Nobody knows how far its clock ran in a pause, so only the time since the last counts.
            let patiences = part.since.saturating_sub(woke) / core.rules.patience.max(1);
            let covered = (front - lowest) / Position::from(patiences.max(1));
            let margin = LEAD_SLICES.max(FIRST_LEAD_SLICES >> count.min(64));
            part.position - front > LEAD_FACTOR * covered + margin
        };
        let is_wild = |id| cx.store[id].is_aside && is_out_of_reach(&cx.store[id]);
        K::GROUP == Group::Slice && cx.store.parts_of(node).all(is_wild)
    }

    /// Whether half of the sources that are sending, or have a part in the key, are still below it.
    #[inline(never)]
    fn is_outvoted<K>(&self, node: Id, wait: Wait, core: &mut Core<K>, cx: &Context) -> bool {
        let (position, all) = (cx.store.nodes[node].position, &core.sources.all);
        let (mut voters, mut below, mut is_any_below_now) = (0, 0, false);
        for Source { track, .. } in &all[self.members(&core.sources)] {
            if let Some(reached) = wait.reached(track) {
                (voters, below) = (voters + 1, below + usize::from(reached < position));
                is_any_below_now |= track.latest < position;
            }
        }
        if !is_any_below_now || 2 * below < voters {
            return false;
        }
        let is_silent = |&id: &Id| wait.reached(&all[cx.store[id].source()].track).is_none();
        core.parts.extend(cx.store.parts_of(node).filter(is_silent));
        core.parts.sort_unstable_by_key(|&id| cx.store[id].source());
        core.parts.dedup_by_key(|id| cx.store[*id].source());
        2 * below >= voters + core.parts.drain(..).len()
    }

    /// Stops awaiting the sources below `position`, if any source is sending. Takes a census.
    #[inline(never)]
    fn go_on_without_those_below<K>(
        &mut self,
        position: Position,
        wait: Wait,
        core: &mut Core<K>,
        time: u64,
    ) -> Census {
        let sending = self.median(core, |track| wait.reached(track));
        for index in self.members(&core.sources).filter(|_| sending.is_some()) {
            let track = &core.sources.all[index].track;
            if track.is_awaited() && track.latest < position {
                self.change(index, core, |track| track.presence = Presence::Away);
            }
        }
        let awaited = self
            .median(core, |track| (track.is_awaited() && track.heard > 0).then_some(track.latest));
        let (sending, awaited) = (sending.unwrap_or(HIGHEST), awaited.unwrap_or(LOWEST));
        *self.run.census.insert(Census { time, sending, awaited })
    }

    /// The highest position that more than half of these have reached.
    fn median<K>(
        &self,
        core: &mut Core<K>,
        of: impl Fn(&Track) -> Option<Position>,
    ) -> Option<Position> {
        let Core { positions, sources, .. } = core;
        positions.clear();
        positions.extend(self.members(sources).filter_map(|at| of(&sources.all[at].track)));
        let middle = positions.len().checked_sub(1)? / 2;
        Some(*positions.select_nth_unstable(middle).1)
    }
}
