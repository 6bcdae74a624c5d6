//! The guests to test, and the modes that each must grant.

use clap::ValueEnum;
use nanet_testbed::guest::Nic;
use strum::Display;

/// A series of Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Display)]
pub enum Kernel {
    #[value(name = "6.1")]
    #[strum(to_string = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    #[strum(to_string = "6.12")]
    V6_12,
    #[value(name = "6.18")]
    #[strum(to_string = "6.18")]
    V6_18,
    #[value(name = "7.3")]
    #[strum(to_string = "7.3")]
    V7_3,
}

/// What the card is attached to: a NIC itself, or something that is stacked on one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Setup {
    Igb,
    Virtio,
    VirtioIommu,
    E1000e,
    Vmxnet3,
    // A bond, whose member is an igb.
    Bond,
    // An igb that is a bridge's port, with the address on the bridge.
    BridgePort,
    // A veth, whose peer is bridged to a virtio NIC.
    Veth,
}

/// A value of `--xdp-mode`. The demanded ones go from the fastest to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Auto,
    ZeroCopy,
    Copy,
    Generic,
}

/// One guest.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub setup: Setup,
    pub kernel: Kernel,
}

impl Row {
    pub fn all() -> impl Iterator<Item = Self> {
        Setup::value_variants().iter().flat_map(|&setup| {
            let kernels = match setup {
                Setup::Bond | Setup::BridgePort => &[Kernel::V7_3],
                // 6.1 is the one series whose AF_XDP takes no frame in several pieces.
                Setup::Veth => &[Kernel::V6_1, Kernel::V7_3][..],
                _ => Kernel::value_variants(),
            };
            kernels.iter().map(move |&kernel| Self { setup, kernel })
        })
    }

    /// The fastest mode that works at an MTU of 1500. The card must get it, and every slower one.
    pub fn best_mode(self) -> Mode {
        match self.setup {
            Setup::Igb | Setup::BridgePort | Setup::VirtioIommu if self.kernel >= Kernel::V6_18 => {
                Mode::ZeroCopy
            }
            Setup::Vmxnet3 if self.kernel == Kernel::V6_1 => Mode::Generic,
            Setup::E1000e | Setup::Bond => Mode::Generic,
            _ => Mode::Copy,
        }
    }

    /// What the ledger must call a mode. `Auto` stands for the best that can be trusted.
    pub fn ledger_name(self, mode: Mode) -> &'static str {
        match mode {
            Mode::Auto if self.setup == Setup::VirtioIommu => self.ledger_name(Mode::Copy),
            Mode::Auto => self.ledger_name(self.best_mode()),
            Mode::ZeroCopy if self.setup == Setup::VirtioIommu => "native-mixed",
            Mode::ZeroCopy => "native-zero-copy",
            Mode::Copy => "native-copy",
            Mode::Generic => "generic-copy",
        }
    }

    /// Whether the options that depend on no driver are tested here. One guest is enough for them.
    pub fn tests_options(self) -> bool {
        self.setup == Setup::Igb && self.kernel == Kernel::V7_3
    }

    /// Whether jumbo frames reach the guest at all. QEMU's vmxnet3 passes none.
    pub fn has_jumbo_frames(self) -> bool {
        self.setup != Setup::Vmxnet3
    }

    /// Whether the driver passes receive timestamps to XDP. No emulated NIC's does.
    pub fn tests_timestamps(self) -> bool {
        self.setup == Setup::Veth && self.kernel == Kernel::V7_3
    }

    /// Whether the driver leaves XDP no room before a frame, as ena does too.
    pub fn lacks_metadata(self) -> bool {
        self.setup == Setup::Vmxnet3 && self.kernel == Kernel::V7_3
    }

    pub fn tests_captures(self) -> bool {
        self.setup == Setup::Igb && self.best_mode() == Mode::ZeroCopy
    }
}

impl Setup {
    pub fn nic(self) -> Nic {
        match self {
            Self::Igb | Self::Bond | Self::BridgePort => Nic::Igb,
            Self::Virtio | Self::Veth => Nic::Virtio,
            Self::VirtioIommu => Nic::VirtioIommu,
            Self::E1000e => Nic::E1000e,
            Self::Vmxnet3 => Nic::Vmxnet3,
        }
    }
}
