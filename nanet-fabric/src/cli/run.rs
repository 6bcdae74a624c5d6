//! `nanet-fabric run`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use log::warn;
use nanet_engine::units::{show_duration, size};
use nanet_output::protect;
use serde_json::{Value, json};

use super::options::{Common, Switches, default_routing, progress_bar};
use crate::draw;
use crate::model::Fabric;
use crate::replay::{Outcome, Placement, Received, Replay, check_apart};
use crate::routing::{Multicast, Routes, Routing};
use crate::topology::{Channel, Network};
use crate::units::{NANOSECOND, SECOND};

/// About what a capture holds for each datagram, beside its payload.
const RECORD_OVERHEAD: u64 = 74;
/// The exit status after a loss that is not the model's own, as for `nanet-emu run`.
const LOST: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: Common,
    /// [default: mlid on a fat tree, and otherwise up-down]
    #[arg(long)]
    routing: Option<Routing>,
    /// What the senders send: pcap or pcapng, plain or compressed
    #[arg(long = "in", value_name = "FILE")]
    input: PathBuf,
    /// Write what arrives, as pcapng. With {host} in the name, each receiver gets a file of its own
    #[arg(long, value_name = "FILE")]
    out: Option<String>,
    /// Take only the datagrams for this UDP port; can be repeated
    #[arg(long)]
    port: Vec<u16>,
    /// Put an address on a host, or a multicast group on several; can be repeated
    /// [default: senders from the first host on, and receivers from the last one back]
    #[arg(long, value_name = "ADDR[:PORT]=HOST,...")]
    place: Vec<String>,
    /// How a group is reached
    #[arg(long, default_value = "cyclic")]
    multicast: Multicast,
    /// Give up when the packets that wait take more memory than this
    #[arg(long, value_name = "BYTES", default_value = "256MiB", value_parser = size)]
    backlog: usize,
    /// Exit with status 0, not 3, after leaving out datagrams that are cut off or damaged
    #[arg(long)]
    allow_loss: bool,
    #[command(flatten)]
    switches: Switches,
}

pub fn main(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let Arguments { common, input, port: ports, backlog, .. } = arguments;
    let output = arguments.out.as_deref();
    common.svg.iter().try_for_each(|svg| check_apart(input, svg))?;
    output.iter().try_for_each(|output| check_apart(common.topology.as_ref(), output.as_ref()))?;
    // While these live, no receiver's file can be an input or the picture.
    let _protected = [common.topology.as_ref(), &**input].map(protect);
    let picture = common.claim_picture()?;
    let network = &common.network(common.seed)?;
    let routes = Routes::new(network, arguments.routing.unwrap_or(default_routing(network)))?;
    let placement = Placement::new(&routes, &arguments.place, arguments.multicast)?;
    let fabric = Fabric::new(&routes, arguments.switches.design(), common.seed)?;

    let (bar, mut read) = (progress_bar(plain_size(input))?, 0);
    let replay =
        Replay { network, input, ports, output, policy: common.policy(), backlog: *backlog };
    let outcome = replay.run(fabric, placement, move |payload| {
        read += payload as u64 + RECORD_OVERHEAD;
        if read >= 1 << 18 {
            bar.inc(std::mem::take(&mut read));
        }
    })?;

    if outcome.unusable > 0 {
        warn!("{} datagrams are cut off or damaged, and were left out", outcome.unusable);
    }
    if outcome.out_of_time > 0 {
        warn!(
            "{} datagrams are stamped earlier than one before them, and were sent at its time\n\
             help: sort the capture with reordercap",
            outcome.out_of_time
        );
    }
    let report = Report { network, outcome };
    picture.map(|file| file.write(report.picture())).transpose()?;
    let is_stdout = output.is_some_and(|name| ["-", "/dev/stdout"].contains(&name));
    let mut out: &mut dyn Write = if is_stdout { &mut io::stderr() } else { out };
    match common.json {
        true => writeln!(out, "{}", report.json())?,
        false => report.print(&mut out)?,
    }
    let has_lost = report.outcome.unusable > 0 && !arguments.allow_loss;
    Ok(if has_lost { LOST.into() } else { ExitCode::SUCCESS })
}

/// How much there is to read, unless it is a pipe or compressed.
fn plain_size(capture: &Path) -> Option<u64> {
    let file = fs::metadata(capture).ok().filter(fs::Metadata::is_file)?;
    let suffix = capture.extension().and_then(|suffix| suffix.to_str());
    (!matches!(suffix, Some("gz" | "zst" | "xz"))).then_some(file.len())
}

struct Report<'a> {
    network: &'a Network,
    outcome: Outcome,
}

impl Report<'_> {
    fn receivers(&self) -> impl Iterator<Item = (&String, Received)> {
        let hosts = self.network.names.iter().zip(&self.outcome.receivers);
        hosts.filter_map(|(name, &received)| Some((name, received?)))
    }

    fn ends(&self, channel: Channel) -> [&String; 2] {
        [self.network.from(channel), self.network.to(channel)].map(|node| &self.network.names[node])
    }

    /// The share of the run in which a channel was sending.
    fn load(&self, channel: Channel) -> f64 {
        let seconds = self.outcome.duration.max(1) as f64 / SECOND as f64;
        let bits = 8.0 * self.outcome.ports[channel].bytes as f64;
        bits / seconds / self.network.cable(channel).rate as f64
    }

    /// The packets that were delivered, and those that were dropped.
    fn totals(&self) -> (u64, u64) {
        let delivered = self.receivers().map(|(_, received)| received.packets).sum();
        (delivered, self.outcome.ports.iter().map(|port| port.dropped).sum())
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let (Outcome { sent, senders, ports, .. }, (delivered, dropped)) =
            (&self.outcome, self.totals());
        let senders = senders.iter().flatten().count();
        writeln!(
            out,
            "{sent} packets from {senders} hosts: {delivered} delivered, {dropped} dropped"
        )?;
        for (channel, port) in ports.iter().enumerate().filter(|(_, port)| port.dropped > 0) {
            let [from, to] = self.ends(channel);
            writeln!(out, "{from} dropped {} at its port to {to}", port.dropped)?;
        }
        for (name, received @ Received { address, packets, .. }) in self.receivers() {
            let [fastest, slowest, skew, hold] =
                [received.fastest, received.slowest, received.skew(), received.hold()]
                    .map(show_duration);
            writeln!(
                out,
                "{name} ({}) got {packets}, after {fastest} to {slowest}: the skew is {skew}, so give hold={hold}",
                address.ip()
            )?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        let (outcome, (delivered, dropped)) = (&self.outcome, self.totals());
        let senders = self.network.names.iter().zip(&outcome.senders);
        let senders = senders.filter_map(|(host, &at)| Some(json!({"host": host, "address": at?})));
        let receivers = self.receivers().map(|(host, own)| {
            json!({
                "host": host, "address": own.address.ip(), "packets": own.packets,
                "fastest_ns": own.fastest, "slowest_ns": own.slowest,
                "skew_ns": own.skew(), "hold_ns": own.hold(),
            })
        });
        let used =
            outcome.ports.iter().enumerate().filter(|(_, own)| own.packets + own.dropped > 0);
        let ports = used.map(|(channel, own)| {
            let [from, to] = self.ends(channel);
            json!({
                "from": from, "to": to, "packets": own.packets, "bytes": own.bytes,
                "dropped": own.dropped, "peak_buffer": own.peak_buffer, "load": self.load(channel),
            })
        });
        json!({
            "sent": outcome.sent, "delivered": delivered, "dropped": dropped,
            "unusable": outcome.unusable, "duration_ns": outcome.duration / NANOSECOND,
            "senders": Value::from_iter(senders), "receivers": Value::from_iter(receivers),
            "ports": Value::from_iter(ports),
        })
    }

    fn picture(&self) -> String {
        let loads: Vec<_> =
            (0..self.network.channels()).map(|channel| self.load(channel)).collect();
        draw::network(self.network, &loads, |channel| {
            let dropped = self.outcome.ports[channel].dropped;
            format!("{:.1}% load, {dropped} dropped", 100.0 * loads[channel])
        })
    }
}
