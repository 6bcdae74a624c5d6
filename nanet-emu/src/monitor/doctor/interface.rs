//! An interface: its state, the mode that it will get, its queues and its MTU.

use nanet_sys::ethtool::{Channels, Ethtool};
use nanet_sys::netlink::{Interface, Netlink};

use super::{Finding, fail, ok, warn};
use crate::error::{Context, Result};
use crate::link::xdp::memory;
use crate::link::xdp::mode::{Mode, Obstacle, copy_mtu, shell_word};
use crate::link::xdp::nic::Nic;

/// The IPv4 and UDP headers.
const HEADERS: u32 = 28;

pub struct Facts {
    nic: Nic,
    /// `None` if its queue count cannot be changed.
    channels: Option<Channels>,
    /// `None` if the driver does not tell.
    hashes_udp_ports: Option<bool>,
}

impl Facts {
    pub fn read(name: &str) -> Result<Self> {
        let mut netlink = Netlink::open().cannot("open a netlink socket")?;
        let nic = Nic::read(&mut netlink, name)?;
        let ethtool = Ethtool::new(&netlink, name);
        Ok(Self {
            nic,
            channels: ethtool.channels().ok(),
            hashes_udp_ports: ethtool.hashes_udp_ports().ok().flatten(),
        })
    }

    pub fn packet_memory(&self) -> usize {
        let queues = (self.nic.queues + self.nic.added_queues) as usize;
        memory::by_default(&self.nic, self.forecast().0, queues).bytes() * queues
    }

    /// `has_multi_buffer` is whether this kernel's AF_XDP takes frames in pieces, if that is known.
    pub fn findings(&self, has_multi_buffer: Option<bool>) -> Vec<Finding> {
        let name = &shell_word(self.nic.name());
        let mut findings = vec![
            self.link(name).on("link"),
            self.mode(name).on("mode"),
            self.queues(name).on("queues"),
            self.mtu(name, has_multi_buffer).on("mtu"),
        ];
        findings.extend(self.spread(name).map(|own| own.on("hashing")));
        findings
    }

    /// The mode that `auto` will take, and what stands in the way of the next faster one.
    fn forecast(&self) -> (Mode, Option<Obstacle>) {
        match (Mode::Copy.obstacle(&self.nic), Mode::ZeroCopy.obstacle(&self.nic)) {
            (against_native @ Some(_), _) => (Mode::Generic, against_native),
            (None, against_zero_copy @ Some(_)) => (Mode::Copy, against_zero_copy),
            (None, None) => (Mode::ZeroCopy, None),
        }
    }

    fn link(&self, name: &str) -> Finding {
        match self.nic.interface {
            Interface { is_ethernet: false, .. } => fail(
                format!("{name} is not Ethernet, so it can carry only a udp channel"),
                "nanet-emu run --channel udp:0.0.0.0:58913",
            ),
            Interface { is_up: false, .. } => {
                fail(format!("{name} is down"), format!("sudo ip link set dev {name} up"))
            }
            Interface { xdp_program: id @ 1.., is_xdp_generic, .. } => fail(
                format!("{name} has XDP program {id}; if that is a running card's, stop the card"),
                format!(
                    "sudo ip link set dev {name} {} off",
                    if is_xdp_generic { "xdpgeneric" } else { "xdpdrv" }
                ),
            ),
            Interface { is_running: false, .. } => warn(
                format!("{name} has no carrier: see to the cable and the far end"),
                format!("ethtool {name}"),
            ),
            _ => ok(format!("{name} is up, and has no XDP program")),
        }
    }

    fn mode(&self, name: &str) -> Finding {
        let Nic { driver, support, .. } = &self.nic;
        let trial = format!("sudo nanet-emu run --duration 1s --channel xdp:{name}:58913");
        match self.forecast() {
            (mode, Some(Obstacle { cause, command: Some(command), .. })) => {
                warn(format!("{mode}: {cause}"), format!("sudo {command}"))
            }
            (mode @ Mode::Generic, Some(Obstacle { cause, .. })) => {
                warn(format!("{mode}, the slowest: {cause}"), trial)
            }
            (mode, Some(Obstacle { cause, .. })) => ok(format!("{mode}: {cause}")),
            _ if support.is_none() => warn(
                format!("this kernel does not tell what XDP {driver} has; a short run does"),
                trial,
            ),
            (mode, None) => ok(format!("{mode}, with {driver}")),
        }
    }

    fn queues(&self, name: &str) -> Finding {
        let queues = self.nic.queues;
        match self.channels.filter(|_| queues as usize > memory::FEW_QUEUES) {
            None => ok(format!("{queues} in use")),
            Some(Channels { combined, .. }) => {
                let kind = if combined > 0 { "combined" } else { "rx" };
                // With fewer than its peer sends on, a veth loses native XDP.
                let first =
                    if self.nic.driver == "veth" { "; lower the peer's tx first" } else { "" };
                warn(
                    format!("{queues} share the packet memory, so each has fewer frames{first}"),
                    format!("sudo ethtool -L {name} {kind} {}", memory::FEW_QUEUES),
                )
            }
        }
    }

    /// Whether one sender's flows can reach several queues, and so several threads.
    fn spread(&self, name: &str) -> Option<Finding> {
        Some(match self.hashes_udp_ports.filter(|_| self.nic.queues > 1)? {
            true => ok("UDP flows are spread over the queues by address and port"),
            false => warn(
                "UDP is spread by address alone, so all of a sender's flows share one queue",
                format!("sudo ethtool -N {name} rx-flow-hash udp4 sdfn"),
            ),
        })
    }

    fn mtu(&self, name: &str, has_multi_buffer: Option<bool>) -> Finding {
        let (mtu, one_frame) = (self.nic.interface.mtu, copy_mtu(4096));
        match has_multi_buffer {
            Some(false) if mtu > one_frame => warn(
                format!(
                    "{mtu}, but beyond {one_frame} frames take the slow way, through the kernel"
                ),
                format!("sudo ip link set dev {name} mtu {one_frame}"),
            ),
            None if mtu > one_frame => {
                ok(format!("{mtu}: with sudo, doctor can tell how jumbo frames come"))
            }
            _ => {
                let payload = mtu.min(u16::MAX.into()).saturating_sub(HEADERS);
                ok(format!("{mtu}: payloads of up to {payload} bytes reach AF_XDP"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nanet_sys::netlink::XdpSupport;

    /// What it says of the mode of a driver that has all but what `change` takes away.
    fn mode(driver: &str, mtu: u32, change: impl Fn(&mut Nic, &mut XdpSupport)) -> String {
        let mut support = XdpSupport {
            runs_programs: true,
            native: true,
            zero_copy: true,
            multi_buffer: true,
            zero_copy_pieces: true,
            timestamps: true,
        };
        let interface = Interface { name: "e".into(), mtu, max_queues: 32, ..Interface::default() };
        let mut nic =
            Nic { interface, driver: driver.into(), queues: 4, max_combined: 8, ..Nic::default() };
        change(&mut nic, &mut support);
        nic.support = Some(support);
        let finding = Facts { nic, channels: None, hashes_udp_ports: None }.mode("e");
        let name = finding.text.split([':', ',']).next().unwrap().to_owned();
        finding.remedy.iter().fold(name, |name, remedy| format!("{name} $ {remedy}"))
    }

    #[test]
    fn drivers_that_no_guest_has_get_their_own_advice() {
        assert_eq!(mode("ice", 9000, |_, _| {}), "native-zero-copy");
        assert_eq!(mode("virtio_net", 1500, |_, _| {}), "native-copy");
        assert_eq!(
            mode("mlx5_core", 9000, |_, support| support.zero_copy_pieces = false),
            "native-copy $ sudo ip link set dev e mtu 3050"
        );
        assert_eq!(
            mode("mlx5_core", 1500, |_, support| *support = XdpSupport::default()),
            "generic-copy $ sudo ethtool -K e lro off rx-gro-hw off"
        );
        assert_eq!(
            mode("i40e", 9000, |_, support| support.multi_buffer = false),
            "generic-copy $ sudo ip link set dev e mtu 3046"
        );
        assert_eq!(
            mode("ena", 1500, |nic, support| (nic.queues, *support) = (8, XdpSupport::default())),
            "generic-copy $ sudo ethtool -L e combined 4"
        );
        assert_eq!(
            mode("ena", 9001, |_, support| *support = XdpSupport::default()),
            "generic-copy $ sudo ip link set dev e mtu 3498"
        );
    }
}
