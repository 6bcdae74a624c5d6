//! Makes the Ethernet frame of a UDP datagram.

use std::net::{IpAddr, SocketAddr};

use super::checksum::{ipv4_checksum, udp_checksum};
use super::{IPV4, IPV6, UDP, UDP_HEADER};
use crate::record::Sender;

pub const ETHERNET_HEADER: usize = 14;
const HOP_LIMIT: u8 = 64;

/// What a frame's UDP checksum says of its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Right,
    /// The payload is known to be damaged.
    Wrong,
    /// Nothing is known.
    Absent,
}

/// All that goes into a frame's headers. Both addresses are of one IP version.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Headers {
    /// Replaces `frame` by one that carries `payload`, with valid checksums.
    /// The payload must fit a datagram.
    pub fn build(&self, payload: &[u8], frame: &mut Vec<u8>) {
        self.build_as(Checksum::Right, payload, frame);
    }

    /// [`Self::build`], with a choice of the UDP checksum.
    pub fn build_as(&self, checksum: Checksum, payload: &[u8], frame: &mut Vec<u8>) {
        let [(source, source_port), (destination, destination_port)] =
            [self.source, self.destination].map(|end| Sender::from(end).to_parts());
        let length = (UDP_HEADER + payload.len()) as u16;
        frame.clear();
        frame.extend(self.destination_mac);
        frame.extend(self.source_mac);

        if let (IpAddr::V4(from), IpAddr::V4(to)) = (self.source.ip(), self.destination.ip()) {
            const DONT_FRAGMENT: u8 = 0x40;
            let [high, low] = length.saturating_add(20).to_be_bytes();
            let start = [0x45, 0, high, low, 0, 0, DONT_FRAGMENT, 0, HOP_LIMIT, UDP];
            let (from, to) = (from.octets(), to.octets());
            [&IPV4.to_be_bytes()[..], &start, &[0; 2], &from, &to]
                .iter()
                .for_each(|part| frame.extend(*part));
            let header = &mut frame[ETHERNET_HEADER..];
            let sum = ipv4_checksum(header);
            header[10..12].copy_from_slice(&sum);
        } else {
            let [high, low] = length.to_be_bytes();
            frame.extend(IPV6.to_be_bytes());
            frame.extend([0x60, 0, 0, 0, high, low, UDP, HOP_LIMIT]);
            frame.extend(source);
            frame.extend(destination);
        }

        let words = u64::from(source_port) << 48
            | u64::from(destination_port) << 32
            | u64::from(length) << 16;
        let header = words.to_be_bytes();
        frame.extend(&header[..6]);
        let (addresses, is_damaged) = ([source, destination], checksum == Checksum::Wrong);
        frame.extend(match checksum {
            Checksum::Absent => [0; 2],
            _ => udp_checksum(addresses.as_flattened(), &header, payload, is_damaged),
        });
        frame.extend(payload);
    }
}
