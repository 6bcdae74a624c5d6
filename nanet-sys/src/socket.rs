//! Socket addresses, and the socket options that rustix and nix lack.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::error::{Error, Result};
use crate::syscall::{get_option, set_option};

/// `ADDR:PORT`, with an IPv6 address in brackets, or a host name.
pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let invalid = |cause: &dyn Display| Error::new(format!("`{text}` is not ADDR:PORT ({cause})"));
    let mut addresses = text.to_socket_addrs().map_err(|cause| invalid(&cause))?;
    addresses.next().ok_or_else(|| invalid(&"the name has no address"))
}

/// Joins a multicast group for one more source, on the interface with this index (RFC 3678).
pub fn join_source_group(
    socket: impl AsFd,
    source: IpAddr,
    group: IpAddr,
    interface: u32,
) -> io::Result<()> {
    #[repr(C)]
    struct GroupSourceRequest {
        interface: u32,
        group: socket2::SockAddrStorage,
        source: socket2::SockAddrStorage,
    }
    let storage = |address| socket2::SockAddr::from(SocketAddr::new(address, 0)).as_storage();
    let request = GroupSourceRequest { interface, group: storage(group), source: storage(source) };
    let level = if group.is_ipv4() { libc::SOL_IP } else { libc::SOL_IPV6 };
    set_option(socket.as_fd(), level, libc::MCAST_JOIN_SOURCE_GROUP, &request)
}

/// How many datagrams the kernel has dropped at a socket. It wraps.
pub fn socket_drops(socket: impl AsFd) -> io::Result<u32> {
    const SK_MEMINFO_DROPS: usize = 8;
    Ok(get_option::<{ SK_MEMINFO_DROPS + 1 }>(socket.as_fd(), libc::SO_MEMINFO)?[SK_MEMINFO_DROPS])
}

/// The id of the driver's poller that busy polling runs for a socket, or zero.
pub fn napi_id(socket: impl AsFd) -> io::Result<u32> {
    get_option(socket.as_fd(), libc::SO_INCOMING_NAPI_ID).map(|[id]| id)
}

/// Makes an interface promiscuous until the socket is closed. The socket itself receives nothing.
pub fn hold_promiscuous(interface: u32) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let request = libc::packet_mreq {
        mr_ifindex: interface as _,
        mr_type: libc::PACKET_MR_PROMISC as _,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)?;
    Ok(socket)
}

/// Has each read of a socket run its queue's driver, for up to `budget` packets.
pub fn prefer_busy_polling(socket: impl AsFd, budget: usize) -> io::Result<()> {
    // A read that does not block makes one pass, so the microseconds only turn it on.
    let options = [
        (libc::SO_PREFER_BUSY_POLL, 1),
        (libc::SO_BUSY_POLL, 20),
        (libc::SO_BUSY_POLL_BUDGET, budget as i32),
    ];
    options
        .iter()
        .try_for_each(|(name, value)| set_option(socket.as_fd(), libc::SOL_SOCKET, *name, value))
}

/// Has netlink add the kernel's own words to an error, and leave the request's body out.
pub fn ask_for_netlink_messages(socket: impl AsFd) -> io::Result<()> {
    let options = [libc::NETLINK_EXT_ACK, libc::NETLINK_CAP_ACK];
    options.iter().try_for_each(|&name| set_option(socket.as_fd(), libc::SOL_NETLINK, name, &1_i32))
}
