//! Almagest: three hits from the rim of an event likely share a ring, and Ptolemy's theorem tells
//! which others do.
//!
//! The lanes look from the eight sides. Every other round does so without the outermost hit, which
//! is often noise.

use std::f32::consts::FRAC_1_SQRT_2 as DIAGONAL;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, mask32x8};

use super::fit::{Circles, Fit, Points, only};
use super::{Hit, RADII};
use crate::cuda_constants::declare;

/// The cosines of the eight sides' directions. The sines are the same table, shifted by two.
const SIDES: [f32; 8] = [1.0, DIAGONAL, 0.0, -DIAGONAL, -1.0, -DIAGONAL, 0.0, DIAGONAL];
/// The least distance between the three hits, in mm. The first value is the published one. The
/// second is for events with many hits on the rim.
const SPACINGS: [f32; 2] = [90.0, 180.0];
/// By how much a hit may miss Ptolemy's equality, in mm².
const PTOLEMY: f32 = 40.0;
/// Leftover hits this near to the first fit join the second, in mm.
const LEFTOVER: f32 = 29.0;
/// A ring convinces if its score is this far above the needed one: a margin that falls with each
/// round and rises with each free hit. Among few hits less will do, in proportion to their number
/// beyond `FEW_HITS`.
const MARGIN: f32 = 3.5;
const MARGIN_FOR_EACH_HIT: f32 = 0.1;
const FEW_HITS: f32 = 8.0;
const MARGIN_AMONG_FEW: f32 = 0.45;

pub fn constants() -> String {
    declare!(SIDES, SPACINGS, PTOLEMY, LEFTOVER)
        + &declare!(MARGIN, MARGIN_FOR_EACH_HIT, FEW_HITS, MARGIN_AMONG_FEW)
}

/// By how much a ring must exceed the needed score for the search to end after this round.
#[inline(always)]
pub fn margin(round: usize, hits: usize) -> f32 {
    let among_many = MARGIN - round as f32 + MARGIN_FOR_EACH_HIT * hits as f32;
    among_many.min(MARGIN_AMONG_FEW * (hits as f32 - FEW_HITS)).max(0.0)
}

impl<S: Simd> Points<S> {
    #[inline(always)]
    fn square_distance(self, other: Self) -> f32x8<S> {
        let (x, y) = (self.x - other.x, self.y - other.y);
        x * x + y * y
    }

    #[inline(always)]
    fn dot(self, other: Self) -> f32x8<S> {
        self.x * other.x + self.y * other.y
    }
}

/// Fits a circle for each lane, starting from its three hits.
#[inline(always)]
pub fn guesses<S: Simd>(simd: S, hits: &[Hit], round: usize) -> Circles<S> {
    let [a, b, c] = triplets(simd, hits, SPACINGS[round / 2], round % 2 == 1);
    let [ab, bc, ca] =
        [a.square_distance(b).sqrt(), b.square_distance(c).sqrt(), c.square_distance(a).sqrt()];
    let guess = Circles { x: a.x, y: a.y, radius: f32x8::splat(simd, 0.0) };
    let mut fit = Fit::around(guess);
    for &hit in hits {
        let d = Points::splat(simd, hit);
        let p = a.square_distance(d).sqrt() * bc;
        let q = b.square_distance(d).sqrt() * ca;
        let r = c.square_distance(d).sqrt() * ab;
        // On a circle, the largest product is the sum of the others, whichever that is.
        let excess = p + q + r - p.max(q).max(r) * 2.0;
        let weight = only(excess.simd_lt(PTOLEMY), f32x8::splat(simd, 1.0));
        fit.add(guess.offset(d), weight);
    }
    fit.solve().refit(hits, LEFTOVER)
}

// Closures are inlined by force, or they would be compiled without the vector instructions.

/// From each side, the outermost three hits that are far apart and on a small enough circle.
#[inline(always)]
fn triplets<S: Simd>(simd: S, hits: &[Hit], spacing: f32, skips_first: bool) -> [Points<S>; 3] {
    let side = Points {
        x: f32x8::from_fn(simd, |lane| SIDES[lane]),
        y: f32x8::from_fn(simd, |lane| SIDES[(lane + 6) % 8]),
    };
    let mut rim = f32x8::splat(simd, f32::INFINITY);
    if skips_first {
        rim = -rim;
        for &hit in hits {
            rim = rim.max(Points::splat(simd, hit).dot(side));
        }
    }

    let apart = spacing * spacing;
    let a = outermost(
        simd,
        hits,
        side,
        #[inline(always)]
        |a| a.dot(side).simd_lt(rim),
    );
    let b = outermost(
        simd,
        hits,
        side,
        #[inline(always)]
        |b| b.dot(side).simd_lt(rim) & b.square_distance(a).simd_gt(apart),
    );
    let ab = a.square_distance(b);
    let c = outermost(
        simd,
        hits,
        side,
        #[inline(always)]
        |c| {
            let (bc, ca) = (b.square_distance(c), c.square_distance(a));
            let cross = (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
            // The radius is the product of the sides over four times the area.
            let is_small =
                (ab * bc * ca).simd_le(cross * cross * (4.0 * RADII.end() * RADII.end()));
            c.dot(side).simd_lt(rim) & bc.simd_gt(apart) & ca.simd_gt(apart) & is_small
        },
    );
    [a, b, c]
}

/// The hit that lies furthest towards `side`, of those that `qualify`.
#[inline(always)]
fn outermost<S: Simd>(
    simd: S,
    hits: &[Hit],
    side: Points<S>,
    qualify: impl Fn(Points<S>) -> mask32x8<S>,
) -> Points<S> {
    let mut best = Points::splat(simd, Hit { x: f32::NAN, y: f32::NAN });
    let mut furthest = f32x8::splat(simd, f32::NEG_INFINITY);
    for &hit in hits {
        let point = Points::splat(simd, hit);
        let reach = point.dot(side);
        let is_better = reach.simd_gt(furthest) & qualify(point);
        furthest = is_better.select(reach, furthest);
        best =
            Points { x: is_better.select(point.x, best.x), y: is_better.select(point.y, best.y) };
    }
    best
}
