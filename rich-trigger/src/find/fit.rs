//! Eight pairs of a hit and a circle at once: how well they agree, and Crawford's fit.
//!
//! While circles are guessed, each lane has one, and all get the same hit. Once they are chosen,
//! each lane has a hit, and all get the same circle.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, mask32x8};

use super::{Hit, Ring};
use crate::cuda_constants::declare;

/// Sixteen would not fit the registers of AVX2. A CUDA kernel gives each lane a thread.
pub const LANES: usize = 8;
/// The window in which a guess is fitted and scored.
pub const SCORING: f32 = 12.0;

/// The lopsidedness (see [`Circles::score`]) of hits on a quarter circle. Shorter arcs score zero.
const QUARTER_CIRCLE: f32 = 0.8;
const LOPSIDED_COST: f32 = 0.15;
/// What a hit that another ring explains adds to a score, against a free one.
const TAKEN_SHARE: f32 = 0.4;

pub fn constants() -> String {
    declare!(LANES, SCORING, QUARTER_CIRCLE, LOPSIDED_COST, TAKEN_SHARE)
}

/// A position for each lane.
#[derive(Clone, Copy)]
pub struct Points<S: Simd> {
    pub x: f32x8<S>,
    pub y: f32x8<S>,
}

impl<S: Simd> Points<S> {
    #[inline(always)]
    pub fn splat(simd: S, hit: Hit) -> Self {
        Self { x: f32x8::splat(simd, hit.x), y: f32x8::splat(simd, hit.y) }
    }
}

/// A lane whose fit has failed holds NaN, and scores zero.
#[derive(Clone, Copy)]
pub struct Circles<S: Simd> {
    pub x: f32x8<S>,
    pub y: f32x8<S>,
    pub radius: f32x8<S>,
}

impl<S: Simd> Circles<S> {
    /// Fits each circle to the hits within `window` mm of it.
    #[inline(always)]
    pub fn refit(self, hits: &[Hit], window: f32) -> Self {
        let (simd, band, mut fit) = (self.x.simd, Band::new(self, window), Fit::around(self));
        for &hit in hits {
            let offset = self.offset(Points::splat(simd, hit));
            fit.add(offset, band.weight(offset));
        }
        fit.solve()
    }

    /// The sum of the hits' weights, less if they lie to one side: a short arc fits many circles.
    /// A hit that is `taken` by another ring may be this one's too, and counts in part.
    #[inline(always)]
    pub fn score(self, free: &[Hit], taken: &[Hit], window: f32) -> f32x8<S> {
        let (simd, band) = (self.x.simd, Band::new(self, window));
        let [mut sum, mut u, mut v] = [f32x8::splat(simd, 0.0); 3];
        for (hits, share) in [(taken, TAKEN_SHARE), (free, 1.0)] {
            for &hit in hits {
                let offset = self.offset(Points::splat(simd, hit));
                let weight = band.weight(offset);
                (sum, u, v) = (sum + weight, u + weight * offset.u, v + weight * offset.v);
            }
            (sum, u, v) = (sum * share, u * share, v * share);
        }
        // The square of their centroid's distance from the centre, in radii.
        let lopsided = (u * u + v * v) / (sum * sum * self.radius * self.radius);
        only(lopsided.simd_lt(QUARTER_CIRCLE), sum - sum * lopsided * LOPSIDED_COST)
    }

    #[inline(always)]
    pub fn lane(self, lane: usize) -> Ring {
        Ring { x: self.x[lane], y: self.y[lane], radius: self.radius[lane] }
    }

    #[inline(always)]
    pub fn splat(simd: S, Ring { x, y, radius }: Ring) -> Self {
        Self {
            x: f32x8::splat(simd, x),
            y: f32x8::splat(simd, y),
            radius: f32x8::splat(simd, radius),
        }
    }

    #[inline(always)]
    pub fn offset(self, hits: Points<S>) -> Offset<S> {
        let (u, v) = (hits.x - self.x, hits.y - self.y);
        Offset { u, v, power: u * u + v * v - self.radius * self.radius }
    }
}

/// A hit's position relative to a circle.
#[derive(Clone, Copy)]
pub struct Offset<S: Simd> {
    u: f32x8<S>,
    v: f32x8<S>,
    /// The power of the point. Near the circle it is distance times diameter, and needs no root.
    pub power: f32x8<S>,
}

/// The annulus about each circle in which hits count.
#[derive(Clone, Copy)]
pub struct Band<S: Simd> {
    scale: f32x8<S>,
}

impl<S: Simd> Band<S> {
    #[inline(always)]
    pub fn new(circles: Circles<S>, window: f32) -> Self {
        Self { scale: f32x8::splat(circles.x.simd, 0.5 / window) / circles.radius }
    }

    /// 1 on the circle, falling as a parabola to 0 at the band's edge. That is the shape of the
    /// log-likelihood of a Gaussian scatter against a flat background.
    #[inline(always)]
    pub fn weight(self, offset: Offset<S>) -> f32x8<S> {
        let distance = offset.power * self.scale;
        let weight = -(distance * distance) + 1.0;
        only(weight.simd_gt(0.0), weight)
    }
}

/// The weighted sums of a least-squares fit. They are taken about a first guess, which keeps them
/// small enough for single precision.
pub struct Fit<S: Simd> {
    guess: Circles<S>,
    pub sums: [f32x8<S>; 9],
}

impl<S: Simd> Fit<S> {
    #[inline(always)]
    pub fn around(guess: Circles<S>) -> Self {
        Self { guess, sums: [f32x8::splat(guess.x.simd, 0.0); 9] }
    }

    #[inline(always)]
    pub fn add(&mut self, Offset { u, v, power }: Offset<S>, weight: f32x8<S>) {
        let (wu, wv) = (weight * u, weight * v);
        let [n, su, sv, sp, suu, suv, svv, sup, svp] = &mut self.sums;
        *n += weight;
        *su += wu;
        *sv += wv;
        *sp += weight * power;
        *suu += wu * u;
        *suv += wu * v;
        *svv += wv * v;
        *sup += wu * power;
        *svp += wv * power;
    }

    /// Crawford's method: about the hits' centroid, the centre solves two linear equations.
    #[inline(always)]
    pub fn solve(self) -> Circles<S> {
        let [n, su, sv, sp, suu, suv, svv, sup, svp] = self.sums;
        let (u, v, power) = (su / n, sv / n, sp / n);
        let (uu, uv, vv) = (suu - su * u, suv - su * v, svv - sv * v);
        let (up, vp) = (sup - su * power, svp - sv * power);
        let determinant = (uu * vv - uv * uv) * 2.0;
        let (a, b) = ((up * vv - vp * uv) / determinant, (vp * uu - up * uv) / determinant);
        let Circles { x, y, radius } = self.guess;
        let square = radius * radius + power + a * (a - u * 2.0) + b * (b - v * 2.0);
        Circles { x: x + a, y: y + b, radius: square.sqrt() }
    }
}

/// `values` where `mask` holds, and zero elsewhere.
#[inline(always)]
pub fn only<S: Simd>(mask: mask32x8<S>, values: f32x8<S>) -> f32x8<S> {
    mask.select(values, f32x8::splat(values.simd, 0.0))
}

/// The sum of the lanes, in an order that is the same on every processor.
#[inline(always)]
pub fn total<S: Simd>(lanes: f32x8<S>) -> f32 {
    let (lower, upper) = lanes.split();
    let [a, b, c, d] = (lower + upper).to_array();
    (a + c) + (b + d)
}
