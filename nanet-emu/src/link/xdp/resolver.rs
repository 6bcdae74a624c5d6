//! Finds next hops in the kernel's tables, on a thread of its own.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;

use crossbeam_channel::{Receiver, Sender};
use nanet_engine::counters::SendLoss;
use nanet_sys::netlink::{Netlink, Route};
use socket2::{Domain, Socket, Type};

/// The port of the discard service (RFC 863).
const DISCARD: u16 = 9;

pub struct Query {
    pub address: IpAddr,
    /// Whether to have the kernel seek the neighbour, if it is not sure of it.
    pub probe: bool,
}

pub type Answer = (IpAddr, Result<Hop, SendLoss>);

/// How to reach an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub source: IpAddr,
    pub source_mac: [u8; 6],
    pub mac: [u8; 6],
    pub mtu: u32,
}

/// Answers a poll thread's queries. It opens nothing once it runs, and so still works
/// when the card is out of descriptors.
pub struct Resolver {
    /// The interface's index, which stays the same when it is renamed.
    interface: u32,
    netlink: Netlink,
    ipv4: Socket,
    /// A host may have no IPv6.
    ipv6: Option<Socket>,
    queries: Receiver<Query>,
    answers: Sender<Answer>,
}

impl Resolver {
    pub fn open(
        interface: u32,
        queries: Receiver<Query>,
        answers: Sender<Answer>,
    ) -> io::Result<Self> {
        let open = |domain| {
            let socket = Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
            // The same option serves both IP versions.
            socket.bind_device_by_index_v4(NonZeroU32::new(interface)).map(|()| socket)
        };
        let ipv6 = match open(Domain::IPV6) {
            Err(cause) if cause.raw_os_error() == Some(libc::EAFNOSUPPORT) => None,
            socket => Some(socket?),
        };
        let (netlink, ipv4) = (Netlink::open()?, open(Domain::IPV4)?);
        Ok(Self { interface, netlink, ipv4, ipv6, queries, answers })
    }

    /// Answers queries until the poll thread's end of the channel is dropped.
    pub fn run(mut self) {
        while let Ok(query) = self.queries.recv() {
            let answer = self.resolve(&query);
            let _ = self.answers.send((query.address, answer));
        }
    }

    fn resolve(&mut self, &Query { address, probe }: &Query) -> Result<Hop, SendLoss> {
        let netlink = &mut self.netlink;
        let interface =
            netlink.interface_at(self.interface).ok().filter(|interface| interface.is_running);
        let interface = interface.ok_or(SendLoss::LinkDown)?;
        let own: Vec<_> = (netlink.addresses().into_iter().flatten())
            .filter(|listed| listed.interface == interface.index)
            .map(|listed| listed.own)
            .filter(|own| own.is_ipv4() == address.is_ipv4())
            .collect();
        let first = *own.first().ok_or(SendLoss::NoAddress)?;
        let Route { gateway, source, is_broadcast, .. } =
            netlink.route(address, interface.index).ok_or(SendLoss::NoRoute)?;

        let mac = match address {
            _ if is_broadcast => [0xff; 6],
            IpAddr::V4(group) if group.is_multicast() => {
                let [_, a, b, c] = group.octets();
                [0x01, 0x00, 0x5e, a & 0x7f, b, c]
            }
            IpAddr::V6(group) if group.is_multicast() => {
                let [.., a, b, c, d] = group.octets();
                [0x33, 0x33, a, b, c, d]
            }
            _ => {
                let next = gateway.unwrap_or(address);
                let neighbour = netlink.neighbour(next, interface.index);
                if probe && !neighbour.is_some_and(|neighbour| neighbour.is_confirmed) {
                    self.probe(next);
                }
                neighbour.ok_or(SendLoss::Unresolved)?.mac
            }
        };
        // The kernel would also pick another interface's address.
        let source = source.filter(|source| own.contains(source)).unwrap_or(first);
        Ok(Hop { source, source_mac: interface.mac, mac, mtu: interface.mtu })
    }

    /// AF_XDP bypasses the kernel, which so neither seeks nor confirms a neighbour. Without
    /// privilege, the way to make it is to send something there.
    fn probe(&self, neighbour: IpAddr) {
        let socket = if neighbour.is_ipv4() { Some(&self.ipv4) } else { self.ipv6.as_ref() };
        // A failure shows as the neighbour staying unknown.
        let _ =
            socket.map(|socket| socket.send_to(&[], &SocketAddr::new(neighbour, DISCARD).into()));
    }
}
