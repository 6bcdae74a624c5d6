//! Ends the command of a card that has been killed, if it does not end by itself.
//!
//! A parent-death signal would reach only the command's first process, and would reach it at once,
//! while it may still be saving its last buffers. So a process of its own waits for the card's death.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nanet_sys::privilege::{self, Invoker};
use rustix::process::Pid;

/// Its input ends with the card. The group `$1` then has as long as it goes on writing.
const SCRIPT: &str = r#"read -r _
group=$1
written() {
    grep -ls "^NSpgid:.$group\b" /proc/[0-9]*/status | sed 's/status$/io/' |
        xargs -r grep -hs '^wchar: [1-9]'
}
await_idle_seconds() {
    idle=0 now=$(written)
    while kill -0 "-$group" || exit; [ $idle -lt $1 ]; do
        sleep 1
        before=$now now=$(written)
        if [ "$now" = "$before" ]; then idle=$((idle + 1)); else idle=0; fi
    done
}
await_idle_seconds 5; kill -TERM "-$group"; kill -CONT "-$group"
await_idle_seconds 60; kill -KILL "-$group""#;

/// Dropping it calls the watch off.
pub struct Guard(Child);

impl Guard {
    /// It runs as the command does, in a third process group, which no signal to the others reaches.
    pub fn spawn(command_group: Pid, invoker: Option<Invoker>) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "nanet-guard", &command_group.to_string()]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        privilege::spawn(&mut shell, invoker).map(Self)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
