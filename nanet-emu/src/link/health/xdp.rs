//! What can happen to the interface of an xdp link. Binding anew would take privilege.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::sockopt;

use super::{Look, Reading, Sensor, find, gone};
use crate::error::Error;
use crate::host::netlink::{Interface, Netlink};
use crate::host::syscall;
use crate::ledger::State;

/// What the card got when it started.
pub struct Granted {
    pub queues: u32,
    /// The largest MTU whose frames reach the sockets.
    pub max_mtu: u32,
}

pub struct XdpSensor {
    /// With the card's program on it, and under its latest name.
    interface: Interface,
    granted: Granted,
    /// One of the AF_XDP sockets.
    socket: OwnedFd,
}

impl XdpSensor {
    pub fn new(interface: Interface, granted: Granted, socket: OwnedFd) -> Self {
        Self { interface, granted, socket }
    }

    /// Why only some of the traffic takes the fast path, if that is so.
    fn shortfall(&self, netlink: &Netlink, interface: &Interface) -> Option<Error> {
        const BY_KERNEL: &str =
            "goes through the kernel, which is slower, and drops what is not for its own address";
        let (Interface { name, mtu, .. }, Granted { queues, max_mtu }) = (interface, &self.granted);
        let in_use = syscall::receive_queues(netlink, name).unwrap_or(*queues);
        if interface.xdp_program != self.interface.xdp_program {
            let problem = format!("the XDP program was taken off {name}, so traffic {BY_KERNEL}");
            Some(Error::new(problem).help("start the card again"))
        } else if mtu > max_mtu {
            let problem = format!(
                "this kernel or driver passes AF_XDP no frame beyond an MTU of {max_mtu}, so \
                 larger ones from {name} count as no_frame"
            );
            Some(Error::new(problem).help("lower the MTU, or use Linux 6.6 or later, or udp"))
        } else if in_use > *queues {
            let problem = format!(
                "{name} now has {in_use} receive queues, not {queues}, and traffic on the new \
                 ones {BY_KERNEL}"
            );
            Some(Error::new(problem).help("undo that with `ethtool -L`, or start the card again"))
        } else {
            None
        }
    }
}

impl Sensor for XdpSensor {
    fn read(&mut self, look: &mut Look<'_>) -> io::Result<Reading> {
        let interface = find(look.netlink, self.interface.index)?;
        // An interface may have come back from another namespace, but its sockets stay unbound.
        let is_bound = sockopt::socket_error(&self.socket)?.is_ok();
        let Some(interface) = interface.filter(|_| is_bound) else {
            return Ok(gone(&self.interface.name));
        };
        self.interface.name.clone_from(&interface.name);
        let reading = Reading::of(&interface);
        Ok(match self.shortfall(look.netlink, &interface) {
            problem @ Some(_) if reading.state == State::Up => {
                Reading { state: State::Degraded, problem, ..reading }
            }
            _ => reading,
        })
    }
}
