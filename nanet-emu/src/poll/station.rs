//! All that one poll thread owns.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use clop_abi::layout::Ending;

use super::{Live, Replay};
use crate::engine::Engine;
use crate::error::Result;
use crate::host::syscall::PollSet;
use crate::ledger::{self, Ledger};

pub enum Source {
    Live(Live),
    Replay(Replay),
}

enum Phase {
    /// A replay, until its applications have started.
    Waiting,
    Running,
    /// The stream is over, but jobs are still done.
    Ended(Result<()>),
}

pub struct Station {
    pub engine: Engine,
    source: Source,
    phase: Phase,
    entry: ledger::Thread,
}

impl Station {
    pub fn new(engine: Engine, source: Source, entry: ledger::Thread) -> Self {
        let phase = if matches!(source, Source::Live(_)) { Phase::Running } else { Phase::Waiting };
        Self { engine, source, phase, entry }
    }

    pub fn entry(&self) -> &ledger::Thread {
        &self.entry
    }

    /// Does a bounded piece of work, or sleeps until there is some or `mail` is readable.
    #[inline]
    pub fn turn(&mut self, mail: BorrowedFd<'_>) {
        match (&self.phase, &mut self.source) {
            (Phase::Running, Source::Live(live)) => live.turn(&mut self.engine, mail),
            (Phase::Running, Source::Replay(replay)) => {
                if let Some(outcome) = replay.turn(&mut self.engine, mail) {
                    self.end(outcome);
                }
            }
            (Phase::Waiting | Phase::Ended(_), _) => {
                PollSet::default().wait([mail].into_iter(), Duration::MAX)
            }
        }
    }

    /// Lets a waiting replay run.
    pub fn start(&mut self) {
        if matches!(self.phase, Phase::Waiting) {
            self.phase = Phase::Running;
        }
    }

    /// Takes in what has arrived, flushes, and ends the stream, unless it has ended. Says how.
    pub fn stop(&mut self) -> Result<()> {
        if let Phase::Ended(outcome) = &self.phase {
            return outcome.clone();
        }
        if let Source::Live(live) = &mut self.source {
            live.drain(&mut self.engine);
        }
        self.end(Ok(()));
        Ok(())
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    pub fn report(&mut self, ledger: &mut Ledger) {
        self.engine.report(ledger);
        match &mut self.source {
            Source::Live(live) => live.report(ledger),
            Source::Replay(replay) => replay.report(ledger),
        }
        let tlb = self.engine.router.tlb();
        ledger.threads.push(ledger::Thread {
            tlb_hits: tlb.hits,
            tlb_misses: tlb.misses,
            ..self.entry.clone()
        });
    }

    fn end(&mut self, outcome: Result<()>) {
        self.engine.end(if outcome.is_ok() { Ending::Complete } else { Ending::Failed });
        self.phase = Phase::Ended(outcome);
    }
}
