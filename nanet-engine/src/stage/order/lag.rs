//! Measures how long after the others each source sends a key, and so the `hold` that is needed.

use std::ops::RangeInclusive;

use super::state::{Core, Order};
use super::timing::{Lag, Log};
use super::track::Presence;
use super::{Group, Id, Keyed, Part, Position, Store};

/// A lag below this says nothing of a source's frame numbers.
const LEAST_SKEW: u64 = 1_000_000;

impl Order {
    /// Measures `parts` that have gone out in order. Those of the `front` key came in `times`.
    #[inline(always)]
    pub fn measure<K: Keyed>(
        &mut self,
        front: Id,
        parts: &[Id],
        position: Position,
        times: RangeInclusive<u64>,
        core: &mut Core<K>,
        store: &Store<'_>,
    ) {
        if position <= self.run.limit {
            self.timing.overdue = *times.start();
        }
        // Records that came in one batch with the last have no lag.
        let is_same_batch =
            times == (self.timing.first..=self.timing.newest.0) && times.start() == times.end();
        if K::GROUP == Group::Single {
            self.timing.newest.0 = self.timing.newest.0.max(*times.end());
        } else if !is_same_batch
            || K::GROUP == Group::Frame
            || !K::HAS_SPANS && core.rules.reach > 0
            || self.timing.probe.is_some()
        {
            self.compare(front, parts, position, core, store);
        }
        if self.tally.awaited + self.tally.away < self.members(&core.sources).len() {
            self.take_back(parts, core, store);
        }
    }

    #[inline(always)]
    fn compare<K: Keyed>(
        &mut self,
        front: Id,
        parts: &[Id],
        position: Position,
        core: &mut Core<K>,
        store: &Store<'_>,
    ) {
        let timing = &mut self.timing;
        // Of packets with several keys, only those at the `front` can have been waited for.
        let is_compared = |part: &&Part| !K::HAS_SPANS || part.node == Some(front);
        let first = parts.iter().map(|&id| store[id].since).fold(u64::MAX, u64::min);
        let half_period = (first.saturating_sub(timing.first) / 2).max(LEAST_SKEW);

        let (newest, latest_source) = timing.newest;
        if newest > first {
            let lag = &mut core.sources.all[latest_source].lag;
            lag.here = lag.here.max(newest - first);
            lag.on_arrival = lag.on_arrival.max(timing.newest_arrival.saturating_sub(first));
        }

        for &id in parts {
            let (part, source) = (&store[id], &mut core.sources.all[store[id].source()]);
            let lag = &mut source.lag;
            if K::GROUP == Group::Frame && lag.last_key != timing.keys {
                (lag.last_key, lag.present) = (timing.keys, lag.present + 1);
                lag.skewed += u64::from(store.meta(id).arrival > first + half_period);
            }
            if is_compared(&part) {
                if part.since - first > lag.on_arrival {
                    lag.here = lag.here.max(part.since - first);
                    lag.on_arrival =
                        lag.on_arrival.max(store.meta(id).arrival.saturating_sub(first));
                }
                if part.since > timing.newest.0 && !part.is_left {
                    timing.newest = (part.since, part.source());
                    timing.newest_arrival = store.meta(id).arrival;
                }
            }
        }
        timing.first = first;

        if let Some((_, since, source)) = timing.probe.take_if(|(at, ..)| *at <= self.run.floor) {
            let lead = &mut core.sources.all[source].lag.lead;
            *lead = first.saturating_sub(since).max(*lead);
        }
        if self.only.is_none() {
            core.log.add(position, first, core.rules.grace);
        }
    }

    /// The sources of `parts` are back in order.
    #[inline(never)]
    fn take_back<K>(&mut self, parts: &[Id], core: &mut Core<K>, store: &Store<'_>) {
        for index in parts.iter().map(|&id| store[id].source()) {
            if core.sources.all[index].is_astray() {
                self.change(index, core, |track| track.presence = Presence::Away);
            }
        }
    }

    pub fn measure_parked(&self, part: &Part, log: &Log, lag: &mut Lag) {
        let reached = match self.only {
            _ if part.position > self.run.floor => None,
            _ if part.position == self.run.floor => Some(self.timing.first),
            Some(_) => Some(self.timing.overdue).filter(|&time| time > 0),
            None => log.reached(part.position),
        };
        lag.pending = lag.pending.max(Some(reached.map_or(0, |at| part.since.saturating_sub(at))));
    }

    pub fn measure_stray(&mut self, part: &Part) {
        if !part.is_aside && self.timing.probe.is_none_or(|(position, ..)| part.position < position)
        {
            self.timing.probe = Some((part.position, part.since, part.source()));
        }
    }
}
