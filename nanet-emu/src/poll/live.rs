//! A poll thread's live links, served least-recently-served first.

use std::time::{Duration, Instant};

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{self, Ledger};
use nanet_engine::engine::Engine;

use super::arbiter::Arbiter;
use super::sleeper::Sleeper;
use super::transmit::Transmit;
use super::wait_set::WaitSet;
use crate::error::{Context, Error, Result};
use crate::link::Queue;
use crate::link::health::Health;

/// How long a stopping card reads on. A flooded socket that could not be shut is never empty.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

pub struct Live {
    queues: Vec<Box<dyn Queue>>,
    arbiter: Arbiter,
    wait_set: WaitSet,
    /// The last counts of the queues of failed links.
    retired: Vec<Ledger>,
    /// The latest state of each link that the watcher has reported on.
    health: Vec<Health>,
}

impl Live {
    pub fn new(queues: Vec<Box<dyn Queue>>) -> Result<Self> {
        let wait_set = WaitSet::new(queues.len()).cannot("make an epoll set")?;
        let arbiter = Arbiter::new(queues.len());
        Ok(Self { queues, arbiter, wait_set, retired: vec![], health: vec![] })
    }

    /// Serves one batch. False if no queue had any.
    #[inline]
    pub fn serve(&mut self, engine: &mut Engine) -> bool {
        let served = self.arbiter.grant(|queue| self.queues[queue].serve(engine));
        served.map(|queue| self.wait_set.note_traffic(queue, engine.now())).is_some()
    }

    /// Sleeps until a queue has traffic, the engine has a deadline, or there is other work.
    pub fn sleep(&mut self, engine: &mut Engine, transmit: &mut Transmit, sleeper: &mut Sleeper) {
        let now = engine.now();
        let timeout = Duration::from_nanos(engine.deadline().saturating_sub(now));
        self.wait_set.park_idle(&self.queues, now);
        sleeper.sleep(transmit, now, self.wait_set.descriptors(&self.queues), timeout);
        engine.tick(clop::now());
        self.wait_set.wake(&mut self.queues, sleeper.woken(), engine.now());
    }

    /// Records a link's state. If the link has failed, its queues are drained, and returned to be
    /// closed.
    pub fn apply_link_state(&mut self, health: Health, engine: &mut Engine) -> Vec<Box<dyn Queue>> {
        let retired =
            if health.has_failed() { self.retire(health.channels, engine) } else { vec![] };
        self.health.retain(|known| known.channels != health.channels);
        self.health.push(health);
        retired
    }

    pub fn failed(&self) -> ChannelSet {
        let failed = self.health.iter().filter(|health| health.has_failed());
        failed.flat_map(|health| health.channels.iter()).collect()
    }

    /// Why the first link to fail did, of those that have any of `channels`.
    pub fn failure(&self, channels: ChannelSet) -> Option<Error> {
        self.health
            .iter()
            .filter(|health| health.channels.overlaps(channels))
            .find_map(Health::failure)
    }

    /// Shuts the sockets to new traffic. The XDP program decides for the other queues.
    pub fn shut_sockets(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.admit(false));
    }

    /// Takes in all that waits, once steering has ended.
    pub fn drain(&mut self, engine: &mut Engine) {
        drain(&mut self.queues, engine);
    }

    pub fn report(&mut self, ledger: &mut Ledger) {
        self.queues.iter_mut().for_each(|queue| queue.report(ledger));
        self.retired.iter().for_each(|last| ledger.add_arrivals(last));
        self.health.iter().for_each(|health| health.report(ledger));
    }

    fn retire(&mut self, channels: ChannelSet, engine: &mut Engine) -> Vec<Box<dyn Queue>> {
        let left = self.queues.iter().filter(|queue| !queue.channels().is_within(channels)).count();
        self.wait_set.reset(&self.queues, left);
        let is_theirs = |queue: &mut Box<dyn Queue>| queue.channels().is_within(channels);
        let mut queues: Vec<_> = self.queues.extract_if(.., is_theirs).collect();
        self.arbiter = Arbiter::new(self.queues.len());
        // The interface may be back already, and a side socket would then never stay empty.
        queues.iter_mut().for_each(|queue| queue.admit(false));
        drain(&mut queues, engine);
        let channels = vec![counters::Channel::default(); ChannelSet::CAPACITY];
        let mut last = Ledger { channels, ..Ledger::default() };
        queues.iter_mut().for_each(|queue| queue.report(&mut last));
        self.retired.push(last);
        queues
    }
}

/// Takes in what waits in queues to which nothing is steered any more.
fn drain(queues: &mut [Box<dyn Queue>], engine: &mut Engine) {
    // The queues still take turns, since a stage that merges them needs all to keep pace.
    queues.iter_mut().for_each(|queue| queue.alert());
    let (mut arbiter, start) = (Arbiter::new(queues.len()), Instant::now());
    while arbiter.grant(|queue| queues[queue].serve(engine)).is_some()
        && start.elapsed() < LONGEST_DRAIN
    {}
    for queue in queues.iter_mut().filter(|queue| queue.is_counted_on_entry()) {
        while queue.serve(engine) {}
        queue.finish();
    }
    engine.tick(clop::now());
}
