//! The state of an xdp link. One whose interface has gone cannot recover: binding needs privilege.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use log::warn;
use nanet_engine::counters::State;
use nanet_sys::netlink::{Interface, Netlink};
use rustix::net::sockopt;

use super::destinations::Destinations;
use super::mode::Mode;
use super::nic::receive_queues;
use super::queue::Findings;
use crate::error::Error;
use crate::link::health::{HostView, LinkMonitor, Reading, find, gone};

/// What the card got when it started.
pub struct Granted {
    pub mode: Mode,
    pub queues: u32,
    /// The largest MTU whose frames reach the sockets, if there is such a limit.
    pub max_mtu: Option<u32>,
    /// Whether longer frames go to the side socket. Otherwise the driver drops them.
    pub is_passed_on: bool,
}

pub struct XdpMonitor {
    /// The interface as it was just after the attach, but under its latest name.
    pub interface: Interface,
    pub driver: String,
    pub granted: Granted,
    /// One of the AF_XDP sockets.
    pub socket: OwnedFd,
    pub destinations: Destinations,
    pub findings: Arc<Findings>,
    /// Of busy polling, and of queue times.
    pub has_warned: [bool; 2],
}

impl XdpMonitor {
    /// Warns once of each option that only traffic could show to have no effect.
    fn warn_of_findings(&mut self) {
        let Self { interface: Interface { name, .. }, driver, findings, .. } = self;
        let [of_polling, of_times] = &mut self.has_warned;
        if findings.cannot_busy_poll.load(Relaxed) && !mem::replace(of_polling, true) {
            warn!(
                "--poll busy only spins on {name}: {driver} gives its sockets no NAPI id in this \
                 mode and kernel\nhelp: use `--poll spin`, and leave another core to the interrupts"
            );
        }
        if findings.lacks_queue_times.load(Relaxed) && !mem::replace(of_times, true) {
            warn!(
                "records from {name} have no queue times: {driver} leaves XDP no room for \
                 metadata\nhelp: `--xdp-mode generic` has that room, and a udp channel needs none"
            );
        }
    }

    /// Why only some of the traffic takes the fast path, if that is so.
    fn shortfall(&self, netlink: &Netlink, interface: &Interface) -> Option<Error> {
        const BY_KERNEL: &str =
            "goes through the kernel, which is slower, and drops what is not for its own address";
        let Interface { name, mtu, .. } = interface;
        let Granted { mode, queues, max_mtu, is_passed_on } = &self.granted;
        let in_use = receive_queues(netlink, interface);
        if interface.xdp_program != self.interface.xdp_program {
            let problem = format!("the XDP program was taken off {name}, so traffic {BY_KERNEL}");
            Some(Error::new(problem).help("start the card again"))
        } else if let Some(max_mtu) = max_mtu.filter(|max_mtu| mtu > max_mtu) {
            let limit = format!(
                "in {mode} mode, AF_XDP takes no frame of {name} beyond an MTU of {max_mtu}"
            );
            Some(match is_passed_on {
                true => Error::new(format!("{limit}, so a larger one {BY_KERNEL}"))
                    .help("Linux 6.6 and later pass frames of any size"),
                false => Error::new(format!("{limit}, so larger ones may be lost, as oversize")).help(
                    "lower the MTU, or start the card again: it then takes a mode that passes them",
                ),
            })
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

impl LinkMonitor for XdpMonitor {
    fn read(&mut self, host: &mut HostView<'_>) -> io::Result<Reading> {
        let interface = find(host.netlink, self.interface.index)?;
        // An interface may have come back from another namespace, but its sockets stay unbound.
        let is_bound = sockopt::socket_error(&self.socket)?.is_ok();
        let Some(interface) = interface.filter(|_| is_bound) else {
            return Ok(gone(&self.interface.name));
        };
        self.interface.name.clone_from(&interface.name);
        self.destinations.follow(&interface, host)?;
        self.destinations.log_news(&interface.name);
        self.warn_of_findings();
        let reading = Reading::of(&interface);
        Ok(match self.shortfall(host.netlink, &interface) {
            problem @ Some(_) if reading.state == State::Up => {
                Reading { state: State::Degraded, problem, ..reading }
            }
            _ => reading,
        })
    }
}
