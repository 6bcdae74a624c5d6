//! Sleeping on several descriptors, without borrowing them meanwhile.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, thread};

use crate::syscall;

/// Descriptors to sleep on. Unlike epoll, it costs their writers nothing while nobody sleeps.
#[derive(Default)]
pub struct PollSet(Vec<libc::pollfd>);

impl PollSet {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds descriptors, which should stay open until the wait is over, and says how many it has.
    pub fn add<'a>(&mut self, descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> usize {
        let entry = |fd: BorrowedFd<'_>| libc::pollfd {
            fd: fd.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        self.0.extend(descriptors.map(entry));
        self.0.len()
    }

    /// Sleeps until one is readable, for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        let woken = syscall::ppoll(&mut self.0, timeout);
        // Out of memory, or over a lowered `ulimit -n`. Returning at once would make callers spin.
        if woken.is_err_and(|cause| cause.kind() != io::ErrorKind::Interrupted) {
            thread::sleep(timeout.min(Duration::from_millis(1)));
        }
    }

    /// For each descriptor, whether the wait found it ready.
    pub fn woken(&self) -> impl Iterator<Item = bool> {
        self.0.iter().map(|entry| entry.revents != 0)
    }
}
