//! The card's end of one CLOP: its state, and the closing of its buffers. `fill.rs` fills them.
//!
//! The application is not trusted, so all state is in private memory. From shared memory the card
//! reads only the application's stamps and its request to be woken.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use clop_abi::VERSION;
use clop_abi::doorbell::Doorbell;
use clop_abi::layout::{Ending, Geometry, Layout};
use clop_abi::ring::{Event, Reason};
use clop_abi::writer::{Published, Writer};

use super::backlog::Backlog;
use super::copy::Memory;
use super::latency::Latency;
use super::page_table::PageTable;
use super::room::Room;
use crate::counters::{self, RecordLoss, Tally};
use crate::units::NEVER;

/// A full buffer of this size shows an application that wants throughput, and can wait to be woken.
const BULK_BYTES: usize = 16 << 10;
/// How often a buffer whose timeout was passed over is looked at again.
const TIMEOUT_RETRY_NS: u64 = 500_000;

/// The buffer being filled. It is still free while `records` is zero.
#[derive(Debug)]
pub(super) struct Filling {
    /// Where the buffer starts, in the application's address space.
    pub address: u64,
    pub bytes: usize,
    pub records: usize,
    pub first_arrival: u64,
    pub last_arrival: u64,
    pub deadline: u64,
    pub strays: u32,
    pub restarts: u32,
}

impl Filling {
    pub const NONE: Self = Self {
        address: 0,
        bytes: 0,
        records: 0,
        first_arrival: 0,
        last_arrival: 0,
        deadline: NEVER,
        strays: 0,
        restarts: 0,
    };
}

/// How many of a CLOP's records were delivered, and how many dropped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Account {
    pub delivered: u64,
    pub dropped: Tally<RecordLoss>,
    /// The length of the longest record that was too large.
    pub too_large_bytes: usize,
}

impl Account {
    pub fn absorb(&mut self, other: &Self) {
        self.delivered += other.delivered;
        self.dropped.absorb(&other.dropped);
        self.too_large_bytes = self.too_large_bytes.max(other.too_large_bytes);
    }
}

/// What the card remembers of a closed buffer, in case the application leaves without it.
#[derive(Clone, Copy, Debug, Default)]
struct Closed {
    records: u32,
    at: u64,
}

/// What an application has left behind.
pub(crate) struct Retired {
    pub account: Account,
    /// Whether any of its records were unread or under way.
    pub left_records: bool,
    /// When the last buffer that it took had closed.
    pub last_taken: u64,
}

/// A CLOP's counters at one moment. Taking it is quick; [`Self::report`] is not.
pub(crate) struct ClopSnapshot {
    id: u32,
    pub account: Account,
    pending: u64,
    bytes: u64,
    published: Published,
    latency: Latency,
}

impl ClopSnapshot {
    pub fn report(&self) -> counters::Clop {
        let Geometry { buffers, size, .. } = *self.published.layout().geometry();
        let Account { delivered, dropped, .. } = self.account;
        let mut report = counters::Clop {
            id: self.id,
            buffers,
            size,
            matched: delivered + self.pending + dropped.total(),
            delivered,
            pending: self.pending,
            events: self.published.count(),
            bytes: self.bytes,
            occupied: self.published.occupied(),
            latency_ns: self.latency.report(),
            ..Default::default()
        };
        dropped.report(&mut report.dropped);
        report
    }
}

#[derive(Debug)]
pub struct Clop {
    pub(super) filling: Filling,
    pub(super) memory: Memory,
    pub(super) backlog: Backlog,
    pub(super) timeout: u64,
    pub(super) room: Room,
    pub(super) account: Account,
    /// The latest lap of buffers and the one before it, by sequence number modulo their count.
    closed: Box<[Closed]>,
    doorbell: Doorbell,
    /// How many buffers have closed since the application was last woken, and how many may.
    unannounced: usize,
    most_unannounced: usize,
    bytes_delivered: u64,
    lost_since_event: u64,
    has_ended: bool,
    latency: Box<Latency>,
}

impl Clop {
    /// Maps a new CLOP's memory and writes its header, before the application sees it.
    pub fn prepare(memfd: impl AsFd, layout: Layout) -> io::Result<Writer> {
        let region = Writer::map(memfd, layout)?;
        region.header().version.store(VERSION, Relaxed);
        region.header().application_wakeup.arm();
        Ok(region)
    }

    pub fn new(region: Writer, pages: PageTable, doorbell: Doorbell, timeout: u64) -> Self {
        Self {
            filling: Filling::NONE,
            closed: vec![Closed::default(); region.layout().geometry().buffers + 1].into(),
            room: Room::default(),
            memory: Memory { region, pages },
            backlog: Backlog::default(),
            timeout,
            doorbell,
            unannounced: 0,
            most_unannounced: 0,
            account: Account::default(),
            bytes_delivered: 0,
            lost_since_event: 0,
            has_ended: false,
            latency: Latency::new(),
        }
    }

    pub fn id(&self) -> u32 {
        self.memory.pages.space()
    }

    /// When the filling buffer times out.
    #[inline]
    pub(crate) fn deadline(&self) -> u64 {
        self.filling.deadline
    }

    /// Whether a replay is waiting for one of its buffers.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Closes the filling buffer, whose time is up, unless half of the ring waits to be taken. The
    /// other half then fills to the brim, so that a stall is bounded by its bytes and not its count.
    pub(crate) fn time_out_unless_behind(&mut self, now: u64) {
        let region = &self.memory.region;
        let half = region.layout().geometry().buffers.div_ceil(2) as u64;
        match region.cursor().sequence().checked_sub(half) {
            Some(earlier) if !region.is_taken(earlier) => {
                self.filling.deadline = now + TIMEOUT_RETRY_NS
            }
            _ => self.close(now, Reason::Timeout),
        }
    }

    /// See [`Room::count`].
    pub(crate) fn room(&mut self, now: u64) -> Option<usize> {
        self.room.count(&self.memory.region, self.filling.records, now)
    }

    pub(crate) fn buffer_size(&self) -> usize {
        self.memory.region.layout().geometry().size
    }

    /// How many buffers have closed.
    pub(crate) fn sequence(&self) -> u64 {
        self.memory.region.cursor().sequence()
    }

    fn place_of(&self, sequence: u64) -> usize {
        (sequence % self.closed.len() as u64) as usize
    }

    /// The first buffer that the application has not taken, and the records from there on.
    pub(crate) fn untaken(&self) -> (u64, u64) {
        let (region, end) = (&self.memory.region, self.sequence());
        let lap = end.saturating_sub(region.layout().geometry().buffers as u64)..end;
        // Buffers are taken in order, so the untaken ones are the latest.
        let untaken = lap.rev().take_while(|&sequence| !region.is_taken(sequence));
        untaken.fold((end, 0), |(_, records), sequence| {
            (sequence, records + u64::from(self.closed[self.place_of(sequence)].records))
        })
    }

    /// Hands the filling buffer to the application. An empty one raises no event.
    pub(crate) fn close(&mut self, now: u64, reason: Reason) {
        let filled = mem::replace(&mut self.filling, Filling::NONE);
        if filled.records == 0 {
            return;
        }
        self.closed[self.place_of(self.sequence())] =
            Closed { records: filled.records as u32, at: now };
        self.account.delivered += filled.records as u64;
        self.bytes_delivered += filled.bytes as u64;
        let totals = &self.memory.region.header().totals;
        totals.buffers.store(self.sequence() + 1, Relaxed);
        totals.records.store(self.account.delivered, Relaxed);
        totals.bytes.store(self.bytes_delivered, Relaxed);

        let event = Event {
            bytes: filled.bytes as u32,
            records: filled.records as u32,
            reason,
            first_arrival: filled.first_arrival,
            last_arrival: filled.last_arrival,
            closed_at: now,
            lost: mem::take(&mut self.lost_since_event),
            strays: filled.strays,
            restarts: filled.restarts,
        };
        self.memory.region.publish(&event);
        let is_bulk = reason == Reason::Full && filled.bytes >= BULK_BYTES;
        if is_bulk && self.unannounced < self.most_unannounced {
            self.unannounced += 1;
        } else {
            self.wake_application();
        }
        self.latency.record(now.saturating_sub(filled.first_arrival));
    }

    /// Flushes, and tells the application that the stream is over, unless it has been told.
    pub(crate) fn end(&mut self, now: u64, ending: Ending) {
        if mem::replace(&mut self.has_ended, true) {
            return;
        }
        self.abandon_backlog();
        self.close(now, Reason::Flush);
        self.memory.region.header().end(ending);
        self.wake_application();
    }

    /// Once the application has left: counts the buffers that it never took as unread, and what
    /// had not closed as abandoned.
    pub(crate) fn retire(&mut self) -> Retired {
        let dropped = self.account.dropped.total();
        self.abandon_backlog();
        let unclosed = mem::replace(&mut self.filling, Filling::NONE).records;
        self.count_lost(RecordLoss::Abandoned, unclosed as u64);

        let (taken, unread) = self.untaken();
        self.account.delivered -= unread;
        // The ring is not told: if it is the card that leaves, the application can still take them.
        self.account.dropped.add(RecordLoss::Unread, unread);
        Retired {
            account: self.account,
            left_records: self.account.dropped.total() > dropped,
            last_taken: taken.checked_sub(1).map_or(0, |last| self.closed[self.place_of(last)].at),
        }
    }

    /// Asks for the next release to make the [doorbell](Self::doorbell) readable.
    /// Returns false if the application has hung up, which leaves the doorbell readable for ever.
    pub fn await_release(&self) -> bool {
        let is_there = self.doorbell.clear();
        self.memory.region.header().card_wakeup.arm();
        is_there
    }

    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbell
    }

    pub(crate) fn snapshot(&self) -> ClopSnapshot {
        ClopSnapshot {
            id: self.id(),
            account: self.account,
            pending: self.filling.records as u64 + self.backlog.records(),
            bytes: self.bytes_delivered,
            published: self.memory.region.published(),
            latency: (*self.latency).clone(),
        }
    }

    pub(crate) fn abandon_backlog(&mut self) {
        let waiting = mem::take(&mut self.backlog).records();
        self.count_lost(RecordLoss::Abandoned, waiting);
    }

    #[cold]
    pub(crate) fn count_lost(&mut self, loss: RecordLoss, records: u64) {
        self.account.dropped.add(loss, records);
        self.lost_since_event += records;
        self.memory.region.header().totals.lost.store(self.account.dropped.total(), Relaxed);
    }

    /// Lets full buffers, up to a sixteenth of the ring, share one wakeup.
    pub(crate) fn moderate_wakeups(&mut self) {
        self.most_unannounced = self.memory.region.layout().geometry().buffers / 16;
    }

    #[inline]
    pub(crate) fn owes_wakeup(&self) -> bool {
        self.unannounced > 0
    }

    pub(crate) fn wake_application(&mut self) {
        self.unannounced = 0;
        if self.memory.region.header().application_wakeup.take() {
            self.doorbell.ring();
        }
    }
}
