//! Plays datagrams through a chain, and keeps all that comes out.

use std::net::SocketAddr;

use clop_abi::reader::Reader;
use fastrand::Rng;
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters;
use nanet_engine::engine::Engine;
use nanet_engine::rdma::Shortage;
use nanet_engine::record::Pieces;

use super::{ClopSpec, Rig};
use crate::Catalog;

pub const US: u64 = 1000;
pub const MS: u64 = 1000 * US;

#[derive(Clone, Debug)]
pub struct Datagram {
    pub at: u64,
    pub channel: u16,
    pub sender: u16,
    pub data: Vec<u8>,
}

impl Datagram {
    pub fn new(at: u64, sender: u16, data: impl Into<Vec<u8>>) -> Self {
        Self { at, channel: 0, sender, data: data.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Emitted {
    /// When the chain emitted it.
    pub at: u64,
    pub sender: u16,
    pub arrival: u64,
    pub missing_before: u32,
    pub starts_run: bool,
    pub is_stray: bool,
    pub data: Vec<u8>,
}

pub struct Outcome {
    pub records: Vec<Emitted>,
    /// The last stage's entry in the ledger.
    pub ledger: counters::Stage,
}

impl Outcome {
    pub fn data(&self) -> Vec<Vec<u8>> {
        self.records.iter().map(|record| record.data.clone()).collect()
    }

    /// The records that went out in order.
    pub fn in_order(&self) -> Vec<Vec<u8>> {
        self.records.iter().filter(|out| !out.is_stray).map(|out| out.data.clone()).collect()
    }

    pub fn dropped(&self) -> Vec<(&str, u64)> {
        let all = self.ledger.dropped.iter().map(|(name, &count)| (name.as_str(), count));
        all.filter(|&(_, count)| count > 0).collect()
    }

    pub fn counter(&self, name: &str) -> u64 {
        counters::count(&self.ledger.counters, name)
    }

    /// What it dropped for one reason.
    pub fn drops(&self, reason: &str) -> u64 {
        counters::count(&self.ledger.dropped, reason)
    }

    pub fn longest_wait(&self) -> u64 {
        self.records.iter().map(|record| record.at - record.arrival).max().unwrap()
    }
}

pub fn address(sender: u16) -> SocketAddr {
    ([10, 0, 0, 1], sender).into()
}

/// A rig whose chain is over the first `channels`, and a CLOP that closes after each instant.
pub fn rig(channels: u16, stages: &[&str]) -> (Rig, Reader) {
    let mut rig = Rig::new(Shortage::Wait);
    let channels: ChannelSet = (0..channels).collect();
    let chain = Catalog::default().chain(channels, stages).unwrap();
    rig.engine =
        Engine::new(channels, ChannelSet::default(), Vec::from_iter(chain), Shortage::Wait);
    let spec = ClopSpec { timeout: 0, details: true, ..ClopSpec::new(2, 256 << 10) };
    let (_, reader) = rig.register(&spec);
    (rig, reader)
}

pub fn refusal(stage: &str) -> String {
    Catalog::default().chain([0].into_iter().collect(), &[stage]).err().unwrap().to_string()
}

/// Checks that the refusal of `stage` with each of these options has those words.
#[track_caller]
pub fn assert_refused(stage: &str, cases: &[(&str, &str)]) {
    for (options, words) in cases {
        let message = refusal(&format!("{stage}{options}"));
        assert!(message.contains(words), "{options}: {message}");
    }
}

pub fn play(stages: &[&str], datagrams: &[Datagram]) -> Outcome {
    let channels = datagrams.iter().map(|datagram| datagram.channel + 1).max().unwrap_or(1);
    play_on(channels, stages, datagrams)
}

pub fn play_on(channels: u16, stages: &[&str], datagrams: &[Datagram]) -> Outcome {
    play_through(rig(channels, stages), datagrams)
}

/// Ends with a flush, at the time of the last datagram.
pub fn play_through((mut rig, mut reader): (Rig, Reader), datagrams: &[Datagram]) -> Outcome {
    let mut records = Vec::new();
    let mut run_to = |rig: &mut Rig, time| {
        loop {
            let arrived = rig.engine.replay_to(time);
            while let Some(buffer) = reader.take() {
                let (event, details) = (buffer.event(), buffer.details().unwrap());
                let strays = details.iter().filter(|own| own.is_stray != 0).count();
                let restarts = details.iter().filter(|own| own.starts_run != 0).count();
                assert_eq!((event.strays, event.restarts), (strays as u32, restarts as u32));
                let rows = buffer.rows().iter().zip(details);
                records.extend(rows.zip(super::records(&buffer)).map(|((row, detail), data)| {
                    Emitted {
                        at: buffer.event().closed_at,
                        sender: row.port,
                        arrival: row.arrival,
                        missing_before: row.missing_before,
                        starts_run: detail.starts_run != 0,
                        is_stray: detail.is_stray != 0,
                        data,
                    }
                }));
            }
            if arrived {
                break;
            }
        }
    };
    for (Datagram { at, channel, sender, data }, number) in datagrams.iter().zip(0..) {
        run_to(&mut rig, *at);
        let sender = address(*sender).into();
        // Some come in two pieces, as jumbo frames do, which a stage takes in by another way.
        let (head, tail) = data.split_at(if number % 3 == 0 { data.len() / 2 } else { data.len() });
        let tail = [tail];
        let payload = Pieces::new(head, &tail, data.len()).unwrap();
        rig.engine.receive(|intake| intake.payload(*channel, sender, payload));
    }
    run_to(&mut rig, 0);
    while !rig.engine.flush_stages() {
        run_to(&mut rig, 0);
    }
    run_to(&mut rig, 0);
    let mut ledger = rig.ledger();
    assert!(ledger.stages.iter().all(|stage| stage.held == 0), "the flush left something");
    Outcome { records, ledger: ledger.stages.pop().unwrap() }
}

/// A datagram that starts with a 32-bit big-endian key, and then names its sender.
pub fn keyed(at: u64, sender: u16, key: u32) -> Datagram {
    Datagram::new(at, sender, [&key.to_be_bytes()[..], &sender.to_be_bytes()].concat())
}

/// One sender's datagrams, a microsecond apart.
pub fn datagrams(payloads: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Datagram> {
    (0..).zip(payloads).map(|(n, data)| Datagram::new(n * US, 1, data.as_ref())).collect()
}

pub fn key_of(data: &[u8]) -> u32 {
    u32::from_be_bytes(*data.first_chunk().unwrap())
}

/// Delays each datagram by up to `most`, and puts them in order of arrival.
pub fn jitter(rng: &mut Rng, datagrams: &[Datagram], most: u64) -> Vec<Datagram> {
    let delay =
        |datagram: &Datagram| Datagram { at: datagram.at + rng.u64(..=most), ..datagram.clone() };
    let mut datagrams: Vec<_> = datagrams.iter().map(delay).collect();
    datagrams.sort_by_key(|datagram| datagram.at);
    datagrams
}

/// Shows where two long lists first differ, rather than printing both.
#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(got: &[T], expected: &[T]) {
    let at = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
    assert_eq!(got.get(at), expected.get(at), "item {at} of {} and {}", got.len(), expected.len());
}
