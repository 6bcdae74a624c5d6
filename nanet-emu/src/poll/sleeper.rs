//! How a poll thread sleeps, without missing a job or something to send.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nanet_engine::units::RETRY_INTERVAL;
use nanet_sys::poll_set::PollSet;

use super::transmit::Transmit;

pub struct Sleeper {
    /// Readable while a job is waiting.
    jobs: Arc<OwnedFd>,
    set: PollSet,
    /// How many descriptors of the latest sleep were the caller's.
    callers: usize,
}

impl Sleeper {
    pub fn new(jobs: Arc<OwnedFd>) -> Self {
        Self { jobs, set: PollSet::default(), callers: 0 }
    }

    /// Sleeps until one of `descriptors` is readable, or there is other work, for at most `timeout`.
    pub fn sleep<'a>(
        &mut self,
        transmit: &mut Transmit,
        now: u64,
        descriptors: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) {
        self.set.clear();
        self.callers = self.set.add(descriptors);
        transmit.arm();
        if !transmit.serve(now) {
            self.set.add(transmit.doorbells().chain([self.jobs.as_fd()]));
            self.set.wait(if transmit.is_held_up() {
                timeout.min(RETRY_INTERVAL)
            } else {
                timeout
            });
        }
        transmit.disarm(self.set.woken().skip(self.callers));
    }

    /// For each of the latest sleep's `descriptors`, whether it was readable.
    pub fn woken(&self) -> impl Iterator<Item = bool> {
        self.set.woken().take(self.callers)
    }
}
