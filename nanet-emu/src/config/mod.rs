//! What the operator asks of the card, from a file and the command line.

mod conflict;
mod fault;
mod file;
mod multicast;
mod plan;
mod profile;
mod rotation;
mod spec;
mod stage;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use nanet_engine::impair::Fault;
use serde::Deserialize;

pub use self::conflict::{Conflict, MAX_CLIENTS};
pub use self::multicast::Membership;
pub use self::plan::ThreadPlan;
pub use self::profile::Profile;
pub use self::rotation::Rotation;
pub use self::spec::{Spec, file_and_interface, socket_address};
pub use self::stage::StageSpec;

/// The fields are the keys of the configuration file, and docs/reference/configuration.md explains them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "file::version")]
    pub version: u32,
    pub device: Option<PathBuf>,
    pub group: Option<String>,
    pub poll: PollMode,
    #[serde(deserialize_with = "file::cpus")]
    pub cpus: Vec<usize>,
    #[serde(deserialize_with = "file::some_duration")]
    pub duration: Option<Duration>,
    pub fail_on_loss: bool,
    pub fail_on_gaps: bool,
    pub allow_loss: bool,
    pub wait_clients: Option<usize>,
    pub transmit_capture: Option<PathBuf>,
    pub xdp_mode: XdpMode,
    pub frames: Option<u32>,
    pub huge_pages: bool,
    pub nic_timestamps: bool,
    pub queue_times: bool,
    pub udp_gro: bool,
    #[serde(deserialize_with = "file::duration")]
    pub carrier_timeout: Duration,
    pub faults: Vec<Fault>,
    pub record: Option<PathBuf>,
    #[serde(deserialize_with = "file::some_size")]
    pub record_size: Option<usize>,
    #[serde(deserialize_with = "file::some_duration")]
    pub record_time: Option<Duration>,
    #[serde(deserialize_with = "file::some_size")]
    pub record_keep: Option<usize>,
    pub overwrite: bool,
    pub profile: Option<Profile>,
    #[serde(deserialize_with = "file::address")]
    pub metrics: Option<SocketAddr>,
    /// One chain over every channel that is in none of `chains`.
    pub stages: Vec<StageSpec>,
    #[serde(rename = "channel")]
    pub channels: Vec<Channel>,
    #[serde(rename = "chain")]
    pub chains: Vec<Chain>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    #[serde(deserialize_with = "file::spec")]
    pub spec: Spec,
    pub thread: Option<usize>,
    #[serde(default)]
    pub multicast: Vec<Membership>,
    #[serde(default)]
    pub verify_checksums: bool,
    #[serde(default)]
    pub accept_bad_checksums: bool,
    #[serde(default)]
    pub promiscuous: bool,
}

impl Channel {
    /// Whether the card drops what has a bad checksum. Good captures often have wrong ones.
    pub fn verifies_checksums(&self) -> bool {
        self.verify_checksums || (self.spec.interface().is_some() && !self.accept_bad_checksums)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chain {
    pub channels: Vec<u16>,
    pub stages: Vec<StageSpec>,
}

/// What a poll thread does when it finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum PollMode {
    /// Never sleep: for a core of its own
    Spin,
    /// Yield the core between looks, and sleep when traffic pauses
    Adaptive,
    /// Sleep whenever the queues are empty
    Block,
    /// Spin, and run the NIC's driver on the poll thread, in place of its interrupts
    Busy,
}

impl PollMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spin => "spin",
            Self::Adaptive => "adaptive",
            Self::Block => "block",
            Self::Busy => "busy",
        }
    }
}

/// The modes that an xdp channel may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum XdpMode {
    /// The fastest that works
    Auto,
    /// In the driver, with the NIC writing into the card's frames
    ZeroCopy,
    /// In the driver, and never zero-copy
    Copy,
    /// In the driver, with zero-copy if that works
    Native,
    /// In the kernel's own receive path
    Generic,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: file::VERSION,
            device: None,
            group: None,
            poll: PollMode::Adaptive,
            cpus: Vec::new(),
            duration: None,
            fail_on_loss: false,
            fail_on_gaps: false,
            allow_loss: false,
            wait_clients: None,
            transmit_capture: None,
            xdp_mode: XdpMode::Auto,
            frames: None,
            huge_pages: false,
            nic_timestamps: false,
            queue_times: false,
            udp_gro: false,
            // 10GBASE-T takes some ten seconds to come back from a reset.
            carrier_timeout: Duration::from_secs(15),
            faults: Vec::new(),
            record: None,
            record_size: None,
            record_time: None,
            record_keep: None,
            overwrite: false,
            profile: None,
            metrics: None,
            stages: Vec::new(),
            channels: Vec::new(),
            chains: Vec::new(),
        }
    }
}

impl Config {
    pub fn is_replay(&self) -> bool {
        self.channels.iter().any(|channel| matches!(channel.spec, Spec::Pcap { .. }))
    }

    /// The interfaces of the xdp channels, each once.
    pub fn interfaces(&self) -> Vec<String> {
        let names: BTreeSet<_> =
            self.channels.iter().filter_map(|channel| channel.spec.interface()).collect();
        names.into_iter().map(String::from).collect()
    }

    /// The captures that are replayed, each with its channel.
    pub fn captures(&self) -> impl Iterator<Item = (u16, &Path)> {
        self.numbered().filter_map(|(number, channel)| match &channel.spec {
            Spec::Pcap { file, .. } => Some((number, &**file)),
            _ => None,
        })
    }

    /// The channels with their numbers.
    pub fn numbered(&self) -> impl Iterator<Item = (u16, &Channel)> + Clone {
        (0..).zip(&self.channels)
    }
}

impl From<Spec> for Channel {
    fn from(spec: Spec) -> Self {
        Self {
            spec,
            thread: None,
            multicast: Vec::new(),
            verify_checksums: false,
            accept_bad_checksums: false,
            promiscuous: false,
        }
    }
}
