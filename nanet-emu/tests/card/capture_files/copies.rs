//! Captures that show one packet at several places on its way through the host.

use super::{MILLISECOND, replay, tshark};
use crate::harness::{Bench, Place, ProcessExt, spawn};
use crate::packets::{ETHERNET, Format, ether_type, fragments, ipv4, ipv6, plain};
use crate::pcapng::{FLAGS, PcapNg};
use crate::replay::Replayed;

const IN: u8 = 0;
const OUT: u8 = 4;

fn cooked(interface: u8, direction: u8, packet: &[u8]) -> Vec<u8> {
    let header = [0, 0, 0, 0, 0, interface, 0, 1, direction, 6];
    [&ether_type(packet)[..], &header, &[2; 8], packet].concat()
}

const COOKED: Format = Format { link_type: 276, ..Format::PLAIN };

#[test]
fn a_capture_of_any_interface_gives_each_datagram_once() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    // Through a bridge, each frame passes the bridge itself and then its port.
    bench.far("ip link add bridge type bridge; ip address flush detector0");
    bench.far("ip link set detector0 master bridge; ip address add 198.18.0.2/24 dev bridge");
    bench.far("ip link set bridge up");
    let place = Place::new();
    let mut dumpcap = place.command("dumpcap -i any -y LINUX_SLL2 -c 12 -w any -f");
    let mut dumpcap = bench.on_detector(|| spawn(dumpcap.arg("ip proto 17")));
    dumpcap.await_log("File: ");
    // One was really sent twice, and one is three fragments.
    let payloads = [&b"one"[..], b"two", b"two", &[3; 4000]];
    let socket = bench.detector_socket();
    for payload in payloads {
        socket.send_to(payload, bench.target()).unwrap();
    }
    dumpcap.wait().succeeded();

    let file = place.read("any");
    let Replayed { exit, data, ledger, .. } = replay(&file);
    assert!(data == payloads.concat());
    assert_eq!((ledger.channels[0].copies, ledger.lost()), (6, 0));
    assert_eq!(ledger.upstream.values().sum::<u64>(), 0);
    assert!(format!("{exit:?}").contains("6 left out as copies"), "{exit:#?}");
    assert_eq!(tshark("frame.number", &file).unwrap().len(), 12);
}

#[test]
fn a_copy_is_the_same_packet_at_another_place_and_soon_after() {
    let (packet, other) = (ipv6(7, b"a"), ipv6(7, b"b"));
    let mut forwarded = packet.clone();
    forwarded[7] -= 1;
    for (sightings, expected) in [
        (&[(0, 1, IN, &packet), (1, 2, OUT, &forwarded)][..], "a"),
        (&[(0, 1, IN, &packet), (1, 1, IN, &other), (2, 2, IN, &packet), (3, 2, IN, &other)], "ab"),
        (
            &[(0, 1, IN, &packet), (1, 1, IN, &packet), (2, 2, IN, &packet), (3, 2, IN, &packet)],
            "aa",
        ),
        (&[(0, 1, IN, &packet), (1, 2, IN, &other)], "ab"),
        (&[(0, 1, OUT, &packet)], "a"),
        (&[(0, 1, IN, &packet), (101, 2, IN, &packet)], "aa"),
    ] {
        let frames =
            sightings.iter().map(|&(_, interface, way, packet)| cooked(interface, way, packet));
        let (times, frames) =
            (sightings.iter().map(|own| own.0 * MILLISECOND), Vec::from_iter(frames));
        let Replayed { data, ledger, .. } = replay(&COOKED.save_timed(times.zip(&frames)));
        assert_eq!(data, expected.as_bytes(), "{sightings:?}");
        assert_eq!(ledger.channels[0].copies as usize, sightings.len() - expected.len());
    }
}

#[test]
fn a_copy_that_the_host_has_fragmented_or_joined_is_a_copy() {
    for packet in [ipv4(7, &[1; 100]), ipv6(7, &[1; 100])] {
        let pieces = fragments(&packet, 0, 64).into_iter().map(|piece| cooked(1, IN, &piece));
        let mut frames = Vec::from_iter(pieces.chain([cooked(2, OUT, &packet)]));
        assert_eq!(replay(&COOKED.save(&frames)).data, [1; 100]);
        frames.reverse();
        assert_eq!(replay(&COOKED.save(&frames)).data, [1; 100]);
    }
}

#[test]
fn the_first_cooked_format_and_a_pcapngs_flags_tell_the_direction() {
    let old = |way| [&[0, way, 0, 1, 0, 6][..], &[2; 8], &[8, 0], &ipv4(7, b"x")].concat();
    let file = Format { link_type: 113, ..Format::PLAIN }.save(&[old(OUT), old(IN)]);
    assert_eq!(replay(&file).data, b"x");

    for (flags, expected) in [([1, 2], "x"), ([1, 1], "xx"), ([0, 0], "xx")] {
        let mut file = PcapNg::default();
        file.section(&[]).interface(ETHERNET, &[]);
        for flags in flags {
            file.packet(0, 0, &plain(b"x"), &[(FLAGS, &[flags, 0, 0, 0])]);
        }
        assert_eq!(replay(&file.0).data, expected.as_bytes(), "{flags:?}");
    }
}
