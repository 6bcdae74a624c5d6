//! A poll thread's live links, served least-recently-served first.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use super::arbiter::Arbiter;
use crate::engine::{ChannelSet, Engine};
use crate::error::Error;
use crate::ledger::{self, Ledger};
use crate::link::Queue;
use crate::link::health::Health;
use crate::link::xdp::{Attachment, IN_FLIGHT};

/// How long a stopping card reads on. A flooded socket that could not be shut is never empty.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

pub struct Live {
    // First, so that steering stops before the sockets close.
    attachments: Vec<Attachment>,
    queues: Vec<Box<dyn Queue>>,
    arbiter: Arbiter,
    /// The last counts of the queues of failed links.
    retired: Vec<Ledger>,
    /// Of each link that the watcher has had news of.
    health: Vec<Health>,
}

impl Live {
    pub fn new(attachments: Vec<Attachment>, queues: Vec<Box<dyn Queue>>) -> Self {
        Self {
            attachments,
            arbiter: Arbiter::new(queues.len()),
            queues,
            retired: vec![],
            health: vec![],
        }
    }

    /// Serves one batch. False if no queue had any.
    #[inline]
    pub fn serve(&mut self, engine: &mut Engine) -> bool {
        self.arbiter.grant(|queue| self.queues[queue].serve(engine))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.queues.iter().map(|queue| queue.descriptor())
    }

    /// Takes note of which [descriptors](Self::descriptors) were readable.
    pub fn alert(&mut self, readable: impl Iterator<Item = bool>) {
        let queues = self.queues.iter_mut().zip(readable);
        queues.filter(|(_, readable)| *readable).for_each(|(queue, _)| queue.alert());
    }

    /// Hands over what keeps the program on the interface of `channels`.
    pub fn take_hook(&mut self, channels: ChannelSet) -> Option<OwnedFd> {
        self.attachment(channels)?.take_hook()
    }

    /// Takes note of how a link is doing. If it has failed, all that it still holds is taken in,
    /// and its queues are handed over to be closed.
    pub fn heed(&mut self, health: Health, engine: &mut Engine) -> Vec<Box<dyn Queue>> {
        let spent = if health.has_failed() { self.retire(health.channels, engine) } else { vec![] };
        self.health.retain(|known| known.channels != health.channels);
        self.health.push(health);
        spent
    }

    pub fn failed(&self) -> ChannelSet {
        let failed = self.health.iter().filter(|health| health.has_failed());
        failed.flat_map(|health| health.channels.iter()).collect()
    }

    /// Why the first link to fail did.
    pub fn failure(&self) -> Option<Error> {
        self.health.iter().find_map(Health::failure)
    }

    /// Stops steering, and takes in all that was steered.
    pub fn drain(&mut self, engine: &mut Engine) {
        // First, or a flow would go on by a side socket, and overtake what waits in a ring.
        self.queues.iter_mut().for_each(|queue| queue.admit(false));
        if self.attachments.iter_mut().filter_map(Attachment::take_hook).count() > 0 {
            thread::sleep(IN_FLIGHT);
        }
        drain(&mut self.queues, engine);
    }

    pub fn report(&mut self, ledger: &mut Ledger) {
        // Drops before redirects, so that under traffic no more is dropped than was received.
        self.queues.iter_mut().for_each(|queue| queue.report(ledger));
        self.retired.iter().for_each(|last| ledger.add_arrivals(last));
        self.attachments.iter().for_each(|attachment| attachment.report(ledger));
        self.health.iter().for_each(|health| health.report(ledger));
    }

    fn retire(&mut self, channels: ChannelSet, engine: &mut Engine) -> Vec<Box<dyn Queue>> {
        let is_theirs = |queue: &mut Box<dyn Queue>| queue.channels().is_within(channels);
        let mut queues: Vec<_> = self.queues.extract_if(.., is_theirs).collect();
        self.arbiter = Arbiter::new(self.queues.len());
        // The interface may be back already, and a side socket would then never stay empty.
        queues.iter_mut().for_each(|queue| queue.admit(false));
        drain(&mut queues, engine);
        if let Some(attachment) = self.attachment(channels) {
            attachment.write_off(queues.iter().map(|queue| queue.redirects_seen()).sum());
        }
        let channels = vec![ledger::Channel::default(); ChannelSet::CAPACITY];
        let mut last = Ledger { channels, ..Ledger::default() };
        queues.iter_mut().for_each(|queue| queue.report(&mut last));
        self.retired.push(last);
        queues
    }

    fn attachment(&mut self, channels: ChannelSet) -> Option<&mut Attachment> {
        self.attachments.iter_mut().find(|attachment| attachment.channels() == channels)
    }
}

/// Takes in what waits in queues to which nothing is steered any more.
fn drain(queues: &mut [Box<dyn Queue>], engine: &mut Engine) {
    // In turn, as ever, since a stage that merges them needs all to keep pace.
    queues.iter_mut().for_each(|queue| queue.alert());
    let (mut arbiter, start) = (Arbiter::new(queues.len()), Instant::now());
    while arbiter.grant(|queue| queues[queue].serve(engine)) && start.elapsed() < LONGEST_DRAIN {}
    for queue in queues.iter_mut().filter(|queue| queue.is_counted_on_entry()) {
        while queue.serve(engine) {}
    }
    engine.tick(clop::now());
}
