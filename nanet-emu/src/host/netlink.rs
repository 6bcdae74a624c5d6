//! Questions to the kernel about interfaces, routes and neighbours. None needs privilege.
//!
//! Only the few attributes wanted are looked at, so whatever a newer kernel adds does no harm.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, iter};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::FromBytes;

use crate::error::Error;

const HEADER: usize = 16;

/// An interface, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub is_ethernet: bool,
    pub is_up: bool,
    /// Up, with a carrier, and ready to send.
    pub is_running: bool,
    pub mac: [u8; 6],
    pub mtu: u32,
    /// The receive queues that it has room for. Fewer may be in use.
    pub max_queues: u32,
    pub rx_errors: u64,
    pub rx_missed: u64,
    pub tx_dropped: u64,
    /// The id of the XDP program attached, or 0.
    pub xdp_program: u32,
}

pub fn no_such_interface(name: &str) -> Error {
    let known = nix::net::if_::if_nameindex().into_iter().flat_map(|list| {
        list.iter().map(|known| known.name().to_string_lossy().into_owned()).collect::<Vec<_>>()
    });
    let help = format!("the interfaces here are {}", known.collect::<Vec<_>>().join(", "));
    Error::new(format!("there is no interface {name}")).help(help)
}

/// What a driver says that it can do with XDP.
#[derive(Clone, Copy, Debug)]
pub struct XdpSupport {
    /// It runs programs, and lets them redirect.
    pub native: bool,
    pub zero_copy: bool,
    pub multi_buffer: bool,
}

impl XdpSupport {
    /// Asks the generic netlink family `netdev`, which came with Linux 6.3.
    pub fn of(interface: u32) -> io::Result<Self> {
        // struct genlmsghdr: a command and a version. The numbers are those of linux/netdev.h.
        const GET_FAMILY: [u8; 4] = [libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0];
        const GET_DEVICE: [u8; 4] = [1, 1, 0, 0];
        const INDEX: u16 = 1;
        const FEATURES: u16 = 3;
        const BASIC_AND_REDIRECT: u64 = 0b11;
        const ZERO_COPY: u64 = 1 << 3;
        const RECEIVE_PIECES: u64 = 1 << 5;

        let mut netlink = Netlink::with(Some(net::netlink::GENERIC))?;
        let name = [(libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..])];
        let reply = netlink.ask(libc::GENL_ID_CTRL as u16, &GET_FAMILY, &name)?;
        let family = attribute(&reply, GET_FAMILY.len(), libc::CTRL_ATTR_FAMILY_ID as u16);
        let family = read(family.ok_or(io::ErrorKind::Unsupported)?, 0);
        let reply = netlink.ask(family, &GET_DEVICE, &[(INDEX, &interface.to_ne_bytes())])?;
        let features = attribute(&reply, GET_DEVICE.len(), FEATURES).unwrap_or_default();
        let has = |wanted: u64| read::<u64>(features, 0) & wanted == wanted;
        Ok(Self {
            native: has(BASIC_AND_REDIRECT),
            zero_copy: has(ZERO_COPY),
            multi_buffer: has(RECEIVE_PIECES),
        })
    }
}

/// The way to an address.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub is_broadcast: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub mac: [u8; 6],
    /// Heard from lately, or set by hand.
    pub is_confirmed: bool,
}

/// An rtnetlink socket. It stays with the namespace in which it was opened.
#[derive(Debug)]
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Self::with(None)
    }

    fn with(protocol: Option<net::Protocol>) -> io::Result<Self> {
        Ok(Self(net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?))
    }

    pub fn interface(&mut self, name: &str) -> io::Result<Interface> {
        // struct ifinfomsg, and in struct rtnl_link_stats64 the offsets of what is wanted.
        const FIXED: usize = 16;
        const RX_ERRORS: usize = 4 * 8;
        const TX_DROPPED: usize = 7 * 8;
        const RX_MISSED: usize = 15 * 8;
        const XDP_PROGRAM_ID: u16 = 4;

        let terminated = [name.as_bytes(), &[0]].concat();
        let reply =
            self.ask(libc::RTM_GETLINK, &[0; FIXED], &[(libc::IFLA_IFNAME, &terminated)])?;
        let find = |kind| attribute(&reply, FIXED, kind).unwrap_or_default();
        let flags: i32 = read(&reply, 8);
        Ok(Interface {
            name: name.into(),
            index: read(&reply, 4),
            is_ethernet: matches!(read(&reply, 2), libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK),
            is_up: flags & libc::IFF_UP != 0,
            is_running: flags & libc::IFF_RUNNING != 0,
            mac: read(find(libc::IFLA_ADDRESS), 0),
            mtu: read(find(libc::IFLA_MTU), 0),
            max_queues: read(find(libc::IFLA_NUM_RX_QUEUES), 0),
            rx_errors: read(find(libc::IFLA_STATS64), RX_ERRORS),
            rx_missed: read(find(libc::IFLA_STATS64), RX_MISSED),
            tx_dropped: read(find(libc::IFLA_STATS64), TX_DROPPED),
            xdp_program: read(
                attribute(find(libc::IFLA_XDP), 0, XDP_PROGRAM_ID).unwrap_or_default(),
                0,
            ),
        })
    }

    /// The route to `address` out of an interface. There is none to the host's own addresses.
    pub fn route(&mut self, address: IpAddr, interface: u32) -> Option<Route> {
        let (family, octets) = wire_form(address);
        // struct rtmsg: the family and the prefix length first, and the route's type at 7.
        let mut fixed = [0; 12];
        (fixed[0], fixed[1]) = (family, 8 * octets.len() as u8);
        let attributes = [(libc::RTA_DST, &octets[..]), (libc::RTA_OIF, &interface.to_ne_bytes())];
        let reply = self.ask(libc::RTM_GETROUTE, &fixed, &attributes).ok()?;
        let find = |kind| {
            let value = attribute(&reply, fixed.len(), kind)?;
            Some(if address.is_ipv4() {
                read::<[u8; 4]>(value, 0).into()
            } else {
                read::<[u8; 16]>(value, 0).into()
            })
        };
        let kind = read(&reply, 7);
        matches!(kind, libc::RTN_UNICAST | libc::RTN_BROADCAST | libc::RTN_MULTICAST).then(|| {
            Route {
                gateway: find(libc::RTA_GATEWAY),
                source: find(libc::RTA_PREFSRC),
                is_broadcast: kind == libc::RTN_BROADCAST,
            }
        })
    }

    /// What the kernel knows of a neighbour, if it has its MAC address.
    pub fn neighbour(&mut self, address: IpAddr, interface: u32) -> Option<Neighbour> {
        let (family, octets) = wire_form(address);
        // struct ndmsg: the family, the interface at 4, and the state at 8.
        let fixed = [[family, 0, 0, 0], interface.to_ne_bytes(), [0; 4]].concat();
        let reply = self.ask(libc::RTM_GETNEIGH, &fixed, &[(libc::NDA_DST, &octets)]).ok()?;
        let confirmed = libc::NUD_REACHABLE | libc::NUD_PERMANENT | libc::NUD_NOARP;
        Some(Neighbour {
            mac: read(attribute(&reply, fixed.len(), libc::NDA_LLADDR)?, 0),
            is_confirmed: read::<u16>(&reply, 8) & confirmed != 0,
        })
    }

    /// Sends one request, and returns the body of its one reply.
    fn ask(&mut self, kind: u16, fixed: &[u8], attributes: &[(u16, &[u8])]) -> io::Result<Vec<u8>> {
        let mut request = [&[0; HEADER], fixed].concat();
        for (kind, value) in attributes {
            request.extend((4 + value.len() as u16).to_ne_bytes());
            request.extend(kind.to_ne_bytes());
            request.extend(*value);
            request.resize(request.len().next_multiple_of(4), 0);
        }
        let length = request.len() as u32;
        request[0..4].copy_from_slice(&length.to_ne_bytes());
        request[4..6].copy_from_slice(&kind.to_ne_bytes());
        request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
        net::send(&self.0, &request, SendFlags::empty())?;

        // The kernel has answered by the time that the send returns.
        let mut reply = vec![0; 32 << 10];
        let (length, _) = net::recv(&self.0, &mut reply[..], RecvFlags::DONTWAIT)?;
        let body = reply.get(HEADER..length).unwrap_or_default();
        match i32::from(read::<u16>(&reply, 4)) {
            libc::NLMSG_ERROR => Err(io::Error::from_raw_os_error(-read::<i32>(body, 0))),
            _ => Ok(body.to_vec()),
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn wire_form(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().into()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().into()),
    }
}

/// The value of an attribute, among those that follow `fixed` bytes.
fn attribute(body: &[u8], fixed: usize, wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(fixed..)?;
    let mut attributes = iter::from_fn(|| {
        let (length, kind) = (usize::from(read::<u16>(rest, 0)), read::<u16>(rest, 2));
        let value = rest.get(4..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, value))
    });
    attributes.find(|&(kind, _)| kind == wanted).map(|(_, value)| value)
}

/// A value in the machine's byte order, or zero if it is not there.
fn read<T: FromBytes>(bytes: &[u8], at: usize) -> T {
    let value = T::read_from_prefix(bytes.get(at..).unwrap_or_default());
    value.map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}
