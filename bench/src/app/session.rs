//! One card and one run of the application, which cannot outlast it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use clop::journal;
use nanet_emu::card::{Card, OpenCard};
use nanet_emu::config::Config;
use nanet_emu::stage::Catalog;
use nanet_engine::counters::{self, Ledger, RecordLoss};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// How long an application that has released everything gets to exit, before it is killed.
const LINGER: Duration = Duration::from_secs(2);
/// Enough for the longest that a stage holds its first records by default.
const LONGEST_SETTLING: Duration = Duration::from_millis(1500);
const SHOWN_BYTES: usize = 2000;
const REGISTER: &str = "it must open the default device, keep NANET_DEVICE and NANET_JOURNAL in \
    its environment, and use this release's clop library. If it starts slowly, raise --patience";
const READ_ON: &str = "it must take and release buffers until its stream ends";

/// The application, and the bounds on waiting for it.
pub struct Application<'a> {
    pub command: &'a [OsString],
    /// How long it may do nothing.
    pub patience: Duration,
    /// When a trial must be over.
    pub deadline: Instant,
    /// Set by a signal.
    pub stop: &'a AtomicBool,
}

pub struct Session<'a> {
    application: &'a Application<'a>,
    card: Card,
    child: Child,
    journal: File,
    /// Gets the end of its stderr, once all its processes have gone.
    last_words: Receiver<Vec<u8>>,
}

impl<'a> Session<'a> {
    /// Returns once the application has registered, and waits for its first buffer.
    pub fn start(application: &'a Application<'a>, config: &Config) -> Result<Self> {
        // On a thread of its own, since a card takes its privilege from the thread that starts it.
        let serve = || OpenCard::open(config, &Catalog::default(), None)?.serve();
        let card = thread::scope(|scope| nanet_sys::thread::join(scope.spawn(serve)))?;
        let journal = File::from(memfd_create("journal", MemfdFlags::CLOEXEC)?);
        let ((pipe, stderr), (sender, last_words)) = (io::pipe()?, mpsc::channel());
        thread::Builder::new().spawn(move || sender.send(tail(pipe)))?;
        let (program, arguments) = application.command.split_first().context("no command")?;
        // So that what the application starts and leaves behind becomes a child of this process.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let child = (Command::new(program).args(arguments).process_group(0))
            .envs(config.device.iter().map(|device| (clop_abi::device::VARIABLE, device)))
            .env(journal::VARIABLE, path_of(&journal))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(stderr)
            .spawn()
            .map_err(|cause| {
                anyhow!("cannot run {}: {cause}\nhelp: give its path", program.display())
            })?;
        let mut session = Self { application, card, child, journal, last_words };
        // A replay may be over before the first look.
        let has_started = |own: &Self, _| {
            Ok(own.journal.metadata()?.len() > 0 && (own.card.is_in_use() || own.card.is_over()))
        };
        let has_exited =
            session.wait("registered no CLOP and waited on it", REGISTER, has_started)?;
        if has_exited && session.journal.metadata()?.len() == 0 {
            return Err(session.failure("has ended, and registered no CLOP", REGISTER));
        }
        Ok(session)
    }

    /// Waits a while for all of `sent` datagrams to pass through the application.
    pub fn settle(&mut self, sent: u64) -> Result<Ledger> {
        let start = Instant::now();
        let is_settled = |own: &Self, _| {
            let ledger = own.card.ledger()?;
            let held = ledger.stages.iter().map(|stage| stage.held).sum::<u64>();
            let is_empty = held + ledger.records.pending == 0 && has_released_all(&ledger);
            Ok(is_empty && ledger.datagrams.received >= sent || start.elapsed() > LONGEST_SETTLING)
        };
        self.wait("taken and released no buffer", READ_ON, is_settled)?;
        Ok(self.card.ledger()?)
    }

    /// Ends a live stream, or lets a replay end. Returns the last ledger, and the journal.
    pub fn finish(mut self, is_live: bool) -> Result<(Ledger, Vec<u8>)> {
        let mut has_left_early = is_live && self.child.try_wait()?.is_some();
        if is_live {
            self.card.stop()?;
        }
        self.wait("taken and released no buffer", READ_ON, |own, silence| {
            Ok(silence >= LINGER.min(own.application.patience)
                && (is_live || own.card.is_over())
                && has_released_all(&own.card.ledger()?))
        })?;
        if !is_live {
            self.card.stop()?;
        }
        let ledger = self.card.last_ledger(true)?;
        has_left_early |= ledger.channels.iter().any(|channel| channel.unfinished)
            || counters::count(&ledger.records.dropped, RecordLoss::Unread.into()) > 0;
        if has_left_early {
            return Err(self.failure("has ended before its stream", READ_ON));
        }
        Ok((ledger, fs::read(path_of(&self.journal))?))
    }

    /// Waits until `is_done`, which is told for how long the journal has been silent, or until the
    /// application exits with status 0. Returns whether it has exited.
    fn wait(
        &mut self,
        undone: &str,
        help: &str,
        is_done: impl Fn(&Self, Duration) -> Result<bool>,
    ) -> Result<bool> {
        let &Application { patience, deadline, stop, .. } = self.application;
        let (mut length, mut since) = (0, Instant::now());
        loop {
            ensure!(!stop.load(Ordering::Relaxed), "stopped by a signal");
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(true),
                Some(status) => {
                    let help = "try it under `nanet-emu run`";
                    return Err(self.failure(&format!("has failed, with {status}"), help));
                }
                None => {}
            }
            if length != self.journal.metadata()?.len() {
                (length, since) = (self.journal.metadata()?.len(), Instant::now());
            }
            let silence = since.elapsed();
            if is_done(self, silence)? {
                return Ok(false);
            } else if silence >= patience {
                return Err(self.failure(&format!("has {undone} for {patience:?}"), help));
            } else if Instant::now() >= deadline {
                let help = "raise --duration, or shorten --trial";
                return Err(self.failure("is too slow to end its trial in time", help));
            }
            thread::sleep(CHECK_INTERVAL);
        }
    }

    /// Ends the application. The error has the last that it has said.
    fn failure(&mut self, what: &str, help: &str) -> Error {
        self.kill();
        let said = self.last_words.recv_timeout(LINGER).unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        let said = String::from_iter(said.lines().map(|line| format!("\n  | {line}")));
        anyhow!("the application {what}{said}\nhelp: {help}")
    }

    fn kill(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        // It may have left its group.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        while let Some(orphan) = first_child()
            && kill_process(orphan, Signal::KILL).is_ok()
            && waitpid(Some(orphan), WaitOptions::empty()).is_ok()
        {}
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Reads to the end, and keeps only the last bytes.
fn tail(mut pipe: PipeReader) -> Vec<u8> {
    let mut said = Vec::new();
    while let Ok(1..) = (&mut pipe).take(1 << 16).read_to_end(&mut said) {
        said.drain(..said.len().saturating_sub(SHOWN_BYTES));
    }
    said
}

/// Orphans are given to the main thread.
fn first_child() -> Option<Pid> {
    let list = fs::read_to_string(format!("/proc/self/task/{}/children", process::id())).ok()?;
    Pid::from_raw(list.split_whitespace().next()?.parse().ok()?)
}

fn has_released_all(ledger: &Ledger) -> bool {
    ledger.clops.iter().all(|clop| clop.occupied == 0)
}

/// A name for a file that has none, by which it is opened with an offset of its own.
fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}
