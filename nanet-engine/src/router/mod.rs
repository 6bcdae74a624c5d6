//! Sends each record to the CLOP that matches it, and counts the ledger's `records`.

mod match_list;
mod snapshot;

use clop_abi::control::Filter;
use clop_abi::layout::Ending;
use clop_abi::ring::Reason;
use fearless_simd::{Level, dispatch};

use self::match_list::MatchList;
use self::snapshot::RouteSnapshot;
pub use self::snapshot::Snapshot;
use crate::channels::ChannelSet;
use crate::counters::RecordLoss;
use crate::rdma::{Account, Clop, Shortage, Tlb};
use crate::record::{BATCH, Meta, Pieces, Routable};
use crate::units::NEVER;

/// A wakeup is put off for this long at most, and for the batch that is then under way.
const WAKEUP_DELAY_NS: u64 = 100_000;

/// A CLOP, and the records that it wants.
#[derive(Debug)]
pub struct Route {
    pub clop: Clop,
    pub filter: Filter,
    /// The filter's channels, checked and made explicit.
    pub channels: ChannelSet,
    /// The process that registered it.
    pub pid: u32,
}

impl Route {
    fn failure(&self, failed: ChannelSet) -> Option<Ending> {
        self.channels.overlaps(failed).then_some(Ending::Failed)
    }
}

#[derive(Debug)]
pub struct Router {
    /// In order of registration.
    routes: Vec<Route>,
    list: MatchList,
    tlb: Tlb,
    shortage: Shortage,
    level: Level,
    /// No buffer times out before this. It is too early if the buffer that set it has filled up.
    next_timeout: u64,
    is_moderated: bool,
    /// When the earliest wakeup that has been put off is due.
    next_wakeup: u64,
    emitted: u64,
    /// The counts of unmatched records, and of CLOPs that have been removed.
    other_records: Account,
    ending: Option<Ending>,
    /// The channels that have failed. The stream of any route that reads one has ended.
    failed: ChannelSet,
}

impl Router {
    pub(crate) fn new(shortage: Shortage) -> Self {
        Self {
            routes: Vec::new(),
            list: MatchList::new([]),
            tlb: Tlb::default(),
            shortage,
            level: Level::new(),
            next_timeout: NEVER,
            is_moderated: false,
            next_wakeup: NEVER,
            emitted: 0,
            other_records: Account::default(),
            ending: None,
            failed: ChannelSet::default(),
        }
    }

    /// Routes a batch. Consecutive records for the same CLOP are written together.
    /// `earlier_bytes` is how much of the same batch from the link has been routed already.
    #[inline]
    pub(crate) fn route(&mut self, now: u64, records: &[impl Routable], earlier_bytes: usize) {
        self.emitted += records.len() as u64;
        dispatch!(self.level, _ => self.route_to_takers(now, records, earlier_bytes));
        if self.list.has_taps() {
            records.iter().for_each(|record| self.copy_to_taps(now, record.meta(), record.data()));
        }
    }

    /// Compiled for each level of vectors, since their width sets the number of stores in a copy.
    #[inline(always)]
    fn route_to_takers(&mut self, now: u64, records: &[impl Routable], earlier_bytes: usize) {
        if let Some(position) = self.list.sole_taker(records.iter().map(Routable::meta)) {
            return self.deliver(position, now, records, earlier_bytes);
        }
        for mut rest in records.chunks(BATCH) {
            // All look-ups first, so that the processor can overlap them.
            let mut positions = [0; BATCH];
            for (position, record) in positions.iter_mut().zip(rest) {
                *position = self
                    .list
                    .first(record.meta(), record.data())
                    .map_or(u32::MAX, |found| found as u32);
            }
            for run in positions[..rest.len()].chunk_by(u32::eq) {
                let records;
                (records, rest) = rest.split_at(run.len());
                self.deliver(run[0] as usize, now, records, earlier_bytes);
            }
        }
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        position: usize,
        now: u64,
        records: &[impl Routable],
        earlier_bytes: usize,
    ) {
        let Some(Route { clop, .. }) = self.routes.get_mut(position) else {
            return self.other_records.dropped.add(RecordLoss::Unmatched, records.len() as u64);
        };
        clop.deliver_all(&mut self.tlb, now, records, earlier_bytes, self.shortage);
        self.next_timeout = self.next_timeout.min(clop.deadline());
        if clop.owes_wakeup() {
            self.next_wakeup = self.next_wakeup.min(now.saturating_add(WAKEUP_DELAY_NS));
        }
    }

    #[inline(never)]
    fn copy_to_taps(&mut self, now: u64, meta: &Meta, data: Pieces<'_>) {
        for position in self.list.taps(meta, data) {
            let clop = &mut self.routes[position].clop;
            clop.deliver(&mut self.tlb, now, meta, data, 0, self.shortage);
            self.next_timeout = self.next_timeout.min(clop.deadline());
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> u64 {
        self.next_timeout
    }

    /// Closes the buffers whose time is up.
    #[inline]
    pub(crate) fn expire(&mut self, now: u64) {
        if now < self.next_timeout {
            return;
        }
        self.next_timeout = NEVER;
        for Route { clop, .. } in &mut self.routes {
            if clop.deadline() <= now {
                clop.close(now, Reason::Timeout);
            }
            self.next_timeout = self.next_timeout.min(clop.deadline());
        }
    }

    /// Puts off the wakeups of CLOPs that are added from now on, until [`Self::wake_applications`].
    /// Waking one takes microseconds, which a card that is behind should not pay for every buffer.
    pub fn moderate_wakeups(&mut self) {
        self.is_moderated = true;
    }

    /// Makes the wakeups that were put off, if one is due by `time`.
    #[inline]
    pub fn wake_applications(&mut self, time: u64) {
        if self.next_wakeup != NEVER && self.next_wakeup <= time {
            self.next_wakeup = NEVER;
            let owed = self.routes.iter_mut().filter(|route| route.clop.owes_wakeup());
            owed.for_each(|route| route.clop.wake_application());
        }
    }

    /// Delivers a replay's backlog. Returns true once it is empty.
    pub(crate) fn resume(&mut self, now: u64) -> bool {
        let mut clear = true;
        for Route { clop, .. } in self.routes.iter_mut().filter(|route| route.clop.has_backlog()) {
            clop.resume(&mut self.tlb, now);
            self.next_timeout = self.next_timeout.min(clop.deadline());
            clear &= !clop.has_backlog();
        }
        clear
    }

    /// The routes that a replay is waiting for.
    pub fn backed_up(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.clop.has_backlog())
    }

    pub fn add(&mut self, mut route: Route) {
        if let Some(ending) = route.failure(self.failed).or(self.ending) {
            route.clop.end(0, ending);
        }
        if self.is_moderated && !route.filter.tap {
            route.clop.moderate_wakeups();
        }
        self.routes.push(route);
        self.rebuild_list();
    }

    /// Takes a route out, for the caller to unmap. Its TLB lines are invalidated.
    pub fn remove(&mut self, id: u32) -> Option<Route> {
        let position = self.routes.iter().position(|route| route.clop.id() == id)?;
        let mut route = self.routes.remove(position);
        self.rebuild_list();
        self.tlb.invalidate(id);
        let account = route.clop.retire();
        if !route.filter.tap {
            self.other_records.delivered += account.delivered;
            self.other_records.dropped.absorb(&account.dropped);
        }
        Some(route)
    }

    /// Ends the stream for every CLOP, including any registered later.
    pub(crate) fn end(&mut self, now: u64, ending: Ending) {
        let ending = *self.ending.get_or_insert(ending);
        for route in &mut self.routes {
            route.clop.end(now, route.failure(self.failed).unwrap_or(ending));
        }
        self.next_timeout = NEVER;
    }

    /// Ends the stream for every CLOP that reads one of `failed`, including any registered later.
    pub(crate) fn fail(&mut self, now: u64, failed: ChannelSet) {
        self.failed = failed;
        for route in self.routes.iter_mut().filter(|route| route.failure(failed).is_some()) {
            route.clop.end(now, Ending::Failed);
        }
        self.rebuild_list();
    }

    pub fn tlb(&self) -> &Tlb {
        &self.tlb
    }

    pub fn snapshot(&self) -> Snapshot {
        let route = |Route { clop, filter, channels, pid }: &Route| RouteSnapshot {
            clop: clop.snapshot(),
            channels: *channels,
            pid: *pid,
            is_tap: filter.tap,
        };
        let routes = self.routes.iter().map(route).collect();
        Snapshot { emitted: self.emitted, other_records: self.other_records, routes }
    }

    fn rebuild_list(&mut self) {
        // A route that has ended keeps its position, and matches nothing.
        let channels = |route: &Route| match route.failure(self.failed) {
            Some(_) => ChannelSet::default(),
            None => route.channels,
        };
        self.list =
            MatchList::new(self.routes.iter().map(|route| (&route.filter, channels(route))));
    }
}
