//! A kernel socket, read with recvmmsg: a udp channel, or the side socket of an xdp channel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, mem};

use rustix::net::sockopt;
use socket2::{Domain, InterfaceIndexOrAddress, SockFilter, Socket, Type};

use super::Queue;
use super::health::UdpSensor;
use crate::engine::{ChannelSet, Engine};
use crate::error::{Context, Error, Result, note};
use crate::host::netlink::Interface;
use crate::host::syscall::{self, Datagrams};
use crate::ledger::{DatagramLoss, Ledger};
use crate::record::Sender;
use crate::transmit::SocketEgress;
use crate::units::show_size;

/// The default holds only five 16 kB datagrams.
pub const RECEIVE_BUFFER: usize = 32 << 20;
pub const SMALL_BUFFER: usize = 2 << 20;
/// How long an empty side socket is left alone while the thread is awake, in nanoseconds. Each
/// look is a system call, which the fast path should not pay for on every turn.
const SIDE_SOCKET_REST: u64 = 200_000;
/// A socket filter that lets nothing in.
const SHUT: [SockFilter; 1] = [SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0)];

pub struct SocketQueue {
    socket: Socket,
    channel: u16,
    /// Where it is bound.
    local: Sender,
    /// Those of a udp channel.
    groups: Vec<IpAddr>,
    datagrams: Datagrams<32>,
    rest: u64,
    next_look: u64,
    read: u64,
    dropped: u64,
    /// The kernel's count when last read. `None` while it is shut, as that also counts as dropping.
    kernel_drops: Option<u32>,
}

impl SocketQueue {
    /// The socket of a udp channel. A multicast address is joined.
    pub fn bind(channel: u16, address: SocketAddr, groups: &[IpAddr]) -> Result<Self> {
        let socket = open(address, None).map_err(|cause| explain(&address.to_string(), &cause))?;
        let own = Some(address.ip()).filter(|own| own.is_multicast() && !groups.contains(own));
        let groups: Vec<_> = own.iter().chain(groups).copied().collect();
        groups.iter().try_for_each(|&group| join(&socket, group, 0))?;
        if let Ok(size @ ..SMALL_BUFFER) = socket.recv_buffer_size() {
            note!(
                "warning: the socket of channel {channel} holds only {}, which a burst can overrun\n\
                 help: raise it with `sudo sysctl net.core.rmem_max={RECEIVE_BUFFER}`",
                show_size(size)
            );
        }
        Ok(Self { groups, ..Self::new(socket, channel, 0) })
    }

    /// Reserves a port of an xdp channel, joins its groups, and gets what XDP passes on:
    /// fragmented datagrams, and traffic on a queue that has no AF_XDP socket.
    pub fn beside_xdp(
        channel: u16,
        interface: &Interface,
        port: u16,
        groups: &[IpAddr],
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
        groups.iter().try_for_each(|&group| join(&socket, group, interface.index))?;
        Ok(Self::new(socket, channel, SIDE_SOCKET_REST))
    }

    fn new(socket: Socket, channel: u16, rest: u64) -> Self {
        let local = socket.local_addr().ok().and_then(|address| address.as_socket());
        Self {
            local: local.map(Sender::from).unwrap_or_default(),
            socket,
            channel,
            groups: Vec::new(),
            datagrams: Datagrams::new(),
            rest,
            next_look: 0,
            read: 0,
            dropped: 0,
            kernel_drops: None,
        }
    }

    /// The same socket, for sending.
    pub fn egress(&self) -> Result<SocketEgress> {
        self.socket.try_clone().map(SocketEgress).cannot("duplicate a socket")
    }

    /// What watches over a udp channel that is bound to `address`.
    pub fn sensor(&self, address: SocketAddr) -> Result<UdpSensor> {
        let socket = self.socket.try_clone().cannot("duplicate a socket")?;
        Ok(UdpSensor::new(socket, address, &self.groups))
    }

    /// Where it is bound, which tells the port when 0 was asked for.
    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    fn count_drops(&mut self) {
        if let (Some(before), Ok(now)) =
            (&mut self.kernel_drops, syscall::socket_drops(&self.socket))
        {
            self.dropped += u64::from(now.wrapping_sub(mem::replace(before, now)));
        }
    }
}

impl Queue for SocketQueue {
    fn serve(&mut self, engine: &mut Engine) -> bool {
        if engine.now() < self.next_look {
            return false;
        }
        let count = self.datagrams.receive(&self.socket);
        if count == 0 {
            self.next_look = engine.now() + self.rest;
            return false;
        }
        self.read += count as u64;
        engine.tick(clop::now());
        engine.receive(|intake| {
            for (sender, payload) in self.datagrams.iter() {
                intake.payload_to(self.channel, sender.into(), || self.local, payload.into());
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
        self.next_look = 0;
    }

    fn admit(&mut self, is_open: bool) {
        self.count_drops();
        // Where a sandbox forbids filters, the socket is simply open all the time.
        let _ =
            if is_open { self.socket.detach_filter() } else { self.socket.attach_filter(&SHUT) };
        self.kernel_drops = syscall::socket_drops(&self.socket).ok().filter(|_| is_open);
    }

    fn report(&mut self, ledger: &mut Ledger) {
        self.count_drops();
        ledger.add_received(self.channel, self.read + self.dropped);
        ledger.add_dropped(DatagramLoss::SocketFull, self.dropped);
    }
}

/// A bound socket, which is shut until [`Queue::admit`].
fn open(address: SocketAddr, interface: Option<&str>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if let Some(interface) = interface {
        socket.bind_device(Some(interface.as_bytes()))?;
    }
    // Only privilege may go beyond net.core.rmem_max.
    if sockopt::set_socket_recv_buffer_size_force(&socket, RECEIVE_BUFFER).is_err() {
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    }
    let _ = socket.attach_filter(&SHUT);
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Moves a membership from an interface that has gone to another.
pub(super) fn rejoin(socket: &Socket, group: IpAddr, from: u32, to: u32) -> Result<()> {
    // Only so that dead ones do not use up the socket's few.
    let _ = match group {
        IpAddr::V4(group) => {
            socket.leave_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(from))
        }
        IpAddr::V6(group) => socket.leave_multicast_v6(&group, from),
    };
    join(socket, group, to)
}

fn join(socket: &Socket, group: IpAddr, interface: u32) -> Result<()> {
    let joined = match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))
        }
        IpAddr::V6(group) => socket.join_multicast_v6(&group, interface),
    };
    joined.map_err(|cause| {
        Error::new(format!("cannot join the multicast group {group}: {cause}")).help(
            match group.is_multicast() {
                true if matches!(cause.raw_os_error(), Some(libc::ENOBUFS | libc::ENOMEM)) => {
                    "join fewer, or raise `sysctl net.ipv4.igmp_max_memberships net.core.optmem_max`"
                }
                true => {
                    "a udp channel needs a route to the group, and an address of its IP version"
                }
                false => "groups lie in 224.0.0.0/4 or ff00::/8",
            },
        )
    })
}

fn explain(place: &str, cause: &io::Error) -> Error {
    let error = Error::new(format!("cannot bind {place}: {cause}"));
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            error.help("another card or program has it: `ss -ulpn` says which")
        }
        io::ErrorKind::AddrNotAvailable => {
            error.help("use an address of this host, or 0.0.0.0 for all")
        }
        io::ErrorKind::PermissionDenied => error.help("ports below 1024 need CAP_NET_BIND_SERVICE"),
        _ => error,
    }
}
