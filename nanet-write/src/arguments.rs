//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clop::{ClopConfig, Format, Kind};
use nanet_engine::units;
use nanet_output::Policy;

use crate::hits::Field;
use crate::names::Names;
use crate::pack::Compression;

/// Short beside the time between two flushes, and long enough for small frames to share a buffer.
const BUFFER_TIMEOUT: Duration = Duration::from_millis(10);
/// One thread at a time writes, and more than these would only wait for it.
const DEFAULT_WORKERS: usize = 8;

/// Writes the frames or hits of a nanet-emu card to HDF5 files, or hits to Parquet.
///
/// nanet-emu run --config jungfrau.toml --channel xdp:eth1:50001 -- nanet-write 'run_{n}.h5'
#[derive(clap::Parser)]
#[command(version)]
pub struct Arguments {
    /// Where to write. `{n}` or `{n:04}` is the next free number; each run gets a file of its own.
    /// A name that ends in .parquet writes that format
    #[arg(value_name = "FILE", value_parser = Names::parse)]
    pub names: Names,
    /// Also start a new file after this many frames, or slices of hits
    #[arg(long, value_name = "N", value_parser = frames)]
    pub frames: Option<u64>,
    /// How to pack the frames
    #[arg(long, value_name = "HOW", default_value = "bitshuffle")]
    pub compress: Compression,
    /// For hits: a column with this value of each, such as charge=u16le@4; repeat for several
    /// [default: one with the hit's bytes]
    #[arg(long, value_name = "NAME=EXPR")]
    pub field: Vec<Field>,
    /// Give each lost frame a row of zeros
    #[arg(long)]
    pub fill_gaps: bool,
    /// Keep a picture of the latest frame here
    #[arg(long, value_name = "FILE.png")]
    pub preview: Option<PathBuf>,
    /// Also push the frames to ZeroMQ readers, as DECTRIS's Stream V2, from an address such as
    /// tcp://10.0.0.1:31001
    #[arg(long, value_name = "ADDRESS")]
    pub stream: Option<String>,
    /// The card's control socket [default: $NANET_DEVICE, else this user's card, else root's]
    #[arg(long, value_name = "PATH")]
    pub device: Option<PathBuf>,
    /// Take this channel; repeat for several [default: all]
    #[arg(long, value_name = "N")]
    pub channel: Vec<u16>,
    /// Take copies, and leave the records to whoever else wants them
    #[arg(long)]
    tap: bool,
    /// The size of the ring, in which frames wait for the disk
    #[arg(long, value_name = "BYTES", default_value = "256M", value_parser = units::size)]
    memory: usize,
    /// Threads that pack [default: one for each core, up to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    workers: Option<u8>,
    /// Exit after this much silence following data
    #[arg(long, value_name = "D", value_parser = units::duration)]
    pub idle_exit: Option<Duration>,
    /// Exit with 0, and not 3, if the ring was full and frames were lost
    #[arg(long)]
    pub allow_loss: bool,
    /// Write over an old FILE or picture, instead of keeping it as NAME.~1~
    #[arg(long)]
    overwrite: bool,
    /// Log only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
}

impl Arguments {
    /// Refuses the options that mean nothing for records of these formats.
    pub fn check(&self, formats: &[Format]) -> Result<()> {
        let has_hits = formats.iter().any(|format| format.kind == Kind::Slices);
        ensure!(
            has_hits || (self.field.is_empty() && !self.names.is_parquet()),
            "--field and Parquet are for hits, and the card makes none\n\
             help: give the card `--stage hits:...`, or write its frames to HDF5 as they are"
        );
        ensure!(
            !(has_hits && (self.fill_gaps || self.preview.is_some() || self.stream.is_some())),
            "--fill-gaps, --preview and --stream are for frames, and the card makes hits\n\
             help: leave them out, or pick the channels of frames with --channel"
        );
        ensure!(
            formats.len() == 1 || !(self.names.is_parquet() || self.stream.is_some()),
            "a stream or a Parquet file has one kind of record, and the channels have {}\n\
             help: pick some with --channel",
            formats.len()
        );
        ensure!(
            !(self.names.is_parquet() && self.compress == Compression::Gzip),
            "Parquet is packed with zstd, which its readers have\nhelp: leave --compress out"
        );
        Ok(())
    }

    pub fn policy(&self) -> Policy {
        Policy::new(self.overwrite)
    }

    pub fn clop(&self) -> ClopConfig {
        let config = ClopConfig::default().memory(self.memory).timeout(BUFFER_TIMEOUT);
        self.channel.iter().copied().fold(config.tap(self.tap).details(true), ClopConfig::channel)
    }

    pub fn workers(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.workers.map_or(cores.min(DEFAULT_WORKERS), usize::from)
    }
}

fn frames(text: &str) -> Result<u64> {
    let count = units::count(text)?;
    ensure!(count > 0, "a file needs at least one frame");
    Ok(count)
}
