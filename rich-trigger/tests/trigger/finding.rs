//! Both algorithms against the truth. The seeds are fixed, so the figures are too.

use std::f32::consts::TAU;

use fastrand::Rng;
use na62::sim::{Beam, Event};
use rich_trigger::find::{Algorithm, Hit, Hits, Ring};
use rich_trigger::map::TubeMap;
use rich_trigger::score::Score;

fn score(algorithm: Algorithm, beam: &Beam, mut hits: impl FnMut(&Event) -> Hits) -> Score {
    let mut score = Score::default();
    beam.events().take(2000).for_each(|e| score.add(&e.rings, &algorithm.rings(&hits(&e))));
    score
}

fn tubes() -> impl Fn(&Event) -> Hits {
    let map = TubeMap::generated();
    move |event| map.locate(event.hits.iter().copied()).hits
}

/// The same rings and strays, but with hits off the lattice, at random angles, scattered normally.
fn scattered() -> impl FnMut(&Event) -> Hits {
    let (map, mut rng) = (TubeMap::generated(), Rng::with_seed(1));
    move |event| {
        let is_stray = |id: &u16| event.rings.iter().all(|ring| !ring.hits.contains(id));
        let mut hits = map.locate(event.hits.iter().copied().filter(is_stray)).hits;
        for ring in &event.rings {
            for _ in &ring.hits {
                let normal = (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos();
                hits.push(on_circle(ring.x, ring.y, ring.radius + 4.7 * normal, TAU * rng.f32()));
            }
        }
        hits
    }
}

fn on_circle(x: f32, y: f32, radius: f32, angle: f32) -> Hit {
    Hit { x: x + radius * angle.cos(), y: y + radius * angle.sin() }
}

/// `count` hits, evenly over that share of the ring.
fn arc(ring: Ring, count: u8, share: f32) -> impl Iterator<Item = Hit> {
    let angle = move |step: u8| 0.1 + TAU * share * f32::from(step) / f32::from(count);
    (0..count).map(move |step| on_circle(ring.x, ring.y, ring.radius, angle(step)))
}

fn is_near(a: &Ring, b: &Ring, mm: f32) -> bool {
    (a.x - b.x).hypot(a.y - b.y) < mm && (a.radius - b.radius).abs() < mm
}

fn assert_targets_met(mut hits: impl FnMut(&Event) -> Hits) {
    for algorithm in Algorithm::ALL {
        let scores = [1, 2, 3].map(|n| score(algorithm, &Beam::new(9).rings(n..=n), &mut hits));
        let sum = |count: fn(&Score) -> u64| scores.iter().map(count).sum::<u64>();
        for (score, least) in scores.iter().zip([0.98, 0.93, 0.85]) {
            assert!(score.efficiency() >= least, "{algorithm:?} {score:?}");
        }
        assert!(20 * sum(|s| s.false_rings) < sum(|s| s.reported), "{algorithm:?} {scores:?}");
        assert!(scores[0].radius_resolution() <= 2.0, "{algorithm:?} {scores:?}");
    }
}

#[test]
fn both_meet_the_targets_on_simulated_tubes() {
    assert_targets_met(tubes());
}

#[test]
fn both_meet_the_targets_on_normally_scattered_hits() {
    assert_targets_met(scattered());
}

#[test]
fn strays_alone_seldom_make_a_ring() {
    let (map, mut rng) = (TubeMap::generated(), Rng::with_seed(9));
    let tubes: Vec<_> = map.positions().iter().flatten().copied().collect();
    for algorithm in Algorithm::ALL {
        // Of 1,000 events.
        for (strays, most) in [(5, 30), (7, 30), (10, 30), (15, 80), (20, 220)] {
            let noise = || (0..strays).map(|_| tubes[rng.usize(..tubes.len())]).collect::<Hits>();
            let events = std::iter::repeat_with(noise).take(1000);
            let fooled = events.filter(|hits| !algorithm.rings(hits).is_empty()).count();
            assert!(fooled < most, "{algorithm:?}: {fooled} with {strays} strays");
        }
    }
}

#[test]
fn faint_small_and_far_off_rings_are_found_and_four_hits_are_none() {
    let ring = |x, y, radius| Ring { x, y, radius };
    for algorithm in Algorithm::ALL {
        for (truth, count, share) in [
            (ring(10.0, -20.0, 188.0), 5, 1.0),
            (ring(0.0, 0.0, 75.0), 6, 1.0),
            (ring(-263.0, 98.0, 170.0), 7, 0.5),
            (ring(700.0, 700.0, 190.0), 255, 1.0),
        ] {
            let found = algorithm.rings(&arc(truth, count, share).collect());
            assert!(found.len() == 1 && is_near(&found[0], &truth, 0.1), "{truth:?} {found:?}");
            assert!(algorithm.rings(&arc(truth, 4, 1.0).collect()).is_empty());
        }
    }
}

#[test]
fn crowded_events_give_over_half_their_rings() {
    for algorithm in Algorithm::ALL {
        let score = score(algorithm, &Beam::new(9).rings(4..=7).ring_hits(11.0), tubes());
        assert!(score.efficiency() > 0.5, "{algorithm:?} {score:?}");
    }
}

#[test]
fn two_thirds_of_the_rings_in_dirty_events_are_found_and_under_a_quarter_are_false() {
    let beam = Beam::new(9).rings(1..=7).ring_hits(10.0).stray_hits(5.0);
    for (algorithm, most_false) in [(Algorithm::Histogram, 21), (Algorithm::Almagest, 24)] {
        let score = score(algorithm, &beam, tubes());
        assert!(100 * score.false_rings < most_false * score.reported, "{algorithm:?} {score:?}");
        assert!(score.efficiency() > 0.65, "{algorithm:?} {score:?}");
    }
}

#[test]
fn one_point_or_a_row_of_tubes_is_no_ring() {
    let point = std::iter::repeat_n(Hit { x: 1.0, y: 2.0 }, 255).collect();
    let row = (0..35_u8).map(|tube| Hit { x: 18.0 * f32::from(tube), y: 5.0 }).collect();
    for algorithm in Algorithm::ALL {
        for hits in [&Hits::new(), &point, &row] {
            assert_eq!(algorithm.rings(hits).as_slice(), [], "{algorithm:?}");
        }
    }
}

#[test]
fn a_shower_gives_rings_by_chance_but_finite_ones() {
    let hits = tubes();
    for algorithm in Algorithm::ALL {
        let showers = Beam::new(9).stray_hits(200.0).events().take(50);
        let rings: Vec<_> = showers.flat_map(|event| algorithm.rings(&hits(&event))).collect();
        assert!(rings.len() >= 50, "{algorithm:?} found only {}", rings.len());
        assert!(rings.iter().all(|ring| (ring.x + ring.y).is_finite()));
        assert!(rings.iter().all(|ring| (70.0..=200.0).contains(&ring.radius)));
    }
}

#[test]
fn a_score_counts_each_true_ring_once() {
    let event = Beam::new(9).rings(1..=1).ring_hits(30.0).events().next().unwrap();
    let (x, y, radius) = (event.rings[0].x, event.rings[0].y, event.rings[0].radius);
    let mut score = Score::default();
    let twice = [3.0, 1.0].map(|error| Ring { x, y, radius: radius + error });
    score.add(&event.rings, &twice);
    score.add(&event.rings, &[Ring { x: x + 11.0, y: y + 11.0, radius }]);
    assert_eq!([score.counted, score.found, score.reported, score.false_rings], [2, 1, 3, 2]);
    assert!((score.radius_resolution() - 1.0).abs() < 1e-3);
}
