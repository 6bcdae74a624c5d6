//! The processes under test.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command};

use anyhow::{Result, bail};
use nanet_engine::counters::Ledger;
use nanet_testbed::card;
use nanet_testbed::process::Process;
use nanet_testbed::wait::TIMEOUT;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::TempDir;

/// When this program is started under one of these names, it acts as that command.
pub const CARD: &str = "nanet-emu";
pub const TRIGGER: &str = "rich-trigger";

/// One core for each side of the wire.
#[derive(Clone, Copy)]
pub struct Cpus {
    pub sender: usize,
    pub receiver: usize,
}

impl Cpus {
    pub fn pick() -> Result<Self> {
        match nanet_sys::cpu::allowed()?[..] {
            [.., sender, receiver] => Ok(Self { sender, receiver }),
            _ => bail!("the benchmarks need two CPUs\nhelp: widen this process's affinity"),
        }
    }
}

/// A command that starts this same program.
pub fn myself() -> io::Result<Command> {
    Ok(Command::new(env::current_exe()?))
}

/// A process that takes lines on stdin, and answers with lines on stdout.
pub struct Piped {
    pub process: Process,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Piped {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let (process, input, output) = Process::spawn_piped(command)?;
        Ok(Self { process, input, output: BufReader::new(output) })
    }

    pub fn write_line(&mut self, line: &str) -> Result<()> {
        self.input.write_all(format!("{line}\n").as_bytes()).or_else(|_| self.failure())
    }

    /// Reads up to the next line that contains `marker`, and returns what follows the marker.
    pub fn read_after(&mut self, marker: &str) -> Result<String> {
        let timeout = Timespec::try_from(TIMEOUT)?;
        loop {
            let descriptors = &mut [PollFd::new(self.output.get_ref(), PollFlags::IN)];
            let is_silent =
                self.output.buffer().is_empty() && poll(descriptors, Some(&timeout))? == 0;
            let mut line = String::new();
            if is_silent || self.output.read_line(&mut line)? == 0 {
                return self.failure();
            }
            if let Some((_, rest)) = line.split_once(marker) {
                return Ok(rest.trim().into());
            }
        }
    }

    fn failure<T>(&self) -> Result<T> {
        let said = self.process.stderr();
        bail!("a process under test did not answer; its stderr: {}", said.trim())
    }
}

/// The real card, as `nanet-emu run`.
pub struct Card {
    pub process: Process,
    pub device: clop::Device,
    folder: TempDir,
    _pipes: (ChildStdin, ChildStdout),
}

impl Card {
    /// Starts it in the caller's network namespace. It polls on the receiver's core.
    pub fn start(channel: &str, options: &[&str], cpus: Cpus) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("device");
        let mut command = myself()?;
        command.arg0(CARD).args(["run", "--channel", channel]).args(options);
        command.args(["--cpus", &cpus.receiver.to_string()]);
        // If the benchmark is killed, its pipe closes, `cat` exits, and so does the card.
        command.arg("--device").arg(&path).args(["--", "cat"]).env_remove("SUDO_UID");
        let (process, input, output) = Process::spawn_piped(&mut command)?;
        let process = card::await_ready(process)?;
        Ok(Self { process, device: clop::Device::open(path)?, folder, _pipes: (input, output) })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("device")
    }

    pub fn ledger(&self) -> Result<Ledger> {
        card::ledger(&self.device)
    }
}

/// The CPU time of a process's living threads, in nanoseconds.
pub fn cpu_time(process: &Process) -> u64 {
    let run_time = |schedstat: String| schedstat.split(' ').next()?.parse::<u64>().ok();
    process.thread_files("schedstat").filter_map(run_time).sum()
}

/// The CPU time of the calling thread, or of this whole process, in nanoseconds.
pub fn own_cpu_time(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
