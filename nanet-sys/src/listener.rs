//! Waiting at a listening socket, on a host that may be short of descriptors.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

/// Sleeps until somebody connects. False once `listener` is shut down, which `accept` itself does
/// not tell while descriptors are short.
pub fn await_connection(listener: impl AsFd) -> bool {
    let mut watched = [PollFd::new(&listener, PollFlags::IN)];
    if retry_on_intr(|| poll(&mut watched, None)).is_err() {
        back_off();
    }
    !watched[0].revents().contains(PollFlags::HUP)
}

/// Gives a shortage a moment to pass. Callers wait in the queue meanwhile.
pub fn back_off() {
    thread::sleep(Duration::from_millis(50));
}
