//! What makes a replay's answers repeat: the order in which they were queued, and their times.
//!
//! The card's clock runs ahead of an application, by more or less in each run. So an answer gets
//! the time of the buffer that its thread is working on.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use clop_abi::send_queue::Stamp;

thread_local! {
    /// When the buffer closed that this thread has last taken, or is delivering the result of.
    pub(crate) static ANSWERED: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn next() -> Stamp {
    static TURN: AtomicU64 = AtomicU64::new(0);
    Stamp { turn: TURN.fetch_add(1, Ordering::Relaxed), time: ANSWERED.get() }
}
