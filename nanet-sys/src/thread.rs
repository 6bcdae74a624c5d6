//! Named threads, and scoped ones whose panic is passed on.

use std::panic;
use std::thread::{self, JoinHandle, ScopedJoinHandle};

use crate::error::{Context, Result};

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work).cannot(format!("start the thread {name}"))
}

/// The result of a thread, once it has ended.
pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// Does `work` on a thread of its own, whose namespace, CPU and credentials it may change.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| join(scope.spawn(work)))
}
