//! The command of `run -- COMMAND`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use log::warn;
use nanet_sys::privilege::{self, Invoker};
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process};

use super::systemd;
use crate::error::{Error, Result, cannot};

/// How long the command has to end by itself once the stream has ended, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A running command. Dropping it kills it.
pub struct Child(process::Child);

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
        command.args(arguments).env(clop_abi::device::VARIABLE, device);
        // The card is the service, and its command must not speak for it.
        command.env_remove(systemd::VARIABLE);
        if stdout_is_taken {
            command.stdout(io::stderr());
        }
        privilege::spawn(&mut command, invoker)
            .map(Self)
            .map_err(|cause| cannot_run(program, cause))
    }

    /// Its exit status as a shell would give it, once it has ended.
    pub fn status(&mut self) -> Option<u8> {
        let status = self.0.try_wait().ok()??;
        Some(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    /// Ends the command after the card was told to stop. Its death by a stop signal counts as 0.
    pub fn terminate(mut self) -> u8 {
        let status = self.await_status().or_else(|| {
            warn!("the command is still running after the end of the stream; sending it SIGTERM");
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            self.await_status()
        });
        let signalled = |signal: Signal| 128 + signal.as_raw() as u8;
        let stopped = [Signal::INT, Signal::TERM, Signal::HUP].map(signalled);
        match status {
            Some(status) if stopped.contains(&status) => 0,
            Some(status) => status,
            None => signalled(Signal::KILL),
        }
    }

    fn await_status(&mut self) -> Option<u8> {
        let start = Instant::now();
        while self.status().is_none() && start.elapsed() < EXIT_TIMEOUT {
            thread::sleep(Duration::from_millis(5));
        }
        self.status()
    }
}

fn cannot_run(program: &OsString, cause: io::Error) -> Error {
    cannot(format!("run {}", program.display()), &cause)
        .help("give its full path; sudo has a PATH of its own")
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}
