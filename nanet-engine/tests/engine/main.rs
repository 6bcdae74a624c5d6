//! The engine on a virtual clock.
#![allow(clippy::unwrap_used)]

mod absence;
mod allocation;
mod buffers;
mod frames;
mod impair;
mod nic_time;
mod raw_tap;
mod reassembly;
mod rig;
mod simulation;
mod stages;

use nanet_engine::stage::Catalog;
use proptest::test_runner::{Config, RngSeed};

/// Runs the same cases every time: `count` of them, unless `PROPTEST_CASES` says otherwise.
fn cases(count: u32) -> Config {
    #[allow(clippy::disallowed_methods)]
    let cases = std::env::var("PROPTEST_CASES").map_or(count, |text| text.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(62), failure_persistence: None, ..Config::default() }
}
