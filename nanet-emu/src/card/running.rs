//! A card at work, and its orderly stop.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nanet_capture::Recording;
use nanet_engine::counters::{self, Clop, Ledger, RecordLoss};
use nanet_sys::listener::Server;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::control::{Device, SharedState};
use crate::error::Result;
use crate::monitor::Watch;
use crate::poll::{Obstacle, PollHandle};

/// How long a stopping card waits for its applications to make room.
const LONGEST_FLUSH: Duration = Duration::from_secs(5);
/// How long the last reading waits for applications to take their buffers, or to be removed.
const LONGEST_SETTLING: Duration = Duration::from_secs(1);

/// A running card. If it is dropped without [`Card::stop`], applications see it as having died.
pub struct Card {
    pub(super) _control: Server<Device>,
    pub(super) _metrics: Option<Server<TcpListener>>,
    pub(super) watch: Option<Watch>,
    pub(super) shared: Arc<SharedState>,
    pub(super) recording: Option<Recording>,
}

impl Card {
    pub fn ledger(&self) -> Result<Ledger> {
        self.shared.ledger.read()
    }

    /// The ledger, if it is time for the card to look at it unasked.
    pub fn ledger_if_due(&self) -> Option<Ledger> {
        self.shared.ledger.read_if_due()
    }

    /// The ledger of a card that has stopped, with what its departed applications left behind.
    /// If it `had_command`, which is over, then what has still not been taken is unread too.
    pub fn last_ledger(&self, had_command: bool) -> Result<Ledger> {
        let is_orphan = |clop: &Clop| {
            Pid::from_raw(clop.pid as i32).map(test_kill_process) == Some(Err(Errno::SRCH))
        };
        let start = Instant::now();
        loop {
            let untaken = if had_command { self.shared.data_path.untaken() } else { Vec::new() };
            let mut ledger = self.ledger()?;
            // A ring that has gone in between is counted already.
            let is_there = |id| ledger.clops.iter().any(|clop| clop.id == id);
            let unread: u64 = untaken.iter().filter(|own| is_there(own.0)).map(|own| own.1).sum();
            let is_settled =
                unread + ledger.transmit.pending == 0 && !ledger.clops.iter().any(is_orphan);
            if is_settled || start.elapsed() >= LONGEST_SETTLING {
                ledger.records.delivered -= unread;
                counters::add(&mut ledger.records.dropped, RecordLoss::Unread.into(), unread);
                return Ok(ledger);
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Whether every stream has ended by itself, or a poll thread has died.
    pub fn is_over(&self) -> bool {
        let threads = self.shared.data_path.threads();
        threads.iter().all(PollHandle::is_over) || threads.iter().any(PollHandle::has_died)
    }

    /// Whether an application that has started is still connected.
    pub fn is_in_use(&self) -> bool {
        self.shared.has_started_clients()
    }

    /// What a replay is waiting for: an application, or for seconds a free buffer.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        self.shared.data_path.threads().iter().flat_map(PollHandle::obstacles).collect()
    }

    /// Takes in what has arrived, flushes, and ends every stream. The device goes on answering.
    /// The error is that of a link which had failed.
    pub fn stop(&self) -> Result<()> {
        self.close();
        let start = Instant::now();
        self.end_while(|| start.elapsed() < LONGEST_FLUSH)
    }

    /// The first half of [`Self::stop`]: takes in what has arrived, and no more.
    pub fn close(&self) {
        self.watch.iter().for_each(Watch::finish);
        self.shared.data_path.close();
    }

    /// Whether it holds data for an application that is yet to start.
    pub fn holds_early_records(&self) -> bool {
        let holds_any = |Ledger { records, stages, faults, .. }| {
            records.pending > 0
                || stages.iter().any(|stage| stage.held > 0)
                || faults.iter().any(|fault| fault.held > 0)
        };
        self.shared.awaits_clients() && self.ledger().is_ok_and(holds_any)
    }

    /// The second half, which waits for applications that make room for as long as it `may_wait`.
    pub fn end_while(&self, may_wait: impl FnMut() -> bool) -> Result<()> {
        let outcome = self.shared.data_path.end(may_wait);
        self.recording.iter().for_each(Recording::finish);
        outcome
    }

    /// Fails unless the captures have all that was meant for them. It comes last, since applications
    /// may send after the stop.
    pub fn confirm_captures(&self) -> Result<()> {
        let sent = self.shared.data_path.confirm();
        self.recording.iter().try_for_each(Recording::outcome).and(sent)
    }
}
