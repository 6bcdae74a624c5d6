//! `nanet-fabric routes`.

use std::io::Write;

use anyhow::Result;
use itertools::Itertools;

use super::options::{Common, default_routing, progress_bar};
use crate::draw;
use crate::routing::{Routes, Routing};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: Common,
    /// [default: mlid on a fat tree, and otherwise up-down]
    #[arg(long)]
    routing: Option<Routing>,
}

pub fn main(Arguments { common, routing }: &Arguments, out: &mut impl Write) -> Result<()> {
    let picture = common.claim_picture()?;
    let network = &common.network(common.seed)?;
    let routes = Routes::new(network, routing.unwrap_or(default_routing(network)))?;
    let quoted: Vec<_> = network.names.iter().map(serde_json::to_string).try_collect()?;

    let (hosts, mut paths, mut longest) = (network.hosts, vec![0_u32; network.channels()], 0);
    let (mut line, bar) = (String::new(), progress_bar(Some(hosts as u64))?);
    for source in bar.wrap_iter(0..hosts) {
        for destination in (0..hosts).filter(|&destination| destination != source) {
            let (from, to) = (&*quoted[source], &*quoted[destination]);
            line.clear();
            line.extend(["{\"from\":", from, ",\"to\":", to, ",\"path\":[", from]);
            for (switches, channel) in routes.path(source, destination).enumerate() {
                paths[channel] += 1;
                longest = longest.max(switches);
                if common.json {
                    line.extend([",", &quoted[network.to(channel)]]);
                }
            }
            if common.json {
                writeln!(out, "{line}]}}")?;
            }
        }
    }
    drop(bar);

    let loads: Vec<_> = paths.iter().copied().map(f64::from).collect();
    if let Some(file) = picture {
        file.write(draw::network(network, &loads, |channel| format!("{} paths", paths[channel])))?;
    }
    if common.json {
        return routes.check_for_deadlock();
    }
    let (pairs, switches) = (hosts * (hosts - 1), network.switches().len());
    let mean = loads.iter().sum::<f64>() / pairs as f64 - 1.0;
    let busiest = paths.iter().max().unwrap_or(&0);
    writeln!(out, "hosts: {hosts}, switches: {switches}, cables: {}", network.channels() / 2)?;
    writeln!(out, "switches on a path: {mean:.2} on average, {longest} at most")?;
    writeln!(out, "paths on the busiest channel: {busiest} of {pairs}")?;
    routes.check_for_deadlock()?;
    Ok(writeln!(out, "no deadlock: the channel dependency graph has no cycle")?)
}
