//! The ring finders on one core: how many rings they find, how well, and how fast.

use std::hint::black_box;
use std::ops::RangeInclusive;

use anyhow::Result;
use itertools::iproduct;
use na62::m2egp;
use na62::sim::{Beam, Event};
use rich_trigger::find::{Algorithm, Rings};
use rich_trigger::map::TubeMap;
use rich_trigger::score::Score;

use crate::plan::Plan;
use crate::report::{RingsRow, median};

struct Sample {
    name: &'static str,
    truth: Vec<Event>,
    /// As a CLOP holds them.
    bytes: Vec<u8>,
}

pub fn run(plan: &Plan) -> Result<Vec<RingsRow>> {
    let beam = |rings: RangeInclusive<u8>| Beam::new((*rings.end()).into()).rings(rings);
    let plain = ["1 ring", "2 rings", "3 rings"].into_iter().zip(1..);
    let plain = plain.map(|(name, rings)| (name, beam(rings..=rings)));
    let dirty = ("dirty", beam(1..=7).ring_hits(10.0).stray_hits(5.0));
    let count = if plan.quick { 1_000 } else { 20_000 };
    let samples: Vec<_> = (plain.chain([dirty]))
        .map(|(name, beam)| {
            let truth: Vec<_> = beam.events().take(count).collect();
            Sample { name, bytes: truth.iter().flat_map(Event::m2egp).collect(), truth }
        })
        .collect();

    let map = TubeMap::generated();
    let cases = iproduct!(Algorithm::ALL, &samples);
    let label = |(algorithm, sample): &(_, &Sample)| format!("{algorithm}, {}", sample.name);
    let rounds = plan.interleave("rings", cases, label, |&(algorithm, sample)| {
        let start = clop::now();
        sample.rings(algorithm, &map).for_each(|rings| drop(black_box(rings)));
        Ok((clop::now() - start) as f64 / 1000.0 / count as f64)
    })?;
    let rows = rounds.into_iter().map(|((algorithm, sample), rounds)| {
        let mut score = Score::default();
        for (event, rings) in sample.truth.iter().zip(sample.rings(algorithm, &map)) {
            score.add(&event.rings, &rings);
        }
        RingsRow {
            algorithm: algorithm.to_string(),
            sample: sample.name,
            found_share: score.efficiency(),
            reported: score.reported,
            false_rings: score.false_rings,
            radius_rms_mm: score.radius_resolution(),
            event_us: median(&rounds, |&us| us),
            rounds,
        }
    });
    Ok(rows.collect())
}

impl Sample {
    fn rings(&self, algorithm: Algorithm, map: &TubeMap) -> impl Iterator<Item = Rings> {
        let events = m2egp::events(&self.bytes).flatten();
        events.map(move |event| algorithm.rings(&map.locate(event.hits()).hits))
    }
}
