//! Finding an event's rings.
//!
//! The two algorithms differ in how they guess circles. Fitting the guesses and choosing among them
//! is common to both, in [`search`] and [`joint`]. Vectors have eight lanes on every processor, so
//! every sum is taken in the same order, and gives the same bits. So do the CUDA kernels, whose
//! files in `kernels/` mirror these: change both.

mod almagest;
mod fit;
mod histogram;
mod joint;
mod search;

use std::ops::RangeInclusive;

use arrayvec::ArrayVec;
use fearless_simd::{Level, dispatch};
use na62::m2egp;

use crate::cuda_constants::declare;

/// The most rings that are reported of one event.
pub const MAX_RINGS: usize = 8;
/// The radii that are looked for, in mm. Neon gives at most 190.7, and a ring's light goes with the
/// square of its radius, so that smaller ones have two hits or so.
pub const RADII: RangeInclusive<f32> = 70.0..=200.0;

/// These modules' constants, declared in CUDA C++ for the kernels.
pub(crate) fn constants() -> String {
    const SMALLEST_RADIUS: f32 = *RADII.start();
    const LARGEST_RADIUS: f32 = *RADII.end();
    let own = declare!(MAX_RINGS, SMALLEST_RADIUS, LARGEST_RADIUS) + &fit::constants();
    let guessing = histogram::constants() + &almagest::constants();
    [own, guessing, joint::constants(), search::constants()].concat()
}

/// How circles are guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Algorithm {
    /// Histograms of the hits' distances from a grid of centres
    Histogram,
    /// Three hits from each side of the event, and Ptolemy's theorem
    Almagest,
}

/// The position of a tube that fired, in mm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    pub x: f32,
    pub y: f32,
}

/// A ring that was found, in mm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ring {
    pub x: f32,
    pub y: f32,
    pub radius: f32,
}

/// What was found in one event.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub time: na62::Time,
    pub unknown_hits: usize,
    pub rings: Rings,
}

pub type Hits = ArrayVec<Hit, { m2egp::MAX_HITS }>;
pub type Rings = ArrayVec<Ring, MAX_RINGS>;

impl Algorithm {
    pub const ALL: [Self; 2] = [Self::Histogram, Self::Almagest];

    /// Finds the rings, with the widest vectors that this processor has.
    pub fn rings(self, hits: &Hits) -> Rings {
        self.rings_at(Level::new(), hits)
    }

    fn rings_at(self, level: Level, hits: &Hits) -> Rings {
        dispatch!(level, simd => search::rings(simd, self, hits))
    }
}

impl Ring {
    /// Whether `hit` is near enough to be this ring's.
    #[inline(always)]
    pub fn explains(&self, hit: Hit) -> bool {
        let (u, v) = (hit.x - self.x, hit.y - self.y);
        (u * u + v * v - self.radius * self.radius).abs() < 2.0 * joint::EXPLAINED * self.radius
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_vectors_give_the_same_bits_as_wide_ones() {
        let mut found = 0;
        for event in na62::sim::Beam::new(1).rings(0..=5).events().take(500) {
            let tubes = event.hits.iter().filter_map(|&id| na62::sim::tube_position(id));
            let hits = tubes.map(|[x, y]| Hit { x, y }).collect();
            for algorithm in Algorithm::ALL {
                let rings = algorithm.rings(&hits);
                assert_eq!(algorithm.rings_at(Level::baseline(), &hits), rings);
                found += rings.len();
            }
        }
        assert!(found > 1000, "only {found} rings were compared");
    }
}
