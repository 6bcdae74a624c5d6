//! An interface: its state, driver, queues, MTU and offloads.

use super::host::JUMBO_KERNEL;
use super::{Finding, quoted};
use crate::error::{Context, Result};
use crate::host::netlink::{self, Interface, Netlink, XdpSupport};
use crate::host::syscall;
use crate::link::xdp::memory;

/// The largest MTU that fits one frame of a page, beside the kernel's own bookkeeping.
const ONE_PAGE_MTU: u32 = 3498;
/// The IPv4 and UDP headers.
const HEADERS: u32 = 28;

pub struct Facts {
    interface: Interface,
    driver: String,
    /// `None` before Linux 6.3, which cannot tell without an attempt.
    xdp: Option<XdpSupport>,
    queues: u32,
    /// What `ethtool -L` calls its queues.
    queue_kind: &'static str,
    has_gro: bool,
    has_lro: bool,
}

impl Facts {
    pub fn read(name: &str) -> Result<Self> {
        let mut netlink = Netlink::open().cannot("open a netlink socket")?;
        let interface = netlink.interface(name).map_err(|_| netlink::no_such_interface(name))?;
        // A driver that cannot answer has no such setting.
        let (has_gro, has_lro) = syscall::receive_offloads(&netlink, name).unwrap_or_default();
        let (_, combined) = syscall::queues_by_kind(&netlink, name).unwrap_or_default();
        Ok(Self {
            driver: syscall::driver_name(&netlink, name).unwrap_or_else(|_| "its driver".into()),
            xdp: XdpSupport::of(interface.index).ok(),
            queues: syscall::receive_queues(&netlink, name).unwrap_or(interface.max_queues).max(1),
            queue_kind: if combined > 0 { "combined" } else { "rx" },
            has_gro,
            has_lro,
            interface,
        })
    }

    pub fn packet_memory(&self) -> usize {
        memory::default_bytes(self.interface.mtu, self.queues)
    }

    pub fn findings(&self, kernel: (u32, u32)) -> Vec<Finding> {
        let name = &quoted(&self.interface.name);
        vec![
            self.link(name),
            self.driver(name),
            self.queues(name),
            self.mtu(name, kernel),
            self.offloads(name),
        ]
    }

    fn link(&self, name: &str) -> Finding {
        match self.interface {
            Interface { is_ethernet: false, .. } => Finding::fail(
                "link",
                format!("{name} is not Ethernet, so it can carry only a udp channel"),
                "nanet-emu run --channel udp:0.0.0.0:58913",
            ),
            Interface { is_up: false, .. } => Finding::fail(
                "link",
                format!("{name} is down"),
                format!("sudo ip link set dev {name} up"),
            ),
            Interface { xdp_program: id @ 1.., .. } => Finding::fail(
                "link",
                format!("{name} has XDP program {id}; if that is a running card's, stop the card"),
                format!("sudo ip link set dev {name} xdp off"),
            ),
            Interface { is_running: false, .. } => Finding::warn(
                "link",
                format!("{name} has no carrier: see to the cable and the far end"),
                format!("ethtool {name}"),
            ),
            _ => Finding::ok("link", format!("{name} is up, and has no XDP program")),
        }
    }

    fn driver(&self, name: &str) -> Finding {
        let driver = &self.driver;
        match self.xdp {
            Some(XdpSupport { native: false, .. }) if driver == "veth" => Finding::warn(
                "driver",
                "veth has native XDP only with a receive queue for each of its peer's tx queues",
                format!("sudo ethtool -L {name} rx {}", self.interface.max_queues),
            ),
            Some(XdpSupport { native: false, .. }) => Finding::warn(
                "driver",
                format!(
                    "{driver} has no native XDP: use another NIC, generic XDP, or a udp channel"
                ),
                format!("nanet-emu run --xdp-mode generic --channel xdp:{name}:58913"),
            ),
            Some(XdpSupport { zero_copy, .. }) => {
                let with = if zero_copy { "with" } else { "without" };
                Finding::ok("driver", format!("{driver} has native XDP, {with} zero-copy"))
            }
            None => Finding::warn(
                "driver",
                format!("this kernel does not tell what XDP {driver} has; a short run does"),
                format!("sudo nanet-emu run --duration 1s --channel xdp:{name}:58913"),
            ),
        }
    }

    fn queues(&self, name: &str) -> Finding {
        let Self { queues, queue_kind, .. } = self;
        // With fewer than its peer sends on, a veth loses native XDP.
        let first = if self.driver == "veth" { "; lower the peer's tx first" } else { "" };
        match *queues <= memory::FEW_QUEUES {
            true => Finding::ok("queues", format!("{queues} in use")),
            false => Finding::warn(
                "queues",
                format!(
                    "one thread polls all {queues}, and each gets half the usual frames{first}"
                ),
                format!("sudo ethtool -L {name} {queue_kind} {}", memory::FEW_QUEUES),
            ),
        }
    }

    fn mtu(&self, name: &str, kernel: (u32, u32)) -> Finding {
        let mtu = self.interface.mtu;
        let takes_pieces =
            kernel >= JUMBO_KERNEL && self.xdp.is_none_or(|xdp| xdp.multi_buffer || !xdp.native);
        if mtu > ONE_PAGE_MTU && !takes_pieces {
            return Finding::warn(
                "mtu",
                format!("{mtu}, but this kernel or driver has no native XDP for jumbo frames"),
                format!("sudo ip link set dev {name} mtu 1500"),
            );
        }
        Finding::ok(
            "mtu",
            format!(
                "{mtu}: payloads of up to {} bytes take the fast path",
                mtu.min(u16::MAX.into()).saturating_sub(HEADERS)
            ),
        )
    }

    fn offloads(&self, name: &str) -> Finding {
        if self.has_lro {
            let text = "LRO is on, and many drivers then refuse XDP";
            Finding::warn("offloads", text, format!("sudo ethtool -K {name} lro off"))
        } else if self.has_gro && self.xdp.is_none_or(|xdp| !xdp.native) {
            let text = "GRO is on, which can merge datagrams before generic XDP sees them";
            Finding::warn("offloads", text, format!("sudo ethtool -K {name} gro off"))
        } else {
            Finding::ok("offloads", "none is in the way")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flaws_that_no_veth_has_are_found_too() {
        let commands = |xdp, has_lro| {
            let interface = Interface {
                name: "e".into(),
                mtu: 9000,
                is_ethernet: true,
                is_up: true,
                is_running: true,
                ..Default::default()
            };
            let (driver, queue_kind) = ("d".into(), "combined");
            let facts = Facts {
                interface,
                driver,
                xdp: Some(xdp),
                queues: 1,
                queue_kind,
                has_gro: true,
                has_lro,
            };
            facts
                .findings((6, 12))
                .into_iter()
                .filter_map(|finding| finding.mend)
                .collect::<Vec<_>>()
        };
        let best = XdpSupport { native: true, zero_copy: true, multi_buffer: true };
        assert_eq!(commands(best, true), ["sudo ethtool -K e lro off"]);
        assert_eq!(
            commands(XdpSupport { multi_buffer: false, ..best }, false),
            ["sudo ip link set dev e mtu 1500"]
        );
        assert_eq!(
            commands(XdpSupport { native: false, ..best }, false)[1..],
            ["sudo ethtool -K e gro off"]
        );
    }
}
