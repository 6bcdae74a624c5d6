//! Serving a listening socket, on a host that may be short of descriptors.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{Shutdown, shutdown};

use crate::error::Result;

/// A thread that serves a listening socket. Dropping it shuts the socket down, and joins the thread.
pub struct Server<L: AsFd> {
    listener: Arc<L>,
    thread: Option<JoinHandle<()>>,
}

impl<L: AsFd + Send + Sync + 'static> Server<L> {
    /// `serve` must return once [`await_connection`] is false.
    pub fn spawn(name: &str, listener: L, serve: impl FnOnce(&L) + Send + 'static) -> Result<Self> {
        let listener = Arc::new(listener);
        let own = Arc::clone(&listener);
        Ok(Self { listener, thread: Some(crate::thread::spawn(name, move || serve(&own))?) })
    }
}

impl<L: AsFd> Drop for Server<L> {
    fn drop(&mut self) {
        let _ = shutdown(&self.listener, Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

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
