//! What a test asks of its card.

use std::path::PathBuf;

use nanet_engine::channels::ChannelSet;
use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};

use crate::config::{Channel, Config, Profile, Spec};
use crate::error::{Error, Result};
use crate::stage::Catalog;

/// Describes a test's card. It is checked when the card starts.
///
/// The default has one channel, and no stage, fault or profile.
#[derive(Default)]
#[must_use]
pub struct CardConfig {
    file: Option<PathBuf>,
    channels: Option<usize>,
    stages: Vec<String>,
    faults: Vec<String>,
    profile: Option<String>,
    pub(super) catalog: Catalog,
    pub(super) replay: bool,
    pub(super) keep_records: bool,
}

impl CardConfig {
    /// The default card.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the number of channels, the stages, the faults and the profile from a configuration
    /// file of `nanet-emu run`. Its links are not opened, and none of its files is written.
    /// Stages and faults that are given here follow the file's.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    /// How many channels the card has, from 1 to 64.
    pub fn channels(self, count: usize) -> Self {
        Self { channels: Some(count), ..self }
    }

    /// Adds a stage, written as for `--stage`.
    pub fn stage(mut self, spec: impl Into<String>) -> Self {
        self.stages.push(spec.into());
        self
    }

    /// Adds faults, written as for `--fault`.
    pub fn fault(mut self, spec: impl Into<String>) -> Self {
        self.faults.push(spec.into());
        self
    }

    /// Keeps to a real card's limits, as `--profile` does.
    pub fn profile(self, name: impl Into<String>) -> Self {
        Self { profile: Some(name.into()), ..self }
    }

    /// The stages that can be named, for a stage of your own.
    pub fn catalog(self, catalog: Catalog) -> Self {
        Self { catalog, ..self }
    }

    /// Has the card wait as a replay does: until its application first waits, and whenever no
    /// buffer is free. Nothing is then lost, and calls return with the rest of their work queued.
    /// By default it acts as a live card, which drops what finds no buffer.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Keeps what the stages emit for [`Card::records`](super::Card::records), in place of
    /// routing it to CLOPs, so it waits for no application. The ledger shows this as a last stage
    /// named `harness`.
    pub fn keep_records(self, keep_records: bool) -> Self {
        Self { keep_records, ..self }
    }

    /// The settings of a replay with the same channels, stages, faults and profile.
    pub(super) fn settings(&self) -> Result<Config> {
        let mut config = self.file.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        let count = self.channels.unwrap_or(config.channels.len().max(1));
        if !(1..=ChannelSet::CAPACITY).contains(&count) {
            let error = Error::new(format!("a card cannot have {count} channels"));
            return Err(error.help(format!("give it from 1 to {}", ChannelSet::CAPACITY)));
        }
        // The engine is set up as for a replay, whose capture is never opened.
        let channel = |number: usize| Channel {
            verify_checksums: config.channels.get(number).is_some_and(|own| own.verify_checksums),
            ..Spec::Pcap { file: PathBuf::new(), only: None, ports: Vec::new() }.into()
        };
        config.channels = (0..count).map(channel).collect();
        config.cpus = None;
        config.stages.extend(self.stages.iter().map(Into::into));
        for fault in &self.faults {
            config.faults.push(fault.parse()?);
        }
        config.profile = self.profile.as_deref().map(profile).transpose()?.or(config.profile);
        if !self.replay || self.keep_records {
            config.wait_clients = Some(0);
        }
        Ok(config)
    }
}

fn profile(name: &str) -> Result<Profile> {
    Profile::deserialize(StrDeserializer::<value::Error>::new(name)).map_err(|cause| {
        Error::new(format!("there is no such profile: {cause}")).help("name one of those")
    })
}
