//! Restart: parked records open a new run, or they have no place.

use super::key::HIGHEST;
use super::rules::PATIENCE;
use super::state::{Core, Order, Run};
use super::store::Arrivals;
use super::track::{Fall, Presence, Tally, Track};
use super::tree::Tree;
use super::{Context, Id, Keyed, Rules, Source};

impl Order {
    /// Ends the run if every awaited source has been parked for the grace, or is sure to stay so.
    /// Half suffice at once, if only a minority had reached the floor.
    pub fn restart_if_due(&mut self, time: u64, rules: &Rules) -> bool {
        let Tally { awaited, behind, sure, .. } = self.tally;
        let (are_all_behind, end) =
            (behind == awaited, self.run.parked_at.saturating_add(rules.grace));
        let is_due = behind > 0
            && (are_all_behind && (time >= end || sure == awaited)
                || !self.run.is_firm && 2 * behind >= awaited);
        if is_due {
            self.end_run();
        } else if are_all_behind && behind > 0 {
            self.wake_by(end);
        }
        is_due
    }

    /// Whether most of the sources that were heard `since` one of them was parked, or in the grace
    /// before, are parked.
    fn are_most_parked<K>(&self, index: usize, since: u64, core: &Core<K>) -> bool {
        let Core { rules, sources, .. } = core;
        let Source { track, lag, .. } = &sources.all[index];
        let Track { fall, count, is_known, behind_since, .. } = *track;
        let is_expected = count > 0 || is_known || Some(index) < sources.stated;
        let lags = fall.is_none() && (is_expected || behind_since < Some(self.run.went_on));
        // One that only lags must not outvote those that are silent for a short `hold`, nor most of
        // the awaited when they have ended their run before it.
        let before = if lags { PATIENCE.saturating_sub(rules.patience) } else { 0 };
        let lately = since.saturating_sub(before.max(rules.grace));
        // One that has trailed the others all along is still ending their run, and so loses a tie.
        let end = lag.trails_by.map(|lag| (self.run.went_on + lag).saturating_add(rules.grace));
        let trails = Some(since) <= end;
        let Tally { awaited, behind, parked, .. } = self.tally;
        let heard = sources.all[self.members(sources)].iter().filter(|own| own.received > 0);
        let heard = heard.map(|source| &source.track).filter(|track| track.heard >= lately);
        parked > 0
            && (!lags || parked >= awaited - behind + usize::from(trails))
            && 2 * heard.clone().filter(|own| own.behind_since.is_some()).count() > heard.count()
    }

    /// Decides on a parked part whose patience is over. The run ends if most sources are parked.
    /// Otherwise the part is late or a duplicate, or a stray if its source is still parked.
    #[inline(never)]
    pub fn settle_parked<K: Keyed>(&mut self, id: Id, core: &mut Core<K>, cx: &mut Context) {
        let (index, since) = (cx.store[id].source(), cx.store[id].since);
        if core.sources.all[index].track.reopening_since().is_some_and(|at| at <= since) {
            return self.reopen(core);
        }
        let is_mere_copy = core.is_mere_copy(&cx.store[id]);
        if !is_mere_copy && self.are_most_parked(index, since, core) {
            for index in self.members(&core.sources) {
                let track = &core.sources.all[index].track;
                if track.is_awaited() && track.heard < since {
                    self.change(index, core, |track| track.presence = Presence::Away);
                }
            }
            return self.end_run();
        }

        let source = &mut core.sources.all[index];
        // No `hold` helps a source that has started again by itself.
        source.lag.has_restarted |= source.track.fall.is_some();
        source.lag.confirm();
        match cx.store[id].node {
            Some(node) => cx.store.take(node, &mut source.parked, &mut core.parts),
            None if is_mere_copy => return self.discard(id, "duplicate", core, cx),
            None => core.parts.push(id),
        }
        if let Some(behind_since) = source.track.behind_since {
            if self.run.went_on > since.saturating_add(core.rules.patience / 2) {
                source.lag.trails_by = Some(source.lag.here);
            }
            let number = core.next_track();
            self.change(index, core, |track| {
                track.start_afresh(number);
                track.behind_since = Some(behind_since);
            });
            return self.emit_stray(core, cx);
        }
        while let Some(id) = core.parts.pop() {
            let is_copy = cx.store[id].is_copy;
            core.sources.all[index].displaced += u64::from(!is_copy);
            self.discard(id, if is_copy { "duplicate" } else { "late" }, core, cx);
        }
    }

    /// Makes the sources fall that have repeated their first record, and have not gone on since.
    #[cold]
    fn reopen<K>(&mut self, core: &mut Core<K>) {
        for index in self.members(&core.sources) {
            if let Some(since) = core.sources.all[index].track.reopening_since() {
                self.change(index, core, |track| {
                    (track.fall, track.behind_since) =
                        (Some(Fall::at(track.lowest, true)), Some(since));
                });
            }
        }
    }

    fn end_run(&mut self) {
        (self.run.is_ending, self.run.limit) = (true, HIGHEST);
    }

    /// Begins a new run once the old one is out, and places what was parked or has come meanwhile.
    #[cold]
    pub fn take_backlog<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) {
        loop {
            if self.run.is_ending && self.waiting.len == 0 {
                self.begin_run(core, cx);
            }
            let Some(id) = self.backlog.filter(|_| !self.run.is_ending) else { return };
            self.backlog = Arrivals::after(id, &cx.store);
            self.place(id, core, cx);
        }
    }

    fn begin_run<K: Keyed>(&mut self, core: &mut Core<K>, cx: &mut Context) {
        self.reopen(core);
        let mut next = self.arrivals.oldest;
        while let Some(id) = next.filter(|_| next != self.backlog) {
            next = Arrivals::after(id, &cx.store);
            if core.is_mere_copy(&cx.store[id]) {
                self.discard(id, "duplicate", core, cx);
            }
        }
        let are_keys_new = self.run.is_firm || self.tally.fallen > 0;
        for index in self.members(&core.sources) {
            let (number, source) = (core.next_track(), &mut core.sources.all[index]);
            free_nodes(&mut source.parked, cx);
            // One that was parked below a doubtful floor, and never fell, may just lag.
            if !self.run.is_firm && source.track.fall.is_none() {
                source.lag.confirm();
            }
            let lag = &mut source.lag;
            (lag.pending, lag.trails_by, lag.has_restarted) = (None, None, false);
            source.overdue.take_if(|_| are_keys_new);
            self.change(index, core, |track| track.start_afresh(number));
        }
        core.log.clear();
        if self.members(&core.sources).len() == core.sources.all.len() {
            core.seen.forget();
        }
        self.timing.newest.0 = 0;
        (self.run, self.backlog, self.timing.probe) = (Run::default(), self.arrivals.oldest, None);
    }
}

fn free_nodes(tree: &mut Tree, cx: &mut Context) {
    while let Some(node) = tree.lowest() {
        tree.remove(node, &mut cx.store.nodes);
    }
}
