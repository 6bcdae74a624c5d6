//! The command of `run -- COMMAND`.
//!
//! It has a process group of its own. So Ctrl-C stops only the card, which first hands over all
//! that it holds, and passes the signal on if the end of the stream is not enough.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use libc::{SIGINT, SIGTERM};
use log::{info, warn};
use nanet_sys::privilege::{self, Invoker};
use nanet_sys::signal::flag_set_by;
use rustix::fs::{Access, access};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process_group, set_child_subreaper, waitpgid,
};

use super::guard::Guard;
use super::systemd;
use super::terminal::Terminal;
use crate::card::Card;
use crate::error::{Error, Result, cannot};

/// How long a stopping card waits for the command to start, if it holds records for it.
const LONGEST_START: Duration = Duration::from_secs(5);
/// How long the command may release no buffer after the end of the stream, before it is signalled.
const LONGEST_IDLE: Duration = Duration::from_secs(5);
/// When the card says that it waits. An earlier signal is an echo of the first, as `timeout` sends.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// What the command's handlers get between a second signal and SIGKILL.
const LAST_WAIT: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A running command. Dropping it kills it.
pub struct Child {
    process: process::Child,
    terminal: Option<Terminal>,
    _guard: Option<Guard>,
    /// Whether the card has told its group to end.
    is_signalled: bool,
    /// The first failure among the processes of its group that have outlived their parents.
    orphans_failure: Option<u8>,
    /// When the card began to wait for it, and the flag of a second signal.
    awaited_since: Option<Instant>,
    second_signal: Option<Arc<AtomicBool>>,
}

impl Child {
    /// Finds out, as the shell would, whether `program` is there to be run.
    pub fn check(program: &OsString) -> Result<()> {
        let is_runnable = |path: &Path| path.is_file() && access(path, Access::EXEC_OK).is_ok();
        let is_there = match env::var_os("PATH") {
            _ if program.as_encoded_bytes().contains(&b'/') => is_runnable(program.as_ref()),
            Some(folders) => {
                env::split_paths(&folders).any(|folder| is_runnable(&folder.join(program)))
            }
            // The C library has a list of its own.
            None => true,
        };
        if is_there {
            Ok(())
        } else {
            Err(cannot_run(program, io::Error::other("no such executable file")))
        }
    }

    /// If `stdout_is_taken` by one of the card's files, the command's goes to stderr.
    pub fn spawn(
        program: &OsString,
        arguments: &[OsString],
        device: &Path,
        invoker: Option<Invoker>,
        stdout_is_taken: bool,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments).env(clop_abi::device::VARIABLE, device).process_group(0);
        // The card is the service, and its command must not speak for it.
        command.env_remove(systemd::VARIABLE);
        if stdout_is_taken {
            command.stdout(io::stderr());
        }
        let process =
            privilege::spawn(&mut command, invoker).map_err(|cause| cannot_run(program, cause))?;
        let group = Pid::from_child(&process);
        let guard = Guard::spawn(group, invoker).inspect_err(|cause| {
            warn!("cannot run /bin/sh, so a kill of the card's group spares its command: {cause}");
        });
        Ok(Self {
            process,
            terminal: Terminal::open(group),
            _guard: guard.ok(),
            is_signalled: false,
            orphans_failure: None,
            awaited_since: None,
            second_signal: None,
        })
    }

    /// Its exit status, once it has ended. After the card's signal, so must all that the card has
    /// adopted of its group. Call it often.
    pub fn status(&mut self) -> Option<u8> {
        self.terminal.iter().for_each(Terminal::attend);
        let status = shell_status(self.process.try_wait().ok()??);
        // A card that is process 1 also adopts helpers, which nothing has asked to end.
        while self.is_signalled
            && let Ok(orphan) = waitpgid(Pid::from_child(&self.process), WaitOptions::NOHANG)
        {
            let status = shell_status(ExitStatus::from_raw(orphan?.1.as_raw()));
            self.orphans_failure = self.orphans_failure.or(failure(status));
        }
        self.terminal = None;
        failure(status).or(self.orphans_failure).or(Some(status))
    }

    /// Stops the card, which first gives the command all that it holds, even if that is yet to start.
    pub fn stop_card(&mut self, card: &Card) -> Result<()> {
        card.close();
        let deadline = Instant::now() + LONGEST_START;
        self.status_while(|own| {
            own.may_be_awaited() && Instant::now() < deadline && card.holds_early_records()
        });
        card.end_while(|| self.may_be_awaited())
    }

    /// Whether the stopping card may wait on for the command: until a second signal.
    fn may_be_awaited(&mut self) -> bool {
        let since = self.awaited_since.get_or_insert_with(Instant::now);
        if self.second_signal.is_none() && since.elapsed() >= QUIET_WAIT {
            self.second_signal = Some(flag_set_by(&[SIGINT, SIGTERM]).unwrap_or_default());
            info!("waiting for the command to take its last buffers and exit; Ctrl-C kills it");
        }
        !self.second_signal.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    /// Waits for the command of a card that has stopped. Its death by a stop signal counts as 0.
    pub fn finish(mut self, card: &Card, was_interrupted: bool) -> u8 {
        let (mut fewest, mut released_at) = (usize::MAX, Instant::now());
        let status = self.status_while(|own| {
            let clops = card.ledger().map(|ledger| ledger.clops).unwrap_or_default();
            let occupied = clops.iter().map(|clop| clop.occupied).sum();
            if occupied < fewest {
                (fewest, released_at) = (occupied, Instant::now());
            }
            own.may_be_awaited() && released_at.elapsed() < LONGEST_IDLE
        });
        let status = status.or_else(|| {
            let (signal, name) =
                if was_interrupted { (Signal::INT, "SIGINT") } else { (Signal::TERM, "SIGTERM") };
            warn!("the command is still running after the end of the stream; sending it {name}");
            // A shell dies of the signal at once. The card then adopts what that was running.
            let _ = set_child_subreaper(Some(getpid()));
            self.is_signalled = true;
            self.signal(signal);
            self.signal(Signal::CONT);
            // One that lives on has a handler, and is putting its files in order.
            self.status_while(Self::may_be_awaited)
        });
        let deadline = Instant::now() + LAST_WAIT;
        match status.or_else(|| self.status_while(|_| Instant::now() < deadline)) {
            Some(status) => failure(status).unwrap_or(0),
            None => killed_by(Signal::KILL),
        }
    }

    fn status_while(&mut self, mut waits: impl FnMut(&mut Self) -> bool) -> Option<u8> {
        while self.status().is_none() && waits(self) {
            thread::sleep(CHECK_INTERVAL);
        }
        self.status()
    }

    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.process), signal);
    }
}

/// As a shell would give it.
fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn killed_by(signal: Signal) -> u8 {
    128 + signal.as_raw() as u8
}

/// `None` for success, and for death by a stop signal.
fn failure(status: u8) -> Option<u8> {
    let stopped = [Signal::INT, Signal::TERM, Signal::HUP].map(killed_by);
    (status != 0 && !stopped.contains(&status)).then_some(status)
}

fn cannot_run(program: &OsString, cause: io::Error) -> Error {
    cannot(format!("run {}", program.display()), &cause)
        .help("give its full path; sudo has a PATH of its own")
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.status().is_none() {
            self.signal(Signal::KILL);
            // It may have left its group, or be out of the card's reach.
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}
