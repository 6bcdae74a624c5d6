//! Random frames, mutated frames and fragment floods, through the XDP program and AF_XDP.

use std::time::Duration;

use clop::{ClopConfig, Ring};
use nanet_engine::counters::Ledger;

use crate::harness::{Bench, Card, PORT, take};
use crate::network::{BadFrames, Disposition, FrameCount, LinkChange, RawWire, Stream};

const FRAMES: usize = 512;

struct Setup {
    card: Card,
    good: Stream,
    /// Receives the bad frames that the card accepts.
    rest: Ring,
    raw: RawWire,
    bad: BadFrames,
    frame_size: usize,
}

impl Setup {
    /// Starts the card, and then raises the MTU to 9000. `frame_size` is the size of AF_XDP frame
    /// that the card chose for the earlier MTU.
    fn new(bench: &Bench, mode: &str, frame_size: usize) -> Self {
        let Bench { lab, wire } = bench;
        let card = bench.card(&format!(
            "--xdp-mode {mode} --frames {FRAMES} --promiscuous --accept-bad-checksums"
        ));
        LinkChange::Mtu(9000).apply(lab, wire);
        let mut good = Stream::open(&card, 0, &lab.detector, bench.target());
        good.send(1, 100);
        good.collect();
        let rest =
            card.register(ClopConfig::new(512, 16 << 10).timeout(Duration::from_micros(200)));
        let (raw, bad) = (RawWire::open(lab, wire), BadFrames::new(lab, wire, PORT, 1));
        Self { card, good, rest, raw, bad, frame_size }
    }

    fn stop(mut self) -> Ledger {
        let frames =
            FrameCount { port: PORT, queues: 1, frames: FRAMES, frame_size: self.frame_size };
        for size in [8000, 100] {
            frames.check(&self.card, &self.raw, &mut self.rest, size);
        }
        self.card.stop_after_loss("no_frame in the links")
    }
}

fn survives_a_hundred_times_its_memory(bench: &Bench, mode: &str, frame_size: usize) {
    let mut setup = Setup::new(bench, mode, frame_size);
    let (mut bytes, mut accepted, mut malformed, mut passed_on) = (0, 0, 0, 0);
    while bytes < 100 * FRAMES * frame_size {
        let mut expected = Vec::new();
        // Few enough to fit the card's frames, however late it reads them.
        for turn in 0..60 {
            let frame = setup.bad.any();
            setup.raw.send(&frame);
            let disposition = Disposition::of(&frame, PORT);
            bytes += if disposition == Disposition::PassedOn { 0 } else { frame.len() };
            match disposition {
                Disposition::Accepted(payload) => expected.push(payload),
                Disposition::Malformed => malformed += 1,
                Disposition::PassedOn => passed_on += 1,
            }
            if turn % 5 == 4 {
                let size = [16, 1472, 8972, 8972][turn % 4];
                setup.good.send(1, size);
                bytes += size;
            }
        }
        setup.good.collect();
        assert!(take(&mut setup.rest, expected.len()) == expected, "a mutant came out changed");
        accepted += expected.len() as u64;
    }

    let ledger = setup.card.ledger();
    assert!(accepted.min(malformed).min(passed_on) > 2000, "too few frames of one kind");
    assert_eq!(ledger.datagrams.accepted, setup.good.sent() + accepted);
    assert_eq!((ledger.datagrams.dropped["malformed"], ledger.lost()), (malformed, malformed));
    setup.stop();
}

#[test]
fn among_bad_frames_the_good_all_arrive_and_no_frame_of_memory_leaks() {
    let Some(bench) = Bench::new(1, 9000) else { return };
    survives_a_hundred_times_its_memory(&bench, "native", 4096);
}

#[test]
fn no_frame_of_memory_leaks_in_generic_mode_with_packets_in_many_pieces() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    survives_a_hundred_times_its_memory(&bench, "generic", 2048);
}

#[test]
fn a_fragment_flood_is_counted_and_costs_no_whole_datagram() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut setup = Setup::new(&bench, "native", 2048);
    // Ten times what the kernel keeps for reassembly.
    for _ in 0..400 {
        for _ in 0..15 {
            setup.bad.broken_datagram().iter().for_each(|frame| setup.raw.send(frame));
            setup.good.send(1, 1000);
        }
        setup.good.collect();
    }
    assert_eq!(setup.card.ledger().datagrams.accepted, setup.good.sent());
    let Ledger { upstream, datagrams, .. } = setup.stop();
    // By whether the first fragment led. A few count in both ways.
    let counts = [datagrams.dropped["incomplete"], upstream["fragmented"]];
    assert!(counts[0] > 1000 && (6000..7500).contains(&(counts[0] + counts[1])), "{counts:?}");
    assert!(upstream["reassembly_failures"] > 0, "the flood never filled the kernel's memory");
}
