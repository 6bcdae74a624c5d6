//! What the commands have in common.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nanet_engine::units::{show_size, size};
use nanet_output::{Claim, Policy};

use crate::model::{Design, Switching};
use crate::replay::check_apart;
use crate::routing::Routing;
use crate::topology::{Cable, Network};
use crate::units::{self, Time};

#[derive(clap::Args)]
pub struct Common {
    /// A cable list, switch:ports=N, fat-tree:ports=M,levels=N or
    /// irregular:switches=N[,ports=N][,hosts=N][,seed=N]
    #[arg(long)]
    pub topology: String,
    /// Bits a second on each cable that has no rate of its own
    #[arg(long, default_value = "10G", value_parser = units::rate)]
    rate: u64,
    /// The delay of each cable that has none of its own
    #[arg(long, default_value = "50ns", value_parser = units::delay)]
    delay: Time,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Draw the result
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Write over old files, which are otherwise kept as NAME.~1~ and so on
    #[arg(long)]
    overwrite: bool,
}

impl Common {
    pub fn network(&self, seed: u64) -> Result<Network> {
        Network::new(&self.topology, Cable { rate: self.rate, delay: self.delay }, seed)
    }

    pub fn policy(&self) -> Policy {
        Policy::new(self.overwrite)
    }

    /// The file for the picture, if one was asked for.
    pub fn claim_picture(&self) -> Result<Option<Claim>> {
        let Some(path) = &self.svg else { return Ok(None) };
        check_apart(Path::new(&self.topology), path)?;
        Ok(Some(Claim::new(path, self.policy())?))
    }
}

pub fn default_routing(network: &Network) -> Routing {
    if network.fat_tree.is_some() { Routing::Mlid } else { Routing::UpDown }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Switches")]
pub struct Switches {
    /// How switches forward
    #[arg(long, default_value = "wormhole")]
    switching: Switching,
    /// The buffer of each port
    #[arg(long, value_name = "BYTES", default_value = "32KiB", value_parser = size_up_to::<{ 1 << 30 }>)]
    buffer: usize,
    /// The unit in which a wormhole switch forwards
    #[arg(long, value_name = "BYTES", default_value = "64", value_parser = size_up_to::<{ 1 << 16 }>)]
    flit: usize,
    /// How long a switch takes to grant a packet its output
    #[arg(long, value_name = "DELAY", default_value = "12ns", value_parser = units::delay)]
    arbitration: Time,
}

impl Switches {
    pub fn design(&self) -> Design {
        let Self { switching, buffer, flit, arbitration } = *self;
        Design { switching, buffer, flit, arbitration }
    }
}

pub fn size_up_to<const MOST: usize>(text: &str) -> Result<usize> {
    let bytes = size(text)?;
    ensure!((8..=MOST).contains(&bytes), "give 8 bytes to {}", show_size(MOST));
    Ok(bytes)
}

/// It is drawn only on a terminal, and cleared when it is dropped.
pub fn progress_bar(length: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{bar:40} {percent}%, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}
