//! The options of `run`, and how they combine with a configuration file.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use nanet_engine::units;

use crate::config::{Config, Membership, Spec};
use crate::error::{Error, Result};

#[derive(Args)]
pub struct Arguments {
    /// An input: xdp:IFACE[@QUEUES]:PORT[,PORT], udp:ADDR:PORT or pcap:FILE[@N][:PORT[,PORT]]. Repeat for several
    #[arg(long, value_name = "SPEC", num_args = 1..)]
    channel: Vec<Spec>,
    /// Read these settings, and more, from a file. Options override it; channels are added to its own
    #[arg(long, value_name = "FILE.toml")]
    pub(super) config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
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
    /// Take datagrams for any MAC address, IP address and group, on every xdp channel
    #[arg(long)]
    promiscuous: bool,
    /// Exit with this status, not 1, after an error that may pass, such as a missing interface
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) retry_status: Option<u8>,
    /// Where the configuration names no recording, record here, in parts. For a service's unit
    #[arg(long, value_name = "FILE.pcapng", requires = "default_record_keep")]
    default_record: Option<PathBuf>,
    /// Keep this much of that recording, unless the configuration says how much
    #[arg(long, value_name = "BYTES", value_parser = units::size, requires = "default_record")]
    default_record_keep: Option<usize>,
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
        config.update_from_arg_matches(&self.overrides.0).map_err(Error::new)?;
        config.channels.extend(self.channel.iter().cloned().map(Into::into));
        config.add_multicast(&self.multicast)?;
        if config.record.is_none() {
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
        Ok(config)
    }
}

/// Those options of [`Config`] that were given.
struct Overrides(ArgMatches);

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        Config::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Config::augment_args_for_update(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(all: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = all.clone();
        for id in all.ids().map(clap::Id::as_str) {
            if all.value_source(id) == Some(ValueSource::DefaultValue) {
                let _ = given.try_clear_id(id);
            }
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, all: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(all).map(|given| *self = given)
    }
}
