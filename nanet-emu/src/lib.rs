//! A software stand-in for NaNet, the FPGA network card that feeds real-time triggers.
//!
//! ```text
//! wire -> link -> protocol -> stage -> router -> rdma -> CLOP -> application
//!         '------------- one pinned poll thread -------'
//! ```
//!
//! Applications use the `clop` crate, not this one. This library is for building a card with a
//! [`stage`] of your own in it. Items hidden from this documentation are no public API.

mod cli;
mod doctor;
mod driver;
mod error;
mod metrics;
mod poll;
pub mod stage;
mod transmit;
mod watcher;

// Open to the project's own tests and benchmarks.
#[doc(hidden)]
pub mod card;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod ledger;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod rdma;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod recorder;
#[doc(hidden)]
pub mod router;
#[doc(hidden)]
pub mod traffic;
#[doc(hidden)]
pub mod units;

pub use cli::main_with;
pub use error::Error;
