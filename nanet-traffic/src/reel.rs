//! Datagrams in memory, which can be played again and again as if their sources had gone on.

use std::net::SocketAddr;
use std::ops::Range;

use nanet_capture::{Capture, Pauses};
use nanet_engine::record::Sender;
use nanet_sys::error::{Error, Result};
use rustc_hash::FxHashMap;

use super::advance::{Advance, Course, shared_period};

/// When a datagram is due, in nanoseconds, and between whom.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub time: u64,
    pub from: Sender,
    pub to: SocketAddr,
}

#[derive(Default)]
pub struct Reel {
    datagrams: Vec<Kept>,
    payloads: Vec<u8>,
    /// Each pair of a sender and a destination is a source.
    sources: Vec<(Sender, SocketAddr)>,
    numbers: FxHashMap<(Sender, SocketAddr), usize>,
    /// From the start of one pass to the start of the next, in nanoseconds.
    period: u64,
    /// Each with what one pass adds to it, by source.
    advances: Vec<(Advance, Vec<u64>)>,
    /// How many of the capture's datagrams were cut, malformed or incomplete.
    pub left_out: u64,
}

struct Kept {
    time: u64,
    source: usize,
    payload: Range<usize>,
}

impl Reel {
    /// Reads until the capture ends, or about `memory` bytes are taken.
    pub fn load(capture: &mut Capture, mut pauses: Pauses, memory: usize) -> Result<Self> {
        let mut reel = Self::default();
        while reel.payloads.len() + size_of_val(&*reel.datagrams) < memory
            && let Some((time, udp)) = capture.peek()?.zip(capture.take())
        {
            let envelope =
                Envelope { time: pauses.shorten(time), from: udp.sender(), to: udp.destination() };
            match udp.payload(&[]).and_then(|all| all.whole()) {
                Some(payload) => reel.push(envelope, payload),
                None => reel.left_out += 1,
            }
        }
        reel.left_out += capture.unusable();
        Ok(reel)
    }

    /// Times must not fall.
    pub fn push(&mut self, Envelope { time, from, to }: Envelope, payload: &[u8]) {
        let source = *self.numbers.entry((from, to)).or_insert_with(|| {
            self.sources.push((from, to));
            self.sources.len() - 1
        });
        let start = self.payloads.len();
        self.payloads.extend_from_slice(payload);
        self.datagrams.push(Kept { time, source, payload: start..self.payloads.len() });
    }

    /// Works out from the first pass how time and each of the `advances` go on in later ones.
    pub fn looped(mut self, advances: &[Advance]) -> Result<Self> {
        let mut courses = vec![Course::default(); self.sources.len()];
        self.datagrams.iter().for_each(|own| courses[own.source].add(own.time.into()));
        let ends = self.datagrams.first().zip(self.datagrams.last());
        let Some((first, last)) = ends else { return Ok(self) };
        self.period = shared_period(&courses).max(last.time - first.time);
        for advance in advances {
            let payloads =
                self.datagrams.iter().map(|own| (own.source, &self.payloads[own.payload.clone()]));
            let amounts = advance.per_pass(self.sources.len(), payloads).ok_or_else(|| {
                Error::new(format!("no datagram is long enough to have `{}`", advance.text))
                    .help("count its place from the start of the UDP payload")
            })?;
            self.advances.push((advance.clone(), amounts));
        }
        Ok(self)
    }

    /// The number of datagrams in one pass.
    pub fn count(&self) -> u64 {
        self.datagrams.len() as u64
    }

    /// The bytes of their payloads.
    pub fn bytes(&self) -> u64 {
        self.payloads.len() as u64
    }

    pub fn sources(&self) -> &[(Sender, SocketAddr)] {
        &self.sources
    }

    /// Datagram `index`, counted through all passes, and its source's number. There must be one.
    pub fn get(&self, index: u64, payload: &mut Vec<u8>) -> (Envelope, usize) {
        let (pass, kept) = (index / self.count(), &self.datagrams[(index % self.count()) as usize]);
        self.payloads[kept.payload.clone()].clone_into(payload);
        for (advance, amounts) in &self.advances {
            advance.add(payload, amounts[kept.source].wrapping_mul(pass));
        }
        let (from, to) = self.sources[kept.source];
        (Envelope { time: self.time(index), from, to }, kept.source)
    }

    /// When that datagram is due.
    pub fn time(&self, index: u64) -> u64 {
        let first_time = self.datagrams[(index % self.count()) as usize].time;
        first_time.saturating_add(self.period.saturating_mul(index / self.count()))
    }
}
