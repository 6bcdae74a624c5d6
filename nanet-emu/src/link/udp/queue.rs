//! A kernel socket, read with recvmmsg: a udp channel, or the side socket of an xdp channel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::SystemTime;
use std::{io, iter, mem};

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{DatagramLoss, Ledger};
use nanet_engine::engine::Engine;
use nanet_engine::record::{Pieces, Sender};
use nanet_sys::datagrams::Datagrams;
use nanet_sys::netlink::{Interface, Netlink, no_such_interface};
use nanet_sys::socket;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockFilter, Socket, Type};

use super::egress::SocketEgress;
use super::monitor::UdpMonitor;
use super::multicast::{Subscription, take_other_groups};
use crate::config::Membership;
use crate::error::{Context, Error, Result, cannot};
use crate::link::queue::Queue;

/// The socket buffer to ask for. The kernel's default holds only five 16 kB datagrams.
pub const RECEIVE_BUFFER: usize = 32 << 20;
/// The time between two reads of an empty side socket, while the thread is awake. Each is a system
/// call, which the fast path should not pay for in every iteration.
const SIDE_SOCKET_INTERVAL_NS: u64 = 200_000;
/// A socket filter that lets nothing in.
const DROP_ALL: [SockFilter; 1] = [SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0)];

pub struct SocketQueue {
    socket: Socket,
    channel: u16,
    /// The socket's own address.
    local: Sender,
    /// The groups that a udp channel has joined.
    groups: Vec<Subscription>,
    datagrams: Datagrams<32>,
    poll_interval: u64,
    next_poll: u64,
    read: u64,
    dropped: u64,
    /// The kernel's drop count when last read. `None` while the socket is shut, since the kernel
    /// also counts what the filter drops.
    kernel_drops: Option<u32>,
}

impl SocketQueue {
    /// The socket of a udp channel. A multicast address is joined, as `groups` says if it is among
    /// them. The socket gets no group but those that it joins.
    pub fn bind(channel: u16, mut address: SocketAddr, groups: &[Membership]) -> Result<Self> {
        let own = Membership { group: address.ip(), source: None, interface: None };
        let is_implied =
            own.group.is_multicast() && groups.iter().all(|named| named.group != own.group);
        let groups = groups.iter().chain(is_implied.then_some(&own));
        let groups = groups.map(|group| Ok((group, interface_for(group, address)?)));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        // A group of interface-local or link-local scope can be bound on one interface only.
        if let SocketAddr::V6(address) = &mut address
            && matches!(address.ip().octets()[1] & 0xf, 1 | 2)
            && address.scope_id() == 0
            && let Some(&(_, index)) = groups.iter().find(|(named, _)| named.group == own.group)
        {
            address.set_scope_id(index);
        }

        let socket = open(address, None).map_err(|cause| explain(&address.to_string(), &cause))?;
        let excluded = take_other_groups(&socket, false);
        // A sandbox without multicast may lack the option, and can still serve unicast.
        if !groups.is_empty() {
            excluded.cannot("keep other multicast groups out")?;
        }
        let groups = Subscription::join_all(&socket, &groups)?;
        Ok(Self { groups, ..Self::new(socket, channel, 0) })
    }

    /// Reserves a port of an xdp channel, joins its groups, and gets what XDP passes on:
    /// fragments that are out of order, and traffic on a queue that has no AF_XDP socket. If it is
    /// promiscuous, it also gets the groups that others have joined.
    #[cfg_attr(not(feature = "xdp"), expect(dead_code, reason = "only an xdp channel has one"))]
    pub fn beside_xdp(
        channel: u16,
        interface: &Interface,
        port: u16,
        groups: &[Membership],
        is_promiscuous: bool,
    ) -> Result<Self> {
        let on = |address: IpAddr| open(SocketAddr::new(address, port), Some(&interface.name));
        let socket = match on(Ipv6Addr::UNSPECIFIED.into()) {
            Err(cause) if cause.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
                on(Ipv4Addr::UNSPECIFIED.into())
            }
            other => other,
        };
        let socket = socket
            .map_err(|cause| explain(&format!("port {port} of {}", interface.name), &cause))?;
        take_other_groups(&socket, is_promiscuous).cannot("filter multicast groups")?;
        let groups: Vec<_> = groups.iter().map(|group| (group, interface.index)).collect();
        Subscription::join_all(&socket, &groups)?;
        Ok(Self::new(socket, channel, SIDE_SOCKET_INTERVAL_NS))
    }

    fn new(socket: Socket, channel: u16, poll_interval: u64) -> Self {
        let local = socket.local_addr().ok().and_then(|address| address.as_socket());
        Self {
            local: local.map(Sender::from).unwrap_or_default(),
            socket,
            channel,
            groups: Vec::new(),
            datagrams: Datagrams::new(),
            poll_interval,
            next_poll: 0,
            read: 0,
            dropped: 0,
            kernel_drops: None,
        }
    }

    /// Has each datagram's wait in the socket measured.
    pub fn measure_waits(&self) -> Result<()> {
        setsockopt(&self.socket, sockopt::ReceiveTimestampns, &true)
            .cannot("have the kernel time a socket's datagrams")
    }

    /// Takes datagrams in the kernel's bundles. The kernel counts a bundle that it drops as one.
    pub fn accept_bundles(&self) -> Result<()> {
        let outcome =
            setsockopt(&self.socket, sockopt::UdpGroSegment, &true).cannot("turn on UDP_GRO");
        outcome.map_err(|error| error.help("leave out --udp-gro"))
    }

    /// The same socket, for sending.
    pub fn egress(&self) -> Result<SocketEgress> {
        self.socket.try_clone().map(SocketEgress).cannot("duplicate a socket")
    }

    /// The monitor of a udp channel.
    pub fn monitor(&self) -> Result<UdpMonitor> {
        let socket = self.socket.try_clone().cannot("duplicate a socket")?;
        let address = self.address().ok_or_else(|| Error::new("a socket has no address"))?;
        Ok(UdpMonitor::new(socket, address, &self.groups))
    }

    /// The receive buffer that the kernel granted, in bytes as it reports them.
    pub fn buffer_size(&self) -> Option<usize> {
        self.socket.recv_buffer_size().ok()
    }

    /// The socket's own address, which tells the port when 0 was asked for.
    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    /// Whether a datagram is for an IPv6 group, but came over an interface on which a udp channel
    /// has not joined it. Linux checks the interface only for IPv4.
    fn is_stray(&self, (destination, interface): (IpAddr, u32)) -> bool {
        let is_its_own =
            |joined: &Subscription| joined.group == destination && joined.index() == interface;
        let is_ipv6_group = destination.is_ipv6() && destination.is_multicast();
        is_ipv6_group && !self.groups.is_empty() && !self.groups.iter().any(is_its_own)
    }

    fn count_drops(&mut self) {
        if let (Some(before), Ok(now)) =
            (&mut self.kernel_drops, socket::socket_drops(&self.socket))
        {
            self.dropped += u64::from(now.wrapping_sub(mem::replace(before, now)));
        }
    }
}

impl Queue for SocketQueue {
    fn serve(&mut self, engine: &mut Engine) -> bool {
        if engine.now() < self.next_poll {
            return false;
        }
        let count = self.datagrams.receive(&self.socket);
        if count == 0 {
            self.next_poll = engine.now() + self.poll_interval;
            return false;
        }
        // The kernel stamps by the wall clock. Both are read before the engine's work can part them.
        let (now, wall_clock) = (clop::now(), SystemTime::now());
        engine.tick(now);
        engine.receive(|intake| {
            for ((sender, payload), notes) in self.datagrams.iter().zip(self.datagrams.notes()) {
                if let Some(received) = notes.received {
                    let age = wall_clock.duration_since(received).unwrap_or_default();
                    intake.set_queued_at(now.saturating_sub(age.as_nanos() as u64));
                }
                let to = notes.destination;
                if to.is_some_and(|to| self.is_stray(to)) {
                    continue;
                }
                let (sender, (_, port)) = (sender.into(), self.local.to_parts());
                let to = to.map_or(self.local, |(to, _)| SocketAddr::new(to, port).into());
                let take = |datagram| {
                    self.read += 1;
                    intake.payload_to(self.channel, sender, to, Pieces::from(datagram));
                };
                match notes.segment_size {
                    Some(size) => payload.chunks(size.get()).for_each(take),
                    None => iter::once(payload).for_each(take),
                }
            }
        });
        true
    }

    fn channels(&self) -> ChannelSet {
        [self.channel].into_iter().collect()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn alert(&mut self) {
        self.next_poll = 0;
    }

    fn admit(&mut self, is_open: bool) {
        self.count_drops();
        // Where a sandbox forbids filters, the socket is simply open all the time.
        let _ = if is_open {
            self.socket.detach_filter()
        } else {
            self.socket.attach_filter(&DROP_ALL)
        };
        self.kernel_drops = socket::socket_drops(&self.socket).ok().filter(|_| is_open);
    }

    fn report(&mut self, ledger: &mut Ledger) {
        self.count_drops();
        ledger.add_received(self.channel, self.read + self.dropped);
        if self.poll_interval == SIDE_SOCKET_INTERVAL_NS {
            ledger.channels[usize::from(self.channel)].by_kernel += self.read + self.dropped;
        }
        ledger.add_dropped(DatagramLoss::SocketFull, self.dropped);
    }
}

/// A bound socket, which is shut until [`Queue::admit`].
fn open(address: SocketAddr, interface: Option<&str>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // A socket that is bound to one unicast address needs no telling, and saves its cost.
    let own = address.ip().to_canonical();
    if own.is_unspecified() || own.is_multicast() {
        match address {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            // It gives the destination of an IPv4 datagram as a mapped address.
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
    }
    if let Some(interface) = interface {
        socket.bind_device(Some(interface.as_bytes()))?;
    }
    // Only privilege may go beyond net.core.rmem_max.
    if setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER).is_err() {
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    }
    let _ = socket.attach_filter(&DROP_ALL);
    socket.bind(&address.into())?;
    Ok(socket)
}

/// The index of the interface on which a udp channel that is bound to `address` joins a group.
/// 0 means that the group has no route, which the kernel then refuses.
fn interface_for(membership: &Membership, address: SocketAddr) -> Result<u32> {
    let mut netlink = Netlink::open().cannot("open a netlink socket")?;
    Ok(match (&membership.interface, address) {
        (Some(name), _) => netlink.interface(name).map_err(|_| no_such_interface(name))?.index,
        (None, SocketAddr::V6(address)) if address.scope_id() != 0 => address.scope_id(),
        (None, _) => netlink.route(membership.group, 0).map_or(0, |route| route.interface),
    })
}

fn explain(place: &str, cause: &io::Error) -> Error {
    let error = cannot(format!("bind {place}"), cause);
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            error.help("another card or program has it: `ss -ulpn` says which").transient()
        }
        io::ErrorKind::AddrNotAvailable => {
            error.help("use an address of this host, or 0.0.0.0 for all").transient()
        }
        io::ErrorKind::PermissionDenied => error.help("ports below 1024 need CAP_NET_BIND_SERVICE"),
        _ => error,
    }
}
