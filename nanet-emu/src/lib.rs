//! A software stand-in for NaNet, the FPGA network card that feeds real-time triggers.
//!
//! ```text
//! wire -> link -> protocol -> stage -> router -> rdma -> CLOP -> application
//!         '------------- one pinned poll thread -------'
//! ```
//!
//! Applications use the `clop` crate, not this one. This library is for building a card with a
//! [`stage`] of your own in it. Items hidden from this documentation are no public API.
//!
//! | Feature | Adds | Needs |
//! |---|---|---|
//! | `xdp` (default) | xdp channels, and `doctor` | clang, and libbpf's headers |
//! | `cli` (default) | the command line: `main_with` | |

// From the top layer down: a module imports only those below it.
#[cfg(feature = "cli")]
mod cli;

// Open to `clop-testing`, and to the project's own tests.
#[doc(hidden)]
pub mod card;

// Open to the fuzz targets.
#[doc(hidden)]
pub mod inspect;

mod control;
mod monitor;

mod poll;

mod link;

// Open to the fuzz targets, and to those who start a `card`.
#[doc(hidden)]
pub mod config;
pub mod stage;

use nanet_sys::error;
pub use nanet_sys::error::Error;

#[cfg(feature = "cli")]
pub use self::cli::main_with;
