//! All of a card's poll threads, and the steps that they must take together with the links.

use std::thread;
use std::time::{Duration, Instant};

use nanet_engine::counters::Ledger;
use nanet_engine::units::RETRY_INTERVAL;

use super::handle::PollHandle;
use super::thread::PollThread;
use crate::error::Result;
use crate::link::Diversion;
use crate::link::health::Health;

/// How long a stopping card waits for applications that make no room. A hung one must not keep it.
const LONGEST_STALL: Duration = Duration::from_secs(5);

pub struct DataPath {
    /// First, so that on a drop the XDP program is detached before its sockets close.
    diversions: Vec<Box<dyn Diversion>>,
    threads: Vec<PollHandle>,
}

impl DataPath {
    pub fn spawn(diversions: Vec<Box<dyn Diversion>>, threads: Vec<PollThread>) -> Result<Self> {
        let threads = threads.into_iter().map(PollHandle::spawn).collect::<Result<_>>()?;
        Ok(Self { diversions, threads })
    }

    pub fn threads(&self) -> &[PollHandle] {
        &self.threads
    }

    /// Tells every egress that the card has started.
    pub fn begin(&self) -> Result<()> {
        self.threads.iter().try_for_each(|thread| thread.call(|own| own.transmit.begin())?)
    }

    /// Fails if an egress could not write its file.
    pub fn confirm(&self) -> Result<()> {
        self.threads.iter().try_for_each(|thread| thread.call(|own| own.transmit.confirm())?)
    }

    /// Lets a replay run that was waiting for its applications.
    pub fn start(&self) -> Result<()> {
        self.threads.iter().try_for_each(|thread| thread.call(PollThread::start))
    }

    /// Takes in what has arrived, and no more.
    pub fn close(&self) {
        // The sockets are shut before the diversions end. Otherwise a flow would go on by a side
        // socket, and overtake its own datagrams that wait in an AF_XDP ring.
        self.diversions.iter().for_each(|diversion| diversion.prepare_to_stop());
        // A thread that has died is reported by `end`.
        self.threads.iter().for_each(|thread| drop(thread.call(PollThread::shut_sockets)));
        self.diversions.iter().for_each(|diversion| diversion.stop());
        self.threads.iter().for_each(|thread| drop(thread.call(PollThread::begin_stop)));
    }

    /// Flushes and ends every stream, after [`Self::close`]. The error is a failed link's.
    pub fn end(&self, may_wait: impl FnMut() -> bool) -> Result<()> {
        self.flush(may_wait);
        let outcomes: Vec<_> =
            self.threads.iter().map(|thread| thread.call(PollThread::stop)).collect();
        outcomes.into_iter().try_for_each(Result::flatten)
    }

    fn flush(&self, mut may_wait: impl FnMut() -> bool) {
        let (mut progress, mut moved) = (None, Instant::now());
        while may_wait() && moved.elapsed() < LONGEST_STALL {
            let left = self.threads.iter().filter_map(|own| own.call(PollThread::flush).ok()?);
            match left.reduce(u64::wrapping_add) {
                None => return,
                now if now != progress => (progress, moved) = (now, Instant::now()),
                Some(_) => thread::sleep(RETRY_INTERVAL),
            }
        }
    }

    /// Tells the poll threads that serve a link how it is doing, and closes it if it has failed.
    pub fn apply_link_state(&self, health: &Health) -> Result<()> {
        let failed = if health.has_failed() { &self.diversions[..] } else { &[] };
        failed.iter().for_each(|diversion| diversion.detach(health.channels));
        let mut redirects_seen = 0;
        for thread in self.threads.iter().filter(|own| own.channels().overlaps(health.channels)) {
            let mut own = health.clone();
            own.channels = own.channels & thread.channels();
            // A failed link's queues come back to be closed here, which is too slow for the thread.
            let retired = thread.call(|thread| thread.apply_link_state(own))?;
            redirects_seen += retired.iter().map(|queue| queue.redirects_seen()).sum::<u64>();
        }
        failed.iter().for_each(|diversion| diversion.settle(health.channels, redirects_seen));
        Ok(())
    }

    /// For each CLOP but the taps: its id, and the records in closed buffers that it has not taken.
    pub fn untaken(&self) -> Vec<(u32, u64)> {
        let own = |thread: &PollHandle| thread.call(|thread| thread.engine.router.untaken());
        self.threads.iter().flat_map(own).flatten().collect()
    }

    /// Adds all counts to `ledger`.
    pub fn report(&self, mut ledger: Ledger) -> Result<Ledger> {
        for thread in &self.threads {
            // The spent queue of early records is freed here, which is too slow for the thread.
            let (snapshot, _spent);
            (snapshot, _spent, ledger) = thread.call(move |thread| {
                let now = thread.engine.now();
                (thread.report(&mut ledger), thread.engine.router.take_spent(now), ledger)
            })?;
            snapshot.report(&mut ledger);
        }
        self.diversions.iter().for_each(|diversion| diversion.report(&mut ledger));
        Ok(ledger)
    }
}
