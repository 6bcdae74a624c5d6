//! Questions to the kernel about interfaces. None needs privilege.
//!
//! Only the few attributes wanted are looked at, so whatever a newer kernel adds does no harm.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, iter};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::FromBytes;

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
}

/// An rtnetlink socket. It stays with the namespace in which it was opened.
#[derive(Debug)]
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self(net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?))
    }

    pub fn interface(&mut self, name: &str) -> io::Result<Interface> {
        // struct ifinfomsg, and in struct rtnl_link_stats64 the offsets of what is wanted.
        const FIXED: usize = 16;
        const RX_ERRORS: usize = 4 * 8;
        const TX_DROPPED: usize = 7 * 8;
        const RX_MISSED: usize = 15 * 8;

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
