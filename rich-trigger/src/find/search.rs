//! Finds rings one at a time: each is the best of up to 32 guesses among the unexplained hits.
//!
//! A window is a distance from a circle, in mm. Hits scatter about their ring by 4.7 mm (RMS).

use fearless_simd::prelude::*;

use super::fit::{Circles, SCORING, only};
use super::joint::{CROWDED, Event, Split};
use super::{Algorithm, Hits, RADII, Ring, Rings, almagest, histogram};
use crate::cuda_constants::declare;

/// Guesses are made eight at a time, in this many rounds, unless one convinces before.
const ROUNDS: usize = 4;

/// The fewest hits of a ring: any three lie on a circle, and four noise hits often do.
const FEWEST_HITS: usize = 5;
/// The score that a ring needs, and its rise for each hit: more hits make more chance rings.
const LEAST_SCORE: f32 = 3.75;
const SCORE_FOR_EACH_HIT: f32 = 0.05;
/// Rings with fewer hits than this, on average, are kept only if they explain most of the event.
const BRIGHT: usize = 8;

pub fn constants() -> String {
    declare!(ROUNDS, FEWEST_HITS, LEAST_SCORE, SCORE_FOR_EACH_HIT, BRIGHT)
}

#[derive(Clone, Copy)]
struct Candidate {
    ring: Ring,
    score: f32,
}

#[inline(always)]
pub fn rings<S: Simd>(simd: S, algorithm: Algorithm, hits: &Hits) -> Rings {
    let (event, mut rings, mut split) = (Event::new(simd, hits), Rings::new(), Split::default());
    for is_second_look in [false, true] {
        if is_second_look {
            if rings.len() < CROWDED {
                break;
            }
            rings.remove(0);
        }
        while !rings.is_full() {
            event.split(&rings, &mut split);
            let Some(ring) = next_ring(simd, algorithm, &split) else { break };
            rings.push(ring);
        }
        if !rings.is_empty() {
            event.polish(&mut rings);
            event.prune(&mut rings);
        }
    }
    event.split(&rings, &mut split);
    if looks_like_noise(rings.len(), &split) {
        rings.clear();
    }
    rings
}

/// Among enough strays there are always faint rings, but they leave most hits unexplained. Four
/// hits of each are no evidence: any three lie on a circle, and some circle has a fourth.
#[inline(always)]
fn looks_like_noise(rings: usize, Split { free, taken }: &Split) -> bool {
    taken.len() < BRIGHT * rings && taken.len() < free.len() + (FEWEST_HITS - 1) * rings
}

#[inline(always)]
fn next_ring<S: Simd>(simd: S, algorithm: Algorithm, split: &Split) -> Option<Ring> {
    let Split { free, taken } = split;
    if free.len() < FEWEST_HITS {
        return None;
    }
    let needed = LEAST_SCORE + SCORE_FOR_EACH_HIT * (free.len() + taken.len()) as f32;
    let mut best: Option<Candidate> = None;
    for round in 0..ROUNDS {
        let (guesses, margin) = match algorithm {
            Algorithm::Histogram => {
                (histogram::guesses(simd, free, round), histogram::margin(round))
            }
            Algorithm::Almagest => {
                (almagest::guesses(simd, free, round), almagest::margin(round, free.len()))
            }
        };
        let candidate = best_of(guesses.refit(free, SCORING), split);
        if best.is_none_or(|best| candidate.score > best.score) {
            best = Some(candidate);
        }
        if best.is_some_and(|best| best.score >= needed + margin) {
            break;
        }
    }
    best.filter(|best| best.score >= needed).map(|best| best.ring)
}

/// The best-scoring circle with a valid radius. A tie goes to the first lane.
#[inline(always)]
fn best_of<S: Simd>(circles: Circles<S>, Split { free, taken }: &Split) -> Candidate {
    let is_ring = circles.radius.simd_ge(*RADII.start()) & circles.radius.simd_le(*RADII.end());
    let scores = only(is_ring, circles.score(free, taken, SCORING));
    let score = scores.reduce_max();
    let lane = scores.simd_eq(score).to_bitmask().trailing_zeros() as usize;
    Candidate { ring: circles.lane(lane), score }
}
