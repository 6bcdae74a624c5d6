//! Replays captures on a poll thread: on their own clock, as fast as the applications take the data.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::AsFd;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};
use std::{iter, mem};

use nanet_capture::{Pauses, Turn};
use nanet_engine::counters::Ledger;
use nanet_engine::engine::Engine;
use nanet_engine::record::BATCH;
use nanet_engine::units::NEVER;

use super::sleeper::Sleeper;
use super::transmit::Transmit;
use crate::error::Result;
use crate::link::pcap::ReadAhead;

/// How long a replay waits for a buffer before it counts as blocked.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// How often a replay checks for a free buffer, if the application has closed its doorbell.
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long it waits for an application to read a channel that it has met.
pub const TAKER_WAIT: Duration = Duration::from_secs(5);
const RECORDER_WAIT: Duration = Duration::from_millis(1);

/// What holds a replay up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A CLOP without a free buffer, and the process that has it.
    Clop { id: u32, pid: u32 },
    /// A channel that no application reads.
    Channel(u16),
}

pub struct Replay {
    captures: Vec<ReadAhead>,
    /// The captures whose next datagram is known, by its turn, and those where it is yet to be found.
    due: BinaryHeap<Reverse<(Turn, usize)>>,
    unknown: Vec<usize>,
    pauses: Pauses,
    /// How the replay will end, once the last records have found their buffers.
    outcome: Option<Result<()>>,
    /// What it was waiting for and how far it had got, when it last began to wait.
    waiting: Option<((Option<u16>, u64), Instant)>,
    is_blocked: bool,
}

impl Replay {
    pub fn new(captures: Vec<ReadAhead>, max_gap: Option<Duration>) -> Self {
        let due = BinaryHeap::with_capacity(captures.len());
        let unknown = (0..captures.len()).rev().collect();
        let pauses = Pauses::new(max_gap);
        Self { captures, due, unknown, pauses, outcome: None, waiting: None, is_blocked: false }
    }

    /// Replays one batch, or waits for a buffer. Returns the outcome once all is delivered.
    pub(super) fn poll_once(
        &mut self,
        engine: &mut Engine,
        transmit: &mut Transmit,
        sleeper: &mut Sleeper,
    ) -> Option<Result<()>> {
        for _ in 0..BATCH {
            let Poll::Ready(next) = self.earliest(engine) else { return None };
            let Some(time) = next else {
                if engine.flush_stages() {
                    return self.outcome.take();
                }
                return self.await_buffer(engine, transmit, sleeper);
            };
            if !engine.replay_to(time) {
                return self.await_buffer(engine, transmit, sleeper);
            }
            if engine.is_mirror_full() {
                sleeper.sleep(transmit, engine.now(), iter::empty(), RECORDER_WAIT);
                return None;
            }
            if let Some(Reverse((_, capture))) = self.due.pop() {
                self.captures[capture].deliver(engine);
                self.unknown.push(capture);
            }
            (self.waiting, self.is_blocked) = (None, false);
        }
        None
    }

    /// The time of the next datagram. After the last, the clock runs on for those that
    /// a fault holds back, and then the stages are flushed.
    fn earliest(&mut self, engine: &mut Engine) -> Poll<Option<u64>> {
        if self.outcome.is_some() {
            return Poll::Ready(None);
        }
        Poll::Ready(match ready!(self.earliest_capture()) {
            Ok(Some(time)) => Some(time),
            Ok(None) if engine.held_until() != NEVER => Some(engine.held_until()),
            outcome => {
                self.outcome = Some(outcome.map(drop));
                None
            }
        })
    }

    fn earliest_capture(&mut self) -> Poll<Result<Option<u64>>> {
        while let Some(&capture) = self.unknown.last() {
            let turn = ready!(self.captures[capture].find())?;
            self.unknown.pop();
            self.due.extend(turn.map(|turn| Reverse((turn, capture))));
        }
        Poll::Ready(Ok(self.due.peek().map(|Reverse((turn, _))| self.pauses.shorten(turn.time))))
    }

    fn await_buffer(
        &mut self,
        engine: &mut Engine,
        transmit: &mut Transmit,
        sleeper: &mut Sleeper,
    ) -> Option<Result<()>> {
        let awaited = engine.router.awaited_channel();
        let progress = (awaited, engine.router.progress());
        self.waiting.take_if(|(earlier, _)| *earlier != progress);
        let waited = self.waiting.get_or_insert_with(|| (progress, Instant::now())).1.elapsed();
        if awaited.is_none() {
            self.is_blocked = waited >= LONG_WAIT;
            await_release(engine, transmit, sleeper);
        } else if waited >= TAKER_WAIT {
            engine.router.stop_awaiting();
        } else if mem::replace(&mut self.is_blocked, true) {
            // A registration is a job, which ends the sleep.
            sleeper.sleep(transmit, engine.now(), iter::empty(), TAKER_WAIT - waited);
        }
        None
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn report(&self, ledger: &mut Ledger) {
        self.captures.iter().for_each(|capture| capture.report(ledger));
    }
}

/// Sleeps until a CLOP with a backlog may have a free buffer.
pub(super) fn await_release(engine: &mut Engine, transmit: &mut Transmit, sleeper: &mut Sleeper) {
    let hung_up = engine.router.backed_up().filter(|route| !route.clop.await_release()).count();
    if engine.resume() || engine.router.awaited_channel().is_some() {
        return;
    }
    let doorbells = engine.router.backed_up().map(|route| route.clop.doorbell().as_fd());
    match hung_up {
        0 => sleeper.sleep(transmit, engine.now(), doorbells, LONG_WAIT),
        _ => sleeper.sleep(transmit, engine.now(), iter::empty(), RELEASE_POLL_INTERVAL),
    }
}
