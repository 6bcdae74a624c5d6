//! A poll thread's live links, served least-recently-served first.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use super::arbiter::Arbiter;
use crate::engine::Engine;
use crate::ledger::Ledger;
use crate::link::Queue;
use crate::link::xdp::Attachment;

/// How long a stopping card reads on. A flooded socket is never empty.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

pub struct Live {
    // First, so that steering stops before the sockets close.
    attachments: Vec<Attachment>,
    queues: Vec<Box<dyn Queue>>,
    arbiter: Arbiter,
}

impl Live {
    pub fn new(attachments: Vec<Attachment>, queues: Vec<Box<dyn Queue>>) -> Self {
        Self { attachments, arbiter: Arbiter::new(queues.len()), queues }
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

    /// Stops steering, and takes in all that was steered.
    pub fn drain(&mut self, engine: &mut Engine) {
        if !self.attachments.is_empty() {
            self.attachments.iter_mut().for_each(Attachment::detach);
            // Another core may still be in the program, with a frame counted but not in its ring.
            thread::sleep(Duration::from_millis(10));
        }
        // In turn, as ever, since a stage that merges them needs all to keep pace.
        self.queues.iter_mut().for_each(|queue| queue.alert());
        let start = Instant::now();
        while self.serve(engine) && start.elapsed() < LONGEST_DRAIN {}
        for queue in self.queues.iter_mut().filter(|queue| queue.is_counted_on_entry()) {
            while queue.serve(engine) {}
        }
        engine.tick(clop::now());
    }

    pub fn report(&mut self, ledger: &mut Ledger) {
        // Drops before redirects, so that under traffic no more is dropped than was received.
        self.queues.iter_mut().for_each(|queue| queue.report(ledger));
        self.attachments.iter().for_each(|attachment| attachment.report(ledger));
    }
}
