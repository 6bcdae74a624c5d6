//! What a driver says that it can do with XDP.

use std::io;

use rustix::net;

use super::{Netlink, attribute, read};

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
