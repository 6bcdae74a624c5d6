//! Each stage against a plain model, in a real engine on a virtual clock.
#![allow(clippy::unwrap_used)]

mod allocation;
mod any_input;
mod card;
mod compile;
mod lz4;
mod mep;
mod merge;
mod plugin;
mod reorder;
mod rich;
#[allow(dead_code)]
#[path = "../engine/rig.rs"]
mod rig;
mod rising;
mod short_runs;
mod sort;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn cases(count: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(count, |text| text.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(62), failure_persistence: None, ..Config::default() }
}
