//! NA62's RICH trigger, as an ordinary client of `clop`: merged events in, L0 primitives out.
//!
//! The command is the product. The modules are shared with its tests and with the benchmarks, and
//! may change in any release.
#![doc(hidden)]
#![allow(missing_docs)]

mod cli;
mod cuda_constants;
mod drawing;
pub mod event_file;
pub mod find;
pub mod gpu;
pub mod map;
pub mod perfetto;
pub mod score;
pub mod trigger;

pub use cli::main;

/// Writes a line to stderr. Unlike `eprintln!`, it survives a closed pipe.
fn note(line: impl std::fmt::Display) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}
