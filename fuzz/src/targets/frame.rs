//! An Ethernet frame, with etherparse as the oracle.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    EtherType, Ipv6ExtensionSlice, LaxSlicedPacket, NetSlice, SlicedPacket, TransportSlice,
    UdpSlice,
};
use fastrand::Rng;
use nanet_engine::protocol::build::Headers;
use nanet_engine::protocol::{self, Checksum, Fragment, Packet, UDP, Udp};

use crate::input::noise;
use crate::packets;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let (payload, is_ipv6) = (noise(rng, 60), rng.bool());
    let mut packet = if is_ipv6 { packets::ipv6(7, &payload) } else { packets::ipv4(7, &payload) };
    if rng.u8(..4) == 0 {
        packet = rng.choice(packets::fragments(&packet, 1, 16)).unwrap();
    }
    for _ in 0..rng.u8(..3) {
        packet = match is_ipv6 {
            true => packets::with_extension(&packet, rng.choice([43, 60]).unwrap(), &[0; 7]),
            false => packets::with_options(&packet, 1),
        };
    }
    packets::ethernet(&[0x88a8, 0x8100][rng.usize(..=2)..], &packet)
}

pub fn check(frame: &[u8]) {
    let ours = protocol::ethernet(frame);
    if let Some(plain) = protocol::plain_udp(frame) {
        let Packet::Udp(udp) = &ours else { panic!("only the short cut finds a datagram") };
        assert_eq!((plain.sender, plain.destination), (udp.sender(), udp.receiver()));
        assert_eq!(Some(plain.payload), udp.payload(&[]).and_then(|payload| payload.whole()));
    }
    if let Packet::Udp(udp) = &ours {
        let lenient = LaxSlicedPacket::from_ethernet(frame).unwrap();
        assert!(lenient.net.is_some(), "a datagram where there is no IP");
        assert!(matches!(lenient.transport, None | Some(TransportSlice::Udp(_))));
        // It keeps within the IP length, so a longer payload of ours would have gone beyond that.
        if let (Some(TransportSlice::Udp(theirs)), Some(ours)) =
            (lenient.transport, udp.payload(&[]))
        {
            assert_eq!(ours.whole(), Some(theirs.payload()));
        }
        check_pieces(frame, udp);
        check_rebuilt(udp);
    }
    let Ok(theirs) = SlicedPacket::from_ethernet(frame) else { return };
    let Some(net) = theirs.net.as_ref().filter(|_| is_within_our_limits(frame, &theirs)) else {
        return;
    };
    let carried = net.ip_payload_ref();
    let is_udp_fragment = carried.is_some_and(|ip| ip.fragmented && ip.ip_number.0 == UDP);
    match (&ours, &theirs.transport) {
        (Packet::Udp(ours), Some(TransportSlice::Udp(theirs))) => check_udp(ours, net, theirs),
        (Packet::Fragment(ours), _) if ours.protocol == UDP => check_fragment(ours, net),
        // They follow extensions that we do not, such as one after a fragment header.
        (Packet::Fragment(_), _) => {}
        (Packet::Udp(_), _) | (_, Some(TransportSlice::Udp(_))) => panic!("{ours:?}\n{theirs:?}"),
        (&Packet::Ip { protocol, payload }, _) => {
            assert_eq!(Some((protocol, payload)), carried.map(|ip| (ip.ip_number.0, ip.payload)));
        }
        (Packet::Other | Packet::Short, _) => assert!(!is_udp_fragment, "{ours:?}\n{theirs:?}"),
    }
}

/// At most two standard VLAN tags and three IPv6 extensions, no IPsec, and a fragment header last.
fn is_within_our_limits(frame: &[u8], packet: &SlicedPacket<'_>) -> bool {
    let tags = [EtherType::VLAN_TAGGED_FRAME, EtherType::PROVIDER_BRIDGING];
    let is_tag = |at: usize| tags.contains(&u16::from_be_bytes([frame[at], frame[at + 1]]).into());
    let link =
        packet.link_exts.len() <= 2 && (0..packet.link_exts.len()).all(|n| is_tag(12 + 4 * n));
    link && match &packet.net {
        Some(NetSlice::Ipv4(ip)) => ip.extensions().is_empty(),
        Some(NetSlice::Ipv6(ip)) => {
            use Ipv6ExtensionSlice::{Authentication, Fragment};
            let mut extensions: Vec<_> = ip.extensions().clone().into_iter().collect();
            extensions.pop_if(|last| matches!(last, Fragment(_)));
            // A length of zero means a jumbogram, which no Ethernet carries.
            ip.header().payload_length() > 0
                && extensions.len() <= 3
                && !extensions.iter().any(|own| matches!(own, Fragment(_) | Authentication(_)))
        }
        _ => true,
    }
}

fn check_udp(ours: &Udp<'_>, net: &NetSlice<'_>, theirs: &UdpSlice<'_>) {
    let (header, payload) = (theirs.to_header(), theirs.payload());
    let (source, destination, checksums_hold): (IpAddr, IpAddr, _) = match net {
        NetSlice::Ipv4(ip) => {
            let (sum, ip) = (header.checksum, ip.header());
            let expected = header.calc_checksum_ipv4_raw(ip.source(), ip.destination(), payload);
            let ip_holds = etherparse::checksum::Sum16BitWords::new().add_slice(ip.slice());
            let holds = (ip_holds.ones_complement() == 0 || ip.header_checksum() == 0)
                && (sum == 0 || Ok(sum) == expected);
            (ip.source_addr().into(), ip.destination_addr().into(), holds)
        }
        NetSlice::Ipv6(ip) => {
            let (sum, ip) = (header.checksum, ip.header());
            let expected = header.calc_checksum_ipv6_raw(ip.source(), ip.destination(), payload);
            (ip.source_addr().into(), ip.destination_addr().into(), Ok(sum) == expected)
        }
        NetSlice::Arp(_) => unreachable!(),
    };
    assert_eq!(ours.sender(), SocketAddr::new(source, header.source_port).into());
    assert_eq!(ours.receiver(), SocketAddr::new(destination, header.destination_port).into());
    match ours.payload(&[]) {
        Some(found) => {
            assert_eq!(found.whole(), Some(payload));
            // etherparse knows nothing of the checksums that offload leaves unfinished.
            let is_unfinished = header.checksum != 0 && ours.checksum(found) == Checksum::Absent;
            assert!(is_unfinished || ours.has_valid_checksums(found) == checksums_hold);
        }
        None => assert_eq!(header.length, 0),
    }
}

fn check_fragment(ours: &Fragment<'_>, net: &NetSlice<'_>) {
    let (id, offset, more) = match net {
        NetSlice::Ipv4(ip) => {
            let ip = ip.header();
            (ip.identification().into(), ip.fragments_offset(), ip.more_fragments())
        }
        NetSlice::Ipv6(ip) => match ip.extensions().clone().into_iter().last() {
            Some(Ipv6ExtensionSlice::Fragment(header)) => {
                (header.identification(), header.fragment_offset(), header.more_fragments())
            }
            // Our header lies beyond the packet's stated length.
            _ => return assert_eq!(ours.length, 0),
        },
        NetSlice::Arp(_) => unreachable!(),
    };
    assert_eq!((ours.id, ours.offset, ours.is_last), (id, offset.byte_offset().into(), !more));
    assert_eq!(ours.data, net.ip_payload_ref().unwrap().payload);
    assert_eq!(ours.length, ours.data.len());
}

/// Where a frame is divided changes nothing. The MAC address, which nobody reads, says where.
fn check_pieces(frame: &[u8], whole: &Udp<'_>) {
    let (head, rest) = frame.split_at(frame.len().saturating_sub(frame[0].into()));
    let Packet::Udp(divided) = protocol::ethernet(head) else { return };
    let tail: Vec<_> = rest.chunks(usize::from(frame[1]) + 1).collect();
    let read = |udp: &Udp<'_>, tail| {
        let payload = udp.payload(tail)?;
        Some((payload.iter().collect::<Vec<_>>().concat(), udp.has_valid_checksums(payload)))
    };
    assert_eq!(read(&divided, &tail), read(whole, &[]));
}

/// What we build of a datagram reads back the same, with right checksums.
fn check_rebuilt(udp: &Udp<'_>) {
    let Some(payload) = udp.payload(&[]).and_then(|payload| payload.whole()) else { return };
    let (source, destination, mut frame) = (udp.sender().into(), udp.destination(), Vec::new());
    Headers { source_mac: [2; 6], destination_mac: [4; 6], source, destination }
        .build(payload, &mut frame);
    let Packet::Udp(again) = protocol::ethernet(&frame) else { panic!("unreadable") };
    assert_eq!((again.sender(), again.receiver()), (udp.sender(), udp.receiver()));
    assert_eq!(again.payload(&[]).unwrap().whole(), Some(payload));
    assert!(again.has_valid_checksums(payload.into()));
}
