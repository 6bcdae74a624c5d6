//! The histogram method: from each centre of a grid, a ring's hits are all equally far.
//!
//! A lane takes one column of the grid. Its histogram is bit-sliced: bit `k` of plane `p` is
//! bit `p` of bin `k`'s count. So a hit is counted by a shift and an adder, with no scattered store.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u32x8};

use super::Hit;
use super::fit::{Circles, LANES};
use crate::cuda_constants::declare;

/// The rows of a grid, and its columns, of which a round takes half.
const GRID: usize = 2 * LANES;
/// The spacings of the two grids, in mm. The coarse one reaches the centre of a short arc.
const GRID_STEPS: [f32; 2] = [17.0, 32.0];
/// Hits this near to a bin's circle are fitted, in mm. That takes the place of a finer grid.
const FIRST_WINDOW: f32 = 20.0;
/// Where bin 0 starts, and a bin's width, in mm.
const NEAREST: f32 = 55.0;
const BIN: f32 = 5.0;
/// A hit counts in four bins, since the true centre lies between the grid's.
const FOUR_BINS: u32 = 0b1111;
/// The bins that can hold a ring. The others also collect hits that are too near or too far.
const USABLE_BINS: u32 = 0x7FFF_FFF0;
const PLANES: usize = 5;

pub fn constants() -> String {
    declare!(GRID, GRID_STEPS, FIRST_WINDOW, NEAREST, BIN, FOUR_BINS, USABLE_BINS, PLANES)
}

/// By how much a ring must exceed the needed score for the search to end after this round. It ends
/// only after a whole grid.
#[inline(always)]
pub fn margin(round: usize) -> f32 {
    if round % 2 == 1 { 0.0 } else { f32::INFINITY }
}

/// The circle of the fullest bin in each column of a grid that lies about the hits' centroid.
#[inline(always)]
pub fn guesses<S: Simd>(simd: S, hits: &[Hit], round: usize) -> Circles<S> {
    let (step, first_column) = (GRID_STEPS[round / 2], round % 2 * LANES);
    let (sum_x, sum_y) = hits.iter().fold((0.0, 0.0), |(x, y), hit| (x + hit.x, y + hit.y));
    let line = |sum: f32, index: usize| {
        sum / hits.len() as f32 + (index as f32 - (GRID - 1) as f32 / 2.0) * step
    };
    let x = f32x8::from_fn(simd, |column| line(sum_x, first_column + column));
    let zero = u32x8::splat(simd, 0);
    let (mut best_count, mut best_bins, mut best_y) = (zero, zero, f32x8::splat(simd, 0.0));
    for y in (0..GRID).map(|row| line(sum_y, row)) {
        let (count, bins) = fullest(simd, histogram(simd, x, y, hits));
        let is_better = count.simd_gt(best_count);
        best_count = is_better.select(count, best_count);
        best_bins = is_better.select(bins, best_bins);
        best_y = is_better.select(f32x8::splat(simd, y), best_y);
    }
    let radius = f32x8::from_fn(simd, |lane| radius_of(best_bins[lane]));
    Circles { x, y: best_y, radius }.refit(hits, FIRST_WINDOW)
}

#[inline(always)]
fn histogram<S: Simd>(simd: S, x: f32x8<S>, y: f32, hits: &[Hit]) -> [u32x8<S>; PLANES] {
    let mut planes = [u32x8::splat(simd, 0); PLANES];
    for hit in hits {
        let (u, v) = (x - hit.x, y - hit.y);
        let bin = (((u * u + v * v).sqrt() - NEAREST) * (1.0 / BIN)).max(0.0).min(31.0);
        let mut carry = u32x8::splat(simd, FOUR_BINS) << bin.to_int::<i32x8<S>>().cast_unsigned();
        let [lower @ .., top] = &mut planes;
        for plane in lower {
            (*plane, carry) = (*plane ^ carry, *plane & carry);
        }
        // A count of 16 or more stays above all smaller ones.
        *top |= carry;
    }
    planes
}

/// The highest count, and the set of bins that have it.
#[inline(always)]
fn fullest<S: Simd>(simd: S, planes: [u32x8<S>; PLANES]) -> (u32x8<S>, u32x8<S>) {
    let (mut count, mut bins) = (u32x8::splat(simd, 0), u32x8::splat(simd, USABLE_BINS));
    for plane in planes.into_iter().rev() {
        let is_set = (bins & plane).simd_ne(0);
        bins = is_set.select(bins & plane, bins);
        count = is_set.select(count + count + 1, count + count);
    }
    (count, bins)
}

/// The radius at the middle of the first run of set bits in `bins`.
#[inline(always)]
fn radius_of(bins: u32) -> f32 {
    let first = bins.trailing_zeros();
    let run = bins.unbounded_shr(first).trailing_ones();
    NEAREST + BIN * (first as f32 + run as f32 / 2.0 - 1.5)
}
