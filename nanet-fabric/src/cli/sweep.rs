//! `nanet-fabric sweep`.

use std::io::Write;

use anyhow::{Result, ensure};
use itertools::iproduct;
use nanet_engine::units::count;
use serde_json::json;

use super::options::{Common, Switches, default_routing, progress_bar, size_up_to};
use crate::draw;
use crate::routing::{Multicast, Routes, Routing};
use crate::sweep::{Pattern, Point, Trial};

/// Past saturation, most of a trial's packets wait in memory.
const MAX_PACKETS: u64 = 2_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: Common,
    /// The routings to compare [default: mlid on a fat tree, and otherwise up-down]
    #[arg(long, value_delimiter = ',')]
    routing: Vec<Routing>,
    /// uniform, hotspot:percent=N or multicast[:senders=N][,members=N]
    #[arg(long, default_value = "uniform")]
    traffic: String,
    /// The ways of multicast to compare, for that traffic
    #[arg(long, value_delimiter = ',', default_value = "cyclic")]
    multicast: Vec<Multicast>,
    /// What is offered to each receiver, as shares of its cable's rate
    #[arg(long, value_delimiter = ',', default_value = "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1", value_parser = load)]
    loads: Vec<f64>,
    /// A packet's size on the wire
    #[arg(long, value_name = "BYTES", default_value = "1024", value_parser = size_up_to::<{ 1 << 16 }>)]
    size: usize,
    /// Packets for each point. A multicast packet counts once for each receiver
    #[arg(long, value_name = "N", default_value = "100k", value_parser = packets)]
    packets: u64,
    /// Average over this many seeds, and so over as many irregular networks
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = 1..=1000)]
    repeat: i64,
    #[command(flatten)]
    switches: Switches,
}

pub fn main(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { common, traffic, size, packets, repeat, .. } = arguments;
    let (pattern, design) = (traffic.parse()?, arguments.switches.design());
    let is_multicast = matches!(pattern, Pattern::Multicast { .. });
    ensure!(
        is_multicast || arguments.multicast == [Multicast::Cyclic],
        "{traffic} traffic has no multicast\nhelp: add --traffic multicast"
    );
    let picture = common.claim_picture()?;
    let mut network = common.network(common.seed)?;
    let default = [default_routing(&network)];
    let routings = if arguments.routing.is_empty() { &default[..] } else { &arguments.routing };
    let cases = Vec::from_iter(iproduct!(routings, &arguments.multicast));
    let mut loads = arguments.loads.clone();
    loads.sort_by(f64::total_cmp);

    let zeros: Vec<_> = loads.iter().map(|&load| Point { load, ..Point::default() }).collect();
    let mut series: Vec<_> = (cases.iter())
        .map(|(routing, multicast)| match is_multicast {
            true => (format!("{routing} {multicast}"), zeros.clone()),
            false => (routing.to_string(), zeros.clone()),
        })
        .collect();
    let bar = progress_bar(Some(*repeat as u64 * (cases.len() * loads.len()) as u64))?;
    for seed in (0..*repeat as u64).map(|round| common.seed.wrapping_add(round)) {
        if seed != common.seed {
            network = common.network(seed)?;
        }
        for (&(&routing, &multicast), (_, means)) in cases.iter().zip(&mut series) {
            let routes = Routes::new(&network, routing)?;
            for mean in means {
                let (size, packets, load) = (*size, *packets, mean.load);
                let point =
                    Trial { design, pattern, multicast, size, packets, load, seed }.run(&routes)?;
                mean.throughput += point.throughput / *repeat as f64;
                mean.latency_ns += point.latency_ns / *repeat as f64;
                bar.inc(1);
            }
        }
    }
    drop(bar);

    if let Some(file) = picture {
        file.write(draw::curves(&format!("{}, {traffic}", common.topology), &series)?)?;
    }
    if !common.json {
        writeln!(out, "{:18} load  throughput  latency/us", "routing")?;
    }
    for (&(routing, multicast), (label, points)) in cases.iter().zip(&series) {
        for Point { load, throughput, latency_ns } in points {
            if common.json {
                let line = json!({
                    "routing": routing.to_string(), "multicast": is_multicast.then(|| multicast.to_string()),
                    "load": load, "throughput": throughput, "latency_ns": latency_ns,
                });
                writeln!(out, "{line}")?;
            } else {
                writeln!(out, "{label:17} {load:5.3} {throughput:11.3} {:11.2}", latency_ns / 1e3)?;
            }
        }
    }
    Ok(())
}

fn load(text: &str) -> Result<f64> {
    let load = text.trim().parse().unwrap_or(f64::NAN);
    ensure!((0.001..=2.0).contains(&load), "give shares from 0.001 to 2, such as 0.1,0.5");
    Ok(load)
}

fn packets(text: &str) -> Result<u64> {
    let packets = count(text)?;
    ensure!((100..=MAX_PACKETS).contains(&packets), "give 100 to 2M, and use --repeat for more");
    Ok(packets)
}
