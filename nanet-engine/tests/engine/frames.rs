//! From frame to record, with etherparse as the oracle.

use std::net::{Ipv4Addr, SocketAddr};

use clop_abi::layout::Ending;
use etherparse::PacketBuilder;
use etherparse::checksum::Sum16BitWords;
use nanet_engine::channels::PortMap;
use nanet_engine::counters::Counts;
use nanet_engine::protocol::build::Headers;
use nanet_engine::protocol::{self, Checksum, Packet};
use nanet_engine::rdma::Shortage;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::cases;
use crate::rig::{CHANNELS, ClopSpec, Rig, drain};

const PLAIN: u16 = 7000;
const VERIFIED: u16 = 7001;

pub fn frame(ipv6: bool, port: u16, payload: &[u8]) -> Vec<u8> {
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let network = if ipv6 {
        link.ipv6([0xfd; 16], [0xfe; 16], 9)
    } else {
        link.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9)
    };
    let mut frame = Vec::new();
    network.udp(1234, port).write(&mut frame, payload).unwrap();
    frame
}

/// The records that come of a frame in pieces, and the reasons for any loss.
fn receive(pieces: &[&[u8]]) -> (Vec<Vec<u8>>, Counts) {
    let (mut rig, mut reader) = Rig::live(&ClopSpec::new(1, 1 << 14));
    let (ports, mut is_fragment) = (PortMap::new([(PLAIN, 0), (VERIFIED, CHANNELS - 1)]), false);
    rig.engine.receive(|intake| is_fragment = !intake.frame(&ports, pieces[0], &pieces[1..]));
    rig.engine.end(Ending::Complete);
    let mut dropped = rig.ledger().datagrams.dropped;
    dropped.insert("left_to_the_caller".into(), is_fragment.into());
    dropped.retain(|_, count| *count > 0);
    (drain(&mut reader), dropped)
}

fn lost_as(reason: &str) -> (Vec<Vec<u8>>, Counts) {
    (vec![], [(reason.into(), 1)].into())
}

#[test]
fn a_udp_length_beyond_the_frame_or_below_its_header_is_malformed() {
    for length in [0_u16, 7, 13, u16::MAX] {
        let mut frame = frame(false, PLAIN, b"data");
        frame[38..40].copy_from_slice(&length.to_be_bytes());
        assert_eq!(receive(&[&frame]), lost_as("malformed"), "{length}");
    }
}

#[test]
fn a_udp_length_beyond_the_ip_packet_does_not_take_the_frames_padding() {
    // Where the IP length is, and its right value.
    for (ipv6, at, right) in [(false, 16, 32_u16), (true, 18, 12)] {
        let with_ip_length = |length: u16| {
            let mut frame = [frame(ipv6, PLAIN, b"data"), vec![0xee; 14]].concat();
            frame[at..][..2].copy_from_slice(&length.to_be_bytes());
            receive(&[&frame])
        };
        for length in [1, right - 1] {
            assert_eq!(with_ip_length(length), lost_as("malformed"), "{length}");
        }
        for length in [0, right, right + 1] {
            assert_eq!(with_ip_length(length).0, [b"data"], "{length}");
        }
    }
}

#[test]
fn checksums_are_checked_only_where_asked() {
    // In the IP header, then in the payload.
    for damaged in [22, 43] {
        for (port, is_delivered) in [(PLAIN, true), (VERIFIED, false)] {
            let mut frame = frame(false, port, b"data");
            frame[damaged] ^= 1;
            let whole = (vec![frame[42..].to_vec()], Counts::new());
            assert_eq!(
                receive(&[&frame]),
                if is_delivered { whole } else { lost_as("bad_checksum") }
            );
        }
    }
}

#[test]
fn a_zero_checksum_is_valid_in_ipv4_alone() {
    let [mut four, mut six] = [false, true].map(|ipv6| frame(ipv6, VERIFIED, b"data"));
    four[40..42].fill(0);
    six[60..62].fill(0);
    assert_eq!(receive(&[&four]).0, [b"data"]);
    assert_eq!(receive(&[&six]), lost_as("bad_checksum"));

    let mapped = Ipv4Addr::new(10, 0, 0, 1).to_ipv6_mapped().octets();
    six[22..54].copy_from_slice(&mapped.repeat(2));
    assert_eq!(receive(&[&six]), lost_as("bad_checksum"));
}

#[test]
fn a_checksum_that_offload_left_unfinished_is_good() {
    // Where the addresses start, and where the checksum is.
    for (ipv6, addresses, at) in [(false, 26, 40), (true, 22, 60)] {
        let mut frame = frame(ipv6, VERIFIED, b"data");
        let pseudo_header = [&frame[addresses..at - 6], &[0, 17, 0, 12]].concat();
        let sum = !Sum16BitWords::new().add_slice(&pseudo_header).ones_complement();
        frame[at..][..2].copy_from_slice(&sum.to_ne_bytes());
        assert_eq!(receive(&[&frame]).0, [b"data"]);
        frame[at] ^= 1;
        assert_eq!(receive(&[&frame]), lost_as("bad_checksum"));
    }
}

#[test]
fn a_damaged_ip_header_is_found_without_a_udp_checksum() {
    let mut frame = frame(false, VERIFIED, b"data");
    frame[40..42].fill(0);
    frame[29] ^= 1;
    assert_eq!(receive(&[&frame]), lost_as("bad_checksum"));
}

#[test]
fn the_longest_payload_of_ones_does_not_overflow_the_sum() {
    let mut frame = frame(false, VERIFIED, &[0xff; 65_507]);
    // It is intact, and only too large for the buffer.
    assert_eq!(receive(&[&frame]), (vec![], Counts::new()));
    frame[60_000] ^= 1;
    assert_eq!(receive(&[&frame]), lost_as("bad_checksum"));
}

/// Such batches, into such a ring, are summed while they are copied.
#[test]
fn of_a_backlog_into_a_large_ring_just_the_damaged_are_dropped() {
    let (mut rig, mut reader) = Rig::live(&ClopSpec::new(300, 64 << 10));
    let (ports, mut random) =
        (PortMap::new([(VERIFIED, CHANNELS - 1)]), fastrand::Rng::with_seed(1));
    let (mut frames, mut intact) = (Vec::new(), Vec::new());
    for _ in 0..3000 {
        let mut payload = vec![0xff; random.usize(400..3000)];
        if random.bool() {
            random.fill(&mut payload);
        }
        let mut frame = frame(false, VERIFIED, &payload);
        match random.u8(..10) {
            0 => frame[42 + random.usize(..payload.len())] ^= 1 << random.u8(..8),
            1 => *frame.last_mut().unwrap() ^= 1,
            _ => intact.push(payload),
        }
        frames.push(frame);
    }
    rig.engine.receive(|intake| frames.iter().for_each(|own| _ = intake.frame(&ports, own, &[])));
    rig.engine.end(Ending::Complete);

    let ledger = rig.ledger();
    let counts = [ledger.datagrams.accepted, ledger.records.emitted, ledger.records.delivered];
    assert_eq!(counts, [intact.len() as u64; 3]);
    assert_eq!(ledger.datagrams.dropped["bad_checksum"] as usize, frames.len() - intact.len());
    assert!(drain(&mut reader) == intact);
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn a_payload_survives_padding_and_any_division(
        ipv6: bool,
        payload in prop::collection::vec(any::<u8>(), 0..9000),
        padding in 0..20_usize,
        (first, further) in (62..5000_usize, 1..5000_usize),
    ) {
        let frame = [frame(ipv6, VERIFIED, &payload), vec![0xee; padding]].concat();
        let (head, tail) = frame.split_at(first.min(frame.len()));
        let pieces: Vec<&[u8]> = [head].into_iter().chain(tail.chunks(further)).collect();
        prop_assert_eq!(receive(&pieces), (vec![payload], Counts::new()));
    }

    #[test]
    fn of_a_batch_just_the_damaged_are_dropped(
        batch in prop::collection::vec(
            (any::<bool>(), prop::collection::vec(any::<u8>(), 1..300), any::<Option<Index>>()),
            0..150,
        ),
    ) {
        let spoil = |(ipv6, payload, bit): &(bool, Vec<u8>, Option<Index>)| {
            let mut frame = frame(*ipv6, VERIFIED, payload);
            let (start, bit) = (frame.len() - payload.len(), bit.map(|bit| bit.index(8 * payload.len())));
            bit.into_iter().for_each(|bit| frame[start + bit / 8] ^= 1 << (bit % 8));
            frame
        };
        let frames: Vec<_> = batch.iter().map(spoil).collect();
        // One right checksum in 65,535 looks unfinished, and so covers nothing.
        prop_assume!(frames.iter().all(|frame| match protocol::ethernet(frame) {
            Packet::Udp(udp) => udp.checksum(udp.payload(&[]).unwrap()) != Checksum::Absent,
            _ => true,
        }));
        let mut rig = Rig::new(Shortage::Wait);
        let (_, mut reader) = rig.register(&ClopSpec::new(64, 1 << 14));
        let ports = PortMap::new([(VERIFIED, CHANNELS - 1)]);
        rig.engine.receive(|intake| frames.iter().for_each(|frame| _ = intake.frame(&ports, frame, &[])));
        rig.engine.end(Ending::Complete);

        let intact: Vec<_> = batch.iter().filter(|own| own.2.is_none()).map(|own| own.1.clone()).collect();
        let ledger = rig.ledger();
        let channel = &ledger.channels[usize::from(CHANNELS - 1)];
        prop_assert_eq!([channel.accepted, channel.bytes], [intact.len() as u64, intact.concat().len() as u64]);
        prop_assert_eq!(ledger.datagrams.dropped["bad_checksum"] as usize, batch.len() - intact.len());
        prop_assert_eq!(drain(&mut reader), intact);
    }

    #[test]
    fn a_mutated_frame_is_delivered_once_or_counted_once(
        ipv6: bool,
        changes in prop::collection::vec((0..70_usize, any::<u8>()), 0..4),
        length in 0..200_usize,
    ) {
        let mut frame = frame(ipv6, PLAIN, &[7; 40]);
        changes.into_iter().for_each(|(at, byte)| frame[at] = byte);
        frame.truncate(length);
        let (records, dropped) = receive(&[&frame]);
        prop_assert_eq!(records.len() as u64 + dropped.values().sum::<u64>(), 1);
    }

    #[test]
    fn a_built_frame_is_what_etherparse_would_make_of_it(ipv6: bool, payload: Vec<u8>, ports: (u16, u16)) {
        let [source, destination] = [(1, ports.0), (2, ports.1)].map(|(host, port)| {
            SocketAddr::new(if ipv6 { [host; 16].into() } else { [host; 4].into() }, port)
        });
        let mut built = Vec::new();
        Headers { source_mac: [2; 6], destination_mac: [4; 6], source, destination }.build(&payload, &mut built);

        let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
        let network = if ipv6 { link.ipv6([1; 16], [2; 16], 64) } else { link.ipv4([1; 4], [2; 4], 64) };
        let mut expected = Vec::new();
        network.udp(ports.0, ports.1).write(&mut expected, &payload).unwrap();
        prop_assert_eq!(built, expected);
    }
}
