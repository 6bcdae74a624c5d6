//! A poll thread's turn with live links.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::arbiter::Arbiter;
use crate::config::PollMode;
use crate::engine::Engine;
use crate::host::syscall::PollSet;
use crate::ledger::Ledger;
use crate::link::Links;

/// How long `adaptive` stays awake after its last work, in nanoseconds. Waking takes some 10 µs,
/// so beyond this, sleeping adds little to the pause itself.
const ADAPTIVE_PATIENCE: u64 = 200_000;
/// How long a stopping card reads on. A flooded socket is never empty.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

pub struct Live {
    links: Links,
    arbiter: Arbiter,
    mode: PollMode,
    last_work: u64,
    sleeper: PollSet,
}

impl Live {
    pub fn new(links: Links, mode: PollMode) -> Self {
        let arbiter = Arbiter::new(links.queues.len());
        Self { links, arbiter, mode, last_work: 0, sleeper: PollSet::default() }
    }

    /// Serves one batch, or waits as the poll mode says. `mail` is readable when a job is waiting.
    #[inline]
    pub fn turn(&mut self, engine: &mut Engine, mail: BorrowedFd<'_>) {
        if self.arbiter.grant(|queue| self.links.queues[queue].serve(engine)) {
            self.last_work = engine.now();
            return;
        }
        engine.advance(clop::now());
        match self.mode {
            PollMode::Spin => hint::spin_loop(),
            // Yielding lets a sender or an application on the same core run.
            PollMode::Adaptive if engine.now() - self.last_work < ADAPTIVE_PATIENCE => {
                thread::yield_now()
            }
            PollMode::Adaptive | PollMode::Block => self.sleep(engine, mail),
        }
    }

    fn sleep(&mut self, engine: &Engine, mail: BorrowedFd<'_>) {
        let timeout = Duration::from_nanos(engine.deadline().saturating_sub(engine.now()));
        let queues = self.links.queues.iter().map(|queue| queue.descriptor());
        self.sleeper.wait(queues.chain([mail]), timeout);
        let woken = self.links.queues.iter_mut().zip(self.sleeper.woken());
        woken.filter(|(_, woken)| *woken).for_each(|(queue, _)| queue.alert());
    }

    /// Stops steering, and takes in all that was steered.
    pub fn drain(&mut self, engine: &mut Engine) {
        self.links.attachments.iter_mut().for_each(|attachment| attachment.detach());
        // Another core may be in the program still, with a frame counted but not yet in its ring.
        thread::sleep(Duration::from_millis(if self.links.attachments.is_empty() {
            0
        } else {
            10
        }));
        for queue in &mut self.links.queues {
            let start = Instant::now();
            queue.alert();
            while queue.serve(engine) && start.elapsed() < LONGEST_DRAIN {}
        }
        engine.advance(clop::now());
    }

    pub fn report(&mut self, ledger: &mut Ledger) {
        self.links.report(ledger);
    }
}
