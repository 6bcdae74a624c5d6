//! Measures how long after the others each source sends a key, and so the `hold` that is needed.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::state::{Core, Order};
use super::track::Presence;
use super::{Group, Id, Keyed, Part, Position, Store};

/// The log has an entry for each eighth of a grace, and so reaches back 128 of them.
const LOG_ENTRIES: usize = 1024;
/// A lag below this says nothing of a source's frame numbers.
const LEAST_SKEW: u64 = 1_000_000;

/// One source's timing against the records that went out in order, in nanoseconds.
#[derive(Default)]
pub struct Lag {
    /// The most that its records came after others with the same or a higher key: to this stage,
    /// and to the card.
    pub here: u64,
    pub on_arrival: u64,
    /// The same for its parked records. It counts once they turn out to be no new run.
    pub pending: Option<u64>,
    /// The most that its strays came before the others reached their keys.
    pub lead: u64,
    /// The count of keys that had gone out when it was met, and after its latest.
    pub first_key: Option<u64>,
    last_key: u64,
    /// The frames that it had a part in, and those for which it came half a period late.
    pub present: u64,
    pub skewed: u64,
}

impl Lag {
    pub fn confirm(&mut self) {
        let lag = self.pending.take().unwrap_or(0);
        (self.here, self.on_arrival) = (self.here.max(lag), self.on_arrival.max(lag));
    }
}

/// What has gone out of one order.
#[derive(Default)]
pub struct Timing {
    pub keys: u64,
    pub restarts: u64,
    pub missing: u64,
    pub gaps: u64,
    /// When the last key's first part came, and that of the last key whose wait ran out.
    first: u64,
    overdue: u64,
    /// The latest time at which any part came, and its source.
    pub newest: (u64, usize),
    newest_arrival: u64,
    /// A stray's position, time and source, until the order reaches it.
    pub probe: Option<(Position, u64, usize)>,
}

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
        if self.timing.probe.is_none_or(|(position, ..)| part.position < position) {
            self.timing.probe = Some((part.position, part.since, part.source()));
        }
    }
}

/// When the keys that have gone out first came: the first position of each entry, and its earliest
/// arrival.
pub struct Log(VecDeque<(Position, u64)>);

impl Default for Log {
    fn default() -> Self {
        Self(VecDeque::with_capacity(LOG_ENTRIES))
    }
}

impl Log {
    #[inline(always)]
    fn add(&mut self, position: Position, since: u64, grace: u64) {
        match self.0.back_mut() {
            Some((_, earliest)) if since.saturating_sub(*earliest) <= grace / 8 => {
                *earliest = since.min(*earliest)
            }
            _ => {
                if self.0.len() == LOG_ENTRIES {
                    self.0.pop_front();
                }
                self.0.push_back((position, since));
            }
        }
    }

    /// When the order's sources came to a position, if that is within the log.
    fn reached(&self, position: Position) -> Option<u64> {
        let after = self.0.partition_point(|&(first, _)| first <= position);
        Some(self.0[after.checked_sub(1)?].1)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
