//! The state of one poll thread, and one iteration of its loop.

use std::time::Duration;
use std::{hint, iter, mem, thread};

use clop_abi::layout::Ending;
use clop_abi::send_queue::MAX_SLOTS;
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{self, Ledger};
use nanet_engine::engine::{Engine, Snapshot};
use nanet_engine::record::BATCH;
use nanet_engine::router::Route;
use nanet_engine::units::NEVER;

use super::live::Live;
use super::replay::{Obstacle, Replay};
use super::script::{Script, Step};
use super::sleeper::Sleeper;
use super::transmit::Transmit;
use crate::config::PollMode;
use crate::error::{Error, Result};
use crate::link::Queue;
use crate::link::health::Health;

/// How long `adaptive` stays awake after its last work. Waking takes some 10 µs, which is little
/// beside a pause of this length.
const IDLE_BEFORE_SLEEP_NS: u64 = 200_000;

pub enum Source {
    Live(Live),
    Replay(Replay),
    Script(Script),
}

enum Phase {
    /// A replay waits until its applications have started.
    Waiting,
    Running,
    /// No more comes in, and what the card holds goes out as the applications make room.
    Stopping,
    /// The stream is over. Jobs are still done, and the last answers sent.
    Ended(Result<()>),
}

pub struct PollThread {
    pub engine: Engine,
    pub transmit: Transmit,
    pub cpu: usize,
    source: Source,
    phase: Phase,
    mode: PollMode,
    last_work: u64,
    /// Nanoseconds retired on batches, and whether the latest iteration served one.
    busy: u64,
    was_busy: bool,
}

impl PollThread {
    pub fn new(
        mut engine: Engine,
        source: Source,
        mut transmit: Transmit,
        cpu: usize,
        mode: PollMode,
    ) -> Self {
        let mut phase = Phase::Waiting;
        match source {
            Source::Live(_) => {
                phase = Phase::Running;
                engine.router.moderate_wakeups();
            }
            Source::Replay(_) => transmit.follow_stamps(),
            Source::Script(_) => {}
        }
        Self { engine, transmit, cpu, source, phase, mode, last_work: 0, busy: 0, was_busy: false }
    }

    /// Does a bounded piece of work, or waits for some.
    #[inline]
    pub(super) fn poll_once(&mut self, sleeper: &mut Sleeper) {
        let Self { engine, transmit, .. } = self;
        let sent = transmit.serve(engine.now());
        match (&self.phase, &mut self.source) {
            (Phase::Running, Source::Live(live)) => {
                let (before, served) = (engine.now(), live.serve(engine));
                if !served {
                    engine.caught_up();
                    engine.tick(clop::now());
                }
                let now = engine.now();
                // Once the queues are empty, nobody need wait.
                engine.router.wake_applications(if served { now } else { NEVER });
                // A batch lasts until the clock is next read, so timing it costs no further read.
                if mem::replace(&mut self.was_busy, served) {
                    self.busy += now - before;
                }
                match self.mode {
                    _ if served || sent => self.last_work = now,
                    PollMode::Spin | PollMode::Busy => hint::spin_loop(),
                    // Yielding lets a sender or an application on the same core run.
                    PollMode::Adaptive if now - self.last_work < IDLE_BEFORE_SLEEP_NS => {
                        thread::yield_now()
                    }
                    PollMode::Adaptive | PollMode::Block => live.sleep(engine, transmit, sleeper),
                }
            }
            (Phase::Running, Source::Replay(replay)) => {
                if let Some(outcome) = replay.poll_once(engine, transmit, sleeper) {
                    self.end(outcome);
                }
            }
            (Phase::Running, Source::Script(script)) => {
                if let Some(outcome) = script.poll_once(engine, transmit, sleeper) {
                    self.end(outcome);
                }
            }
            (Phase::Waiting | Phase::Stopping | Phase::Ended(_), source) => {
                sleeper.sleep(transmit, engine.now(), iter::empty(), Duration::MAX);
                if matches!(source, Source::Live(_)) {
                    engine.advance(clop::now());
                    engine.router.wake_applications(NEVER);
                }
            }
        }
    }

    /// Lets a waiting replay run.
    pub fn start(&mut self) {
        if matches!(self.phase, Phase::Waiting) {
            self.phase = Phase::Running;
        }
    }

    /// Adds a test's `steps` to the script, and does as many as can be done now. Returns the clock.
    pub fn run_script(&mut self, steps: Vec<Step>) -> Result<u64> {
        // What was queued before the call leaves before the clock moves.
        let now = self.engine.now();
        (0..MAX_SLOTS / BATCH).take_while(|_| self.transmit.serve(now)).for_each(drop);
        if let Source::Script(script) = &mut self.source
            && !matches!(self.phase, Phase::Ended(Err(_)))
        {
            script.extend(steps);
            if !matches!(self.phase, Phase::Waiting)
                && let Some(outcome) = script.run(&mut self.engine)
                && !self.has_ended()
            {
                self.end(outcome);
            }
        }
        match &self.phase {
            Phase::Ended(Err(damage)) => Err(damage.clone()),
            _ => Ok(self.engine.now()),
        }
    }

    /// Whether it keeps to its CPU. Tests' cards do not, since many of them run side by side.
    pub(super) fn is_pinned(&self) -> bool {
        !matches!(self.source, Source::Script(_))
    }

    /// The first step of a stop, before steering ends.
    pub fn shut_sockets(&mut self) {
        if let Source::Live(live) = &mut self.source {
            live.shut_sockets();
        }
    }

    /// Applies a link's new state. The stream ends when its last link has failed.
    /// Returns a failed link's queues, since closing them would hold up the other channels.
    pub fn apply_link_state(&mut self, health: Health) -> Vec<Box<dyn Queue>> {
        let Self { engine, transmit, source: Source::Live(live), .. } = self else { return vec![] };
        transmit.apply_link_state(engine.now(), health.channels, health.reading.state);
        let failure = health.failure();
        let retired = live.apply_link_state(health, engine);
        if let Some(failure) = failure {
            engine.fail(live.failed());
            if engine.channels().is_within(live.failed()) {
                self.end(Err(failure));
            }
        }
        retired
    }

    /// Takes in what has arrived, and no more.
    pub fn begin_stop(&mut self) {
        if !self.has_ended() {
            if let Source::Live(live) = &mut self.source {
                live.drain(&mut self.engine);
            }
            self.engine.router.await_stalled();
            self.phase = Phase::Stopping;
        }
    }

    /// Delivers what the applications have room for. If more is left, returns a number that changes
    /// for as long as they make room.
    pub fn flush(&mut self) -> Option<u64> {
        self.engine.router.stop_awaiting();
        let is_done = self.has_ended() || self.engine.flush_stages();
        self.engine.router.wake_applications(NEVER);
        (!is_done).then(|| self.engine.router.progress())
    }

    /// Ends the stream, unless it has ended. The error is that of a failed link.
    pub fn stop(&mut self) -> Result<()> {
        if let Phase::Ended(outcome) = &self.phase {
            return outcome.clone();
        }
        let outcome = self.failure(self.engine.channels()).map_or(Ok(()), Err);
        // For the channels that are left, this is an orderly end.
        self.engine.end(Ending::Complete);
        self.phase = Phase::Ended(outcome.clone());
        outcome
    }

    /// Why the stream of a CLOP that reads `channels` has ended early, if it has.
    pub fn failure(&self, channels: ChannelSet) -> Option<Error> {
        match (&self.source, &self.phase) {
            (Source::Live(live), _) => live.failure(channels),
            (_, Phase::Ended(outcome)) => outcome.clone().err(),
            _ => None,
        }
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    /// Whether this is a replay that has waited long for a buffer, or waits for an application.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        matches!(&self.source, Source::Replay(replay) if replay.is_blocked())
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        let router = &self.engine.router;
        let clop = |route: &Route| Obstacle::Clop { id: route.clop.id(), pid: route.pid };
        match router.awaited_channel() {
            Some(channel) => vec![Obstacle::Channel(channel)],
            None => router.backed_up().map(clop).collect(),
        }
    }

    /// Adds all counts but those of the snapshot, which the caller adds.
    pub fn report(&mut self, ledger: &mut Ledger) -> Snapshot {
        let snapshot = self.engine.snapshot(ledger);
        self.transmit.report(ledger);
        match &mut self.source {
            Source::Live(live) => live.report(ledger),
            Source::Replay(replay) => replay.report(ledger),
            Source::Script(script) => script.report(ledger),
        }
        let tlb = self.engine.router.tlb();
        ledger.threads.push(counters::Thread {
            cpu: self.cpu,
            poll: self.mode.to_string(),
            channels: self.engine.channels().iter().collect(),
            busy_ns: self.busy,
            tlb_hits: tlb.hits,
            tlb_misses: tlb.misses,
        });
        snapshot
    }

    fn end(&mut self, outcome: Result<()>) {
        self.engine.end(if outcome.is_ok() { Ending::Complete } else { Ending::Failed });
        self.phase = Phase::Ended(outcome);
    }
}
