//! Sends what applications queue, from each channel's own address and port.

use std::os::fd::{AsFd, BorrowedFd};

use clop_abi::doorbell::Doorbell;
use clop_abi::send_queue::{Consumer, Garbled, MAX_PAYLOAD, Receipt, Stamp};
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{Ledger, SendLoss, State, Tally};
use nanet_engine::record::BATCH;

use crate::error::Result;
use crate::link::{Egress, Flushed, Unsent};

/// An application's send queue.
#[derive(Debug)]
pub struct SendQueue {
    pub id: u32,
    pub channel: u16,
    pub consumer: Consumer,
    /// `None` once the application has closed its end, which would keep the card awake.
    pub doorbell: Option<Doorbell>,
}

/// An egress, and its state.
struct Outlet {
    channels: ChannelSet,
    egress: Box<dyn Egress>,
    needs_flush: bool,
    has_failed: bool,
}

/// One poll thread's send queues, and the egresses that they go to.
pub struct Transmit {
    queues: Vec<SendQueue>,
    outlets: Vec<Outlet>,
    payload: Box<[u8; MAX_PAYLOAD]>,
    /// Whether a datagram or a flush must be retried, for which no descriptor will become ready.
    is_held_up: bool,
    sent: u64,
    dropped: Tally<SendLoss>,
    /// Under replay, the time of the latest answer. The clock would not do, since it runs ahead of
    /// the applications.
    answered_at: Option<u64>,
}

impl Transmit {
    pub fn new(outlets: Vec<(ChannelSet, Box<dyn Egress>)>) -> Self {
        let outlets = outlets.into_iter().map(|(channels, egress)| Outlet {
            channels,
            egress,
            needs_flush: false,
            has_failed: false,
        });
        let payload = Box::new([0; MAX_PAYLOAD]);
        Self {
            queues: vec![],
            outlets: outlets.collect(),
            payload,
            is_held_up: false,
            sent: 0,
            dropped: Tally::default(),
            answered_at: None,
        }
    }

    /// Sends in the order in which a process queued, and at the times that it gives.
    pub(super) fn follow_stamps(&mut self) {
        self.answered_at = Some(0);
    }

    pub fn begin(&mut self) -> Result<()> {
        self.outlets.iter_mut().try_for_each(|outlet| outlet.egress.begin())
    }

    pub fn confirm(&mut self) -> Result<()> {
        self.outlets.iter_mut().try_for_each(|outlet| outlet.egress.confirm())
    }

    pub fn add(&mut self, queue: SendQueue) {
        self.queues.push(queue);
    }

    /// Sends a batch, and returns how many datagrams of queue `id` still wait.
    pub fn drain(&mut self, now: u64, id: u32) -> u64 {
        self.serve(now);
        let queue = self.queues.iter_mut().find(|queue| queue.id == id);
        queue.map_or(0, |queue| queue.consumer.waiting())
    }

    /// Takes a queue out, for the caller to unmap. What it still holds is lost.
    pub fn remove(&mut self, id: u32) -> Option<SendQueue> {
        let mut queue = self.queues.remove(self.queues.iter().position(|queue| queue.id == id)?);
        self.dropped.add(SendLoss::Abandoned, queue.consumer.waiting());
        Some(queue)
    }

    /// Tells the egress of `channels` that something about its link has changed.
    pub fn apply_link_state(&mut self, now: u64, channels: ChannelSet, state: State) {
        for outlet in self.outlets.iter_mut().filter(|outlet| outlet.channels == channels) {
            outlet.egress.apply_link_state(now, state);
            outlet.has_failed = state == State::Failed;
            outlet.needs_flush = !outlet.has_failed;
            self.is_held_up = true;
            if outlet.has_failed {
                let stuck = outlet.egress.stuck().min(self.sent);
                self.sent -= stuck;
                self.dropped.add(SendLoss::LinkDown, stuck);
            }
        }
    }

    /// Sends at most a batch from each queue. False if nothing moved.
    #[inline]
    pub fn serve(&mut self, now: u64) -> bool {
        (self.is_held_up || !self.queues.is_empty()) && self.serve_queues(now)
    }

    fn serve_queues(&mut self, now: u64) -> bool {
        let mut moved = false;
        self.is_held_up = false;
        if let Some(mut time) = self.answered_at {
            for _ in 0..BATCH {
                let Some((stamp, queue)) = self.next_in_turn() else { break };
                time = time.max(stamp.time.min(now));
                moved |= self.send_first(queue, time);
            }
            self.answered_at = Some(time);
        } else {
            for queue in 0..self.queues.len() {
                let batch = self.queues[queue].consumer.waiting().min(BATCH as u64);
                moved |= (0..batch).take_while(|_| self.send_first(queue, now)).count() > 0;
            }
        }
        for outlet in self.outlets.iter_mut().filter(|outlet| outlet.needs_flush) {
            let Flushed { lost, is_unfinished } = outlet.egress.flush();
            self.sent = self.sent.saturating_sub(lost);
            self.dropped.add(SendLoss::LinkDropped, lost);
            outlet.needs_flush = is_unfinished;
            self.is_held_up |= is_unfinished;
        }
        moved
    }

    /// The stamp of the datagram that was queued first, and its queue.
    fn next_in_turn(&mut self) -> Option<(Stamp, usize)> {
        let mut earliest = || {
            let queues = self.queues.iter_mut().enumerate();
            let firsts = queues.filter_map(|(at, own)| Some((own.consumer.front()?.stamp(), at)));
            firsts.min_by_key(|(stamp, _)| stamp.turn)
        };
        // An earlier one may have been queued during the first look, but not after it.
        earliest().and_then(|_| earliest())
    }

    /// Sends or drops a queue's oldest datagram. False if it has none, or that must wait.
    fn send_first(&mut self, queue: usize, now: u64) -> bool {
        let SendQueue { channel, consumer, .. } = &mut self.queues[queue];
        let Some(front) = consumer.front() else { return false };
        let outlet = self.outlets.iter_mut().find(|outlet| outlet.channels.contains(*channel));
        // `now` can be old: the thread may have given its core away since it was read.
        let time = clop::now();
        let outcome = match (front.read(&mut self.payload), outlet) {
            (Err(Garbled), _) => Err(SendLoss::Malformed.into()),
            (Ok((to, _)), _) if to.port() == 0 || to.ip().is_unspecified() => {
                Err(SendLoss::Malformed.into())
            }
            (Ok(_), None) => Err(SendLoss::NoCapture.into()),
            (Ok(_), Some(Outlet { has_failed: true, .. })) => Err(SendLoss::LinkDown.into()),
            (Ok((to, payload)), Some(outlet)) => {
                outlet.needs_flush = true;
                outlet.egress.send(now, *channel, to, payload)
            }
        };
        match outcome {
            Ok(()) => self.sent += 1,
            Err(Unsent::Lost(loss)) => self.dropped.add(loss, 1),
            Err(Unsent::Later) => {
                self.is_held_up = true;
                return false;
            }
        }
        front.pop(Receipt { time, was_dropped: outcome.is_err() });
        true
    }

    /// Whether a sleep must be short.
    pub fn is_held_up(&self) -> bool {
        self.is_held_up
    }

    /// Asks every application to ring its doorbell when it queues.
    /// [`Self::serve`] must follow, before any sleep.
    pub fn arm(&self) {
        self.queues.iter().for_each(|queue| queue.consumer.wakeup().arm());
    }

    pub fn doorbells(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.queues.iter().filter_map(|queue| Some(queue.doorbell.as_ref()?.as_fd()))
    }

    /// Tells the applications to stop ringing. `rung` says which of [`Self::doorbells`] were ready.
    pub fn disarm(&mut self, mut rung: impl Iterator<Item = bool>) {
        for queue in &mut self.queues {
            queue.consumer.wakeup().disarm();
            queue.doorbell.take_if(|doorbell| rung.next() == Some(true) && !doorbell.clear());
        }
    }

    pub fn report(&mut self, ledger: &mut Ledger) {
        let pending: u64 = self.queues.iter_mut().map(|queue| queue.consumer.waiting()).sum();
        let working = self.outlets.iter().filter(|outlet| !outlet.has_failed);
        let stuck = working.map(|outlet| outlet.egress.stuck()).sum::<u64>().min(self.sent);
        let sums = &mut ledger.transmit;
        sums.queued += self.sent + pending + self.dropped.total();
        sums.sent += self.sent - stuck;
        sums.pending += pending + stuck;
        self.dropped.report(&mut sums.dropped);
    }
}
