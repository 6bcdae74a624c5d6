//! The simulator's events with their truth, and the boards' packets.

use std::ffi::c_int;
use std::time::Duration;

use clop_ffi::{Failure, Result, SizeTagged};
use na62::sim::{Beam, Event, Format, Packet, Readout, Ring};

/// The boards send MGP, for the `na62-rich` stage.
pub const CLOP_NA62_MGP: u16 = 0;
/// The boards send MEP, for the `na62-mep` stage.
pub const CLOP_NA62_MEP: u16 = 1;

/// What to simulate. Fill it with clop_na62_default_beam, since here zero is a value like any
/// other. One that is out of range is brought to the nearest in range.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct clop_na62_beam {
    struct_size: usize,
    seed: u64,
    /// The mean events a second.
    rate: f64,
    /// The mean hits of a ring.
    ring_hits: f64,
    /// The mean hits of an event that belong to no ring.
    stray_hits: f64,
    /// The quiet time between bursts.
    pause_ns: u64,
    /// How long the boards gather before they send.
    frame_ns: u64,
    /// Delays each board's packets.
    skew_ns: [u64; 4],
    max_payload: usize,
    /// Ends each burst after this many events. With 0, it lasts 5 s.
    burst_events: u32,
    /// The rings in an event, each count being as likely.
    min_rings: u8,
    max_rings: u8,
    /// CLOP_NA62_MGP or CLOP_NA62_MEP.
    format: u16,
}

impl SizeTagged for clop_na62_beam {}

/// A Cherenkov ring, in mm, and the tubes that it fired.
#[repr(C)]
pub struct clop_na62_ring {
    x: f32,
    y: f32,
    radius: f32,
    hits: *const u16,
    hit_count: usize,
}

/// One event, as it truly was. Later releases may add fields at its end.
#[repr(C)]
pub struct clop_na62_truth {
    /// Nanoseconds since the first burst began.
    at: u64,
    burst: u32,
    /// Counts the burst's events from 0.
    number: u32,
    coarse: u32,
    fine: u8,
    rings: *const clop_na62_ring,
    ring_count: usize,
    /// The tubes that fired, rising and without repeats.
    hits: *const u16,
    hit_count: usize,
    /// The M2EGP event that a card should make of it.
    m2egp: *const u8,
    m2egp_length: usize,
}

/// A board's UDP payload. Later releases may add fields at its end.
#[repr(C)]
pub struct clop_na62_packet {
    /// When to send it, in nanoseconds since the first burst began.
    at: u64,
    /// From 0 to 3.
    board: u8,
    payload: *const u8,
    length: usize,
}

impl clop_na62_packet {
    pub(crate) fn of(Packet { at, board, bytes, .. }: &Packet) -> Self {
        Self { at: *at, board: *board, payload: bytes.as_ptr(), length: bytes.len() }
    }
}

/// Lends an event to `call`, in the form that C takes.
pub(crate) fn with_truth(event: Event, call: impl FnOnce(&clop_na62_truth) -> c_int) -> c_int {
    let ring = |ring: &Ring| {
        let (hits, hit_count) = (ring.hits.as_ptr(), ring.hits.len());
        clop_na62_ring { x: ring.x, y: ring.y, radius: ring.radius, hits, hit_count }
    };
    let (rings, m2egp) = (Vec::from_iter(event.rings.iter().map(ring)), event.m2egp());
    call(&clop_na62_truth {
        at: event.at,
        burst: event.burst,
        number: event.number,
        coarse: event.time.coarse,
        fine: event.time.fine,
        rings: rings.as_ptr(),
        ring_count: rings.len(),
        hits: event.hits.as_ptr(),
        hit_count: event.hits.len(),
        m2egp: m2egp.as_ptr(),
        m2egp_length: m2egp.len(),
    })
}

impl clop_na62_beam {
    pub(crate) fn usual() -> Self {
        Self {
            struct_size: size_of::<Self>(),
            seed: 1,
            rate: 1e5,
            ring_hits: 13.0,
            stray_hits: 2.0,
            frame_ns: 100_000,
            max_payload: 1452,
            min_rings: 1,
            max_rings: 2,
            ..Self::default()
        }
    }

    pub(crate) fn events(&self, count: usize) -> impl Iterator<Item = Event> + use<> {
        let beam = Beam::new(self.seed)
            .rate(self.rate)
            .pause(Duration::from_nanos(self.pause_ns))
            .rings(self.min_rings..=self.max_rings)
            .ring_hits(self.ring_hits)
            .stray_hits(self.stray_hits);
        let beam = if self.burst_events == 0 { beam } else { beam.burst_events(self.burst_events) };
        beam.events().take(count)
    }

    pub(crate) fn readout(&self) -> Result<Readout> {
        let format = match self.format {
            CLOP_NA62_MGP => Format::Mgp,
            CLOP_NA62_MEP => Format::Mep,
            _ => return Err(Failure::argument("`format` is unknown: use CLOP_NA62_MGP or _MEP")),
        };
        Ok(Readout::new(format)
            .frame(Duration::from_nanos(self.frame_ns))
            .skew(self.skew_ns.map(Duration::from_nanos))
            .max_payload(self.max_payload))
    }
}
