//! The kernel's announcements about interfaces and addresses.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, RecvFlags};

use super::Netlink;

/// Readable once something has changed. The events are discarded and the state is queried again,
/// so an event that is lost in a burst does no harm.
pub struct LinkEvents(Netlink);

impl LinkEvents {
    pub fn subscribe() -> io::Result<Self> {
        let topics = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let netlink = Netlink::open()?;
        net::bind(&netlink, &SocketAddrNetlink::new(0, topics as u32))?;
        Ok(Self(netlink))
    }

    pub fn clear(&self) {
        // More than a socket holds. The bound is for a host whose events never stop.
        const MOST: usize = 4096;
        let discard = |_: &usize| net::recv(self, &mut [0; 1], RecvFlags::DONTWAIT).is_ok();
        (0..MOST).take_while(discard).for_each(drop);
    }
}

impl AsFd for LinkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
