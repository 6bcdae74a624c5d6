//! Queries to the kernel about interfaces, routes and neighbours. None needs privilege.
//!
//! Only the few attributes wanted are looked at, so whatever a newer kernel adds does no harm.

mod events;
mod xdp_refusal;
mod xdp_support;

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, iter};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::FromBytes;

pub use self::events::LinkEvents;
pub use self::xdp_support::XdpSupport;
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
    pub rx: ReceiveCounters,
    /// The index of the bridge or bond that it is part of.
    pub master: Option<u32>,
    /// If it is a VLAN, the index of the interface that carries it.
    pub vlan_of: Option<u32>,
    /// How often it has lost its carrier.
    pub carrier_losses: u32,
    /// The id of the XDP program attached, or 0.
    pub xdp_program: u32,
    pub is_xdp_generic: bool,
}

/// What an interface did not receive, as `ip -s -s link` shows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveCounters {
    pub errors: u64,
    pub dropped: u64,
    pub length_errors: u64,
    pub over_errors: u64,
    pub fifo_errors: u64,
    pub missed: u64,
}

pub fn no_such_interface(name: &str) -> Error {
    let known = nix::net::if_::if_nameindex().into_iter().flat_map(|list| {
        list.iter().map(|known| known.name().to_string_lossy().into_owned()).collect::<Vec<_>>()
    });
    let help = format!("the interfaces here are {}", known.collect::<Vec<_>>().join(", "));
    Error::new(format!("there is no interface {name}")).help(help).transient()
}

/// One of the host's addresses.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub own: IpAddr,
    /// The index of the interface that lists it.
    pub interface: u32,
    prefix_length: u8,
    /// The one that `ip address add` was given.
    broadcast: Option<IpAddr>,
}

impl Address {
    /// The broadcast addresses that the kernel takes for it.
    pub fn broadcasts(&self) -> impl Iterator<Item = IpAddr> {
        let of_subnet = match (self.own, self.prefix_length) {
            (IpAddr::V4(own), length @ ..31) => Some(own | Ipv4Addr::from(u32::MAX >> length)),
            _ => None,
        };
        of_subnet.map(IpAddr::V4).into_iter().chain(self.broadcast)
    }
}

/// The way to an address.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub interface: u32,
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
        self.find_interface(0, &[(libc::IFLA_IFNAME, &[name.as_bytes(), &[0]].concat())])
    }

    /// By its index, which stays the same when it is renamed.
    pub fn interface_at(&mut self, index: u32) -> io::Result<Interface> {
        self.find_interface(index, &[])
    }

    fn find_interface(&mut self, index: u32, by: &[(u16, &[u8])]) -> io::Result<Interface> {
        let fixed = [[0; 4], index.to_ne_bytes(), [0; 4], [0; 4]].concat();
        Ok(Self::parse_interface(&self.ask(libc::RTM_GETLINK, &fixed, by)?))
    }

    /// Every interface of the host.
    pub fn interfaces(&mut self) -> io::Result<Vec<Interface>> {
        let replies = self.list(libc::RTM_GETLINK, &[0; 16])?;
        Ok(replies.iter().map(|reply| Self::parse_interface(reply)).collect())
    }

    fn parse_interface(reply: &[u8]) -> Interface {
        // struct ifinfomsg.
        const FIXED: usize = 16;
        // The only one, or else the native or generic one beside a program in the hardware.
        const XDP_PROGRAM_IDS: [u16; 3] = [4, 5, 6];
        const XDP_MODE: u16 = 2;
        const GENERIC: &[u8] = &[2];
        const READY: i32 = libc::IFF_RUNNING | libc::IFF_LOWER_UP;

        let find = |kind| attribute(reply, FIXED, kind).unwrap_or_default();
        let flags: i32 = read(reply, 8);
        let name = find(libc::IFLA_IFNAME);
        let program = XDP_PROGRAM_IDS.iter().find_map(|&id| attribute(find(libc::IFLA_XDP), 0, id));
        // By their places in struct rtnl_link_stats64.
        let counter = |place: usize| read(find(libc::IFLA_STATS64), place * 8);
        // A VRF is a master too, but leaves its members their own sockets and addresses.
        let is_in_vrf =
            attribute(find(libc::IFLA_LINKINFO), 0, libc::IFLA_INFO_SLAVE_KIND) == Some(b"vrf\0");
        // The index of a carrier in another namespace means nothing in this one.
        let is_vlan = attribute(find(libc::IFLA_LINKINFO), 0, libc::IFLA_INFO_KIND)
            == Some(b"vlan\0")
            && find(libc::IFLA_LINK_NETNSID).is_empty();
        Interface {
            name: String::from_utf8_lossy(name.strip_suffix(&[0]).unwrap_or(name)).into(),
            index: read(reply, 4),
            is_ethernet: matches!(read(reply, 2), libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK),
            is_up: flags & libc::IFF_UP != 0,
            is_running: flags & READY == READY,
            mac: read(find(libc::IFLA_ADDRESS), 0),
            mtu: read(find(libc::IFLA_MTU), 0),
            max_queues: read(find(libc::IFLA_NUM_RX_QUEUES), 0),
            rx: ReceiveCounters {
                errors: counter(4),
                dropped: counter(6),
                length_errors: counter(10),
                over_errors: counter(11),
                fifo_errors: counter(14),
                missed: counter(15),
            },
            master: Some(read(find(libc::IFLA_MASTER), 0))
                .filter(|&index| index != 0 && !is_in_vrf),
            vlan_of: is_vlan.then(|| read(find(libc::IFLA_LINK), 0)),
            carrier_losses: read(find(libc::IFLA_CARRIER_DOWN_COUNT), 0),
            xdp_program: read(program.unwrap_or_default(), 0),
            is_xdp_generic: attribute(find(libc::IFLA_XDP), 0, XDP_MODE) == Some(GENERIC),
        }
    }

    /// Every address of the host.
    pub fn addresses(&mut self) -> io::Result<Vec<Address>> {
        // struct ifaddrmsg, with the prefix length at 1 and the interface at 4.
        const FIXED: usize = 8;
        let parse = |reply: &Vec<u8>| {
            let find = |kind| attribute(reply, FIXED, kind).and_then(ip_address);
            Some(Address {
                // On a point-to-point link, the second is the peer's.
                own: find(libc::IFA_LOCAL).or(find(libc::IFA_ADDRESS))?,
                interface: read(reply, 4),
                prefix_length: read(reply, 1),
                broadcast: find(libc::IFA_BROADCAST),
            })
        };
        Ok(self.list(libc::RTM_GETADDR, &[0; FIXED])?.iter().filter_map(parse).collect())
    }

    /// The bodies of all replies to a request for a list.
    fn list(&mut self, kind: u16, fixed: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        // A list that changed while it was read may lack an entry that was there all along.
        let whole = (0..10).find_map(|_| self.list_once(kind, fixed).transpose());
        whole.unwrap_or_else(|| Err(io::Error::other("the host's network keeps changing")))
    }

    fn list_once(&mut self, kind: u16, fixed: &[u8]) -> io::Result<Option<Vec<Vec<u8>>>> {
        self.request(kind, libc::NLM_F_DUMP, fixed, &[])?;
        let (mut bodies, mut is_torn) = (Vec::new(), false);
        loop {
            let reply = self.reply()?;
            let mut rest = &reply[..];
            while let Some(body) = rest.get(HEADER..read::<u32>(rest, 0) as usize) {
                is_torn |= i32::from(read::<u16>(rest, 6)) & libc::NLM_F_DUMP_INTR != 0;
                if i32::from(read::<u16>(rest, 4)) == libc::NLMSG_DONE {
                    return Ok((!is_torn).then_some(bodies));
                }
                bodies.push(body.to_vec());
                rest = rest.get(HEADER + body.len().next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }

    /// The route to `address` out of an interface, or any if 0. The host's own have none.
    pub fn route(&mut self, address: IpAddr, interface: u32) -> Option<Route> {
        let (family, octets) = wire_form(address);
        // struct rtmsg: the family and the prefix length first, and the route's type at 7.
        let mut fixed = [0; 12];
        (fixed[0], fixed[1]) = (family, 8 * octets.len() as u8);
        let attributes = [(libc::RTA_DST, &octets[..]), (libc::RTA_OIF, &interface.to_ne_bytes())];
        let reply = self.ask(libc::RTM_GETROUTE, &fixed, &attributes).ok()?;
        let find = |kind| attribute(&reply, fixed.len(), kind).unwrap_or_default();
        let kind = read(&reply, 7);
        matches!(kind, libc::RTN_UNICAST | libc::RTN_BROADCAST | libc::RTN_MULTICAST).then(|| {
            Route {
                interface: read(find(libc::RTA_OIF), 0),
                gateway: ip_address(find(libc::RTA_GATEWAY)),
                source: ip_address(find(libc::RTA_PREFSRC)),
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
        self.request(kind, 0, fixed, attributes)?;
        Ok(self.reply()?.get(HEADER..).unwrap_or_default().to_vec())
    }

    fn request(
        &mut self,
        kind: u16,
        flags: i32,
        fixed: &[u8],
        attributes: &[(u16, &[u8])],
    ) -> io::Result<()> {
        let mut request = [&[0; HEADER], fixed, &encode(attributes)].concat();
        let length = request.len() as u32;
        request[0..4].copy_from_slice(&length.to_ne_bytes());
        request[4..6].copy_from_slice(&kind.to_ne_bytes());
        request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
        Ok(net::send(&self.0, &request, SendFlags::empty()).map(drop)?)
    }

    /// The kernel has it ready by the time that the previous send or receive returns.
    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut message = vec![0; 32 << 10];
        let (length, _) = net::recv(&self.0, &mut message[..], RecvFlags::DONTWAIT)?;
        message.truncate(length);
        Ok(message)
    }

    fn reply(&mut self) -> io::Result<Vec<u8>> {
        let reply = self.receive()?;
        match i32::from(read::<u16>(&reply, 4)) {
            libc::NLMSG_ERROR => Err(io::Error::from_raw_os_error(-read::<i32>(&reply, HEADER))),
            _ => Ok(reply),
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

fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    let four = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    four.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn encode(attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (kind, value) in attributes {
        bytes.extend((4 + value.len() as u16).to_ne_bytes());
        bytes.extend(kind.to_ne_bytes());
        bytes.extend(*value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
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
