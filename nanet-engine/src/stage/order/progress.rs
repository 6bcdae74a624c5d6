//! Progress: the earliest key goes out when nothing more can come for it, or before it.

use std::mem;

use super::key::{HIGHEST, LOWEST};
use super::rules::TICKS;
use super::state::{Core, Order};
use super::tree::Node;
use super::{ANY_PARTS, Context, Gap, Group, Id, Keyed, Position, Rules, Store, duplicates};
use crate::units::NEVER;

impl Order {
    /// Lets the earliest keys go, as far as they may.
    #[inline(always)]
    pub fn release<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) {
        // Up to here every source has passed, and none is missing.
        let has_all = K::GROUP != Group::Single
            && self.tally.awaited > 0
            && !self.is_anyone_away(core, cx.clock);
        let passed = if has_all { self.watermark - core.rules.reach - 1 } else { LOWEST };
        while let Some(node) = self.waiting.lowest()
            && let position = cx.store.nodes[node].position
            && (position <= self.run.limit
                || position <= passed && self.timing.keys > 0
                || self.is_ready(node, position, core, cx))
            && self.has_room(core, cx)
        {
            self.run.is_firm |= position > self.run.limit;
            if self.run.is_ending
                && (K::GROUP == Group::Single && self.is_beyond_window(position, core)
                    || self.is_wild(node, core, cx))
            {
                cx.store.take(node, &mut self.waiting, &mut core.parts);
                self.emit_stray(core, cx);
            } else {
                self.let_out(node, passed, core, cx);
            }
        }
    }

    #[inline(always)]
    fn let_out<K: Keyed>(
        &mut self,
        node: Id,
        passed: Position,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        let Node { position, first, last, head, tail, .. } = cx.store.nodes[node];
        let gap = self.gap(position, first, &core.rules, cx.output);
        // A lone record that goes out as it came needs no help from its stage.
        if let (Group::Single | Group::Open, Some(id)) = (K::GROUP, head.filter(|_| head == tail)) {
            self.waiting.remove(node, &mut cx.store.nodes);
            match cx.emit(id) {
                meta if K::GROUP == Group::Open => meta.starts_run = gap.is_restart,
                meta => Gap::mark(Some(gap), meta),
            }
            (self.run.floor, self.timing.keys, self.lacking) =
                (position, self.timing.keys + 1, None);
            self.measure(node, &[id], position, first..=first, core, &cx.store);
            let bytes = self.free(id, core, cx);
            return cx.spend(1, 1, bytes);
        }
        let mut horizon = position;
        if K::HAS_SPANS {
            horizon = horizon.max(self.run.limit).max(passed);
            if self.is_complete(node, core, &cx.store) {
                horizon = HIGHEST;
            }
        }
        cx.store.take(node, &mut self.waiting, &mut core.parts);
        let records = self.emit((position, horizon), Some(gap), core, cx);
        let parts = mem::take(&mut core.parts);
        self.measure(node, &parts, position, first..=last, core, &cx.store);
        core.parts = parts;
        self.clear_away(records, core, cx);
    }

    #[inline(always)]
    fn is_ready<K: Keyed>(
        &mut self,
        node: Id,
        position: Position,
        core: &mut Core<K>,
        cx: &mut Context,
    ) -> bool {
        let (rules, store) = (&core.rules, &cx.store);
        if K::GROUP == Group::Single {
            let is_ready = position == self.run.floor + 1
                || self.waiting.len > rules.window
                || self.watermark >= position && self.tally.awaited > 0;
            return is_ready || self.wait_for_tick(rules, cx);
        }
        let is_next =
            K::GROUP != Group::Open && position == self.run.floor + rules.step.unwrap_or(1);
        let is_reached = self.watermark >= position && self.tally.awaited > 0;
        let is_passed = self.watermark > position + rules.reach;
        if is_next || is_reached {
            if K::GROUP == Group::Frame && self.is_complete(node, core, store) {
                return true;
            }
            // More may come for an open key that is only reached, but not after the grace.
            let is_open =
                K::GROUP == Group::Open && !is_passed && !self.is_complete(node, core, store);
            if is_open || self.is_anyone_away(core, cx.clock) {
                let end = store.nodes[node].first.saturating_add(core.rules.grace);
                if cx.clock < end {
                    self.wake_by(end);
                    return false;
                }
            }
            let may_go = is_reached && self.knows_all_sources(position, core);
            if may_go
                && (is_passed || K::GROUP == Group::Open || self.all_have_sent(position, core))
                || (may_go || is_next) && self.is_complete(node, core, store)
            {
                return true;
            }
        }
        self.wait_for_tick(&core.rules, cx)
    }

    /// Asks to be woken when the marks next move, if they still do. Returns false.
    #[inline(always)]
    fn wait_for_tick(&mut self, rules: &Rules, cx: &Context) -> bool {
        if self.alarm > self.run.next_tick
            && rules.has_ticks()
            && self.run.next_tick.saturating_sub(self.heard) <= (TICKS as u64 + 1) * rules.tick
        {
            self.wake_by(self.run.next_tick.max(cx.output.now()));
        }
        false
    }

    #[inline(always)]
    fn is_complete<K: Keyed>(&mut self, node: Id, core: &mut Core<K>, store: &Store<'_>) -> bool {
        let known = self.lacking.filter(|&(earliest, _)| earliest == node);
        let (_, lacking) = *self.lacking.insert(known.unwrap_or_else(|| {
            (node, core.keyed.lacks(store.parts_of(node).map(|id| &store[id]), &core.sources))
        }));
        lacking == 0
    }

    /// Whether the sources send in order, and each has passed an event or has sent its parts.
    #[inline(always)]
    fn all_have_sent<K: Keyed>(&mut self, position: Position, core: &Core<K>) -> bool {
        let (rules, all) = (&core.rules, &core.sources.all);
        if K::GROUP != Group::Event || !rules.is_ordered || rules.parts == ANY_PARTS {
            return false;
        }
        if rules.parts == 1 && rules.reach == 0 {
            return true;
        }
        let blocks = |&at: &usize| {
            let source = &all[at];
            source.is_awaited()
                && source.held < rules.parts
                && source.track.latest <= position + rules.reach
        };
        let blocker = (self.blocker..all.len()).chain(0..self.blocker).find(blocks);
        self.blocker = blocker.unwrap_or(0);
        blocker.is_none()
    }

    #[inline(always)]
    fn is_anyone_away<K>(&self, core: &Core<K>, now: u64) -> bool {
        match core.sources.stated {
            Some(stated) => self.tally.awaited < stated,
            None => self.tally.away > 0 || now < self.astray_until,
        }
    }

    /// Until its first output, an order waits for sources that it has not met.
    #[inline(always)]
    fn knows_all_sources<K>(&self, position: Position, core: &Core<K>) -> bool {
        // One record, ahead of the rest, may be an intruder's in the place of a stated source.
        let may_have_intruder = || {
            let mut lone = core.sources.all.iter().filter(|source| source.received == 1);
            lone.any(|source| source.track.latest > position)
        };
        let is_counted = core.sources.stated.is_some_and(|stated| stated < core.sources.limit);
        self.timing.keys > 0
            || self.only.is_some()
            || core.sources.are_known() && !(is_counted && may_have_intruder())
    }

    /// Takes note of a source's watermark.
    #[inline(always)]
    pub fn note_watermark<K>(&mut self, index: usize, core: &mut Core<K>) {
        let source = &core.sources.all[index];
        self.watermark = source.track.watermark(source.progress, &core.rules);
        if self.only.is_none() {
            core.watermarks.set(index, self.watermark);
            self.watermark = core.watermarks.get();
        }
    }

    /// Moves the marks, if it is time to.
    pub fn tick<K: Keyed>(&mut self, core: &mut Core<K>, cx: &Context) -> bool {
        let is_due = core.rules.has_ticks() && (self.run.next_tick..NEVER).contains(&cx.clock);
        if is_due && self.waiting.len > 0 {
            for index in self.members(&core.sources) {
                let track = &mut core.sources.all[index].track;
                if track.is_awaited() && track.mark != track.latest {
                    track.tick(cx.clock, &core.rules);
                }
                self.note_watermark(index, core);
            }
            // The alarm was set for this tick, and the next step sets it again.
            (self.run.next_tick, self.alarm) = (core.rules.end_of_tick(cx.clock), NEVER);
            return true;
        }
        false
    }

    /// The short way for a lone source's record that is next in sequence, and so is never held.
    #[inline(always)]
    pub fn pass_if_next<K: Keyed>(
        &mut self,
        index: usize,
        key: i128,
        hash: u64,
        core: &mut Core<K>,
        cx: &mut Context,
    ) -> bool {
        let (position, now) = (self.run.floor + 1, cx.clock);
        let is_first = |node| cx.store.nodes[node].position > position;
        let is_next = core.rules.wrap.is_key_of(position, key)
            && (self.run.floor > LOWEST && self.tally.awaited > self.tally.behind)
            && (!self.run.is_ending && self.backlog.is_none())
            && self.waiting.lowest().is_none_or(is_first)
            && cx.has_room(&mut core.keyed);
        if is_next {
            let track = &mut core.sources.all[index].track;
            track.tick(now.min(self.alarm), &core.rules);
            track.heard = now;
            track.go_to(position, &core.rules);
            duplicates::remember(track, (position, 0), hash, now, &mut core.seen);
            (self.heard, self.run.floor, self.run.is_firm) = (now, position, true);
            self.timing.newest = (now, index);
        }
        is_next
    }
}
