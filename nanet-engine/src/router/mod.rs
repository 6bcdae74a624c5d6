//! Sends each record to the CLOP that matches it, and counts the ledger's `records`.

mod absence;
mod ahead;
mod early;
mod match_list;
mod snapshot;

use clop_abi::control::Filter;
use clop_abi::layout::Ending;
use clop_abi::ring::Reason;
use clop_abi::window::{self, Placement};
use fearless_simd::{Level, dispatch};

use self::absence::Absence;
pub(crate) use self::ahead::Ahead;
use self::ahead::Written;
pub use self::early::Early;
use self::match_list::MatchList;
use self::snapshot::RouteSnapshot;
pub use self::snapshot::Snapshot;
use crate::channels::ChannelSet;
use crate::protocol::HeaderSum;
use crate::rdma::{Account, Clop, Shortage, Tlb};
use crate::record::{BATCH, Record, Routable};
use crate::units::{NEVER, RETRY_INTERVAL, nanoseconds};

/// A wakeup is put off for this long at most, and for the batch that is then under way.
const WAKEUP_DELAY_NS: u64 = 100_000;

/// What an application gets that leaves the size of its buffers to the card.
pub const DEFAULT_BUFFER: usize = 1 << 20;

/// A CLOP, and the records that it wants.
#[derive(Debug)]
pub struct Route {
    pub clop: Clop,
    pub filter: Filter,
    /// The filter's channels, checked and made explicit.
    pub channels: ChannelSet,
    /// The process that registered it.
    pub pid: u32,
    /// While it is catching up with the early records: the number of the next.
    next_early: Option<u64>,
    /// If it is to finish once it has caught up: the number of the first that is not its own.
    last_early: Option<u64>,
    /// It matches nothing more, and its stream ends once it has no backlog.
    is_finished: bool,
}

impl Route {
    pub fn new(clop: Clop, mut filter: Filter, channels: ChannelSet, pid: u32) -> Self {
        filter.tap |= filter.raw;
        Self { clop, filter, channels, pid, next_early: None, last_early: None, is_finished: false }
    }

    fn failure(&self, failed: ChannelSet) -> Option<Ending> {
        self.channels.overlaps(failed).then_some(Ending::Failed)
    }
}

#[derive(Debug)]
pub struct Router {
    /// In order of registration.
    routes: Vec<Route>,
    list: MatchList,
    /// The raw taps, for the `staged` channels. On any other channel a record is a datagram, so
    /// there they are ordinary taps in `list`.
    raw_list: MatchList,
    staged: ChannelSet,
    /// By the first channel of each chain.
    written: [Written; ChannelSet::CAPACITY],
    tlb: Tlb,
    shortage: Shortage,
    /// Whether stages and timeouts wait for an application that is behind.
    is_patient: bool,
    /// Whether stages also wait for one that has stalled.
    awaits_stalled: bool,
    level: Level,
    /// Nothing is due before this. It is too early if the buffer that set it has filled up.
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
    absence: Absence,
}

impl Router {
    pub(crate) fn new(shortage: Shortage, staged: ChannelSet) -> Self {
        Self {
            routes: Vec::new(),
            list: MatchList::new([]),
            raw_list: MatchList::new([]),
            staged,
            written: std::array::from_fn(|_| Written::Nowhere),
            tlb: Tlb::default(),
            shortage,
            is_patient: true,
            awaits_stalled: false,
            level: Level::new(),
            next_timeout: NEVER,
            is_moderated: false,
            next_wakeup: NEVER,
            emitted: 0,
            other_records: Account::default(),
            ending: None,
            failed: ChannelSet::default(),
            absence: Absence::new(),
        }
    }

    /// Routes a batch. Consecutive records for the same CLOP are written together.
    /// `earlier_bytes` is how much of the same batch from the link has been routed already.
    #[inline]
    pub(crate) fn route(&mut self, now: u64, records: &[impl Routable], earlier_bytes: usize) {
        self.emitted += records.len() as u64;
        dispatch!(self.level, _ => self.route_to_takers(now, records, earlier_bytes));
        if self.list.has_taps() {
            self.copy_to_taps(now, records, false);
        }
    }

    /// Copies datagrams that are about to enter a stage to the raw taps.
    #[inline]
    pub(crate) fn show_to_raw_taps(&mut self, now: u64, datagrams: &[impl Routable]) {
        if self.raw_list.has_taps() {
            self.copy_to_taps(now, datagrams, true);
        }
    }

    /// The one route that takes all of a batch, if that can check their checksums as it copies them.
    pub(crate) fn checking_route(&self, records: &[Record<'_>], bytes: usize) -> Option<usize> {
        let position = self.list.sole_taker(records.iter().map(Routable::meta))?;
        let Route { clop, next_early: None, .. } = self.routes.get(position)? else { return None };
        (clop.streams(bytes) && !self.list.has_taps() && window::can_sum()).then_some(position)
    }

    /// Gives a [`Self::checking_route`] the first of `records`, and returns how many. The next one
    /// is damaged, or must take the ordinary way.
    pub(crate) fn route_while_intact(
        &mut self,
        position: usize,
        records: &[Record<'_>],
        sums: &[HeaderSum],
    ) -> usize {
        let (clop, tlb) = (&mut self.routes[position].clop, &mut self.tlb);
        let count =
            dispatch!(self.level, _ => clop.append(tlb, records, Placement::Streamed, Some(sums)));
        self.emitted += count as u64;
        count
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
        let Some(Route { clop, next_early: None, .. }) = self.routes.get_mut(position) else {
            return self.set_aside(now, records, position < self.routes.len());
        };
        clop.deliver_all(&mut self.tlb, now, records, earlier_bytes, self.shortage);
        self.note_deadlines(position, now);
    }

    #[inline(always)]
    fn note_deadlines(&mut self, position: usize, now: u64) {
        let clop = &self.routes[position].clop;
        self.next_timeout = self.next_timeout.min(clop.deadline());
        if clop.owes_wakeup() {
            self.next_wakeup = self.next_wakeup.min(now.saturating_add(WAKEUP_DELAY_NS));
        }
    }

    #[inline(never)]
    fn copy_to_taps(&mut self, now: u64, records: &[impl Routable], are_raw: bool) {
        let list = if are_raw { &self.raw_list } else { &self.list };
        for (meta, data) in records.iter().map(|record| (record.meta(), record.data())) {
            for position in list.taps(meta, data) {
                let clop = &mut self.routes[position].clop;
                clop.deliver(&mut self.tlb, now, meta, data, 0, self.shortage);
                self.next_timeout = self.next_timeout.min(clop.deadline());
            }
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> u64 {
        self.next_timeout
    }

    /// Does what is due.
    #[inline]
    pub(crate) fn expire(&mut self, now: u64) {
        if now >= self.next_timeout {
            self.serve(now);
        }
    }

    fn serve(&mut self, now: u64) {
        self.next_timeout = self.serve_early(now);
        for position in 0..self.routes.len() {
            let clop = &mut self.routes[position].clop;
            match self.shortage {
                _ if clop.deadline() > now => {}
                Shortage::Drop if self.is_patient => clop.time_out_unless_behind(now),
                _ => clop.close(now, Reason::Timeout),
            }
            self.note_deadlines(position, now);
        }
    }

    /// How many more records of `channels` should be emitted now.
    ///
    /// It goes by the CLOP with the most room, so that a full one never delays another's records.
    /// Taps, and rings whose application has stalled, are not waited for on a live card.
    pub(crate) fn room(&mut self, now: u64, channels: ChannelSet) -> usize {
        if !self.is_patient {
            return usize::MAX;
        }
        let is_replay = self.shortage == Shortage::Wait;
        if is_replay && self.has_backlog() {
            return 0;
        }
        let mut most = None;
        for (position, route) in self.routes.iter_mut().enumerate() {
            if self.list.takes_from(position).overlaps(channels) {
                let room = route.clop.room(now).or(self.awaits_stalled.then_some(0));
                most = most.max(route.next_early.map_or(room, |_| Some(BATCH)));
                if most >= Some(BATCH) {
                    break;
                }
            }
        }
        match most {
            // A replay finds out by trying, and its backlog takes the one record.
            Some(room) if is_replay => room.clamp(1, BATCH),
            None if is_replay
                && (self.list.has_taps() || self.absence.awaited().overlaps(channels)) =>
            {
                1
            }
            most => most.unwrap_or(usize::MAX),
        }
    }

    /// The smallest buffers that take records of `channels`. Those of taps count only if they are alone.
    pub(crate) fn buffer_size(&self, channels: ChannelSet) -> usize {
        let routes = self.routes.iter().filter(|own| own.channels.overlaps(channels));
        let routes = routes.filter(|route| !route.is_finished);
        let sizes = routes.map(|route| (route.filter.tap, route.clop.buffer_size()));
        sizes.min().map_or(DEFAULT_BUFFER, |(_, size)| size)
    }

    pub(crate) fn is_replay(&self) -> bool {
        self.shortage == Shortage::Wait
    }

    /// When to ask for [room](Self::room) again. A replay's clock stands still meanwhile.
    pub(crate) fn retry_at(&self, now: u64) -> u64 {
        if self.shortage == Shortage::Wait { now } else { now + nanoseconds(RETRY_INTERVAL) }
    }

    /// Says whether stages and timeouts wait for an application that is behind, as they do at
    /// first. Returns the earlier answer.
    pub fn set_patient(&mut self, is_patient: bool) -> bool {
        std::mem::replace(&mut self.is_patient, is_patient)
    }

    /// Has the stages keep what they hold for stalled applications too. It is for a card that has
    /// stopped receiving, and so has nothing else to do.
    pub fn await_stalled(&mut self) {
        self.awaits_stalled = true;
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
        if !self.absence.unclaimed.is_empty() {
            self.route_unclaimed(now);
        }
        for route in self.routes.iter_mut().filter(|route| route.clop.has_backlog()) {
            route.clop.resume(&mut self.tlb, now);
            if route.is_finished && !route.clop.has_backlog() {
                route.clop.end(now, Ending::Complete);
            }
            self.next_timeout = self.next_timeout.min(route.clop.deadline());
        }
        !self.has_backlog()
    }

    fn has_backlog(&self) -> bool {
        !self.absence.unclaimed.is_empty() || self.backed_up().next().is_some()
    }

    /// The routes that a replay is waiting for.
    pub fn backed_up(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.clop.has_backlog())
    }

    /// Whether a CLOP has yet to get early records.
    pub fn is_catching_up(&self) -> bool {
        self.routes.iter().any(|route| route.next_early.is_some())
    }

    /// For each CLOP but the taps: its id, and the records in closed buffers that it has not taken.
    pub fn untaken(&self) -> Vec<(u32, u64)> {
        let takers = self.routes.iter().filter(|route| !route.filter.tap);
        takers.map(|route| (route.clop.id(), route.clop.untaken().1)).collect()
    }

    /// A number that changes whenever a buffer closes.
    pub fn progress(&self) -> u64 {
        self.routes.iter().map(|route| route.clop.sequence()).sum()
    }

    pub fn add(&mut self, now: u64, mut route: Route) {
        if let Some(ending) = route.failure(self.failed).or(self.ending) {
            route.clop.end(0, ending);
        }
        let (position, is_tap) = (self.routes.len(), route.filter.tap);
        if self.is_moderated && !is_tap {
            route.clop.moderate_wakeups();
        }
        self.routes.push(route);
        self.rebuild_list(position);
        if is_tap {
            self.show_early_to_tap(position, now);
        } else {
            self.absence.note_arrival(now);
        }
    }

    /// Stops a route's matching, and ends its stream after the records that it has matched.
    pub fn finish(&mut self, now: u64, id: u32) {
        let Some(position) = self.position(id) else { return };
        let route = &mut self.routes[position];
        match route.next_early {
            Some(_) => _ = route.last_early.get_or_insert(self.absence.early.end()),
            None => self.stop_matching(now, position),
        }
    }

    fn stop_matching(&mut self, now: u64, position: usize) {
        let route = &mut self.routes[position];
        (route.is_finished, route.last_early) = (true, None);
        if !route.clop.has_backlog() {
            route.clop.end(now, Ending::Complete);
        }
        self.rebuild_list(position);
    }

    /// Takes a route out, for the caller to unmap. Its TLB lines are invalidated.
    pub fn remove(&mut self, now: u64, id: u32) -> Option<Route> {
        let position = self.position(id)?;
        self.rescue_written(Some(position));
        let mut route = self.routes.remove(position);
        self.rebuild_list(position);
        self.tlb.invalidate(id);
        let retired = route.clop.retire();
        if !route.filter.tap {
            self.other_records.absorb(&retired.account);
            self.absence.note_departure(now, retired.last_taken, retired.left_records);
        }
        Some(route)
    }

    fn position(&self, id: u32) -> Option<usize> {
        self.routes.iter().position(|route| route.clop.id() == id)
    }

    /// Waits for no application any more: what was waiting, or finds no buffer, is lost.
    pub(crate) fn give_up(&mut self, now: u64) {
        (self.is_patient, self.absence.awaits_takers) = (false, false);
        self.drop_early(now);
        self.resume(now);
        self.routes.iter_mut().for_each(|route| route.clop.abandon_backlog());
        self.shortage = Shortage::Drop;
    }

    /// Ends the stream for every CLOP, including any registered later.
    pub(crate) fn end(&mut self, now: u64, ending: Ending) {
        let ending = *self.ending.get_or_insert(ending);
        self.routes.iter_mut().for_each(|route| route.clop.end(now, ending));
        self.next_timeout = NEVER;
    }

    /// Ends the stream for every CLOP that reads one of `failed`, including any registered later.
    pub(crate) fn fail(&mut self, now: u64, failed: ChannelSet) {
        self.failed = failed;
        for route in self.routes.iter_mut().filter(|route| route.failure(failed).is_some()) {
            route.clop.end(now, Ending::Failed);
        }
        self.rebuild_list(0);
    }

    pub fn tlb(&self) -> &Tlb {
        &self.tlb
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let route = |Route { clop, filter, channels, pid, .. }: &Route| RouteSnapshot {
            clop: clop.snapshot(),
            channels: *channels,
            pid: *pid,
            is_tap: filter.tap,
        };
        let (left_out, absences) = self.absence.snapshot();
        Snapshot {
            emitted: self.emitted,
            pending: self.absence.early.pending() + self.absence.unclaimed.records(),
            other_records: self.other_records,
            left_out,
            absences,
            routes: self.routes.iter().map(route).collect(),
        }
    }

    /// The routes from `changed` on may now match early records, and so look through them anew.
    fn rebuild_list(&mut self, changed: usize) {
        // A route that has ended keeps its position, and matches nothing.
        let (failed, staged) = (self.failed, self.staged);
        let open = |route: &Route| match route.is_finished || route.failure(failed).is_some() {
            true => ChannelSet::default(),
            false => route.channels,
        };
        let raw = |route: &Route| {
            if route.filter.raw { open(route) & staged } else { ChannelSet::default() }
        };
        let channels = |route: &Route| open(route) & !raw(route);
        self.list =
            MatchList::new(self.routes.iter().map(|route| (&route.filter, channels(route))));
        self.raw_list = MatchList::new(self.routes.iter().map(|route| (&route.filter, raw(route))));
        let [read, tapped] = [false, true].map(|is_tap| {
            let routes = self.routes.iter().filter(|route| route.filter.tap == is_tap);
            routes.map(open).fold(ChannelSet::default(), |all, own| all | own)
        });
        self.absence.note_readers(read, tapped);
        if self.absence.early.pending() > 0 {
            for route in &mut self.routes[changed..] {
                route.next_early = (!route.filter.tap && !channels(route).is_empty()).then_some(0);
            }
            self.next_timeout = 0;
        }
        self.rescue_written(None);
    }
}
