//! What a driver says that it can do with XDP.

use std::io;

use rustix::net;

use super::{Netlink, attribute, read};

#[derive(Clone, Copy, Debug, Default)]
pub struct XdpSupport {
    pub runs_programs: bool,
    /// It runs programs, and lets them redirect.
    pub native: bool,
    pub zero_copy: bool,
    /// It gives programs frames in several pieces.
    pub multi_buffer: bool,
    /// It does so in zero-copy too.
    pub zero_copy_pieces: bool,
    /// It tells programs when a frame was received. Known since Linux 6.7.
    pub timestamps: bool,
}

impl XdpSupport {
    /// Asks the generic netlink family `netdev`, which came with Linux 6.3.
    pub fn of(interface: u32) -> io::Result<Self> {
        // struct genlmsghdr: a command and a version. The numbers are those of linux/netdev.h.
        const GET_FAMILY: [u8; 4] = [libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0];
        const GET_DEVICE: [u8; 4] = [1, 1, 0, 0];
        const INDEX: u16 = 1;
        const FEATURES: u16 = 3;
        const ZERO_COPY_MAX_PIECES: u16 = 4;
        const METADATA: u16 = 5;
        const TIMESTAMP: u64 = 1;
        const BASIC: u64 = 0b01;
        const BASIC_AND_REDIRECT: u64 = 0b11;
        const ZERO_COPY: u64 = 1 << 3;
        const RECEIVE_PIECES: u64 = 1 << 5;

        let mut netlink = Netlink::with(Some(net::netlink::GENERIC))?;
        let name = [(libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..])];
        let reply = netlink.ask(libc::GENL_ID_CTRL as u16, &GET_FAMILY, &name)?;
        let family = attribute(&reply, GET_FAMILY.len(), libc::CTRL_ATTR_FAMILY_ID as u16);
        let family = read(family.ok_or(io::ErrorKind::Unsupported)?, 0);
        let reply = netlink.ask(family, &GET_DEVICE, &[(INDEX, &interface.to_ne_bytes())])?;
        let find = |kind| attribute(&reply, GET_DEVICE.len(), kind).unwrap_or_default();
        let has = |wanted: u64| read::<u64>(find(FEATURES), 0) & wanted == wanted;
        Ok(Self {
            runs_programs: has(BASIC),
            native: has(BASIC_AND_REDIRECT),
            zero_copy: has(ZERO_COPY),
            multi_buffer: has(RECEIVE_PIECES),
            zero_copy_pieces: read::<u32>(find(ZERO_COPY_MAX_PIECES), 0) > 1,
            timestamps: read::<u64>(find(METADATA), 0) & TIMESTAMP != 0,
        })
    }
}
