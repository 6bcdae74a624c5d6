//! Test traffic, for `gen`, the demo, the tests and the benchmarks.

mod generator;
pub mod pattern;

pub use generator::{Generator, Outcome};
