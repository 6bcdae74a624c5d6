//! Patience: a key whose wait is over goes in order, unless half of the sources are still below it.

use super::key::{HIGHEST, LOWEST};
use super::state::{Core, Order};
use super::track::{Presence, Track};
use super::{Context, Id, Keyed, Position};

/// How far most sources had come at one time. It settles the many keys that are due after it.
#[derive(Clone, Copy)]
pub struct Census {
    time: u64,
    /// What most of the sending sources had reached, and most of the awaited.
    sending: Position,
    awaited: Position,
}

impl Order {
    /// Ends the oldest part's wait, if it is over or `is_forced`. Returns whether it did anything.
    #[inline(always)]
    pub fn end_wait<K: Keyed>(
        &mut self,
        is_forced: bool,
        core: &mut Core<K>,
        cx: &mut Context<'_, '_>,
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
        let nodes = &cx.store.held.nodes;
        match cx.store[id].node.filter(|&node| nodes[node].is_waiting) {
            // Without `hold`, the wait counts from the key's latest part.
            Some(node) if !core.rules.is_fixed && !is_forced && nodes[node].last > since => {
                self.arrivals.remove(id, &mut cx.store);
            }
            Some(node) => {
                let midpoint = since + cx.clock.saturating_sub(since).min(patience) / 2;
                self.settle_waiting(id, node, midpoint, core, cx);
            }
            None => self.settle_parked(id, core, cx),
        }
        true
    }

    /// The sources that were heard after `midpoint`, and are not parked, are the sending ones.
    #[inline(always)]
    fn settle_waiting<K: Keyed>(
        &mut self,
        id: Id,
        node: Id,
        midpoint: u64,
        core: &mut Core<K>,
        cx: &mut Context<'_, '_>,
    ) {
        let position = cx.store[id].position;
        let holds = |census: &Census| {
            position <= census.sending
                && (self.heard < census.time || position <= census.awaited)
                && midpoint < census.time.saturating_add(core.rules.grace / 4)
        };
        let census = match self.run.census.filter(holds) {
            Some(census) => census,
            None if self.is_outvoted(node, midpoint, core, cx) => {
                self.measure_stray(&cx.store[id]);
                cx.store.take(node, &mut self.waiting, &mut core.parts);
                return self.emit_stray(core, cx);
            }
            None => self.go_on_without_those_below(position, midpoint, core, cx.clock),
        };
        self.run.limit = position.max(cx.store[id].last().min(census.sending));
        self.run.is_firm = position <= census.awaited;
    }

    /// Whether half of the sources that are sending, or have a part in the key, are still below it.
    #[inline(never)]
    fn is_outvoted<K>(
        &self,
        node: Id,
        midpoint: u64,
        core: &mut Core<K>,
        cx: &Context<'_, '_>,
    ) -> bool {
        let (position, all) = (cx.store.held.nodes[node].position, &core.sources.all);
        let tracks = self.members(&core.sources).map(|at| &all[at].track);
        let sending = tracks.filter(|track| is_sending(track, midpoint));
        let (voters, below) = sending.fold((0, 0), |(voters, below), track| {
            (voters + 1, below + usize::from(track.latest < position))
        });
        if below == 0 || 2 * below < voters {
            return false;
        }
        core.parts.extend(
            cx.store
                .parts_of(node)
                .filter(|&id| !is_sending(&all[cx.store[id].source()].track, midpoint)),
        );
        core.parts.sort_unstable_by_key(|&id| cx.store[id].source());
        core.parts.dedup_by_key(|id| cx.store[*id].source());
        2 * below >= voters + core.parts.drain(..).len()
    }

    /// Stops awaiting the sources below `position`, if any source is sending. Takes a census.
    #[inline(never)]
    fn go_on_without_those_below<K>(
        &mut self,
        position: Position,
        midpoint: u64,
        core: &mut Core<K>,
        time: u64,
    ) -> Census {
        // A level is safe from one bad key.
        let sending = self.median(core, |track| {
            is_sending(track, midpoint).then_some(track.level.min(track.latest))
        });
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

fn is_sending(track: &Track, midpoint: u64) -> bool {
    track.heard > midpoint && track.behind_since.is_none() && track.count > 0
}
