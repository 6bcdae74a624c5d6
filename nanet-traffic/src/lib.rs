//! Test traffic, for `gen`, `replay`, the demo, the tests and the benchmarks. No public API.
#![allow(missing_docs)]

mod boards;
mod generator;
pub mod jungfrau;
pub mod pattern;
pub mod playback;
pub mod saved;
pub mod sockets;

pub use boards::send_boards;
pub use generator::{Generator, Outcome, Payload, connect};
