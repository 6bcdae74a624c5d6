//! A poll thread's turn with captures: on their clock, and as fast as the applications take them.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::sleeper::Sleeper;
use crate::engine::{BATCH, Engine};
use crate::error::{Result, note};
use crate::ledger::Ledger;
use crate::link::pcap::Capture;
use crate::transmit::Transmit;

/// How long a replay waits for a buffer before it says for whose.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub struct Replay {
    captures: Vec<Capture>,
    /// How it will end, once the last records have found their buffers.
    outcome: Option<Result<()>>,
    waiting_since: Option<Instant>,
    has_complained: bool,
}

impl Replay {
    pub fn new(captures: Vec<Capture>) -> Self {
        Self { captures, outcome: None, waiting_since: None, has_complained: false }
    }

    /// Replays one batch, or waits for a buffer. Returns the outcome once all is delivered.
    pub(super) fn turn(
        &mut self,
        engine: &mut Engine,
        transmit: &mut Transmit,
        sleeper: &mut Sleeper,
    ) -> Option<Result<()>> {
        for _ in 0..BATCH {
            let Some((time, capture)) = self.earliest(engine) else {
                if engine.resume() {
                    return self.outcome.take();
                }
                return self.await_buffer(engine, transmit, sleeper);
            };
            if !engine.replay_to(time) {
                return self.await_buffer(engine, transmit, sleeper);
            }
            self.captures[capture].deliver(engine);
            self.waiting_since = None;
        }
        None
    }

    /// The time and capture of the next datagram. At the end, the stages are flushed.
    fn earliest(&mut self, engine: &mut Engine) -> Option<(u64, usize)> {
        if self.outcome.is_some() {
            return None;
        }
        let earliest =
            self.captures.iter_mut().enumerate().try_fold(None, |earliest, (index, capture)| {
                Ok(capture.peek()?.map(|time| (time, index)).into_iter().chain(earliest).min())
            });
        if let Ok(Some(next)) = earliest {
            return Some(next);
        }
        self.outcome = Some(earliest.map(drop));
        engine.flush_stages();
        None
    }

    fn await_buffer(
        &mut self,
        engine: &mut Engine,
        transmit: &mut Transmit,
        sleeper: &mut Sleeper,
    ) -> Option<Result<()>> {
        engine.router.backed_up().for_each(|route| route.clop.await_release());
        if engine.resume() {
            return None;
        }
        let doorbells = engine.router.backed_up().map(|route| route.clop.doorbell().as_fd());
        sleeper.sleep(transmit, engine.now(), doorbells, QUIET_WAIT);

        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        if waited >= QUIET_WAIT && !std::mem::replace(&mut self.has_complained, true) {
            for route in engine.router.backed_up() {
                let (id, pid) = (route.clop.id(), route.pid);
                note!(
                    "warning: the replay is waiting for CLOP {id} of process {pid} to release a buffer"
                );
            }
        }
        None
    }

    pub fn report(&self, ledger: &mut Ledger) {
        self.captures.iter().for_each(|capture| capture.report(ledger));
    }
}
