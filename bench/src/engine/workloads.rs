//! What the engine is fed.

use std::net::SocketAddr;
use std::ops::Range;

use clop_abi::control::{Filter, Pattern};
use na62::sim::{Beam, Format, Readout};
use nanet_engine::protocol::build::Headers;
use nanet_traffic::pattern;

use crate::plan::Plan;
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
const FRAME_RING: (usize, usize) = (60, 1088 << 10);

type Datagram = (u64, u8, Vec<u8>);

/// A frame as AF_XDP would hand it over.
pub struct Frame<'a> {
    pub time: u64,
    pub head: &'a [u8],
    pub tail: Vec<&'a [u8]>,
}

#[derive(Default)]
pub struct Workload {
    pub name: String,
    pub stages: Vec<String>,
    /// The CLOPs, each with its count and size of buffers.
    pub filters: Vec<Filter>,
    pub ring: (usize, usize),
    /// Whether it is compared with another workload, and not with memcpy.
    pub is_about_scale: bool,
    /// Whether each of its two channels has an engine of its own.
    pub has_two_threads: bool,
    /// The detector's events in one lap, where there are such.
    pub events: Option<u64>,
    bytes: Vec<u8>,
    /// Each frame's time, channel, and place in `bytes`.
    frames: Vec<(u64, u16, Range<usize>)>,
    payload_bytes: usize,
}

impl Workload {
    /// Makes frames of datagrams, each with its time and the number of its sender.
    fn new(name: &str, stages: &[&str], datagrams: impl Iterator<Item = Datagram>) -> Self {
        Self::on_channels(1, name, stages, datagrams)
    }

    /// The senders take turns among the `channels`.
    fn on_channels(
        channels: u8,
        name: &str,
        stages: &[&str],
        datagrams: impl Iterator<Item = Datagram>,
    ) -> Self {
        let stages = stages.iter().map(|&stage| stage.into()).collect();
        let (name, filters, mut frame) = (name.into(), vec![Filter::default()], Vec::new());
        let mut workload = Self { name, stages, filters, ring: RING, ..Self::default() };
        let Self { bytes, frames, payload_bytes, .. } = &mut workload;
        for (time, sender, payload) in datagrams {
            let channel = u16::from(sender % channels);
            let (source, destination) =
                (SocketAddr::from(([10, 0, 1, sender], 1)), ([10, 0, 0, 1], PORT + channel).into());
            Headers { source_mac: [2; 6], destination_mac: [4; 6], source, destination }
                .build(&payload, &mut frame);
            bytes.resize(bytes.len().next_multiple_of(64), 0);
            frames.push((time, channel, bytes.len()..bytes.len() + frame.len()));
            bytes.extend(&frame);
            *payload_bytes += payload.len();
        }
        workload
    }

    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    /// The mean payload.
    pub fn size(&self) -> usize {
        self.payload_bytes / self.frames.len()
    }

    /// All frames, or `only` one channel's.
    pub fn in_pieces(&self, only: Option<u16>) -> Vec<Frame<'_>> {
        let frames = self.frames.iter().filter(|own| only.is_none_or(|only| only == own.1));
        Vec::from_iter(frames.map(|(time, _, place)| {
            let (head, tail) = self.bytes[place.clone()].split_at(place.len().min(PIECE));
            Frame { time: *time, head, tail: tail.chunks(PIECE).collect() }
        }))
    }
}

pub fn all(plan: &Plan) -> Vec<Workload> {
    let mut workloads: Vec<_> = plan.sizes().iter().map(|&size| pass(size)).collect();
    workloads.extend(stages(if plan.quick { EVENTS / 4 } else { EVENTS }));
    workloads
        .extend([modules("assemble, 2 channels", false), modules("assemble, 2 threads", true)]);
    if plan.quick {
        return workloads;
    }
    workloads.extend([
        split("256 exact entries, last one hit", 256, 255, (64, 16 << 10)),
        split("1 exact entry", 1, 0, (64, 16 << 10)),
        split("256 exact entries, all hit", 256, 0, (4, 16 << 10)),
        split("4 CLOPs", 4, 0, (320, 16 << 10)),
        split("40 CLOPs", 40, 0, (32, 16 << 10)),
        buffers(400),
        buffers(4000),
        scaled(keyed("sort, 40 sources", "sort:bits=64,ordered=true,sources=40", 40, |at| at)),
        scaled(keyed("merge, 40 sources", "merge:bits=64,ordered=true,sources=40", 40, |at| {
            at / 40
        })),
        shuffled("reorder, window of 100", "reorder:bits=64,window=100,hold=1s", 100),
        shuffled("reorder, window of 1000", "reorder:bits=64,window=1000,hold=1s", 1000),
    ]);
    workloads
}

fn buffers(count: usize) -> Workload {
    scaled(Workload { name: format!("{count} buffers"), ring: (count, 64 << 10), ..pass(64) })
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
    Workload::new(name, &[spec], (0..STAGE_FRAMES / senders * senders).map(datagram))
}

fn pass(size: usize) -> Workload {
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

fn stages(count: usize) -> Vec<Workload> {
    let events: Vec<_> = beam().events().take(count).collect();
    let [mgp, mep] = [Format::Mgp, Format::Mep].map(|format| {
        let packets = Readout::new(format).packets(events.iter().cloned());
        packets.map(|packet| (packet.at, packet.board, packet.bytes)).collect::<Vec<_>>()
    });
    let of_events = |workload| Workload { events: Some(count as u64), ..workload };
    let hits = &mep[..mep.len().min(1024)];
    let packed =
        hits.iter().map(|(at, board, bytes)| (*at, *board, lz4_flex::block::compress(bytes)));
    vec![
        keyed("strip", "strip:bytes=16", 1, |at| at),
        // Every other pair is swapped.
        keyed("reorder", "reorder:bits=64", 1, |at| at ^ (at >> 1 & 1)),
        keyed("sort", "sort:bits=64,ordered=true,sources=4", 4, |at| at),
        keyed("merge", "merge:bits=64,ordered=true,sources=4", 4, |at| at / 4),
        frames(128, None),
        pieces("assemble, 1,440-byte slots", "slot=u32be@4,slots=728,size=1440", 1),
        pieces("assemble by at", "at=u32be@4,bytes=1048320", 1440),
        Workload::new("lz4-compress", &["lz4-compress:format=block"], hits.iter().cloned()),
        Workload::new("lz4-decompress", &["lz4-decompress:format=block"], packed),
        of_events(Workload::new("na62-mep", &["na62-mep:ordered=true,sources=4"], mep.into_iter())),
        of_events(Workload::new("na62-rich", &["na62-rich"], mgp.into_iter())),
    ]
}

/// A stage for datagrams that start with their frame's number and their place in it.
fn assemble(layout: &str) -> String {
    format!("assemble:key=u32be@0,{layout},hold=1ms")
}

/// Frames in slots of 8 KiB, as a Jungfrau module sends them, with a stage after `assemble`.
pub fn frames(slots: u64, after: Option<&str>) -> Workload {
    let spec = assemble(&format!("slot=u32be@4,slots={slots},size=8192,skip=48"));
    let stages = Vec::from_iter([&*spec].into_iter().chain(after));
    let datagram = |at: u64| (at * 7000, 0, payload(8240, (at / slots) << 32 | (at % slots)));
    let datagrams = (0..16 * slots).map(datagram);
    Workload { ring: FRAME_RING, ..Workload::new("assemble", &stages, datagrams) }
}

/// Frames of about as many bytes, in datagrams that fit an ordinary wire. Their places are `step` apart.
fn pieces(name: &str, layout: &str, step: u64) -> Workload {
    let spec = assemble(&format!("{layout},skip=32"));
    let datagram = |at: u64| (at * 1250, 0, payload(1472, (at / 728) << 32 | (at % 728 * step)));
    Workload { ring: FRAME_RING, ..Workload::new(name, &[&spec], (0..16 * 728).map(datagram)) }
}

/// Two modules that send a batch by turns. Each has its own frames, channel and CLOP.
fn modules(name: &str, has_two_threads: bool) -> Workload {
    let spec = assemble("slot=u32be@4,slots=128,size=8192,skip=48,each=source");
    let datagrams = (0..32 * 128).map(|at: u64| {
        let (module, frame, slot) = (at / 64 % 2, at / 256, at / 128 % 2 * 64 + at % 64);
        (at * 3500, module as u8, payload(8240, frame << 32 | slot))
    });
    let filters = [0, 1].map(|channel| Filter { channels: vec![channel], ..Filter::default() });
    let workload = scaled(Workload::on_channels(2, name, &[&spec], datagrams));
    Workload { filters: filters.into(), ring: FRAME_RING, has_two_threads, ..workload }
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
