//! Random, mutated and broken frames, and a packet socket that sends them on a private wire.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use clop::Ring;
use nanet_engine::protocol::{self, Packet};
use nanet_testbed::network::Wire;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};

use super::{Stream, ring_for_bursts};
use crate::harness::{Bench, Card, take};
use crate::packets::{
    ethernet, fragments, ipv4, ipv6, readdressed, udp, with_extension, with_options,
};

/// A packet socket on the detector's end.
pub struct RawWire {
    socket: OwnedFd,
    wire: Wire,
    card_mac: [u8; 6],
    mtu: usize,
}

impl RawWire {
    pub fn open(Bench { lab, wire }: &Bench) -> Self {
        let open = || {
            let address = nix::ifaddrs::getifaddrs()?
                .filter(|entry| entry.interface_name == wire.detector.interface)
                .find_map(|entry| entry.address?.as_link_addr().copied());
            let raw =
                socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
            socket::bind(raw.as_raw_fd(), &address.unwrap()).map(|()| raw)
        };
        let socket = lab.detector.run(open).unwrap().unwrap();
        // Only `datagram` needs the card's end, which a test may have taken away.
        let card = wire.card.query(&lab.card).unwrap_or_default();
        Self { socket, wire: wire.clone(), card_mac: card.mac, mtu: card.mtu as usize }
    }

    pub fn send(&self, frame: &[u8]) {
        socket::send(self.socket.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
    }

    pub fn send_all(&self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|frame| self.send(frame));
    }

    /// Sends an IPv4 packet on to the card's address, without a UDP checksum. Its MAC address is
    /// foreign, so only the XDP program can take it.
    pub fn send_past_the_kernel(&self, packet: &[u8]) {
        let mut packet = readdressed(packet, [10, 0, 0, 1].into(), self.wire.card.ipv4);
        packet[26..28].fill(0);
        self.send(&ethernet(&[], &packet));
    }

    /// The frames of a datagram from the detector to the card's MAC address, with right checksums.
    pub fn datagram(&self, to: IpAddr, port: u16, id: u16, payload: &[u8]) -> Vec<Vec<u8>> {
        let end = &self.wire.detector;
        let from = if to.is_ipv4() { IpAddr::from(end.ipv4) } else { end.ipv6.into() };
        let packet = udp((from, 1234), (to, port), payload);
        let packets = match packet.len() <= self.mtu {
            true => vec![packet],
            false => fragments(&packet, id, (self.mtu - 48) / 8 * 8),
        };
        packets.iter().map(|own| [&self.card_mac, &ethernet(&[], own)[6..]].concat()).collect()
    }
}

/// Good datagrams among bad frames, for a channel that takes any address and any checksum.
pub struct BadWire {
    pub good: Stream,
    /// Receives the bad frames that the card accepts.
    pub rest: Ring,
    pub raw: RawWire,
    pub bad: BadFrames,
    /// How many bad frames the card must deliver, count as malformed, and leave to the kernel.
    pub accepted: u64,
    pub malformed: u64,
    pub passed_on: u64,
    /// In those of the first two kinds.
    pub bad_bytes: usize,
}

impl BadWire {
    pub fn open(card: &Card, channel: u16, bench: &Bench, port: u16, seed: u64) -> Self {
        let good = Stream::open(card, channel, bench, port);
        let rest = card.register(ring_for_bursts(channel));
        let (raw, bad) = (RawWire::open(bench), BadFrames::new(bench, port, seed));
        Self { good, rest, raw, bad, accepted: 0, malformed: 0, passed_on: 0, bad_bytes: 0 }
    }

    /// Sends few enough frames to fit the card's memory, however late it reads them, and verifies
    /// what comes of them. It calls `between` twelve times.
    pub fn round(&mut self, mut between: impl FnMut(&mut Self)) {
        let mut expected = Vec::new();
        for turn in 1..=60 {
            let frame = self.bad.any();
            self.raw.send(&frame);
            match protocol::ethernet(&frame) {
                Packet::Udp(udp) if udp.destination_port() == self.bad.port => {
                    self.bad_bytes += frame.len();
                    match udp.payload(&[]) {
                        Some(payload) => expected.push(payload.whole().unwrap().to_vec()),
                        None => self.malformed += 1,
                    }
                }
                _ => self.passed_on += 1,
            }
            if turn % 5 == 0 {
                between(self);
            }
        }
        self.good.collect();
        assert!(take(&mut self.rest, expected.len()) == expected, "a mutant came out changed");
        self.accepted += expected.len() as u64;
    }
}

/// A seeded source of bad frames. None can reach a socket, or pass for the detector's datagram.
pub struct BadFrames {
    random: fastrand::Rng,
    wire: Wire,
    card_mac: [u8; 6],
    mtu: usize,
    port: u16,
    next_id: u16,
}

impl BadFrames {
    /// Frames up to the wire's present MTU, most of them more or less for `port`.
    pub fn new(Bench { lab, wire }: &Bench, port: u16, seed: u64) -> Self {
        let (card, random) = (wire.card.query(&lab.card).unwrap(), fastrand::Rng::with_seed(seed));
        let (card_mac, mtu) = (card.mac, card.mtu as usize);
        Self { random, wire: wire.clone(), card_mac, mtu, port, next_id: 0 }
    }

    /// Anything but a fragment, whose fate depends on other frames.
    pub fn any(&mut self) -> Vec<u8> {
        let frame = if self.random.u8(..8) == 0 { self.noise() } else { self.mutant() };
        if matches!(protocol::ethernet(&frame), Packet::Fragment(_)) { self.any() } else { frame }
    }

    /// The fragments of a datagram under one of a few ids, some with their headers changed.
    pub fn mutated_fragments(&mut self) -> Vec<Vec<u8>> {
        let payload = self.bytes(3000);
        let packet = if self.random.bool() { ipv4 } else { ipv6 }(self.port, &payload);
        let pieces = fragments(&packet, self.random.u16(..3), 8 * self.random.usize(4..150));
        let mutate = |piece: &Vec<u8>| match self.random.u8(..4) {
            0 => self.mutate(ethernet(&[], piece)),
            _ => ethernet(&[], piece),
        };
        pieces.iter().map(mutate).collect()
    }

    /// Random bytes, often with an EtherType that the XDP program parses further.
    fn noise(&mut self) -> Vec<u8> {
        let any = self.random.u16(..);
        let kind = self.random.choice([0x0800, 0x86dd, 0x8100, any]).unwrap();
        [&[2; 12][..], &kind.to_be_bytes(), &self.bytes(self.mtu)].concat()
    }

    /// A good frame of any form, with bytes of its headers changed, and perhaps cut short.
    fn mutant(&mut self) -> Vec<u8> {
        let payload = self.bytes(self.mtu - 80);
        let packet = match self.random.u8(..4) {
            0 => ipv4(self.port, &payload),
            1 => with_options(&ipv4(self.port, &payload), self.random.u8(..=10)),
            2 => ipv6(self.port, &payload),
            _ => with_extension(&ipv6(self.port, &payload), 60, &[1; 15]),
        };
        let frame = ethernet(&[0x88a8, 0x8100][self.random.usize(..=2)..], &packet);
        self.mutate(frame)
    }

    fn mutate(&mut self, mut frame: Vec<u8>) -> Vec<u8> {
        for _ in 0..self.random.u8(1..4) {
            let (at, any) = (self.random.usize(12..frame.len().min(90)), self.random.u8(..));
            frame[at] = self.random.choice([0, 17, 44, 60, 0xff, any, any, any]).unwrap();
        }
        if self.random.u8(..4) == 0 {
            frame.truncate(self.random.usize(14..=frame.len()));
        }
        frame
    }

    /// The fragments of a datagram for the card's address and port, which cannot be
    /// joined. They are shuffled, one is missing, and one other than the first is repeated.
    pub fn broken_datagram(&mut self) -> Vec<Vec<u8>> {
        self.next_id = self.next_id.wrapping_add(1);
        let mut pieces = fragments(&ipv4(self.port, &[0xbd; 6000]), self.next_id, 1200);
        pieces.remove(2);
        pieces.push(self.random.choice(&pieces[1..]).unwrap().clone());
        self.random.shuffle(&mut pieces);
        let Wire { card, detector } = &self.wire;
        let frame = |piece: &Vec<u8>| {
            let frame = ethernet(&[], &readdressed(piece, detector.ipv4, card.ipv4));
            [&self.card_mac, &frame[6..]].concat()
        };
        pieces.iter().map(frame).collect()
    }

    /// Up to `most` random bytes. Half of the time there are at most 64.
    fn bytes(&mut self, most: usize) -> Vec<u8> {
        let most = self.random.choice([64, most]).unwrap();
        let mut bytes = vec![0; self.random.usize(..=most)];
        self.random.fill(&mut bytes);
        bytes
    }
}
