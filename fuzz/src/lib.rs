//! Fuzz targets: for each parser, a check of any bytes, and a maker of good ones to start from.
//!
//! `scripts/fuzz` runs them under libFuzzer, and `tests/seeded.rs` on fixed inputs. To add one,
//! write a file in `targets/` and list it in `targets/mod.rs`.
#![allow(clippy::unwrap_used)]

mod input;
mod targets;
mod traffic;

// Shared with the card's and the engine's own tests.
#[allow(dead_code)]
#[path = "../../nanet-emu/tests/card/packets.rs"]
mod packets;
#[allow(dead_code)]
#[path = "../../nanet-emu/tests/card/pcapng.rs"]
mod pcapng;
#[allow(dead_code)]
#[path = "../../nanet-engine/tests/engine/rig/mod.rs"]
mod rig;
#[allow(dead_code)]
#[path = "../../nanet-emu/tests/card/wrappers.rs"]
mod wrappers;

use fastrand::Rng;
use nanet_emu::stage::Catalog;
pub use targets::TARGETS;

/// The longest input, in bytes.
pub const MAX_INPUT: usize = 4096;

/// Panics if the code under test breaks a promise.
type Check = fn(&[u8]);
/// Makes an input that gets far.
type Seed = fn(&mut Rng) -> Vec<u8>;

/// One thing to fuzz.
pub struct Target {
    /// As `scripts/fuzz` takes it.
    pub name: &'static str,
    check: Check,
    seed: Seed,
    /// The most that a check may have allocated at once, its own bookkeeping included.
    heap_mib: u64,
}

impl Target {
    const fn new(name: &'static str, check: Check, seed: Seed, heap_mib: u64) -> Self {
        Self { name, check, seed, heap_mib }
    }

    /// Panics on a finding.
    pub fn run(&self, input: &[u8]) {
        let input = &input[..input.len().min(MAX_INPUT)];
        let peak = allocation_counter::measure(|| (self.check)(input)).bytes_max;
        assert!(peak <= self.heap_mib << 20, "{} bytes of input took {peak} of heap", input.len());
    }

    /// Inputs to start from, the same on every run.
    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        (0..64).map(|seed| (self.seed)(&mut Rng::with_seed(seed)))
    }
}
