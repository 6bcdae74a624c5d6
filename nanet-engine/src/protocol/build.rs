//! Makes the Ethernet frame of a UDP datagram.

use std::net::{IpAddr, SocketAddr};

use super::checksum::{checksum, udp_checksum};
use super::{IPV4, IPV6, UDP, UDP_HEADER};
use crate::record::Sender;

pub const ETHERNET_HEADER: usize = 14;
const HOP_LIMIT: u8 = 64;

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
            let sum = checksum([&start[..], &from, &to]).to_be_bytes();
            [&IPV4.to_be_bytes()[..], &start, &sum, &from, &to]
                .iter()
                .for_each(|part| frame.extend(*part));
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
        let addresses = [source, destination].map(u128::from_be_bytes);
        let sum = match udp_checksum(addresses, &words.to_be_bytes(), payload.into()) {
            // On the wire, zero means that there is no checksum.
            0 => u16::MAX,
            sum => sum,
        };
        frame.extend((words | u64::from(sum)).to_be_bytes());
        frame.extend(payload);
    }
}
