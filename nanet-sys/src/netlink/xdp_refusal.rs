//! The driver's reason for refusing an XDP program, from netlink's extended acknowledgement.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::{HEADER, Netlink, attribute, encode, read};
use crate::socket;

// From linux/if_link.h and linux/netlink.h.
const PROGRAM: u16 = 1;
const FLAGS: u16 = 3;
const EXPECTED_PROGRAM: u16 = 8;
const ONLY_IF_VACANT: u32 = 1 << 0;
const NATIVE: u32 = 1 << 2;
const REPLACE: u32 = 1 << 4;
const MESSAGE: u16 = 1;

impl Netlink {
    /// Repeats through netlink an attach that was just refused through a `bpf_link`, which gives
    /// only an errno. `None` if the driver says nothing more.
    pub fn why_native_xdp_is_refused(
        &mut self,
        index: u32,
        program: BorrowedFd<'_>,
    ) -> Option<String> {
        socket::ask_for_netlink_messages(&*self).ok()?;
        let program = program.as_raw_fd();
        let reply = self.set_xdp(index, program, ONLY_IF_VACANT, &[]).ok()?;
        let errno = -read::<i32>(&reply, HEADER);
        if errno == 0 {
            // Something has changed in between. A program attached this way would outlive the card.
            let _ = self.set_xdp(index, -1, REPLACE, &[(EXPECTED_PROGRAM, &program.to_ne_bytes())]);
            return None;
        }
        // struct nlmsgerr: the errno, and the request's header.
        let words = attribute(&reply, HEADER + 4 + HEADER, MESSAGE)?;
        Some(String::from_utf8_lossy(words.strip_suffix(&[0]).unwrap_or(words)).into())
    }

    fn set_xdp(
        &mut self,
        index: u32,
        program: RawFd,
        flags: u32,
        more: &[(u16, &[u8])],
    ) -> io::Result<Vec<u8>> {
        // struct ifinfomsg, with the interface at 4.
        let fixed = [[0; 4], index.to_ne_bytes(), [0; 4], [0; 4]].concat();
        let (program, flags) = (program.to_ne_bytes(), (flags | NATIVE).to_ne_bytes());
        let xdp = [encode(&[(PROGRAM, &program), (FLAGS, &flags)]), encode(more)].concat();
        let nested = libc::IFLA_XDP | libc::NLA_F_NESTED as u16;
        self.request(libc::RTM_SETLINK, libc::NLM_F_ACK, &fixed, &[(nested, &xdp)])?;
        self.receive()
    }
}
