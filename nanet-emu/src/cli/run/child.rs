//! The command of `run -- COMMAND`.
//!
//! It has a process group of its own. So Ctrl-C stops only the card, which first hands over all
//! that it holds, and passes the signal on if the end of the stream is not enough.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use libc::{SIGINT, SIGTERM};
use log::{info, warn};
use nanet_sys::privilege::{self, Invoker};
use nanet_sys::signal::flag_set_by;
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};

use super::systemd;
use super::terminal::Terminal;
use crate::card::Card;
use crate::error::{Error, Result, cannot};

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
        let terminal = Terminal::open(Pid::from_child(&process));
        Ok(Self { process, terminal, awaited_since: None, second_signal: None })
    }

    /// Its exit status as a shell would give it, once it has ended. Call it often.
    pub fn status(&mut self) -> Option<u8> {
        self.terminal.iter().for_each(Terminal::attend);
        let status = self.process.try_wait().ok()??;
        self.terminal = None;
        Some(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    /// Whether the stopping card may wait on for the command: until a second signal.
    pub fn may_be_awaited(&mut self) -> bool {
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
            self.signal(signal);
            self.signal(Signal::CONT);
            // One that lives on has a handler, and is putting its files in order.
            self.status_while(Self::may_be_awaited)
        });
        let deadline = Instant::now() + LAST_WAIT;
        let signalled = |signal: Signal| 128 + signal.as_raw() as u8;
        let stopped = [Signal::INT, Signal::TERM, Signal::HUP].map(signalled);
        match status.or_else(|| self.status_while(|_| Instant::now() < deadline)) {
            Some(status) if stopped.contains(&status) => 0,
            Some(status) => status,
            None => signalled(Signal::KILL),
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

fn cannot_run(program: &OsString, cause: io::Error) -> Error {
    cannot(format!("run {}", program.display()), &cause)
        .help("give its full path; sudo has a PATH of its own")
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            self.signal(Signal::KILL);
            // It may have left its group, or be out of the card's reach.
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}
