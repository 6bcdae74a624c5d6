//! The three ways to run AF_XDP, and what stands in the way of each on a given NIC.
//!
//! `doctor` and the card both ask here, so they agree.

use std::fmt::Display;

use nanet_ebpf::Hook;
use nanet_ebpf::xsk::HEADROOM;

use super::nic::Nic;
use crate::config::XdpMode;
use crate::error::Error;

/// An Ethernet header with two VLAN tags.
const LINK_HEADER: u32 = 22;
/// The largest MTU that fits one zero-copy frame. Intel's NICs take their buffers in whole KiB.
pub const ZERO_COPY_MTU: u32 = (4096 - HEADROOM) / 1024 * 1024 - LINK_HEADER;

/// The largest MTU that fits one frame into which the kernel copies.
pub fn copy_mtu(frame_size: u32) -> u32 {
    frame_size - HEADROOM - LINK_HEADER
}

/// From fastest to slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Mode {
    #[strum(to_string = "native-zero-copy")]
    ZeroCopy,
    #[strum(to_string = "native-copy")]
    Copy,
    #[strum(to_string = "generic-copy")]
    Generic,
}

/// Why a NIC cannot run in a mode.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub cause: String,
    /// A command that removes it, without `sudo`.
    pub command: Option<String>,
    pub if_asked: IfAsked,
}

/// What happens when the kernel is asked for a mode in spite of an obstacle.
#[derive(Clone, Copy, Debug)]
pub enum IfAsked {
    /// It refuses, with a message that may say more than is known here.
    RefusedWithReason,
    /// It refuses with a bare errno, and perhaps a warning in its log.
    RefusedWithErrno,
    /// It grants the mode, and the traffic is lost.
    GrantedButDeaf,
    /// It grants the mode, which receives well. What is sent may be lost.
    GrantedButMute,
}

impl Mode {
    /// The modes that a setting allows, fastest first.
    pub fn allowed_by(setting: XdpMode) -> &'static [Self] {
        match setting {
            XdpMode::Auto => &[Self::ZeroCopy, Self::Copy, Self::Generic],
            XdpMode::Native => &[Self::ZeroCopy, Self::Copy],
            XdpMode::ZeroCopy => &[Self::ZeroCopy],
            XdpMode::Copy => &[Self::Copy],
            XdpMode::Generic => &[Self::Generic],
        }
    }

    pub fn hook(self) -> Hook {
        if self == Self::Generic { Hook::Generic } else { Hook::Native }
    }

    /// What is known to prevent this mode, without trying it.
    pub fn obstacle(self, nic: &Nic) -> Option<Obstacle> {
        match self {
            Self::ZeroCopy => against_native(nic).or_else(|| against_zero_copy(nic)),
            Self::Copy => against_native(nic),
            Self::Generic => None,
        }
    }
}

impl Obstacle {
    fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), command: None, if_asked: IfAsked::RefusedWithErrno }
    }

    fn when_asked(self, if_asked: IfAsked) -> Self {
        Self { if_asked, ..self }
    }

    fn removed_by(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }
}

impl From<Obstacle> for Error {
    fn from(Obstacle { cause, command, .. }: Obstacle) -> Self {
        command.iter().fold(Self::new(cause), |error, command| error.help(format!("`{command}`")))
    }
}

/// The largest MTU at which a driver runs a program that cannot take a frame in several pieces.
/// Each is from the driver's source, for 4 KiB pages. Most drivers allow what fits a page.
pub fn single_buffer_mtu(driver: &str) -> u32 {
    match driver {
        "igb" | "ixgbe" | "i40e" | "ice" => 3046,
        "igc" => 1500,
        "vmxnet3" => 3494,
        _ => 3498,
    }
}

fn against_native(nic: &Nic) -> Option<Obstacle> {
    let Nic { interface, driver, support, queues, max_combined, .. } = nic;
    let (name, mtu) = (&shell_word(&interface.name), interface.mtu);
    let limit = single_buffer_mtu(driver);
    let most = interface.max_queues;
    if driver == "bonding" {
        let cause = "on a bond, native XDP runs on the members, out of reach of the bond's sockets";
        return Some(Obstacle::new(cause).when_asked(IfAsked::GrantedButDeaf));
    }
    let has_one_buffer = matches!(&**driver, "igb" | "ixgbe" | "igc" | "ena" | "vmxnet3");
    // virtio_net got multi-buffer XDP in Linux 6.3, as the kernel got the means to tell.
    let by_name = !has_one_buffer && driver != "virtio_net";
    let takes_pieces = support.map_or(by_name, |support| support.multi_buffer);
    let lacks_native = support.is_some_and(|support| !support.native);
    match &**driver {
        "ena" if *queues > max_combined / 2 => Some(
            Obstacle::new("ena needs half of its queues free for XDP")
                .removed_by(format!("ethtool -L {name} combined {}", (max_combined / 2).max(1))),
        ),
        // It then reports no XDP at all.
        "mlx5_core" if nic.has_lro || lacks_native => Some(
            Obstacle::new("mlx5_core has no native XDP while LRO or hardware GRO is on")
                .removed_by(format!("ethtool -K {name} lro off rx-gro-hw off")),
        ),
        "ixgbe" if nic.has_lro => Some(
            Obstacle::new("ixgbe has no native XDP while LRO is on")
                .removed_by(format!("ethtool -K {name} lro off")),
        ),
        "veth" if lacks_native => Some(
            Obstacle::new("veth needs a receive queue for each transmit queue of its peer")
                .removed_by(format!("ethtool -L {name} rx {most}"))
                .when_asked(IfAsked::RefusedWithReason),
        ),
        _ if mtu > limit && !takes_pieces && (has_one_buffer || !lacks_native) => Some(
            Obstacle::new(format!("{driver} has native XDP only up to an MTU of {limit}"))
                .removed_by(format!("ip link set dev {name} mtu {limit}")),
        ),
        _ if lacks_native => {
            // Some drivers run a program, and drop what it redirects.
            let if_asked = match support.is_some_and(|support| support.runs_programs) {
                true => IfAsked::GrantedButDeaf,
                false => IfAsked::RefusedWithReason,
            };
            Some(Obstacle::new(format!("{driver} has no native XDP")).when_asked(if_asked))
        }
        _ => None,
    }
}

fn against_zero_copy(nic: &Nic) -> Option<Obstacle> {
    let Nic { interface, driver, support, .. } = nic;
    let support = (*support)?;
    if !support.zero_copy {
        Some(Obstacle::new(format!("{driver} has no zero-copy in this kernel")))
    } else if nic.bypasses_dma {
        Some(Obstacle::new("virtio has zero-copy only if the host gives it `iommu_platform=on`"))
    } else if driver == "virtio_net" && interface.mtu <= ZERO_COPY_MTU {
        // It maps its static `xsk_hdr` for DMA, which in a module gives some unrelated page. Unless
        // that happens to hold zeros, the host drops each packet for its header, and nothing tells.
        let cause = "in zero-copy, virtio_net can lose all that is sent; \
                     `--xdp-mode zero-copy` is for a card that only receives";
        Some(Obstacle::new(cause).when_asked(IfAsked::GrantedButMute))
    } else if interface.mtu > ZERO_COPY_MTU && !support.zero_copy_pieces {
        let name = shell_word(&interface.name);
        Some(
            Obstacle::new(format!("{driver} has no zero-copy for jumbo frames"))
                .removed_by(format!("ip link set dev {name} mtu {ZERO_COPY_MTU}")),
        )
    } else {
        None
    }
}

/// One word for a shell. Quoting fails only on a zero byte, which no name or path can hold.
pub fn shell_word(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}
