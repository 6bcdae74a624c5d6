//! What the `clop` library and the `nanet-emu` card agree on: shared memory and control messages.
//!
//! This crate is no public API. A change that a released library could notice raises [`VERSION`].
#![cfg_attr(clop_loom, allow(dead_code, reason = "loom models only the modules without I/O"))]

mod claim;
#[cfg(not(clop_loom))]
pub mod control;
pub mod device;
pub mod doorbell;
pub mod fork;
pub mod format;
pub mod frame;
pub mod layout;
#[cfg(not(clop_loom))]
pub mod memory;
pub mod merged;
#[cfg(not(clop_loom))]
pub mod reader;
pub mod ring;
pub mod send_cursor;
#[cfg(not(clop_loom))]
pub mod send_queue;
pub mod slice;
pub mod syscall;
#[cfg(not(clop_loom))]
pub mod window;
#[cfg(not(clop_loom))]
pub mod writer;

/// The version of the control protocol and of the shared layout.
pub const VERSION: u32 = 1;

/// The atomics, or loom's models of them.
mod sync {
    #[cfg(clop_loom)]
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
    #[cfg(not(clop_loom))]
    pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
}
