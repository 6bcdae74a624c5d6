//! `kernels`: the CUDA kernels, to keep or to read.

use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::gpu::source;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print their CUDA source instead, which needs no NVRTC
    #[arg(long)]
    source: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let text = if arguments.source { source::cuda() } else { source::ptx()? };
    io::stdout().write_all(text.as_bytes()).context("cannot write to stdout")
}
