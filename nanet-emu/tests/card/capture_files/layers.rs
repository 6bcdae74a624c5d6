//! Link headers, tags and tunnels.

use super::{replay, tshark};
use crate::packets::{ETHERNET, Format, ethernet, fragments, ipv4, ipv6, plain};
use crate::pcapng::PcapNg;
use crate::replay::Replayed;
use crate::wrappers::{self, GRE, Wrapped, erf, erspan, frame, gre, outer};

/// A file in which each frame has an interface of its own.
fn save(frames: &[Wrapped]) -> Vec<u8> {
    let mut file = PcapNg::default();
    file.section(&[]);
    for (interface, (_, link_type, frame)) in (0..).zip(frames) {
        file.interface(*link_type, &[]).packet(interface, interface.into(), frame, &[]);
    }
    file.0
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn every_wrapper_gives_the_datagram_that_tshark_finds_in_it() {
    let (mut frames, mut senders) = (Vec::new(), Vec::new());
    type Build = fn(u16, &[u8]) -> Vec<u8>;
    let versions: [(Build, _); 2] =
        [(ipv4, "10.0.0.1:1234"), (ipv6, "[fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd]:1234")];
    for (packet, sender) in versions {
        for index in 0..wrappers::all(&packet(7, b"")).len() {
            frames.push(wrappers::all(&packet(7, &[frames.len() as u8; 32])).swap_remove(index));
            senders.push(sender);
        }
    }
    let file = save(&frames);
    let Replayed { exit, data, records, .. } = replay(&file);
    let (ours, theirs) = (Vec::from_iter(data.chunks(32)), tshark("udp.payload", &file));
    for (index, (name, ..)) in frames.iter().enumerate() {
        assert_eq!(ours[index], [index as u8; 32], "{name}");
        assert_eq!(records[index]["sender"], senders[index], "{name}");
        theirs.iter().for_each(|theirs| assert_eq!(theirs[index], hex(ours[index]), "{name}"));
    }
    assert!(!exit.succeeded().stderr.contains("warning"));
}

#[test]
fn the_record_of_a_capture_card_and_old_numbers_for_raw_ip_are_read() {
    let packet = ipv4(7, b"data");
    for (link_type, frame) in [(197, erf(&plain(b"data"))), (12, packet.clone()), (14, packet)] {
        let file = Format { link_type, ..Format::PLAIN }.save(&[frame]);
        assert_eq!(replay(&file).data, b"data", "{link_type}");
        let Some(theirs) = tshark("udp.payload", &file) else { continue };
        assert_eq!(theirs, [hex(b"data")], "{link_type}");
    }
}

#[test]
fn fragments_of_a_tunnel_are_joined_and_then_those_inside_it() {
    let payload: Vec<u8> = (0..3000_u32).map(|index| (index % 251) as u8).collect();
    let mirrored = fragments(&ipv4(7, &payload), 1, 1480).into_iter().zip(10..);
    let frames: Vec<_> = mirrored
        .flat_map(|(inner, id)| fragments(&erspan(false, &ethernet(&[], &inner)), id, 1480))
        .map(|packet| ethernet(&[], &packet))
        .collect();
    let file = Format::PLAIN.save(&frames);
    let whole = replay(&file);
    assert!(frames.len() == 5 && whole.data == payload && whole.ledger.lost() == 0);

    let Replayed { data, ledger, .. } = replay(&Format::PLAIN.save(&frames[1..]));
    assert!(data.is_empty() && ledger.datagrams.dropped["incomplete"] > 0, "{ledger}");

    let Some(theirs) = tshark("udp.payload", &file) else { return };
    assert_eq!(theirs[4], hex(&payload));
}

#[test]
fn a_frame_that_the_mirroring_switch_has_cut_counts_as_truncated() {
    let cut = ethernet(&[], &erspan(true, &plain(&[1; 500])[..128]));
    let Replayed { data, ledger, .. } = replay(&Format::PLAIN.save(&[cut, plain(b"whole")]));
    assert_eq!((&data[..], ledger.datagrams.dropped["truncated"]), (&b"whole"[..], 1));
}

#[test]
fn a_udp_length_beyond_the_ip_packet_is_malformed_as_tshark_says() {
    let mut padded = [plain(b"data"), vec![0xee; 14]].concat();
    padded[39] += 4;
    let file = Format::PLAIN.save(&[padded, plain(b"good")]);
    let Replayed { data, ledger, .. } = replay(&file);
    assert_eq!((&data[..], ledger.datagrams.dropped["malformed"]), (&b"good"[..], 1));
    let Some(theirs) = tshark("udp.length.bad", &file) else { return };
    assert_eq!(Vec::from_iter(theirs.iter().map(String::is_empty)), [false, true]);
}

#[test]
fn what_is_not_understood_is_counted_by_kind_and_what_holds_no_udp_is_not() {
    let (packet, in_ethernet) = (ipv4(7, b"hidden"), |packet: Vec<u8>| ethernet(&[], &packet));
    let unreadable = [
        ("unknown_link_type", 147, packet.clone(), "link type 147"),
        ("unknown_ether_type", ETHERNET, frame([0x88, 0xe5], &packet), "EtherType 0x88e5"),
        ("unknown_ip_protocol", ETHERNET, in_ethernet(outer(50, &packet)), "IP protocol 50"),
        ("unknown_tunnel", ETHERNET, in_ethernet(outer(GRE, &[0, 1, 0x88, 0x0b])), "type 0x880b"),
        ("bad_header", ETHERNET, in_ethernet(gre(0, [8, 0], &[&packet[..9]])), "a bad header"),
    ];
    let mut frames = vec![
        ("ARP", ETHERNET, frame([8, 6], &[0; 28])),
        ("TCP", ETHERNET, in_ethernet(outer(6, &[0; 20]))),
        ("an ICMP error that quotes a datagram", ETHERNET, in_ethernet(outer(1, &packet))),
    ];
    for (count, (name, link_type, frame, _)) in (1..).zip(&unreadable) {
        frames.extend(vec![(*name, *link_type, frame.clone()); count]);
    }
    frames.push(("UDP", ETHERNET, plain(b"seen")));

    let Replayed { exit, data, ledger, .. } = replay(&save(&frames));
    assert_eq!((&data[..], ledger.upstream.values().sum()), (&b"seen"[..], 15_u64));
    for (count, (name, .., what)) in (1..).zip(unreadable) {
        assert_eq!(ledger.upstream[name], count, "{name}");
        let warning = format!("warning: {count} packets of 0 cannot be read");
        let warned =
            exit.stderr.lines().any(|line| line.contains(&warning) && line.ends_with(what));
        assert!(warned, "{name}: {}", exit.stderr);
    }
}
