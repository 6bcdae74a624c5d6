//! The data path of nanet-emu: everything between a link and an application's memory.
//!
//! ```text
//! batch -> protocol -> impair -> stage -> router -> rdma -> CLOP
//! ```
//!
//! [`engine::Engine`] is given batches and the time, and names its next deadline. It opens no
//! socket or file, starts no thread, reads no clock and writes no log, so live traffic, replays,
//! tests and benchmarks all run the same code. `clippy.toml` holds the crate to that.
//!
//! It has no public API of its own: `nanet_emu::stage` exports what a stage's author needs.
#![allow(missing_docs)]

pub mod engine;

// The card's blocks.
pub mod impair;
pub mod protocol;
pub mod rdma;
pub mod router;
#[warn(missing_docs)]
pub mod stage;

// Plain types that the blocks share.
pub mod channels;
pub mod counters;
#[warn(missing_docs)]
pub mod error;
pub mod field;
mod prefault;
pub mod record;
mod recycle;
pub mod spool;
pub mod units;
