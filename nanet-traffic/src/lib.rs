//! Test traffic, for `gen`, `replay`, the demo, the tests and the benchmarks. No public API.
#![allow(missing_docs)]

mod advance;
mod boards;
mod generator;
pub mod jungfrau;
pub mod pattern;
pub mod playback;
pub mod reel;
pub mod saved;
pub mod sockets;

pub use advance::Advance;
pub use boards::send_boards;
pub use generator::{Generator, Outcome, Payload, connect};
