//! `inspect`: reads a capture or taps a card, and prints what the `inspect` module makes of it.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clop::{ClopConfig, Device, Poll};
use log::{info, warn};
use nanet_capture::Capture;
use nanet_engine::field::Expression;
use nanet_engine::units;

use super::{DeviceArgument, print, stop_flag};
use crate::config::{Config, StageSpec, file_and_interface};
use crate::error::{Context, Error, Result};
use crate::inspect::{Inspection, Trial};
use crate::stage::{Catalog, Meta, Record};

/// How soon a signal is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Arguments {
    /// A pcap or pcapng file, plain or compressed; with @N, only that interface of it [default: a
    /// running card]
    #[arg(value_name = "FILE[@N]", conflicts_with_all = ["device", "channel", "duration"])]
    file: Option<PathBuf>,
    /// Read only what the capture has for this port; repeat for several [default: all its UDP]
    #[arg(long, value_name = "PORT", requires = "file")]
    port: Vec<u16>,
    #[command(flatten)]
    device: DeviceArgument,
    /// Watch this channel of the card; repeat for several [default: all]
    #[arg(long, value_name = "N")]
    channel: Vec<u16>,
    /// Watch the card for this long after the first datagram
    #[arg(long, value_name = "D", default_value = "2s", value_parser = units::duration)]
    duration: Duration,
    /// Show the values, range and step of an expression such as frame=u32le@4; repeat for several
    #[arg(long, value_name = "[NAME=]EXPR", value_parser = field)]
    field: Vec<(String, Expression)>,
    /// Try this stage, and say what became of the datagrams; repeat for a chain
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]")]
    stage: Vec<StageSpec>,
    /// Try the `stages` of this configuration file, such as a recipe
    #[arg(long, value_name = "FILE", conflicts_with = "stage")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments, catalog: &Catalog) -> Result<()> {
    let stages = arguments.stages()?;
    let start = |channels| {
        Trial::new(catalog, channels, &stages).map(|trial| Inspection::new(&arguments.field, trial))
    };
    let mut inspection;
    let outcome = match &arguments.file {
        Some(file) => {
            inspection = start([0].into_iter().collect())?;
            read(file, &arguments.port, &mut inspection)
        }
        None => {
            let (device, wanted) = (arguments.device.open()?, &arguments.channel);
            let channels =
                (0..device.channels()).filter(|own| wanted.is_empty() || wanted.contains(own));
            inspection = start(channels.collect())?;
            watch(&device, arguments, &mut inspection)
        }
    };
    if inspection.is_empty() {
        let error = Error::new("there was no datagram to inspect");
        return outcome.and(Err(error.help("check the sender's address and port")));
    }
    // What came before a failure is still described.
    let report = inspection.finish();
    match arguments.json {
        true => print(serde_json::to_string_pretty(&report).cannot("write the report")?)?,
        false => print(report)?,
    }
    outcome
}

impl Arguments {
    fn stages(&self) -> Result<Vec<StageSpec>> {
        let Some(path) = &self.config else { return Ok(self.stage.clone()) };
        let config = Config::load(path)?;
        if !config.chains.is_empty() {
            let error =
                Error::new(format!("{} has a chain for only some channels", path.display()));
            return Err(error.help("give the stages of one chain with --stage"));
        }
        Ok(config.stages)
    }
}

fn read(file: &Path, ports: &[u16], inspection: &mut Inspection) -> Result<()> {
    let (file, only) = file_and_interface(file, "".as_ref());
    let mut capture = Capture::open(0, file, ports)?.only(only);
    let (mut meta, mut malformed) = (Meta::default(), 0);
    while let Some(time) = capture.peek()?
        && let Some(udp) = capture.take()
    {
        (meta.arrival, meta.sender, meta.destination) = (time, udp.sender(), udp.receiver());
        match udp.payload(&[]).and_then(|payload| payload.whole()) {
            Some(payload) => inspection.add(&Record::new(payload, meta)),
            None => malformed += 1,
        }
    }
    if let count @ 1.. = malformed + capture.unusable() {
        warn!(
            "{count} datagrams are cut, malformed or incomplete, and were left out\n\
             help: the ledger of `nanet-emu run --channel pcap:FILE` names what is damaged"
        );
    }
    Ok(())
}

fn watch(device: &Device, arguments: &Arguments, inspection: &mut Inspection) -> Result<()> {
    let stop = stop_flag()?;
    let config = ClopConfig::default().raw(true).details(true).timeout(CHECK_INTERVAL);
    let config = arguments.channel.iter().copied().fold(config, ClopConfig::channel);
    let mut ring = device.register(config)?;
    info!("waiting for datagrams");
    let (mut meta, mut began) = (Meta::default(), None);
    while !stop.load(Ordering::Relaxed)
        && began.is_none_or(|at: Instant| at.elapsed() < arguments.duration)
    {
        let buffer = match ring.wait_for(CHECK_INTERVAL)? {
            Poll::Ready(buffer) => buffer,
            Poll::Pending => continue,
            Poll::End => break,
        };
        began.get_or_insert_with(Instant::now);
        let rows = buffer.side_table().iter().zip(buffer.details().unwrap_or_default());
        for ((row, detail), payload) in rows.zip(buffer.records()) {
            (meta.arrival, meta.channel, meta.sender) =
                (row.arrival(), row.channel(), row.sender().into());
            meta.destination = detail.destination().map(Into::into).unwrap_or_default();
            inspection.add(&Record::new(payload, meta));
        }
    }
    if let lost @ 1.. = ring.totals().lost {
        warn!(
            "{lost} datagrams came too fast to be inspected, so rates are low and gaps may be false\n\
             help: the card's applications were not affected; inspect a recording"
        );
    }
    Ok(())
}

/// An expression, with its name or else its own text. `==` and the like do not end a name.
fn field(text: &str) -> Result<(String, Expression)> {
    let named = text
        .split_once('=')
        .filter(|(name, rest)| !name.ends_with(['!', '<', '>']) && !rest.starts_with('='));
    let (name, expression) = named.unwrap_or((text, text));
    Ok((name.trim().into(), expression.parse()?))
}
