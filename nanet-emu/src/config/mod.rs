//! What the operator asks of the card, from a file and the command line.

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

use nanet_capture::Moment;
pub use nanet_engine::impair::Fault;
use serde::Deserialize;
#[cfg(feature = "cli")]
use {nanet_engine::units, nanet_sys::socket::socket_address};

pub use self::multicast::Membership;
pub use self::plan::{MAX_CLIENTS, ThreadPlan};
pub use self::profile::Profile;
pub use self::spec::{Spec, file_and_interface};
pub use self::stage::StageSpec;
use crate::error::{Error, Result};

// Each field is a key of the configuration file and, unless skipped, an option of `run`, whose help
// is the field's comment. docs/reference/configuration.md explains them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(deserialize_with = "file::version")]
    pub version: (),
    /// The card's control socket [default: $NANET_DEVICE, else /run/nanet/device for root and
    /// /tmp/nanet-UID/device for others]
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH"))]
    pub device: Option<PathBuf>,
    /// A processing stage for all channels. Repeat for a chain
    #[cfg_attr(feature = "cli", arg(long = "stage", value_name = "NAME[:KEY=VALUE,...]"))]
    pub stages: Vec<StageSpec>,
    /// One CPU for each poll thread, such as 3 or 2-3 [default: the last ones]
    #[cfg_attr(feature = "cli", arg(long, value_name = "LIST", value_parser = units::cpu_list))]
    #[serde(deserialize_with = "file::cpus")]
    pub cpus: Option<Cpus>,
    /// What a poll thread does when it finds nothing
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODE", value_enum, default_value_t))]
    pub poll: PollMode,
    /// Let this group's members open the device
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub group: Option<String>,
    /// Stop after this long
    #[cfg_attr(feature = "cli", arg(long, value_name = "D", value_parser = units::duration))]
    #[serde(deserialize_with = "file::duration")]
    pub duration: Option<Duration>,
    /// Exit with status 0, and not 3, even if data was lost
    #[cfg_attr(feature = "cli", arg(long, conflicts_with = "fail_on_loss"))]
    pub allow_loss: bool,
    /// Exit with status 1 if anything at all was dropped, even on purpose
    #[cfg_attr(feature = "cli", arg(long))]
    pub fail_on_loss: bool,
    /// Exit with status 1 if a stage found sequence numbers, slots, parts or sources missing, or a
    /// link had an outage
    #[cfg_attr(feature = "cli", arg(long))]
    pub fail_on_gaps: bool,
    /// Start a replay once this many applications have, and wait for no other [default: 1, and 5s
    /// for a channel that none reads]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub wait_clients: Option<usize>,
    /// Start a replay this long after its first packet, or at a time in UTC such as
    /// 2026-12-26T19:48:07Z
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    #[serde(deserialize_with = "file::moment")]
    pub from: Option<Moment>,
    /// End a replay before this time, which is written in the same way
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    #[serde(deserialize_with = "file::moment")]
    pub until: Option<Moment>,
    /// Shorten every longer pause of a replay to this
    #[cfg_attr(feature = "cli", arg(long, value_name = "D", value_parser = units::duration))]
    #[serde(deserialize_with = "file::duration")]
    pub max_gap: Option<Duration>,
    /// Under replay, write what applications send here, as pcapng
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub transmit_capture: Option<PathBuf>,
    /// How AF_XDP runs
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODE", value_enum, default_value_t))]
    pub xdp_mode: XdpMode,
    /// AF_XDP frames for each queue, a power of two [default: 16384, and fewer beyond 8 queues]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub frames: Option<u32>,
    /// Keep the frames on 2 MiB pages, which the host must have reserved
    #[cfg_attr(feature = "cli", arg(long))]
    pub huge_pages: bool,
    /// Have the NIC stamp each frame, where its driver passes that to XDP
    #[cfg_attr(feature = "cli", arg(long))]
    pub nic_timestamps: bool,
    /// Measure how long each datagram waits in its link's queue, before the card takes it
    #[cfg_attr(feature = "cli", arg(long))]
    pub queue_times: bool,
    /// Read udp channels in the kernel's bundles: faster, but socket_full then counts bundles
    #[cfg_attr(feature = "cli", arg(long))]
    pub udp_gro: bool,
    /// Wait this long for the link to come back from the attach [default: 15s]
    #[cfg_attr(feature = "cli", arg(long, value_name = "D", value_parser = units::duration))]
    #[serde(deserialize_with = "file::duration")]
    pub carrier_timeout: Option<Duration>,
    /// Spoil traffic on purpose, and repeatably: some of drop=P, duplicate=P, reorder=P, corrupt=P,
    /// delay=DURATION and seed=N. With channel=N for that channel alone; repeat for others
    #[cfg_attr(feature = "cli", arg(long = "fault", value_name = "KEY=VALUE,..."))]
    pub faults: Vec<Fault>,
    /// Save what the card receives, before any fault. `-` is stdout; .gz, .zst and .xz compress
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE.pcapng"))]
    pub record: Option<PathBuf>,
    /// Record in numbered parts of at most this size [default: a tenth of --record-keep]
    #[cfg_attr(feature = "cli", arg(long, value_name = "BYTES", value_parser = units::size))]
    #[serde(deserialize_with = "file::size")]
    pub record_size: Option<usize>,
    /// Record in numbered parts, and start a new one this often
    #[cfg_attr(feature = "cli", arg(long, value_name = "D", value_parser = units::duration))]
    #[serde(deserialize_with = "file::duration")]
    pub record_time: Option<Duration>,
    /// Record in numbered parts, and delete the oldest beyond this size in all [default: keep all]
    #[cfg_attr(feature = "cli", arg(long, value_name = "BYTES", value_parser = units::size))]
    #[serde(deserialize_with = "file::size")]
    pub record_keep: Option<usize>,
    /// Write over old files, which are otherwise kept as NAME.~1~ and so on
    #[cfg_attr(feature = "cli", arg(long))]
    pub overwrite: bool,
    /// Keep to the channel count and rates of this card [default: no limits]
    #[cfg_attr(feature = "cli", arg(long, value_name = "CARD"))]
    pub profile: Option<Profile>,
    /// Serve Prometheus metrics here, at /metrics
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDR:PORT", value_parser = socket_address))]
    #[serde(deserialize_with = "file::address")]
    pub metrics: Option<SocketAddr>,
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(rename = "channel")]
    pub channels: Vec<Channel>,
    /// Their channels do not go through `stages`.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(rename = "chain")]
    pub chains: Vec<Chain>,
}

/// Under this name, clap takes the list for one value.
type Cpus = Vec<usize>;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PollMode {
    /// Never sleep: for a core of its own
    Spin,
    /// Yield the core between looks, and sleep when traffic pauses
    #[default]
    Adaptive,
    /// Sleep whenever the queues are empty
    Block,
    /// Spin, and run the NIC's driver on the poll thread, in place of its interrupts
    Busy,
}

/// The modes that an xdp channel may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum XdpMode {
    /// The fastest that works
    #[default]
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

    /// Fails unless the `channel` that is named `by` something exists.
    fn check_exists(&self, channel: u16, by: &str) -> Result<()> {
        if usize::from(channel) >= self.channels.len() {
            return Err(Error::new(format!("{by} names channel {channel}, which is not there"))
                .help("channels are numbered from 0, in the order given"));
        }
        Ok(())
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
