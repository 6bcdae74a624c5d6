//! The options of `run`, and how they combine with a configuration file.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use nanet_engine::units;

use crate::cli::{DeviceArgument, OverwriteArgument};
use crate::config::{
    Config, Fault, Membership, PollMode, Profile, Spec, StageSpec, XdpMode, socket_address,
};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// An input: xdp:IFACE[@QUEUES]:PORT[,PORT], udp:ADDR:PORT or pcap:FILE[@N][:PORT[,PORT]]. Repeat for several
    #[arg(long, value_name = "SPEC", num_args = 1..)]
    channel: Vec<Spec>,
    #[command(flatten)]
    device: DeviceArgument,
    /// A processing stage for all channels. Repeat for a chain
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]")]
    stage: Vec<StageSpec>,
    /// Read these settings, and more, from a file. Options override it; channels are added to its own
    #[arg(long, value_name = "FILE.toml")]
    pub(super) config: Option<PathBuf>,
    /// One CPU for each poll thread, such as 3 or 2-3 [default: the last ones]
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
    /// What a poll thread does when it finds nothing [default: adaptive]
    #[arg(long, value_name = "MODE")]
    poll: Option<PollMode>,
    /// Let this group's members open the device
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Stop after this long
    #[arg(long, value_name = "D", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Exit with status 0, and not 3, even if data was lost
    #[arg(long, conflicts_with = "fail_on_loss")]
    allow_loss: bool,
    /// Exit with status 1 if anything at all was dropped, even on purpose
    #[arg(long)]
    fail_on_loss: bool,
    /// Exit with status 1 if a stage found sequence numbers, slots, parts or sources missing, or a
    /// link had an outage
    #[arg(long)]
    fail_on_gaps: bool,
    /// Start a replay once this many applications have, and wait for no other [default: 1, and 5s
    /// for a channel that none reads]
    #[arg(long, value_name = "N")]
    wait_clients: Option<usize>,
    /// Under replay, write what applications send here, as pcapng
    #[arg(long, value_name = "FILE")]
    transmit_capture: Option<PathBuf>,
    /// Join this group on every live channel, optionally for one sender or on one interface.
    /// Repeat for several
    #[arg(long, value_name = "[SOURCE@]GROUP[%IFACE]")]
    multicast: Vec<Membership>,
    /// Drop a capture's datagrams whose IP or UDP checksum is wrong, as live channels do
    #[arg(long)]
    verify_checksums: bool,
    /// Deliver an xdp channel's datagrams even if their IP or UDP checksum is wrong
    #[arg(long, conflicts_with = "verify_checksums")]
    accept_bad_checksums: bool,
    /// How AF_XDP runs [default: auto]
    #[arg(long, value_name = "MODE")]
    xdp_mode: Option<XdpMode>,
    /// AF_XDP frames for each queue, a power of two [default: 16384, and fewer beyond 8 queues]
    #[arg(long, value_name = "N")]
    frames: Option<u32>,
    /// Keep the frames on 2 MiB pages, which the host must have reserved
    #[arg(long)]
    huge_pages: bool,
    /// Take datagrams for any MAC address, IP address and group, on every xdp channel
    #[arg(long)]
    promiscuous: bool,
    /// Have the NIC stamp each frame, where its driver passes that to XDP
    #[arg(long)]
    nic_timestamps: bool,
    /// Measure how long each datagram waits in its link's queue, before the card takes it
    #[arg(long)]
    queue_times: bool,
    /// Read udp channels in the kernel's bundles: faster, but socket_full then counts bundles
    #[arg(long)]
    udp_gro: bool,
    /// Wait this long for the link to come back from the attach [default: 15s]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    carrier_timeout: Option<Duration>,
    /// Exit with this status, not 1, after an error that may pass, such as a missing interface
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) retry_status: Option<u8>,
    /// Spoil traffic on purpose, and repeatably: some of drop=P, duplicate=P, reorder=P, corrupt=P,
    /// delay=DURATION and seed=N. With channel=N for that channel alone; repeat for others
    #[arg(long, value_name = "KEY=VALUE,...")]
    fault: Vec<Fault>,
    /// Save what the card receives, before any fault. `-` is stdout; .gz, .zst and .xz compress
    #[arg(long, value_name = "FILE.pcapng")]
    record: Option<PathBuf>,
    /// Record in numbered parts of at most this size [default: a tenth of --record-keep]
    #[arg(long, value_name = "BYTES", value_parser = units::size)]
    record_size: Option<usize>,
    /// Record in numbered parts, and start a new one this often
    #[arg(long, value_name = "D", value_parser = units::duration)]
    record_time: Option<Duration>,
    /// Record in numbered parts, and delete the oldest beyond this size in all [default: keep all]
    #[arg(long, value_name = "BYTES", value_parser = units::size)]
    record_keep: Option<usize>,
    /// Where the configuration names no recording, record here, in parts. For a service's unit
    #[arg(long, value_name = "FILE.pcapng", requires = "default_record_keep")]
    default_record: Option<PathBuf>,
    /// Keep this much of that recording, unless the configuration says how much
    #[arg(long, value_name = "BYTES", value_parser = units::size, requires = "default_record")]
    default_record_keep: Option<usize>,
    #[command(flatten)]
    old_files: OverwriteArgument,
    /// Keep to the channel count and rates of this card [default: no limits]
    #[arg(long, value_name = "CARD")]
    profile: Option<Profile>,
    /// Serve Prometheus metrics here, at /metrics
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    metrics: Option<SocketAddr>,
    /// Also write the final ledger here, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) ledger: Option<PathBuf>,
    /// Run this with NANET_DEVICE set, stop when it ends, and exit with its status
    #[arg(last = true)]
    pub(super) command: Vec<OsString>,
}

impl Arguments {
    pub(super) fn config(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.channels.extend(self.channel.iter().cloned().map(Into::into));
        config.add_multicast(&self.multicast)?;
        if self.record.is_none() && config.record.is_none() {
            config.record.clone_from(&self.default_record);
            config.record_keep = config.record_keep.or(self.default_record_keep);
        }
        // Without an xdp channel the others get it, and are refused.
        let has_xdp = !config.interfaces().is_empty();
        for channel in &mut config.channels {
            channel.promiscuous |=
                self.promiscuous && (channel.spec.interface().is_some() || !has_xdp);
            channel.verify_checksums |= self.verify_checksums;
            channel.verify_checksums &= !self.accept_bad_checksums;
            channel.accept_bad_checksums |= self.accept_bad_checksums;
        }
        Ok(Config {
            device: self.device.device.clone().or(config.device),
            group: self.group.clone().or(config.group),
            poll: self.poll.unwrap_or(config.poll),
            cpus: self.cpus.as_deref().map_or(Ok(config.cpus), units::cpu_list)?,
            duration: self.duration.or(config.duration),
            fail_on_loss: self.fail_on_loss || config.fail_on_loss,
            fail_on_gaps: self.fail_on_gaps || config.fail_on_gaps,
            allow_loss: self.allow_loss || config.allow_loss,
            wait_clients: self.wait_clients.or(config.wait_clients),
            transmit_capture: self.transmit_capture.clone().or(config.transmit_capture),
            xdp_mode: self.xdp_mode.unwrap_or(config.xdp_mode),
            frames: self.frames.or(config.frames),
            huge_pages: self.huge_pages || config.huge_pages,
            nic_timestamps: self.nic_timestamps || config.nic_timestamps,
            queue_times: self.queue_times || config.queue_times,
            udp_gro: self.udp_gro || config.udp_gro,
            carrier_timeout: self.carrier_timeout.unwrap_or(config.carrier_timeout),
            stages: if self.stage.is_empty() { config.stages } else { self.stage.clone() },
            faults: if self.fault.is_empty() { config.faults } else { self.fault.clone() },
            record: self.record.clone().or(config.record),
            record_size: self.record_size.or(config.record_size),
            record_time: self.record_time.or(config.record_time),
            record_keep: self.record_keep.or(config.record_keep),
            overwrite: self.old_files.overwrite || config.overwrite,
            profile: self.profile.or(config.profile),
            metrics: self.metrics.or(config.metrics),
            ..config
        })
    }
}
