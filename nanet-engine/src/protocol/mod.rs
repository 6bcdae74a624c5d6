//! Finds the UDP datagram in a frame.
//!
//! The XDP program, `ebpf/bpf/steer.c`, must pick the same frames: those that come out here as
//! [`Packet::Udp`] with a declared port, and the fragments of such datagrams.

pub mod build;
mod checksum;
pub mod reassembly;

use std::net::{Ipv4Addr, SocketAddr};

pub use self::checksum::{Checksum, HeaderSum, is_valid_ipv4_header};
use crate::record::{Pieces, Sender};

pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;
const VLAN: u16 = 0x8100;
const SERVICE_VLAN: u16 = 0x88a8;
const MAX_VLAN_TAGS: usize = 2;

const MORE_FRAGMENTS: u16 = 0x2000;
const OFFSET: u16 = 0x1fff;

const HOP_BY_HOP: u8 = 0;
pub const UDP: u8 = 17;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;
const MAX_IPV6_EXTENSIONS: usize = 3;

const UDP_HEADER: usize = 8;

/// What a frame holds.
#[derive(Debug)]
pub enum Packet<'a> {
    Udp(Udp<'a>),
    Fragment(Fragment<'a>),
    /// A whole IP packet of another protocol, which may be a tunnel.
    Ip {
        protocol: u8,
        payload: &'a [u8],
    },
    /// Not IP.
    Other,
    /// The frame ends inside its headers.
    Short,
}

/// Both addresses of a packet. IPv4 ones are mapped, as `::ffff:a.b.c.d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Addresses {
    pub source: u128,
    pub destination: u128,
    /// Kept separately, because an IPv6 header may hold mapped addresses too.
    pub is_ipv4: bool,
}

/// A UDP header, and whatever follows it in the frame.
#[derive(Debug)]
pub struct Udp<'a> {
    addresses: Addresses,
    /// Empty for IPv6 and after reassembly.
    ipv4_header: &'a [u8],
    /// The length that the IP header gives to the UDP header and payload.
    ip_length: usize,
    header: &'a [u8; UDP_HEADER],
    rest: &'a [u8],
}

/// A piece of a fragmented IP packet.
#[derive(Debug)]
pub struct Fragment<'a> {
    pub addresses: Addresses,
    /// Empty for IPv6.
    pub ipv4_header: &'a [u8],
    pub protocol: u8,
    pub id: u32,
    pub offset: usize,
    pub is_last: bool,
    /// How many bytes the IP header promises. `data` has fewer if the packet was cut.
    pub length: usize,
    pub data: &'a [u8],
}

impl<'a> Udp<'a> {
    /// Reads `segment`, which starts with the UDP header.
    #[inline(always)]
    pub fn new(addresses: Addresses, segment: &'a [u8]) -> Option<Self> {
        let (header, rest) = segment.split_first_chunk()?;
        Some(Self { addresses, ipv4_header: &[], ip_length: segment.len(), header, rest })
    }

    /// The identification field of its IPv4 header, if it has that header.
    pub fn ipv4_id(&self) -> Option<u16> {
        self.ipv4_header.first_chunk::<6>().map(|header| word(header, 4))
    }

    #[inline(always)]
    pub fn sender(&self) -> Sender {
        Sender::from_parts(self.addresses.source.to_be_bytes(), word(self.header, 0))
    }

    #[inline(always)]
    pub fn destination_port(&self) -> u16 {
        word(self.header, 2)
    }

    /// The destination address and port, in the compact form of a [`Sender`].
    #[inline(always)]
    pub fn receiver(&self) -> Sender {
        Sender::from_parts(self.addresses.destination.to_be_bytes(), self.destination_port())
    }

    pub fn destination(&self) -> SocketAddr {
        self.receiver().into()
    }

    /// The payload, given the frame's further pieces, or `None` if the UDP length goes beyond the
    /// IP packet or the frame. It may fall short of either, since short frames are padded.
    #[inline(always)]
    pub fn payload(&self, tail: &'a [&'a [u8]]) -> Option<Pieces<'a>> {
        let length = usize::from(word(self.header, 4));
        if length > self.ip_length {
            return None;
        }
        Pieces::new(self.rest, tail, length.checked_sub(UDP_HEADER)?)
    }
}

/// A copy of a [`Udp`] that outlives its frame.
#[derive(Debug, Default)]
pub struct KeptUdp {
    addresses: Addresses,
    ipv4_header: Vec<u8>,
    ip_length: usize,
    header: [u8; UDP_HEADER],
    rest: Vec<u8>,
}

impl KeptUdp {
    pub fn keep(&mut self, udp: &Udp<'_>) {
        (self.addresses, self.ip_length, self.header) = (udp.addresses, udp.ip_length, *udp.header);
        udp.ipv4_header.clone_into(&mut self.ipv4_header);
        udp.rest.clone_into(&mut self.rest);
    }

    /// The bytes of heap that it holds.
    pub fn capacity(&self) -> usize {
        self.ipv4_header.capacity() + self.rest.capacity()
    }

    pub fn udp(&self) -> Udp<'_> {
        let Self { addresses, ipv4_header, ip_length, header, rest } = self;
        Udp { addresses: *addresses, ipv4_header, ip_length: *ip_length, header, rest }
    }
}

/// Parses an Ethernet frame.
#[inline(always)]
pub fn ethernet(frame: &[u8]) -> Packet<'_> {
    match frame.split_first_chunk::<14>() {
        Some((header, rest)) => network(word(header, 12), rest),
        None => Packet::Short,
    }
}

/// A datagram whose lengths have been checked.
pub struct Datagram<'a> {
    pub sender: Sender,
    pub destination: Sender,
    pub payload: &'a [u8],
    addresses: &'a [u8; 8],
    header: &'a [u8; UDP_HEADER],
}

impl Datagram<'_> {
    /// `None` if its checksum is [absent](Checksum::Absent).
    #[inline(always)]
    pub fn header_sum(&self) -> Option<HeaderSum> {
        if word(self.header, 6) == 0 { None } else { HeaderSum::new(self.addresses, self.header) }
    }
}

/// The datagram of the usual frame: untagged, whole and well formed, with an intact IPv4 header
/// that has no options. It is what [`ethernet`] finds, in fewer steps.
#[inline(always)]
pub fn plain_udp(frame: &[u8]) -> Option<Datagram<'_>> {
    const IP: usize = 14;
    const PORTS: usize = IP + 20;
    /// The EtherType, the version and the header's length.
    const KIND: ([u8; 4], [u8; 4]) = ([0xff, 0xff, 0xff, 0], [8, 0, 0x45, 0]);
    /// The offset and its flag, and the protocol.
    const WHOLE_UDP: ([u8; 4], [u8; 4]) = ([0x3f, 0xff, 0, 0xff], [0, 0, 0, UDP]);

    let (headers, rest) = frame.split_first_chunk::<{ PORTS + UDP_HEADER }>()?;
    let quad = |at: usize| [headers[at], headers[at + 1], headers[at + 2], headers[at + 3]];
    let holds = |at, (mask, bits)| {
        u32::from_ne_bytes(quad(at)) & u32::from_ne_bytes(mask) == u32::from_ne_bytes(bits)
    };
    let length = usize::from(word(headers, PORTS + 4));
    if !holds(IP - 2, KIND)
        || !holds(IP + 6, WHOLE_UDP)
        || length + (PORTS - IP) != usize::from(word(headers, IP + 2))
        || !is_valid_ipv4_header(&headers[IP..PORTS])
    {
        return None;
    }
    let end = |address, port| {
        Sender::from_parts(
            Ipv4Addr::from(quad(address)).to_ipv6_mapped().octets(),
            word(headers, port),
        )
    };
    Some(Datagram {
        sender: end(IP + 12, PORTS),
        destination: end(IP + 16, PORTS + 2),
        payload: rest.get(..length.wrapping_sub(UDP_HEADER))?,
        addresses: headers[IP + 12..].first_chunk()?,
        header: headers.last_chunk()?,
    })
}

/// Parses what follows an EtherType.
#[inline(always)]
pub fn network(mut ether_type: u16, mut bytes: &[u8]) -> Packet<'_> {
    for _ in 0..MAX_VLAN_TAGS {
        if ether_type != VLAN && ether_type != SERVICE_VLAN {
            break;
        }
        let Some((tag, rest)) = bytes.split_first_chunk::<4>() else { return Packet::Short };
        (ether_type, bytes) = (word(tag, 2), rest);
    }
    let packet = match ether_type {
        IPV4 => ipv4(bytes),
        IPV6 => ipv6(bytes),
        _ => Some(Packet::Other),
    };
    packet.unwrap_or(Packet::Short)
}

#[inline(always)]
fn ipv4(packet: &[u8]) -> Option<Packet<'_>> {
    let header = packet.first_chunk::<20>()?;
    let header_length = usize::from(header[0] & 0x0f) * 4;
    if header[0] >> 4 != 4 || header_length < header.len() {
        return Some(Packet::Other);
    }
    let addresses = ipv4_addresses(header);
    let (ipv4_header, rest) = packet.split_at_checked(header_length)?;
    let (fragmenting, protocol) = (word(header, 6), header[9]);
    if fragmenting & (MORE_FRAGMENTS | OFFSET) == 0 {
        let ip_length = payload_length(word(header, 2), header_length);
        return Some(match protocol {
            UDP => Packet::Udp(Udp { ipv4_header, ip_length, ..Udp::new(addresses, rest)? }),
            _ => Packet::Ip { protocol, payload: rest.get(..ip_length).unwrap_or(rest) },
        });
    }
    let length = usize::from(word(header, 2)).saturating_sub(header_length);
    Some(Packet::Fragment(Fragment {
        addresses,
        ipv4_header,
        protocol,
        id: word(header, 4).into(),
        offset: usize::from(fragmenting & OFFSET) * 8,
        is_last: fragmenting & MORE_FRAGMENTS == 0,
        length,
        data: rest.get(..length).unwrap_or(rest),
    }))
}

#[inline(always)]
fn ipv4_addresses(header: &[u8; 20]) -> Addresses {
    const MAPPED: u128 = 0xffff << 32;
    let address = |at: usize| {
        let octets = [header[at], header[at + 1], header[at + 2], header[at + 3]];
        MAPPED | u128::from(u32::from_be_bytes(octets))
    };
    Addresses { source: address(12), destination: address(16), is_ipv4: true }
}

#[inline(always)]
fn ipv6(packet: &[u8]) -> Option<Packet<'_>> {
    let (header, mut rest) = packet.split_first_chunk::<40>()?;
    if header[0] >> 4 != 6 {
        return Some(Packet::Other);
    }
    let addresses = Addresses {
        source: u128::from_be_bytes(*header[8..].first_chunk()?),
        destination: u128::from_be_bytes(*header.last_chunk()?),
        is_ipv4: false,
    };
    let mut next = header[6];
    for _ in 0..MAX_IPV6_EXTENSIONS {
        if !matches!(next, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            break;
        }
        let &[following, length] = rest.first_chunk()?;
        (next, rest) = (following, rest.get((usize::from(length) + 1) * 8..)?);
    }
    let ip_length = payload_length(word(header, 4), packet.len() - header.len() - rest.len());
    match next {
        UDP => Some(Packet::Udp(Udp { ip_length, ..Udp::new(addresses, rest)? })),
        FRAGMENT => {
            let (fragmenting, rest) = rest.split_first_chunk::<8>()?;
            let extensions = packet.len() - header.len() - rest.len();
            let length = usize::from(word(header, 4)).saturating_sub(extensions);
            Some(Packet::Fragment(Fragment {
                addresses,
                ipv4_header: &[],
                protocol: fragmenting[0],
                id: u32::from_be_bytes(*fragmenting.last_chunk()?),
                offset: usize::from(word(fragmenting, 2) & !7),
                is_last: fragmenting[3] & 1 == 0,
                length,
                data: rest.get(..length).unwrap_or(rest),
            }))
        }
        protocol => Some(Packet::Ip { protocol, payload: rest.get(..ip_length).unwrap_or(rest) }),
    }
}

/// What an IP header's length leaves after `headers`. A length of zero sets no bound: a host
/// that leaves segmentation to its NIC may not have filled it in when the packet is captured.
#[inline(always)]
fn payload_length(stated: u16, headers: usize) -> usize {
    if stated == 0 { usize::MAX } else { usize::from(stated).saturating_sub(headers) }
}

#[inline(always)]
fn word<const N: usize>(header: &[u8; N], at: usize) -> u16 {
    u16::from_be_bytes([header[at], header[at + 1]])
}
