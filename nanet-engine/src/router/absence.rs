//! What becomes of a record whose application is not there.
//!
//! A live card keeps it for an application that is still starting, which then catches up at its own
//! pace. A replay waits. Only then is the record `unmatched`.

use std::mem;

use super::Router;
use super::early::{Early, Entry, Fate};
use crate::channels::ChannelSet;
use crate::counters::{Absences, RecordLoss};
use crate::rdma::Backlog;
use crate::record::{Meta, Pieces, Record, Routable};
use crate::units::NEVER;

/// How long an early record is kept at least, and how long after the first registration any is.
const KEEP_NS: u64 = 5_000_000_000;
/// The most bytes that one step goes through, so that the links are served in between.
const STEP_BYTES: usize = 1 << 20;
/// What a short record counts for in that.
const LEAST_BYTES: usize = 1 << 10;

/// Who reads which channel, and the records that have found no reader.
#[derive(Debug, Default)]
pub(super) struct Absence {
    /// The channels that an application takes records of, and those that one ever has.
    read: ChannelSet,
    ever_read: ChannelSet,
    /// The same for taps, raw ones too. For each channel, the unmatched records that a tap saw
    /// before any application read it: they are no loss unless one ever does.
    tapped: ChannelSet,
    ever_tapped: ChannelSet,
    only_tapped: Vec<u64>,
    pub early: Early,
    /// Unmatched records join `early` until then, and none grows stale before.
    keeps_until: u64,
    pub awaits_takers: bool,
    /// What a replay waits for an application with, and the channels that it has given up on.
    pub unclaimed: Backlog,
    unawaited: ChannelSet,
    left_out: u64,
    history: Absences,
}

impl Absence {
    pub fn new() -> Self {
        Self { only_tapped: vec![0; ChannelSet::CAPACITY], ..Self::default() }
    }

    pub fn awaited(&self) -> ChannelSet {
        if self.awaits_takers { !(self.read | self.unawaited) } else { ChannelSet::default() }
    }

    pub fn note_readers(&mut self, read: ChannelSet, tapped: ChannelSet) {
        (self.read, self.tapped, self.ever_tapped) = (read, tapped, self.ever_tapped | tapped);
        (self.ever_read, self.unawaited) = (self.ever_read | read, self.unawaited & !read);
    }

    pub fn note_arrival(&mut self, now: u64) {
        self.keeps_until = self.keeps_until.min(now.saturating_add(KEEP_NS));
        self.history.has_successor |= self.history.first_stranded.is_some();
    }

    pub fn note_departure(&mut self, now: u64, last_taken: u64, left_records: bool) {
        self.history.last_taken = self.history.last_taken.max(last_taken);
        if left_records {
            self.history.note_stranded(now);
        }
    }

    fn note_unmatched(&mut self, now: u64, channel: u16, fate: Fate) {
        match fate {
            Fate::LeftOut => self.left_out += 1,
            Fate::Deserted => self.history.note_stranded(now),
            _ if self.ever_read.contains(channel) => self.history.note_stranded(now),
            Fate::Tapped => self.only_tapped[usize::from(channel)] += 1,
            _ => self.history.has_unread_channel = true,
        }
    }

    /// How many unmatched records were no loss, and when the others came.
    pub fn snapshot(&self) -> (u64, Absences) {
        let tapped = |channels: ChannelSet| -> u64 {
            channels.iter().map(|channel| self.only_tapped[usize::from(channel)]).sum()
        };
        let has_unread_channel = self.history.has_unread_channel || tapped(self.ever_read) > 0;
        (self.left_out + tapped(!self.ever_read), Absences { has_unread_channel, ..self.history })
    }
}

impl Router {
    /// Keeps unmatched records in `early`, for the application that the card is starting.
    pub fn keep_early(&mut self, early: Early) {
        (self.absence.early, self.absence.keeps_until) = (early, NEVER);
    }

    /// The queue of early records once it is of no more use, for the caller to free.
    pub fn take_spent(&mut self, now: u64) -> Option<Early> {
        let is_spent = now >= self.absence.keeps_until
            && self.absence.early.is_empty()
            && self.routes.iter().all(|route| route.next_early.is_none());
        is_spent.then(|| mem::take(&mut self.absence.early))
    }

    /// Makes a replay wait at a record of a channel that no application reads.
    pub fn await_takers(&mut self) {
        self.absence.awaits_takers = true;
    }

    /// The channel for which a replay is waiting.
    pub fn awaited_channel(&self) -> Option<u16> {
        self.absence.unclaimed.first().map(|meta| meta.channel)
    }

    /// Waits no longer for any channel that is not read now, unless it is read and left again.
    pub fn stop_awaiting(&mut self) {
        self.absence.unawaited = !self.absence.read;
    }

    /// Takes records that match nothing, or whose CLOP is still catching up.
    #[inline(never)]
    pub(super) fn set_aside(&mut self, now: u64, records: &[impl Routable], has_taker: bool) {
        for record in records {
            let (meta, data) = (record.meta(), record.data());
            let is_read = self.absence.read.contains(meta.channel);
            let fate = match is_read {
                true if !has_taker => Fate::LeftOut,
                false if self.absence.tapped.contains(meta.channel) => Fate::Tapped,
                false if self.absence.ever_tapped.contains(meta.channel) => Fate::Deserted,
                _ => Fate::Waiting,
            };
            // What follows one application's end is not the start of the next one's data.
            let is_deserted = !is_read && self.absence.ever_read.contains(meta.channel);
            if has_taker || now < self.absence.keeps_until && !is_deserted {
                self.keep(now, meta, data, fate);
            } else if self.absence.awaited().contains(meta.channel) {
                self.absence.unclaimed.push(meta, data);
            } else {
                self.count_unplaced(now, None, meta.channel, fate);
            }
        }
    }

    /// The oldest make room, so that what an application gets has no hole.
    fn keep(&mut self, now: u64, meta: &Meta, data: Pieces<'_>, fate: Fate) {
        self.next_timeout = self.next_timeout.min(now + KEEP_NS);
        while !self.absence.early.push(*meta, data, fate) {
            if !self.drop_first_if(now, |_, _| true) {
                return self.count_unplaced(now, self.list.first(meta, data), meta.channel, fate);
            }
        }
    }

    /// Drops the oldest early record if it has been taken, or `is_due` given its taker.
    fn drop_first_if(&mut self, now: u64, is_due: impl Fn(&Meta, Option<usize>) -> bool) -> bool {
        let look = |entry: &Entry, data: Pieces<'_>| (*entry, self.list.first(&entry.meta, data));
        match self.absence.early.read(self.absence.early.first(), look) {
            Some((Entry { fate: Fate::Taken, .. }, _)) => {}
            Some((Entry { meta, fate, .. }, taker)) if is_due(&meta, taker) => {
                self.count_unplaced(now, taker, meta.channel, fate);
            }
            _ => return false,
        }
        self.absence.early.pop();
        true
    }

    fn count_unplaced(&mut self, now: u64, taker: Option<usize>, channel: u16, fate: Fate) {
        if let Some(position) = taker {
            return self.routes[position].clop.count_lost(RecordLoss::NoBuffer, 1);
        }
        self.other_records.dropped.add(RecordLoss::Unmatched, 1);
        self.absence.note_unmatched(now, channel, fate);
    }

    /// Takes each CLOP that is catching up a step further, and drops what has been kept too long.
    /// Returns when that should next be done.
    pub(super) fn serve_early(&mut self, now: u64) -> u64 {
        let mut next = NEVER;
        for position in 0..self.routes.len() {
            if self.routes[position].next_early.is_some() {
                next = next.min(self.catch_up(position, now));
            }
            let route = &self.routes[position];
            if route.last_early.is_some() && route.next_early.is_none() {
                self.stop_matching(now, position);
                next = now;
            }
        }
        let keeps_until = self.absence.keeps_until;
        let stale_at = |meta: &Meta| keeps_until.max(meta.arrival + KEEP_NS);
        let is_stale = |meta: &Meta, taker: Option<_>| taker.is_none() && now >= stale_at(meta);
        if (0..2 * STEP_BYTES / LEAST_BYTES).all(|_| self.drop_first_if(now, is_stale)) {
            return now;
        }
        // A steady stream grows stale record by record, and is dropped in fewer steps than that.
        let oldest = self.absence.early.read(self.absence.early.first(), |entry, _| entry.meta);
        let step = oldest.map_or(NEVER, |meta| stale_at(&meta).saturating_add(KEEP_NS / 1000));
        next.min(step.max(self.retry_at(now)))
    }

    /// Gives a CLOP its next early records. Returns when it should be given more.
    fn catch_up(&mut self, position: usize, now: u64) -> u64 {
        let retry_at = self.retry_at(now);
        let Self { routes, list, tlb, absence: Absence { early, .. }, .. } = self;
        let route = &mut routes[position];
        let (mut number, mut bytes) = (route.next_early.take().unwrap_or(0).max(early.first()), 0);
        let next = loop {
            if route.last_early.is_some_and(|end| number >= end) {
                return NEVER;
            }
            let offer = |entry: &Entry, data: Pieces<'_>| {
                bytes += data.length().max(LEAST_BYTES);
                match list.first(&entry.meta, data) {
                    _ if entry.fate == Fate::Taken => Some(Fate::Taken),
                    Some(taker) if taker == position => {
                        route.clop.offer(tlb, now, &entry.meta, data).then_some(Fate::Taken)
                    }
                    None if route.channels.contains(entry.meta.channel) => Some(Fate::LeftOut),
                    _ => Some(entry.fate),
                }
            };
            match early.read(number, offer) {
                Some(Some(fate)) => early.mark(number, fate),
                Some(None) => break retry_at,
                None => return NEVER,
            }
            number += 1;
            if bytes >= STEP_BYTES {
                break now;
            }
        };
        route.next_early = Some(number);
        next
    }

    /// A new tap gets at once what its ring can hold of the early records.
    pub(super) fn show_early_to_tap(&mut self, position: usize, now: u64) {
        let Self { routes, list, tlb, absence: Absence { early, .. }, shortage, staged, .. } = self;
        let (route, mut number) = (&mut routes[position], early.first());
        // What a stage has made is no longer a datagram.
        let channels = if route.filter.raw { route.channels & !*staged } else { route.channels };
        while let Some(fate) = early.read(number, |entry, data| {
            if list.taps(&entry.meta, data).any(|tap| tap == position) {
                route.clop.deliver(tlb, now, &entry.meta, data, 0, *shortage);
            }
            let is_seen = matches!(entry.fate, Fate::Waiting | Fate::Deserted)
                && channels.contains(entry.meta.channel);
            if is_seen { Fate::Tapped } else { entry.fate }
        }) {
            early.mark(number, fate);
            number += 1;
        }
    }

    /// Routes what a replay was waiting with, as far as it is no longer waited with.
    pub(super) fn route_unclaimed(&mut self, now: u64) {
        let mut unclaimed = mem::take(&mut self.absence.unclaimed);
        unclaimed.drain(|meta, data| {
            let is_awaited = self.absence.awaited().contains(meta.channel);
            if !is_awaited {
                let position = self.list.first(meta, data.into()).unwrap_or(usize::MAX);
                self.deliver(position, now, &[Record::new(data, *meta)], 0);
            }
            !is_awaited
        });
        self.absence.unclaimed = unclaimed;
    }

    /// Counts all that is still kept as lost.
    pub(super) fn drop_early(&mut self, now: u64) {
        while self.drop_first_if(now, |_, _| true) {}
        self.routes.iter_mut().for_each(|route| route.next_early = None);
        self.absence.keeps_until = 0;
    }
}
