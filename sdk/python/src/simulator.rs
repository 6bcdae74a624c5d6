//! The RICH simulator.

use std::time::Duration;

use na62::sim::{Beam, Event, Format, Readout, tube_position};
use na62::{BOARDS, CHANNELS_PER_BOARD};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::na62::{Columns, append};

/// A simulation is held in memory, and each frame costs a packet from every board.
const MAX_EVENTS: usize = 1_000_000;
const MAX_FRAMES: u64 = 1_000_000;

/// Time, board and payload.
type Packet = (u64, u8, Vec<u8>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Config {
    count: usize,
    seed: u64,
    rate: f64,
    rings: (u8, u8),
    ring_hits: f64,
    stray_hits: f64,
    burst_events: Option<u32>,
    pause: u64,
    is_mep: bool,
    frame: u64,
    skew: [u64; BOARDS],
    max_payload: usize,
}

/// The truth, and the boards' packets.
#[pyfunction]
pub(crate) fn simulate(py: Python<'_>, config: Config) -> PyResult<(Columns, Vec<Packet>)> {
    let too_long = || {
        PyValueError::new_err(format!(
            "a simulation has at most {MAX_EVENTS} events and {MAX_FRAMES} frames: lower count or \
             pause, or raise rate or frame"
        ))
    };
    if config.count > MAX_EVENTS {
        return Err(too_long());
    }
    let beam = Beam::new(config.seed)
        .rate(config.rate)
        .pause(Duration::from_nanos(config.pause))
        .rings(config.rings.0..=config.rings.1)
        .ring_hits(config.ring_hits)
        .stray_hits(config.stray_hits);
    let beam = config.burst_events.into_iter().fold(beam, Beam::burst_events);
    let readout = Readout::new(if config.is_mep { Format::Mep } else { Format::Mgp })
        .frame(Duration::from_nanos(config.frame))
        .skew(config.skew.map(Duration::from_nanos))
        .max_payload(config.max_payload);
    py.detach(|| {
        let end = config.frame.max(1000).saturating_mul(MAX_FRAMES);
        let events = beam.events().take(config.count).map(|own| (own.at <= end).then_some(own));
        let events: Vec<_> = events.collect::<Option<_>>().ok_or_else(too_long)?;
        let truth = truth(&events);
        Ok((truth, readout.packets(events).map(|own| (own.at, own.board, own.bytes)).collect()))
    })
}

fn truth(events: &[Event]) -> Columns {
    let [mut m2egp, mut rows, mut rings, mut ring_hits]: [Vec<u8>; 4] = Default::default();
    for (index, event) in (0_u32..).zip(events) {
        m2egp.extend(event.m2egp());
        append(&mut rows, event.at);
        append(&mut rows, [event.burst, event.number, event.rings.len() as u32]);
        for ring in &event.rings {
            append(&mut rings, index);
            append(&mut rings, [ring.x, ring.y, ring.radius]);
            append(&mut rings, ring.hits.len() as u32);
            ring_hits.extend(ring.hits.iter().flat_map(|id| id.to_ne_bytes()));
        }
    }
    [("m2egp", m2egp), ("events", rows), ("rings", rings), ("ring_hits", ring_hits)].into()
}

/// The x and y of every hit id: NaN where there is no tube.
#[pyfunction]
pub(crate) fn tube_positions() -> Vec<u8> {
    let ids = 0..BOARDS as u16 * CHANNELS_PER_BOARD;
    ids.flat_map(|id| tube_position(id).unwrap_or([f32::NAN; 2]))
        .flat_map(f32::to_ne_bytes)
        .collect()
}
