use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::child::Child;
use super::{DeviceArgument, print, stop_flag};
use crate::card::OpenCard;
use crate::config::{Config, Fault, PollMode, Profile, Spec, XdpMode, socket_address};
use crate::error::{Context, Error, Result, note};
use crate::host::privilege::Invoker;
use crate::host::shortage;
use crate::host::syscall::{keep_arenas_small, release_free_memory};
use crate::stage::Catalog;
use crate::units;

/// How soon a reason to stop is noticed.
const TICK: Duration = Duration::from_millis(20);
/// How soon the memory of departed clients returns to the host.
const TIDYING: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// An input: xdp:IFACE:PORT[,PORT], udp:ADDR:PORT or pcap:FILE[@N][:PORT[,PORT]]. Repeat for several
    #[arg(long, value_name = "SPEC", num_args = 1..)]
    channel: Vec<Spec>,
    #[command(flatten)]
    device: DeviceArgument,
    /// A processing stage for all channels. Repeat for a chain
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]")]
    stage: Vec<String>,
    /// Read these settings, and more, from a file. Options override it; channels are added to its own
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// One CPU for each poll thread, such as 3 or 2-3 [default: the last ones]
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
    /// What a poll thread does when it finds nothing [default: adaptive]
    #[arg(long, value_name = "MODE")]
    poll: Option<PollMode>,
    /// Let this group's members open the device
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Stop after this long
    #[arg(long, value_name = "D", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Exit with status 1 if anything was dropped
    #[arg(long)]
    fail_on_loss: bool,
    /// Start a replay once this many applications have [default: 1]
    #[arg(long, value_name = "N")]
    wait_clients: Option<usize>,
    /// Under replay, write what applications send here, as pcapng
    #[arg(long, value_name = "FILE")]
    transmit_capture: Option<PathBuf>,
    /// Join this group on every live channel. Repeat for several
    #[arg(long, value_name = "ADDR")]
    multicast: Vec<IpAddr>,
    /// Drop datagrams whose IP or UDP checksum is wrong
    #[arg(long)]
    verify_checksums: bool,
    /// Where the XDP program runs [default: auto]
    #[arg(long, value_name = "MODE")]
    xdp_mode: Option<XdpMode>,
    /// AF_XDP frames for each queue, a power of two [default: 16384, or 8192 beyond 8 queues]
    #[arg(long, value_name = "N")]
    frames: Option<u32>,
    /// Spoil traffic on purpose, and repeatably: some of drop=P, duplicate=P, reorder=P, corrupt=P,
    /// delay=DURATION and seed=N. With channel=N for that channel alone; repeat for others
    #[arg(long, value_name = "KEY=VALUE,...")]
    fault: Vec<Fault>,
    /// Save what the card receives, before any fault
    #[arg(long, value_name = "FILE.pcapng")]
    record: Option<PathBuf>,
    /// Keep to the channel count and rates of this card [default: no limits]
    #[arg(long, value_name = "CARD")]
    profile: Option<Profile>,
    /// Serve Prometheus metrics here, at /metrics
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    metrics: Option<SocketAddr>,
    /// Also write the final ledger here, as JSON
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,
    /// Run this with NANET_DEVICE set, stop when it ends, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments, catalog: &Catalog) -> Result<ExitCode> {
    run(arguments, catalog).map_err(shortage::mind_descriptors)
}

fn run(arguments: Arguments, catalog: &Catalog) -> Result<ExitCode> {
    let config = arguments.config()?;
    arguments.ledger.iter().try_for_each(|path| config.check_output(path))?;
    // Every CLOP takes a descriptor, and the usual soft limit is 1024.
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    keep_arenas_small();

    let invoker = Invoker::find().filter(|_| !arguments.command.is_empty());
    let card = OpenCard::open(&config, catalog, invoker.map(|invoker| invoker.uid))?;
    // Only now: opening a pipe can take for ever, and a refused start must leave files alone.
    let stop = stop_flag()?;
    let ledger_file = (arguments.ledger.as_ref())
        .map(|path| File::create(path).cannot(format!("create {}", path.display())))
        .transpose()?;
    announce(&card, &config, arguments.command.is_empty());
    let mut child = (arguments.command.split_first())
        .map(|(program, rest)| Child::spawn(program, rest, card.device(), invoker))
        .transpose()?;
    let card = card.serve()?;

    let start = Instant::now();
    let is_told_to_stop = || {
        stop.load(Ordering::Relaxed)
            || config.duration.is_some_and(|limit| start.elapsed() >= limit)
    };
    let (mut status, mut tidied, mut is_lingering) = (None, start, false);
    while status.is_none() && !is_told_to_stop() {
        thread::sleep(TICK);
        if tidied.elapsed() >= TIDYING {
            release_free_memory();
            tidied = Instant::now();
        }
        status = match &mut child {
            Some(child) => child.status(),
            None => (card.is_over() && !card.is_in_use()).then_some(0),
        };
        // A live stream ends by itself only by failing.
        if status.is_none() && !is_lingering && !config.is_replay() && card.is_over() {
            is_lingering = true;
            let awaited = match child {
                Some(_) => "its command to end",
                None => "its applications to leave; `nanet-emu stats` has their pids",
            };
            note!("the card has failed, and waits for {awaited}");
        }
    }
    let status = status.filter(|_| !stop.load(Ordering::Relaxed));
    let outcome = card.stop();
    let status = status.or_else(|| child.map(Child::dismiss)).unwrap_or(0);

    let ledger = card.ledger()?;
    // A command's output is the result, and the ledger must not get into it.
    match arguments.command.is_empty() {
        true => print(&ledger)?,
        false => note!("{}", ledger.to_string().trim_end()),
    }
    if let Some(mut file) = ledger_file {
        let json = serde_json::to_string_pretty(&ledger).cannot("write the ledger")?;
        writeln!(file, "{json}").cannot("write the ledger")?;
    }
    outcome?;
    if status == 0 && config.fail_on_loss && ledger.lost() > 0 {
        return Err(Error::new(format!("{} datagrams or records were dropped", ledger.lost()))
            .help("the ledger above gives the reasons"));
    }
    if status == 0
        && config.fail_on_loss
        && ledger.channels.iter().any(|channel| channel.unfinished)
    {
        return Err(Error::new("a capture was not replayed to its end")
            .help("an application must wait until the stream ends"));
    }
    Ok(status.into())
}

fn announce(card: &OpenCard, config: &Config, is_alone: bool) {
    for channel in card.channels() {
        let queues =
            if channel.queues > 1 { format!(", {} queues", channel.queues) } else { String::new() };
        note!("channel {}: {} ({}{queues})", channel.channel, channel.spec, channel.mode);
    }
    if let Some(address) = card.metrics_address() {
        note!("metrics on http://{address}/metrics");
    }
    note!("ready on {}", card.device().display());
    if config.is_replay() && config.wait_clients > usize::from(!is_alone) {
        note!("the replay waits for {} application(s) to start", config.wait_clients);
    }
}

impl Arguments {
    fn config(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.channels.extend(self.channel.iter().cloned().map(Into::into));
        for channel in &mut config.channels {
            channel.multicast.extend(&self.multicast);
            channel.multicast.sort_unstable();
            channel.multicast.dedup();
            channel.verify_checksums |= self.verify_checksums;
        }
        Ok(Config {
            device: self.device.device.clone().or(config.device),
            group: self.group.clone().or(config.group),
            poll: self.poll.unwrap_or(config.poll),
            cpus: self.cpus.as_deref().map_or(Ok(config.cpus), units::cpu_list)?,
            duration: self.duration.or(config.duration),
            fail_on_loss: self.fail_on_loss || config.fail_on_loss,
            wait_clients: self.wait_clients.unwrap_or(config.wait_clients),
            transmit_capture: self.transmit_capture.clone().or(config.transmit_capture),
            xdp_mode: self.xdp_mode.unwrap_or(config.xdp_mode),
            frames: self.frames.or(config.frames),
            stages: if self.stage.is_empty() { config.stages } else { self.stage.clone() },
            faults: if self.fault.is_empty() { config.faults } else { self.fault.clone() },
            record: self.record.clone().or(config.record),
            profile: self.profile.or(config.profile),
            metrics: self.metrics.or(config.metrics),
            ..config
        })
    }
}
