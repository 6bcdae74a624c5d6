//! The configuration file.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use nanet_capture::Moment;
use nanet_engine::units;
use nanet_sys::socket::socket_address;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::spec::within;
use super::{Config, Spec};
use crate::error::{Context, Error, Result};

/// The format of the file. Every later release must read this one.
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

impl Config {
    /// Reads a TOML file. Its paths count from the file's own folder.
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)));
        let text = text.cannot(format!("read the configuration {name}"));
        let text =
            text.map_err(|error| error.help("give the path of a TOML file, saved as UTF-8"))?;
        if text.len() as u64 > MAX_BYTES {
            return Err(Error::new(format!("{name} is over 1 MiB, too large for a configuration"))
                .help("give the path of a TOML file; a capture goes in `--channel pcap:FILE`"));
        }
        let mut config: Self = toml::from_str(&text).map_err(|cause| {
            let error = Error::new(cause.to_string().trim_end()).within(&name);
            // Text that was copied from a web page has such spaces, and they do not show.
            let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = text.lines().nth(before.matches('\n').count()).unwrap_or_default();
            match line.chars().find(|own| own.is_whitespace() && !own.is_ascii()) {
                Some(space) => error.help(format!(
                    "type a plain space for the U+{:04X} in that line",
                    u32::from(space)
                )),
                None => {
                    error.help("docs/reference/configuration.md lists the keys and their forms")
                }
            }
        })?;

        let folder = path.parent().unwrap_or(Path::new(""));
        config.device = config.device.map(|device| folder.join(device));
        for file in config.transmit_capture.iter_mut().chain(&mut config.record) {
            *file = within(folder, file);
        }
        for channel in &mut config.channels {
            if let Spec::Pcap { file: whole, .. } = &channel.spec {
                let spec = Spec::parse(&format!("pcap:{}", whole.display()), folder);
                channel.spec = spec.map_err(|error| error.within(&name))?;
            }
        }
        let chained = config.chains.iter_mut().flat_map(|chain| &mut chain.stages);
        chained.chain(&mut config.stages).for_each(|stage| stage.folder = folder.into());
        Ok(config)
    }
}

// Values are checked while they are read, so that an error points at their line.

pub fn version<'de, D: Deserializer<'de>>(value: D) -> Result<(), D::Error> {
    match u32::deserialize(value)? {
        VERSION => Ok(()),
        other => {
            Err(D::Error::custom(format!("this release reads version {VERSION}, not {other}")))
        }
    }
}

/// A capture's is left whole for [`Config::load`], which knows in what folder to look.
pub fn spec<'de, D: Deserializer<'de>>(value: D) -> Result<Spec, D::Error> {
    let text = String::deserialize(value)?;
    match text.strip_prefix("pcap:") {
        Some(whole) => Ok(Spec::Pcap { file: whole.into(), only: None, ports: Vec::new() }),
        None => text.parse().map_err(D::Error::custom),
    }
}

pub fn address<'de, D: Deserializer<'de>>(value: D) -> Result<Option<SocketAddr>, D::Error> {
    socket_address(&String::deserialize(value)?).map(Some).map_err(D::Error::custom)
}

pub fn duration<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    units::duration(&String::deserialize(value)?).map(Some).map_err(D::Error::custom)
}

pub fn moment<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Moment>, D::Error> {
    String::deserialize(value)?.parse().map(Some).map_err(D::Error::custom)
}

pub fn size<'de, D: Deserializer<'de>>(value: D) -> Result<Option<usize>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a size such as 65536 or \"1G\"")]
    enum Size {
        Bytes(usize),
        Text(String),
    }
    match Size::deserialize(value)? {
        Size::Bytes(bytes) => Ok(Some(bytes)),
        Size::Text(text) => units::size(&text).map(Some).map_err(D::Error::custom),
    }
}

pub fn cpus<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Vec<usize>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected CPUs such as [2, 3] or \"2-3\"")]
    enum Cpus {
        Numbers(Vec<usize>),
        Text(String),
    }
    match Cpus::deserialize(value)? {
        Cpus::Numbers(cpus) => Ok(Some(cpus)),
        Cpus::Text(text) => units::cpu_list(&text).map(Some).map_err(D::Error::custom),
    }
}
