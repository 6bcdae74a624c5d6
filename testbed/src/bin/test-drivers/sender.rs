//! The detector: sockets on the host that send numbered payloads to the guest.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::OwnedFd;

use anyhow::Result;
use etherparse::{Ipv4Header, PacketBuilder};
use nanet_testbed::guest::TAP;
use nanet_testbed::namespace::Isolated;
use nanet_testbed::{pattern, shell};
use rustix::net::{self, AddressFamily, SendFlags, SocketType, ipproto};

use crate::addresses::{GUEST, HOST, PORT};

/// Enough senders to reach every receive queue, whatever the NIC's hash key.
pub const FLOWS: usize = 24;

pub struct Sender {
    sockets: Vec<UdpSocket>,
    /// Sends IP packets as they are.
    raw: OwnedFd,
    sent: Cell<u32>,
}

impl Sender {
    pub fn open(_: &Isolated) -> Result<Self> {
        // Some NICs choose the queue by address alone, and spread consecutive addresses poorly.
        let mut random = fastrand::Rng::with_seed(1);
        let open = |_| {
            let address = Ipv4Addr::from_bits(HOST.to_bits() + random.u32(256..130_000));
            shell::run(&format!("ip address add {address}/15 dev {TAP}"))?;
            Ok(UdpSocket::bind((address, 0))?)
        };
        let raw = net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::RAW))?;
        Ok(Self { sockets: (0..FLOWS).map(open).collect::<Result<_>>()?, raw, sent: 0.into() })
    }

    /// Sends one datagram, and returns its number, which no other has.
    pub fn send(&self, flow: usize, size: usize) -> Result<u32> {
        let number = self.next_number(flow);
        self.sockets[flow].send_to(&pattern::payload(number, size), (GUEST, PORT))?;
        Ok(number)
    }

    /// Sends one datagram as three fragments in this order, always under the same IP id.
    pub fn send_fragments(&self, port: u16, order: [usize; 3]) -> Result<u32> {
        const PIECE: usize = 1480;
        let (number, mut packet) = (self.next_number(0), Vec::new());
        let headers = PacketBuilder::ipv4(HOST.octets(), GUEST.octets(), 9).udp(port, port);
        headers.write(&mut packet, &pattern::payload(number, 4000))?;
        let (mut header, datagram) = Ipv4Header::from_slice(&packet)?;
        // The kernel would replace an id of zero. It fills in the length and the checksum.
        (header.identification, header.dont_fragment) = (1, false);
        let pieces: Vec<_> = datagram.chunks(PIECE).collect();
        for index in order {
            header.fragment_offset = ((index * PIECE / 8) as u16).try_into()?;
            header.more_fragments = index + 1 < pieces.len();
            let fragment = [&header.to_bytes(), pieces[index]].concat();
            net::sendto(&self.raw, &fragment, SendFlags::empty(), &SocketAddrV4::new(GUEST, 0))?;
        }
        Ok(number)
    }

    fn next_number(&self, flow: usize) -> u32 {
        self.sent.replace(self.sent.get() + 1) * FLOWS as u32 + flow as u32
    }

    /// Sends one datagram on each flow, and returns their numbers in rising order.
    pub fn send_round(&self, size: usize) -> Result<Vec<u32>> {
        (0..FLOWS).map(|flow| self.send(flow, size)).collect()
    }
}

/// The flow that a number was sent on.
pub fn flow_of(number: u32) -> usize {
    number as usize % FLOWS
}
