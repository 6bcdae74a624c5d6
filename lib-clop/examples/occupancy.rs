//! Counts the hits of each tube of NA62's RICH, on every core, with `Workers::map_reduce`.
//!
//!     nanet-emu gen --out run.pcapng --format na62-rich --count 100k
//!     nanet-emu run --channel pcap:run.pcapng --stage na62-rich -- cargo run --example occupancy

use std::error::Error;
use std::io::{self, Write};
use std::thread;

use clop::{Buffer, ClopConfig, Device, Workers};
use na62::m2egp;

type Failure = Box<dyn Error + Send + Sync>;
/// Hits, indexed by the tube's id.
type Histogram = Vec<u64>;

fn count(buffer: Buffer, histogram: &mut Histogram) -> Result<(), Failure> {
    for event in buffer.records().flat_map(m2egp::events) {
        let event = event.map_err(|why| format!("{why}\nhelp: give the card --stage na62-rich"))?;
        event.hits().for_each(|tube| histogram[usize::from(tube)] += 1);
    }
    Ok(())
}

fn add(total: &mut Histogram, part: &Histogram) {
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
}

fn run() -> Result<(), Failure> {
    let mut ring = Device::open_default()?.register(ClopConfig::default())?;
    let mut histograms = vec![vec![0; 1 << 16]; thread::available_parallelism()?.get()];
    let total = Workers::new(&mut histograms).map_reduce(&mut ring, count, add)?;

    let mut out = io::stdout().lock();
    for (tube, hits) in total.iter().enumerate().filter(|&(_, &hits)| hits > 0) {
        writeln!(out, "{tube} {hits}")?;
    }
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
