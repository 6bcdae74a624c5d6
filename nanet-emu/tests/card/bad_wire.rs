//! Random frames, mutated frames and fragment floods, through the XDP program and AF_XDP.

use nanet_engine::counters::Ledger;

use crate::harness::{Bench, Card, PORT};
use crate::network::{BadWire, FrameCount, LinkChange};

const FRAMES: usize = 512;

/// Starts the card, and then raises the MTU to 9000.
fn start(bench: &Bench, mode: &str) -> (Card, BadWire) {
    let lax = "--promiscuous --accept-bad-checksums";
    let card = bench.card(&format!("--xdp-mode {mode} --frames {FRAMES} {lax}"));
    LinkChange::Mtu(9000).apply(bench);
    let mut wire = BadWire::open(&card, 0, bench, PORT, 1);
    wire.good.send(1, 100);
    wire.good.collect();
    (card, wire)
}

/// `frame_size` is the size of AF_XDP frame that the card chose for the earlier MTU.
fn stop(mut card: Card, mut wire: BadWire, frame_size: usize) -> Ledger {
    let frames = FrameCount { port: PORT, queues: 1, frames: FRAMES, frame_size };
    for size in [8000, 100] {
        frames.check(&card, &wire.raw, &mut wire.rest, size);
    }
    card.stop_after_loss("no_frame in the links")
}

fn survives_a_hundred_times_its_memory(mtu: u32, mode: &str, frame_size: usize) {
    let Some(bench) = Bench::new(1, mtu) else { return };
    let (card, mut wire) = start(&bench, mode);
    let (mut sizes, mut good_bytes) = ([16, 1472, 8972, 8972].into_iter().cycle(), 0);
    while wire.bad_bytes + good_bytes < 100 * FRAMES * frame_size {
        wire.round(|wire| {
            let size = sizes.next().unwrap();
            wire.good.send(1, size);
            good_bytes += size;
        });
    }

    let (ledger, BadWire { accepted, malformed, passed_on, .. }) = (card.ledger(), &wire);
    assert!(*accepted.min(malformed).min(passed_on) > 2000, "too few frames of one kind");
    assert_eq!(ledger.datagrams.accepted, wire.good.sent() + accepted);
    assert_eq!([ledger.datagrams.dropped["malformed"], ledger.lost()], [*malformed; 2]);
    stop(card, wire, frame_size);
}

#[test]
fn among_bad_frames_the_good_all_arrive_and_no_frame_of_memory_leaks() {
    survives_a_hundred_times_its_memory(9000, "native", 4096);
}

#[test]
fn no_frame_of_memory_leaks_in_generic_mode_with_packets_in_many_pieces() {
    survives_a_hundred_times_its_memory(1500, "generic", 2048);
}

#[test]
fn a_fragment_flood_is_counted_and_costs_no_whole_datagram() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (card, mut wire) = start(&bench, "native");
    // Ten times what the kernel keeps for reassembly.
    for _ in 0..400 {
        for _ in 0..15 {
            wire.raw.send_all(&wire.bad.broken_datagram());
            wire.good.send(1, 1000);
        }
        wire.good.collect();
    }
    assert_eq!(card.ledger().datagrams.accepted, wire.good.sent());
    let Ledger { upstream, datagrams, .. } = stop(card, wire, 2048);
    // By whether the first fragment led. A few count in both ways.
    let counts = [datagrams.dropped["incomplete"], upstream["fragmented"]];
    assert!(counts[0] > 1000 && (6000..7500).contains(&(counts[0] + counts[1])), "{counts:?}");
    assert!(upstream["reassembly_failures"] > 0, "the flood never filled the kernel's memory");
}
