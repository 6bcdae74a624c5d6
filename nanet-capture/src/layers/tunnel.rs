//! Tags, labels and tunnels: what may lie between a link header and the datagram's own IP header.

use nanet_engine::counters::Unreadable;

use super::link::PPP;
use super::{ETHERNET, Layer, Skip, Step, Unwrapper, ether_type_at, skip, split};

const MPLS: u16 = 0x8847;
const ERSPAN: u16 = 0x88be;
const ERSPAN_3: u16 = 0x22eb;
const GRE: u8 = 47;

/// Reads what follows an EtherType other than IP's.
pub fn tag(ether_type: u16, bytes: &[u8]) -> Step<'_> {
    const SNAP: [u8; 6] = [0xaa, 0xaa, 3, 0, 0, 0];
    /// ARP, wake-on-LAN, RARP, pause frames, LACP, PPPoE discovery, 802.1X, LLDP, PTP, CFM and loop
    /// detection.
    const NOT_IP: [u16; 11] =
        [0x0806, 0x0842, 0x8035, 0x8808, 0x8809, 0x8863, 0x888e, 0x88cc, 0x88f7, 0x8902, 0x9000];

    match ether_type {
        // VLAN tags: 802.1Q, 802.1ad, and the outer tag that came before 802.1ad.
        0x8100 | 0x88a8 | 0x9100 => ether_type_at(2, bytes),
        // Cisco's VN-Tag.
        0x8926 => ether_type_at(4, bytes),
        // The I-tag of 802.1ah, MAC in MAC.
        0x88e7 => Ok((ETHERNET, skip(4, bytes)?)),
        // Transparent Ethernet bridging, in GRE.
        0x6558 => Ok((ETHERNET, bytes)),
        // A PPPoE session.
        0x8864 => Ok((Layer::Link(PPP), skip(6, bytes)?)),
        MPLS | 0x8848 => mpls(bytes),
        // An 802.3 length, after which only SNAP carries IP.
        ..=1500 if bytes.starts_with(&SNAP) => ether_type_at(SNAP.len(), bytes),
        _ if ether_type <= 1500 || NOT_IP.contains(&ether_type) => Err(Skip::NotUdp),
        _ => Err(Skip::Unreadable(Unreadable::UnknownEtherType, ether_type.into())),
    }
}

/// A label stack does not say what it carries, so the first four bits after it must.
fn mpls(mut bytes: &[u8]) -> Step<'_> {
    loop {
        let (label, rest) = split::<4>(bytes)?;
        bytes = rest;
        if label[2] & 1 == 1 {
            break;
        }
    }
    match bytes.first().ok_or(Skip::Short)? >> 4 {
        4 | 6 => Ok((Layer::Ip, bytes)),
        // The control word of an Ethernet pseudowire.
        0 => Ok((ETHERNET, skip(4, bytes)?)),
        _ => Err(unknown(MPLS)),
    }
}

/// What follows the IP header of a protocol other than UDP, if that is a tunnel.
pub fn of(protocol: u8) -> Result<Layer, Skip> {
    match protocol {
        GRE => Ok(Layer::Gre),
        4 | 41 => Ok(Layer::Ip),
        137 => Ok(Layer::EtherType(MPLS)),
        // ICMP, IGMP, TCP, ICMPv6, no next header, OSPF, PIM, VRRP and SCTP.
        1 | 2 | 6 | 58 | 59 | 89 | 103 | 112 | 132 => Err(Skip::NotUdp),
        _ => Err(Skip::Unreadable(Unreadable::UnknownIpProtocol, protocol.into())),
    }
}

impl Unwrapper {
    /// GRE, with the optional fields of RFC 1701.
    pub(super) fn gre<'a>(&mut self, bytes: &'a [u8]) -> Step<'a> {
        const CHECKSUM: u8 = 0x80;
        const ROUTING: u8 = 0x40;
        const KEY: u8 = 0x20;
        const SEQUENCE: u8 = 0x10;

        let (&[flags, version, high, low], rest) = split(bytes)?;
        let ether_type = u16::from_be_bytes([high, low]);
        if version & 7 != 0 {
            return Err(unknown(ether_type));
        }
        let fields = [CHECKSUM | ROUTING, KEY, SEQUENCE].iter().filter(|&flag| flags & flag != 0);
        let mut rest = skip(4 * fields.count(), rest)?;
        let mut has_route = flags & ROUTING != 0;
        while has_route {
            let (&[.., length], route) = split::<4>(rest)?;
            (has_route, rest) = (length != 0, skip(length.into(), route)?);
        }
        match ether_type {
            // Type I has no header, and is known by its lack of a sequence number.
            ERSPAN if flags & SEQUENCE == 0 => Ok((ETHERNET, rest)),
            ERSPAN | ERSPAN_3 => self.erspan(ether_type, rest),
            _ => Ok((Layer::EtherType(ether_type), rest)),
        }
    }

    /// ERSPAN of type II or III, whose versions are 1 and 2.
    fn erspan<'a>(&mut self, ether_type: u16, bytes: &'a [u8]) -> Step<'a> {
        const TRUNCATED: u8 = 0x04;

        let (header, rest) = split::<8>(bytes)?;
        self.is_cut |= header[2] & TRUNCATED != 0;
        match header[0] >> 4 {
            1 => Ok((ETHERNET, rest)),
            2 => {
                let (&[_, _, frame_type, options], rest) = split(rest)?;
                // A header of the switch's own may follow.
                let rest = skip(8 * usize::from(options & 1), rest)?;
                match frame_type >> 2 & 0x1f {
                    0 => Ok((ETHERNET, rest)),
                    2 => Ok((Layer::Ip, rest)),
                    _ => Err(unknown(ether_type)),
                }
            }
            _ => Err(unknown(ether_type)),
        }
    }
}

fn unknown(ether_type: u16) -> Skip {
    Skip::Unreadable(Unreadable::UnknownTunnel, ether_type.into())
}
