//! An event's chosen rings, taken together: the hits that they explain, their joint fit, and the
//! evidence for each. Here the lanes hold hits.

use arrayvec::ArrayVec;
use fearless_simd::f32x8;
use fearless_simd::prelude::*;
use na62::m2egp::MAX_HITS;

use super::fit::{Band, Circles, Fit, LANES, Points, SCORING, total};
use super::{Hit, Hits, MAX_RINGS, RADII, Ring, Rings};
use crate::cuda_constants::declare;

/// With this many rings, the first is sought again: it was found among all the others' hits.
/// With more, the weak ones are pruned.
pub const CROWDED: usize = 3;
/// The window in which a ring explains a hit. It is narrow, so that a crossing ring keeps its hits.
pub const EXPLAINED: f32 = 11.0;
/// The window of the joint fit. It can be wide, since the rings share the hits there.
const POLISHING: f32 = 28.0;
const POLISHING_STEPS: usize = 2;
/// Added to a denominator, to avoid 0/0 for a hit that no ring claims.
const NO_CLAIM: f32 = 1e-20;
/// The evidence that a ring needs to be kept, and its rise for each of the event's hits and for
/// each stray. See [`Event::prune`].
const LEAST_EVIDENCE: f32 = 3.0;
const EVIDENCE_FOR_EACH_HIT: f32 = 0.06;
const EVIDENCE_FOR_EACH_STRAY: f32 = 0.15;
/// Fills the lanes after the last hit. It weighs nothing, and unlike NaN it adds nothing either.
const NOWHERE: f32 = 1e9;
const MAX_GROUPS: usize = MAX_HITS.div_ceil(LANES);
// The joint fit is solved with a ring in each lane.
const _: () = assert!(MAX_RINGS <= LANES);

pub fn constants() -> String {
    declare!(CROWDED, EXPLAINED, POLISHING, POLISHING_STEPS, NO_CLAIM)
        + &declare!(LEAST_EVIDENCE, EVIDENCE_FOR_EACH_HIT, EVIDENCE_FOR_EACH_STRAY)
}

/// An event's hits, by whether a ring explains them. Each list keeps their order.
#[derive(Default)]
pub struct Split {
    pub free: Hits,
    pub taken: Hits,
}

pub struct Event<'a, S: Simd> {
    simd: S,
    hits: &'a [Hit],
    /// The same hits, eight to a group.
    groups: ArrayVec<Points<S>, MAX_GROUPS>,
}

// Closures that use vectors are avoided, or they would be compiled without those instructions.

impl<'a, S: Simd> Event<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, hits: &'a Hits) -> Self {
        let mut groups = ArrayVec::new();
        for some in hits.chunks(LANES) {
            let [mut x, mut y] = [[NOWHERE; LANES]; 2];
            for (lane, hit) in some.iter().enumerate() {
                (x[lane], y[lane]) = (hit.x, hit.y);
            }
            groups.push(Points { x: f32x8::load_array(simd, x), y: f32x8::load_array(simd, y) });
        }
        Self { simd, hits, groups }
    }

    /// Sorts the hits into those that no ring explains, and the others.
    #[inline(always)]
    pub fn split(&self, rings: &[Ring], Split { free, taken }: &mut Split) {
        free.clear();
        taken.clear();
        for (some, groups) in self.hits.chunks(64).zip(self.groups.chunks(64 / LANES)) {
            let mut explained = 0;
            for &ring in rings {
                let (circle, reach) =
                    (Circles::splat(self.simd, ring), 2.0 * EXPLAINED * ring.radius);
                for (at, &points) in groups.iter().enumerate() {
                    let is_near = circle.offset(points).power.abs().simd_lt(reach);
                    explained |= is_near.to_bitmask() << (LANES * at);
                }
            }
            let all = u64::MAX >> (64 - some.len());
            for (list, mut set) in [(&mut *free, all & !explained), (&mut *taken, all & explained)]
            {
                while set != 0 {
                    list.push(some[set.trailing_zeros() as usize]);
                    set &= set - 1;
                }
            }
        }
    }

    /// Refits all rings together, sharing each hit by nearness: early rings took later ones' hits.
    #[inline(always)]
    pub fn polish(&self, rings: &mut Rings) {
        let mut circles = Circles::splat(self.simd, rings[0]);
        for (lane, ring) in rings.iter().enumerate() {
            (circles.x[lane], circles.y[lane], circles.radius[lane]) =
                (ring.x, ring.y, ring.radius);
        }
        for _ in 0..POLISHING_STEPS {
            let each: Rings = (0..rings.len()).map(|lane| circles.lane(lane)).collect();
            let (shares, mut joint) = (self.shares(&each), Fit::around(circles));
            for (lane, &ring) in each.iter().enumerate() {
                let circle = Circles::splat(self.simd, ring);
                let (band, mut fit) = (Band::new(circle, POLISHING), Fit::around(circle));
                for (&points, &share) in self.groups.iter().zip(&shares) {
                    let offset = circle.offset(points);
                    fit.add(offset, claim(band.weight(offset)) * share);
                }
                for (joint, own) in joint.sums.iter_mut().zip(fit.sums) {
                    joint[lane] = total(own);
                }
            }
            circles = joint.solve();
        }
        for (lane, ring) in rings.iter_mut().enumerate() {
            // Left with a short arc or none, a fit runs away or fails.
            let polished = circles.lane(lane);
            if (polished.radius - ring.radius).abs() < POLISHING && RADII.contains(&polished.radius)
            {
                *ring = polished;
            }
        }
    }

    /// For each hit, the factor that normalises the rings' claims on it.
    #[inline(always)]
    fn shares(&self, rings: &[Ring]) -> ArrayVec<f32x8<S>, MAX_GROUPS> {
        let (bands, mut shares) = (self.bands(rings, POLISHING), ArrayVec::new());
        for &points in &self.groups {
            let [mut most, mut sum] = [f32x8::splat(self.simd, 0.0); 2];
            for &(circle, band) in &bands {
                let weight = band.weight(circle.offset(points));
                (most, sum) = (most.max(weight), sum + claim(weight));
            }
            shares.push(most / (sum + NO_CLAIM));
        }
        shares
    }

    /// Drops the rings of a crowded event that chance could have made, the weakest first.
    ///
    /// A ring's evidence is the weight of its hits, where a hit on several rings is shared among
    /// them. So a ring that was pieced together from the others' hits has little.
    #[inline(always)]
    pub fn prune(&self, rings: &mut Rings) {
        let zero = f32x8::splat(self.simd, 0.0);
        while rings.len() > CROWDED {
            let bands = self.bands(rings, SCORING);
            let (mut evidence, mut strays) = ([zero; MAX_RINGS], self.hits.len() as u32);
            for &points in &self.groups {
                let (mut weights, mut sum) = ([zero; MAX_RINGS], zero);
                for (weight, &(circle, band)) in weights.iter_mut().zip(&bands) {
                    *weight = band.weight(circle.offset(points));
                    sum += *weight;
                }
                strays -= sum.simd_gt(0.0).to_bitmask().count_ones();
                for (evidence, weight) in evidence.iter_mut().zip(weights).take(rings.len()) {
                    *evidence += weight * weight / (sum + NO_CLAIM);
                }
            }
            let (mut weakest, mut least) = (0, f32::INFINITY);
            for (ring, &lanes) in evidence[..rings.len()].iter().enumerate() {
                if total(lanes) < least {
                    (weakest, least) = (ring, total(lanes));
                }
            }
            let needed = LEAST_EVIDENCE
                + EVIDENCE_FOR_EACH_HIT * self.hits.len() as f32
                + EVIDENCE_FOR_EACH_STRAY * strays as f32;
            if least >= needed {
                return;
            }
            rings.remove(weakest);
        }
    }

    #[inline(always)]
    fn bands(&self, rings: &[Ring], window: f32) -> ArrayVec<(Circles<S>, Band<S>), MAX_RINGS> {
        let mut bands = ArrayVec::new();
        for &ring in rings {
            let circle = Circles::splat(self.simd, ring);
            bands.push((circle, Band::new(circle, window)));
        }
        bands
    }
}

#[inline(always)]
fn claim<S: Simd>(weight: f32x8<S>) -> f32x8<S> {
    (weight * weight) * (weight * weight)
}
