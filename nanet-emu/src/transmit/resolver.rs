//! Finds next hops in the kernel's tables, on a thread of its own.

use std::net::{IpAddr, SocketAddr};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use socket2::{Domain, Socket, Type};

use crate::error::{Context, Result};
use crate::host::netlink::{Interface, Netlink, Route};
use crate::ledger::SendLoss;

/// The port of the discard service (RFC 863).
const DISCARD: u16 = 9;

pub struct Question {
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

pub struct Resolver {
    interface: String,
    questions: Receiver<Question>,
    answers: Sender<Answer>,
}

impl Resolver {
    pub(super) fn new(
        interface: &Interface,
        questions: Receiver<Question>,
        answers: Sender<Answer>,
    ) -> Self {
        Self { interface: interface.name.clone(), questions, answers }
    }

    /// Starts the thread, which ends when its poll thread does.
    pub fn spawn(self) -> Result<()> {
        let mut netlink = Netlink::open().cannot("open a netlink socket")?;
        let answer_all = move || {
            for question in &self.questions {
                let _ =
                    self.answers.send((question.address, self.resolve(&mut netlink, &question)));
            }
        };
        let thread = thread::Builder::new().name("nanet-resolve".into());
        thread.spawn(answer_all).map(drop).cannot("start a resolver")
    }

    fn resolve(
        &self,
        netlink: &mut Netlink,
        &Question { address, probe }: &Question,
    ) -> Result<Hop, SendLoss> {
        let interface =
            netlink.interface(&self.interface).ok().filter(|interface| interface.is_running);
        let interface = interface.ok_or(SendLoss::LinkDown)?;
        let own = self.addresses_like(address);
        let first = *own.first().ok_or(SendLoss::NoAddress)?;
        let Route { gateway, source, is_broadcast } =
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
                    // A failure shows as the neighbour staying unknown.
                    let _ = self.probe(next);
                }
                neighbour.ok_or(SendLoss::Unresolved)?.mac
            }
        };
        // The kernel would also pick another interface's address.
        let source = source.filter(|source| own.contains(source)).unwrap_or(first);
        Ok(Hop { source, source_mac: interface.mac, mac, mtu: interface.mtu })
    }

    /// The interface's own addresses of the same IP version.
    fn addresses_like(&self, other: IpAddr) -> Vec<IpAddr> {
        let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
        // An alias is listed as `eth0:1`.
        let own =
            all.filter(|entry| entry.interface_name.split(':').next() == Some(&self.interface));
        own.filter_map(|entry| match other {
            IpAddr::V4(_) => Some(entry.address?.as_sockaddr_in()?.ip().into()),
            IpAddr::V6(_) => Some(entry.address?.as_sockaddr_in6()?.ip().into()),
        })
        .collect()
    }

    /// AF_XDP bypasses the kernel, which so neither seeks nor confirms a neighbour. Without
    /// privilege, the way to make it is to send something there.
    fn probe(&self, neighbour: IpAddr) -> io::Result<usize> {
        let to = SocketAddr::new(neighbour, DISCARD);
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM.nonblocking(), None)?;
        socket.bind_device(Some(self.interface.as_bytes()))?;
        socket.send_to(&[], &to.into())
    }
}
