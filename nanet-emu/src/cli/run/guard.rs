//! Lets what kills the card's process group kill the command's group too.
//!
//! If the card alone dies, its command is left to save its last buffers, which a parent-death
//! signal would cut short. A sentinel in the card's group tells the two cases apart.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nanet_sys::privilege::{self, Invoker};
use rustix::process::Pid;

/// Its input ends with the card. It outlives the signals that only stop the card.
const SENTINEL: &str = "trap '' INT TERM HUP; read -r _; echo spared";
/// Its input ends without a word only if both the card and the sentinel have died.
const GUARD: &str = r#"read -r _ || kill -KILL "-$1""#;

/// Dropping it calls the watch off.
pub struct Guard {
    to_guard: PipeWriter,
    shells: [Child; 2],
}

impl Guard {
    /// Both shells run as the command does. The guard has a third process group.
    pub fn spawn(command_group: Pid, invoker: Option<Invoker>) -> io::Result<Self> {
        let shell = |script| {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script, "nanet-guard", &command_group.to_string()]);
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            shell
        };
        let (guards_input, to_guard) = io::pipe()?;
        let sentinel = privilege::spawn(shell(SENTINEL).stdout(to_guard.try_clone()?), invoker)?;
        let guard = privilege::spawn(shell(GUARD).stdin(guards_input).process_group(0), invoker)?;
        Ok(Self { to_guard, shells: [guard, sentinel] })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // The card may not be allowed to kill them. They then end by themselves.
        let _ = self.to_guard.write_all(b"spared\n");
        for shell in &mut self.shells {
            let _ = shell.kill().and_then(|()| shell.wait());
        }
    }
}
