//! The published limits of the NaNet cards. docs/reference/fidelity.md gives their sources.

use nanet_engine::impair::Rates;
use serde::Deserialize;

use super::Config;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Profile {
    /// One GbE channel
    #[serde(rename = "nanet-1")]
    #[cfg_attr(feature = "cli", value(name = "nanet-1"))]
    Nanet1,
    /// Four 10GbE channels
    #[serde(rename = "nanet-10")]
    #[cfg_attr(feature = "cli", value(name = "nanet-10"))]
    Nanet10,
    /// Four KM3link channels of 2.5 Gb/s
    #[serde(rename = "nanet3")]
    Nanet3,
}

struct Hardware {
    name: &'static str,
    channels: usize,
    rates: Rates,
}

impl Profile {
    pub fn rates(self) -> Rates {
        self.card().rates
    }

    fn card(self) -> Hardware {
        // All are bits a second, and those of PCIe are after line coding.
        const ROUTER: u64 = 8 * 2_800_000_000;
        const GEN2_X8: u64 = 8 * 5_000_000_000 * 8 / 10;
        const GEN3_X8: u64 = 8 * 8_000_000_000 * 128 / 130;
        const UNKNOWN: u64 = u64::MAX;
        let (name, channels, link, is_ethernet, pcie) = match self {
            Self::Nanet1 => ("NaNet-1", 1, 1_000_000_000, true, GEN2_X8),
            Self::Nanet10 => ("NaNet-10", 4, 10_000_000_000, true, GEN3_X8),
            Self::Nanet3 => ("NaNet3", 4, 2_500_000_000, false, UNKNOWN),
        };
        Hardware { name, channels, rates: Rates { link, is_ethernet, to_host: ROUTER.min(pcie) } }
    }
}

impl Config {
    pub(super) fn check_profile(&self) -> Result<()> {
        let given = self.channels.len();
        match self.profile.map(Profile::card) {
            Some(Hardware { name, channels, .. }) if given > channels => {
                Err(Error::new(format!("{name} has {channels} channel(s), and {given} are given"))
                    .help("give one channel several ports, or leave --profile out"))
            }
            _ => Ok(()),
        }
    }
}
