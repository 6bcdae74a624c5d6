//! What the engine is fed.

use std::net::SocketAddr;
use std::ops::Range;

use clop_abi::control::{Filter, Pattern};
use na62::sim::{Beam, Format, Readout};
use nanet_engine::protocol::build::Headers;
use nanet_traffic::pattern;

use crate::effort::Effort;
use crate::testbed::PORT;

/// What fits a 4 KiB AF_XDP frame, behind the kernel's headroom.
const PIECE: usize = 4096 - 256;
/// Few enough to stay in cache, as frames do that the kernel has just written. It is also where
/// memcpy is hardest to keep up with.
const PLAIN_FRAMES: u64 = 256;
/// A stage sees each repetition of its workload as a restart, so there must be few repetitions.
const STAGE_FRAMES: u64 = 16384;
const EVENTS: usize = 100_000;
pub const DATAGRAMS_PER_SLICE: u64 = 192;
const RING: (usize, usize) = (1024, 64 << 10);

pub struct Workload {
    pub name: String,
    pub stages: Vec<String>,
    /// The CLOPs, each with its count and size of buffers.
    pub filters: Vec<Filter>,
    pub ring: (usize, usize),
    /// Whether it is compared with another workload, and not with memcpy.
    pub is_about_scale: bool,
    /// The detector's events in one lap, where there are such.
    pub events: Option<u64>,
    bytes: Vec<u8>,
    /// Each frame's time, and its place in `bytes`.
    frames: Vec<(u64, Range<usize>)>,
    payload_bytes: usize,
}

impl Workload {
    /// Makes frames of datagrams, each with its time and the number of its sender.
    fn new(
        name: &str,
        stages: &[&str],
        datagrams: impl Iterator<Item = (u64, u8, Vec<u8>)>,
    ) -> Self {
        let (mut bytes, mut frames, mut payload_bytes, mut frame) =
            (Vec::new(), Vec::new(), 0, Vec::new());
        for (time, sender, payload) in datagrams {
            let (source, destination) =
                (SocketAddr::from(([10, 0, 1, sender], 1)), ([10, 0, 0, 1], PORT).into());
            Headers { source_mac: [2; 6], destination_mac: [4; 6], source, destination }
                .build(&payload, &mut frame);
            bytes.resize(bytes.len().next_multiple_of(64), 0);
            frames.push((time, bytes.len()..bytes.len() + frame.len()));
            bytes.extend(&frame);
            payload_bytes += payload.len();
        }
        let (name, filters) = (name.into(), vec![Filter::default()]);
        let stages = stages.iter().map(|&stage| stage.into()).collect();
        Self {
            name,
            stages,
            filters,
            ring: RING,
            is_about_scale: false,
            events: None,
            bytes,
            frames,
            payload_bytes,
        }
    }

    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    /// The mean payload.
    pub fn size(&self) -> usize {
        self.payload_bytes / self.frames.len()
    }

    /// Each frame's time, and its pieces as AF_XDP would hand them over.
    pub fn pieces(&self) -> impl Iterator<Item = (u64, Vec<&[u8]>)> {
        self.frames
            .iter()
            .map(|(time, place)| (*time, self.bytes[place.clone()].chunks(PIECE).collect()))
    }
}

pub fn all(effort: Effort) -> Vec<Workload> {
    let mut workloads: Vec<_> = effort.sizes().iter().map(|&size| pass(size)).collect();
    workloads.extend(stages());
    if effort.quick {
        return workloads;
    }
    workloads.extend([
        split("256 exact entries, last one hit", 256, 255, (64, 16 << 10)),
        split("1 exact entry", 1, 0, (64, 16 << 10)),
        split("256 exact entries, all hit", 256, 0, (4, 16 << 10)),
        split("4 CLOPs", 4, 0, (320, 16 << 10)),
        split("40 CLOPs", 40, 0, (32, 16 << 10)),
        Workload {
            name: "400 buffers".into(),
            ring: (400, 64 << 10),
            is_about_scale: true,
            ..pass(64)
        },
        Workload {
            name: "4000 buffers".into(),
            ring: (4000, 64 << 10),
            is_about_scale: true,
            ..pass(64)
        },
        scaled(keyed("sort, 40 sources", "sort:bits=64,ordered=true,sources=40", 40, |at| at)),
        scaled(keyed("merge, 40 sources", "merge:bits=64,ordered=true,sources=40", 40, |at| {
            at / 40
        })),
        shuffled("reorder, window of 100", "reorder:bits=64,window=100,hold=1s", 100),
        shuffled("reorder, window of 1000", "reorder:bits=64,window=1000,hold=1s", 1000),
    ]);
    workloads
}

fn scaled(workload: Workload) -> Workload {
    Workload { is_about_scale: true, ..workload }
}

/// One sender's keys, in random order within each `window`.
fn shuffled(name: &str, spec: &'static str, window: usize) -> Workload {
    let (mut keys, mut random) = (Vec::from_iter(0..STAGE_FRAMES), fastrand::Rng::with_seed(1));
    // The first is in place, so that it shows the restart.
    keys[1..].chunks_mut(window).for_each(|some| random.shuffle(some));
    scaled(keyed(name, spec, 1, |at| keys[at as usize]))
}

/// A microsecond apart, with the key that `key` gives for each position, from the senders in turn.
fn keyed(name: &str, spec: &'static str, senders: u64, key: impl Fn(u64) -> u64) -> Workload {
    let datagram = |at| (at * 1000, (at % senders) as u8, payload(256, key(at)));
    Workload::new(name, &[spec], (0..STAGE_FRAMES).map(datagram))
}

pub fn pass(size: usize) -> Workload {
    // At most 512 KiB, whatever the size.
    let frames = PLAIN_FRAMES.min((512 << 10) / size as u64 / 64 * 64).max(64);
    Workload::new("pass", &[], (0..frames).map(|number| (0, 0, payload(size, number))))
}

/// Records spread at random over `entries` CLOPs from `first_hit` on, by an exact match on their
/// first 8 bytes.
fn split(name: &str, entries: u64, first_hit: u64, ring: (usize, usize)) -> Workload {
    let entry = |bits| Filter {
        pattern: Some(Pattern { offset: 0, bits, ignore: 0 }),
        ..Filter::default()
    };
    let mut random = fastrand::Rng::with_seed(1);
    let datagrams = (0..2560).map(|_| (0, 0, payload(64, random.u64(first_hit..entries))));
    Workload {
        filters: (0..entries).map(entry).collect(),
        ring,
        is_about_scale: true,
        ..Workload::new(name, &[], datagrams)
    }
}

fn stages() -> Vec<Workload> {
    let events: Vec<_> = beam().events().take(EVENTS).collect();
    let [mgp, mep] = [Format::Mgp, Format::Mep].map(|format| {
        let packets = Readout::new(format).packets(events.iter().cloned());
        packets.map(|packet| (packet.at, packet.board, packet.bytes)).collect::<Vec<_>>()
    });
    let hits = &mep[..1024];
    let packed =
        hits.iter().map(|(at, board, bytes)| (*at, *board, lz4_flex::block::compress(bytes)));
    vec![
        keyed("strip", "strip:bytes=16", 1, |at| at),
        // Every other pair is swapped.
        keyed("reorder", "reorder:bits=64", 1, |at| at ^ (at >> 1 & 1)),
        keyed("sort", "sort:bits=64,ordered=true,sources=4", 4, |at| at),
        keyed("merge", "merge:bits=64,ordered=true,sources=4", 4, |at| at / 4),
        frames("assemble", 128, None),
        Workload::new("lz4-compress", &["lz4-compress:format=block"], hits.iter().cloned()),
        Workload::new("lz4-decompress", &["lz4-decompress:format=block"], packed),
        Workload {
            events: Some(EVENTS as u64),
            ..Workload::new("na62-mep", &["na62-mep:ordered=true,sources=4"], mep.into_iter())
        },
        Workload {
            events: Some(EVENTS as u64),
            ..Workload::new("na62-rich", &["na62-rich"], mgp.into_iter())
        },
    ]
}

/// Frames in slots of 8 KiB, as a Jungfrau module sends them, with a stage after `assemble`.
pub fn frames(name: &str, slots: u64, after: Option<&str>) -> Workload {
    let spec = format!(
        "assemble:key=u64be@0/{slots},slot=u64be@0%{slots},slots={slots},size=8192,skip=48,hold=1ms"
    );
    let stages = Vec::from_iter([&*spec].into_iter().chain(after));
    let datagrams = (0..16 * slots).map(|at| (at * 7000, 0, payload(8240, at)));
    Workload { ring: (60, 1088 << 10), ..Workload::new(name, &stages, datagrams) }
}

/// Slices of a millisecond. A datagram has 100 hits of 12 bytes, in random order.
pub fn hits(boards: u8, has_stage: bool) -> Workload {
    const SLICES: u64 = 20;
    let (mut random, mut datagrams) = (fastrand::Rng::with_seed(1), Vec::new());
    for board in 0..boards {
        let count = SLICES * DATAGRAMS_PER_SLICE * 100 / u64::from(boards);
        let mut times = Vec::from_iter((0..count).map(|_| random.u64(..SLICES * 1_000_000)));
        times.sort_unstable();
        for times in times.chunks_mut(100) {
            let (base, at) = (times[0], times[times.len() - 1]);
            random.shuffle(times);
            let words = times.iter().flat_map(|time| [(time - base) as u32, random.u32(..), 0]);
            let hits = words.flat_map(u32::to_be_bytes);
            datagrams.push((at, board, base.to_be_bytes().into_iter().chain(hits).collect()));
        }
    }
    datagrams.sort_by_key(|&(at, ..)| at);
    let layout = "skip=8,size=12,time=u32be@0,base=u64be@0,slice=1000000";
    let spec = format!("hits:{layout},ordered=true,sources={boards}");
    let stages = if has_stage { &[&*spec][..] } else { &[] };
    Workload { ring: (64, 1 << 20), ..Workload::new("hits", stages, datagrams.into_iter()) }
}

/// A payload that starts with a 64-bit key.
fn payload(size: usize, key: u64) -> Vec<u8> {
    let mut payload = vec![0; size];
    pattern::write(&mut payload, key, 0);
    payload
}

/// NA62's 10 MHz, with 20 hits an event.
fn beam() -> Beam {
    Beam::new(1).rate(10e6).rings(1..=1).ring_hits(17.2).stray_hits(3.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_beam_has_twenty_hits_an_event() {
        let hits: usize = super::beam().events().take(10_000).map(|event| event.hits.len()).sum();
        assert!((200_000..205_000).contains(&hits), "{hits}");
    }
}
