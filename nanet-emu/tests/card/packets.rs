//! Frames and capture files, made by hand.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use etherparse::{Ipv4Header, PacketBuilder};

pub const ETHERNET: u32 = 1;

/// A datagram as an IP packet, with right checksums.
pub fn udp(from: impl Into<SocketAddr>, to: impl Into<SocketAddr>, payload: &[u8]) -> Vec<u8> {
    let (from, to, mut packet) = (from.into(), to.into(), Vec::new());
    let headers = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 9),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 9),
        _ => panic!("{from} cannot send to {to}"),
    };
    headers.udp(from.port(), to.port()).write(&mut packet, payload).unwrap();
    packet
}

pub fn ipv4(port: u16, payload: &[u8]) -> Vec<u8> {
    udp(([10, 0, 0, 1], 1234), ([10, 0, 0, 2], port), payload)
}

pub fn ipv6(port: u16, payload: &[u8]) -> Vec<u8> {
    udp(([0xfd_u8; 16], 1234), ([0xfc_u8; 16], port), payload)
}

/// The same IPv4 packet, with no-operation options.
pub fn with_options(packet: &[u8], words: u8) -> Vec<u8> {
    let mut packet = [&packet[..20], &vec![1; 4 * usize::from(words)], &packet[20..]].concat();
    packet[0] += words;
    let length = packet.len() as u16;
    packet[2..4].copy_from_slice(&length.to_be_bytes());
    with_header_checksum(packet)
}

fn with_header_checksum(mut packet: Vec<u8>) -> Vec<u8> {
    let checksum = Ipv4Header::from_slice(&packet).unwrap().0.calc_header_checksum();
    packet[10..12].copy_from_slice(&checksum.to_be_bytes());
    packet
}

/// The same IPv6 packet, with one more extension header, given without its first byte.
pub fn with_extension(packet: &[u8], kind: u8, rest: &[u8]) -> Vec<u8> {
    let mut packet = [&packet[..40], &packet[6..7], rest, &packet[40..]].concat();
    packet[6] = kind;
    let length = packet.len() as u16 - 40;
    packet[4..6].copy_from_slice(&length.to_be_bytes());
    packet
}

/// An IP packet of either version, in fragments of `size` bytes.
pub fn fragments(packet: &[u8], id: u16, size: usize) -> Vec<Vec<u8>> {
    let (header, body) = packet.split_at(if packet[0] >> 4 == 4 { 20 } else { 40 });
    let fragment = |(index, chunk): (usize, &[u8])| {
        let (offset, more) = ((index * size) as u16, u16::from((index + 1) * size < body.len()));
        let mut fragment = [header, chunk].concat();
        if header.len() == 40 {
            let rest =
                [&[0][..], &(offset | more).to_be_bytes(), &u32::from(id).to_be_bytes()].concat();
            return with_extension(&fragment, 44, &rest);
        }
        let fields = [fragment.len() as u16, id, more << 13 | offset >> 3];
        fragment[2..8].copy_from_slice(&fields.map(u16::to_be_bytes).concat());
        with_header_checksum(fragment)
    };
    body.chunks(size).enumerate().map(fragment).collect()
}

/// The same IPv4 packet between other hosts, with a header checksum that the kernel accepts.
pub fn readdressed(packet: &[u8], source: Ipv4Addr, destination: Ipv4Addr) -> Vec<u8> {
    let (mut header, body) = Ipv4Header::from_slice(packet).unwrap();
    (header.source, header.destination) = (source.octets(), destination.octets());
    header.header_checksum = header.calc_header_checksum();
    [&header.to_bytes(), body].concat()
}

pub fn ether_type(packet: &[u8]) -> [u8; 2] {
    if packet[0] >> 4 == 6 { [0x86, 0xdd] } else { [0x08, 0x00] }
}

/// An IP packet in a frame for a foreign MAC address, under VLAN tags of these types.
pub fn ethernet(tags: &[u16], packet: &[u8]) -> Vec<u8> {
    let tags: Vec<u8> =
        tags.iter().flat_map(|kind| [*kind, 5]).flat_map(u16::to_be_bytes).collect();
    [&[2; 12][..], &tags, &ether_type(packet), packet].concat()
}

/// A frame for port 7.
pub fn plain(payload: &[u8]) -> Vec<u8> {
    ethernet(&[], &ipv4(7, payload))
}

/// A capture of such frames, a millisecond apart.
pub fn capture_of(payloads: &[&[u8]]) -> Vec<u8> {
    Format::PLAIN.save(&Vec::from_iter(payloads.iter().copied().map(plain)))
}

/// How a capture is saved.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub next_generation: bool,
    pub big_endian: bool,
    pub nanoseconds: bool,
    pub link_type: u32,
    pub snap_length: usize,
}

impl Format {
    pub const PLAIN: Self = Self {
        next_generation: false,
        big_endian: false,
        nanoseconds: false,
        link_type: ETHERNET,
        snap_length: 1 << 18,
    };

    /// A file of these frames, a millisecond apart from 1000 s on.
    pub fn save(self, frames: &[Vec<u8>]) -> Vec<u8> {
        self.save_timed((0..).map(|index| 1_000_000_000_000 + index * 1_000_000).zip(frames))
    }

    pub fn save_timed<'a>(self, frames: impl IntoIterator<Item = (u64, &'a Vec<u8>)>) -> Vec<u8> {
        let words = |words: &[u32]| -> Vec<u8> {
            words
                .iter()
                .flat_map(|w| if self.big_endian { w.to_be_bytes() } else { w.to_le_bytes() })
                .collect()
        };
        let halves = |first: u32, second: u32| {
            if self.big_endian { first << 16 | second } else { second << 16 | first }
        };
        let block = |kind: u32, mut body: Vec<u8>| {
            body.resize(body.len().next_multiple_of(4), 0);
            let length = body.len() as u32 + 12;
            [words(&[kind, length]), body, words(&[length])].concat()
        };
        let (snap, tick) = (self.snap_length as u32, if self.nanoseconds { 1 } else { 1000 });

        let mut file = if self.next_generation {
            let mut interface = words(&[halves(self.link_type, 0), snap]);
            if self.nanoseconds {
                interface.extend([words(&[halves(9, 1)]), vec![9, 0, 0, 0], words(&[0])].concat());
            }
            [block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, halves(1, 0), !0, !0])), block(1, interface)]
                .concat()
        } else {
            let magic = if self.nanoseconds { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
            words(&[magic, halves(2, 4), 0, 0, snap, self.link_type])
        };
        for (time, frame) in frames {
            let kept = &frame[..frame.len().min(self.snap_length)];
            let lengths = [words(&[kept.len() as u32, frame.len() as u32]), kept.into()].concat();
            let stamp = match self.next_generation {
                true => words(&[0, ((time / tick) >> 32) as u32, (time / tick) as u32]),
                false => {
                    words(&[time / 1_000_000_000, time % 1_000_000_000 / tick].map(|n| n as u32))
                }
            };
            let packet = [stamp, lengths].concat();
            file.extend(if self.next_generation { block(6, packet) } else { packet });
        }
        file
    }
}
