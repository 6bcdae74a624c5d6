//! The `rich-trigger` command. Results go to stdout, and all else to stderr.

mod rings;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::find::{Algorithm, RADII};
use crate::gpu::{Kernel, source};
use crate::map::TubeMap;
use crate::note;

/// Finds the rings in events of NA62's RICH detector
#[derive(Parser)]
#[command(name = "rich-trigger", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Take events from a card, and answer each with an L0 primitive
    Run(run::Arguments),
    /// Print or draw the rings in a file of M2EGP events
    Rings(rings::Arguments),
    /// Print the CUDA kernels as PTX, for --ptx. This needs NVRTC, but no GPU
    Kernels {
        /// Print their CUDA source instead, which needs no NVRTC
        #[arg(long)]
        source: bool,
    },
}

#[derive(clap::Args)]
struct Finding {
    /// How rings are found
    #[arg(long, default_value = "almagest")]
    algorithm: Algorithm,
    /// The tubes' positions, in the columns channel, x_mm and y_mm [default: the simulator's]
    #[arg(long, value_name = "TABLE")]
    pmt_map: Option<PathBuf>,
    /// Find rings on this CUDA GPU, or without a number on GPU 0
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "0")]
    gpu: Option<u32>,
    /// Load what `rich-trigger kernels` printed, so that NVRTC is not needed
    #[arg(long, value_name = "FILE", requires = "gpu")]
    ptx: Option<PathBuf>,
}

impl Finding {
    fn map(&self) -> Result<TubeMap> {
        let Some(path) = &self.pmt_map else {
            note("using the simulator's map of tubes; real events need --pmt-map");
            return Ok(TubeMap::generated());
        };
        let map = TubeMap::read(path)?;
        if map.span() < 2.0 * RADII.start() {
            note(format_args!(
                "warning: the map spans only {:.1} mm, less than any ring\nhelp: give it in mm",
                map.span()
            ));
        }
        Ok(map)
    }

    /// `None` unless a GPU was asked for.
    fn kernel(&self, map: &TubeMap) -> Result<Option<Kernel>> {
        self.gpu.map(|gpu| Kernel::load(gpu, self.ptx.as_deref(), self.algorithm, map)).transpose()
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Rings(arguments) => rings::main(&arguments),
        Command::Kernels { source } => print_kernels(source),
    };
    // A reader that has seen enough, as `head` does, is no error.
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn print_kernels(as_source: bool) -> Result<()> {
    let text = if as_source { source::cuda() } else { source::ptx()? };
    io::stdout().write_all(text.as_bytes()).context("cannot write to stdout")
}
