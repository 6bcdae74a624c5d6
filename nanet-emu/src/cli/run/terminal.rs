//! Job control for a command in a process group of its own, which may yet want the terminal.

use std::fs::File;

use nix::sys::signal::{SIGTTOU, SigSet};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_current_process_group, kill_process_group,
    waitid,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// The card's controlling terminal. Dropping it takes it back from the command.
pub struct Terminal {
    file: File,
    command: Pid,
}

impl Terminal {
    pub fn open(command: Pid) -> Option<Self> {
        Some(Self { file: File::open("/dev/tty").ok()?, command })
    }

    /// Lets the command go on, if the terminal has stopped it.
    pub fn attend(&self) {
        let stop =
            waitid(WaitId::Pid(self.command), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        let may_go_on = match stop.ok().flatten().and_then(|stop| stop.stopping_signal()) {
            // A card in the background is stopped here, as any job is that wants the terminal.
            Some(libc::SIGTTIN | libc::SIGTTOU) => tcsetpgrp(&self.file, self.command).is_ok(),
            // After Ctrl-Z the shell waits for the card to stop too. This returns after `fg`.
            Some(_) if self.is_lent() => kill_current_process_group(Signal::TSTP).is_ok(),
            _ => false,
        };
        if may_go_on {
            let _ = kill_process_group(self.command, Signal::CONT);
        }
    }

    fn is_lent(&self) -> bool {
        tcgetpgrp(&self.file) == Ok(self.command)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.is_lent() {
            // The card is in the background until the call is over, which would stop it.
            let _ = SigSet::from(SIGTTOU).thread_block();
            let _ = tcsetpgrp(&self.file, getpgrp());
        }
    }
}
