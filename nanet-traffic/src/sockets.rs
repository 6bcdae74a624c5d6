//! The sockets that `replay` sends from.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::{io, mem};

use log::warn;
use nanet_engine::protocol::build::Headers;
use nanet_engine::record::Sender;
use nanet_sys::error::{Context, Result};
use nanet_sys::privilege;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Protocol, Socket, Type};

/// The source ports. Linux gives none of these to a socket that names no port.
const PORTS: RangeInclusive<u16> = 61_000..=65_535;
/// As many senders as a stage can tell apart. Further ones share sockets.
const MAX_SOCKETS: u64 = 4096;
/// What is left of `ulimit -n` for the capture and the standard streams.
const OTHER_DESCRIPTORS: u64 = 32;
const KEEP: &str = "help: --keep-addresses sends from the capture's own addresses and ports";
const UDP_HEADER: usize = 8;

pub enum Sockets {
    Ordinary(OrdinarySockets),
    Raw(RawSockets),
}

impl Sockets {
    /// Returns false for a datagram that is too large, or whose addresses cannot be used.
    pub fn send(&mut self, from: Sender, to: SocketAddr, payload: &[u8]) -> Result<bool> {
        let unless_too_large = |outcome: io::Result<usize>| match outcome {
            Err(cause) if cause.raw_os_error() == Some(libc::EMSGSIZE) => Ok(false),
            outcome => outcome.map(|_| true),
        };
        match self {
            Self::Ordinary(sockets) => {
                let outcome = sockets.of(from, to).and_then(|socket| socket.send_to(payload, to));
                unless_too_large(outcome).cannot(format_args!("send to {to}"))
            }
            Self::Raw(_) if !can_carry(from.into(), to) => Ok(false),
            Self::Raw(sockets) => unless_too_large(sockets.send(from.into(), to, payload))
                .cannot(format_args!("send from {from} to {to}"))
                .map_err(|error| {
                    error.help("name the way out with --interface, or pick datagrams with --port")
                }),
        }
    }
}

/// A source port for each of the capture's senders, so that its flows stay apart. The port follows
/// from the sender's own address and port, so a card knows the sender again in the next replay.
pub struct OrdinarySockets {
    open: Vec<UdpSocket>,
    known: HashMap<Sender, usize>,
    ports: HashSet<u16>,
    /// How many senders can have a socket of their own.
    most: usize,
    has_shared: bool,
}

impl OrdinarySockets {
    /// Raises `ulimit -n` as far as it goes.
    pub fn prepare() -> Self {
        let hard = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = limit.saturating_sub(OTHER_DESCRIPTORS).clamp(1, MAX_SOCKETS) as usize;
        let (open, known, ports) = Default::default();
        Self { open, known, ports, most, has_shared: false }
    }

    fn of(&mut self, sender: Sender, to: SocketAddr) -> io::Result<&UdpSocket> {
        let index = match self.known.get(&sender) {
            Some(&index) => index,
            None if self.open.len() < self.most => {
                let socket = self.bind(sender, to)?;
                self.open.push(socket);
                self.known.insert(sender, self.open.len() - 1);
                self.open.len() - 1
            }
            None => {
                if !mem::replace(&mut self.has_shared, true) {
                    warn!("the senders beyond the first {} share their ports\n{KEEP}", self.most);
                }
                digest(sender) % self.most
            }
        };
        Ok(&self.open[index])
    }

    /// On the first free port from the sender's own, but never on the one that it sends to.
    fn bind(&mut self, sender: Sender, to: SocketAddr) -> io::Result<UdpSocket> {
        let any: IpAddr =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let ports = PORTS.cycle().skip(digest(sender) % PORTS.len()).take(PORTS.len());
        let mut taken = None;
        for port in ports.filter(|port| *port != to.port() && !self.ports.contains(port)) {
            match UdpSocket::bind((any, port)) {
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                    taken = taken.or(Some(port))
                }
                bound => {
                    if let Some(usual) = taken {
                        warn!(
                            "port {usual} is in use, so {sender} has port {port} this time\n{KEEP}"
                        );
                    }
                    let socket = bound?;
                    self.ports.insert(port);
                    return socket.set_broadcast(true).map(|()| socket);
                }
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }
}

/// A CRC, since the standard library's hashes may differ from release to release.
fn digest(sender: Sender) -> usize {
    let (mut crc, (address, port)) = (flate2::Crc::new(), sender.to_parts());
    crc.update(&address);
    crc.update(&port.to_be_bytes());
    crc.sum() as usize
}

/// Sends from any address and port. The UDP header is ours, so no port is taken from a receiver on
/// this host. The IP header is the kernel's, so it routes and fragments as usual.
pub struct RawSockets {
    ipv4: Socket,
    /// A host may have no IPv6, which matters only if the capture has.
    ipv6: io::Result<Socket>,
    frame: Vec<u8>,
}

impl RawSockets {
    /// Drops the thread's capabilities, which only the opening needs.
    pub fn open(interface: Option<&str>) -> Result<Self> {
        let open = |domain, allow_any_source: fn(&Socket, bool) -> io::Result<()>| {
            let socket = Socket::new(domain, Type::RAW, Some(Protocol::UDP))?;
            allow_any_source(&socket, true)?;
            socket.set_broadcast(true)?;
            // It gets copies of the UDP that arrives for its address, and never reads them.
            socket.set_recv_buffer_size(0)?;
            io::Result::Ok(socket)
        };
        let ipv4 = open(Domain::IPV4, Socket::set_ip_transparent_v4)
            .cannot("open a raw socket for --keep-addresses")
            .map_err(|error| error.help("it needs CAP_NET_RAW: run it with sudo"))?;
        let ipv6 = open(Domain::IPV6, Socket::set_ip_transparent_v6);
        if let Some(name) = interface {
            ([&ipv4].into_iter().chain(&ipv6))
                .try_for_each(|socket| socket.bind_device(Some(name.as_bytes())))
                .cannot(format!("send on {name}"))
                .map_err(|error| error.help("`ip link` lists the interfaces"))?;
        }
        privilege::drop_capabilities().cannot("drop capabilities")?;
        Ok(Self { ipv4, ipv6, frame: Vec::new() })
    }

    fn send(&mut self, from: SocketAddr, mut to: SocketAddr, payload: &[u8]) -> io::Result<usize> {
        let socket = if to.is_ipv4() { Ok(&self.ipv4) } else { self.ipv6.as_ref() };
        let socket = socket.map_err(|cause| io::Error::new(cause.kind(), cause.to_string()))?;
        Headers { source_mac: [0; 6], destination_mac: [0; 6], source: from, destination: to }
            .build(payload, &mut self.frame);
        // To a raw socket, a port would be a protocol's number.
        to.set_port(0);
        socket.bind(&SocketAddr::new(from.ip(), 0).into())?;
        socket.send_to(&self.frame[self.frame.len() - payload.len() - UDP_HEADER..], &to.into())
    }
}

/// Whether the kernel would put these addresses in a packet as they are.
fn can_carry(from: SocketAddr, to: SocketAddr) -> bool {
    from.is_ipv4() == to.is_ipv4()
        && !(from.ip().is_unspecified() || from.ip().is_multicast() || to.ip().is_unspecified())
}
