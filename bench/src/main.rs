//! `nanet-bench`: the card beside its peers. docs/reference/performance.md gives the method.

mod app;
mod bare;
mod chain;
mod engine;
mod latency;
mod plan;
mod process;
mod remote;
mod report;
mod rings;
mod testbed;
mod throughput;
mod workers;

use std::env;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use nanet_emu::stage::Catalog;
use nanet_output::{Claim, Folder, Policy, is_dash};
use nanet_sys::socket::socket_address;

use crate::plan::Plan;
use crate::process::Cpus;
use crate::report::{Host, Report};
use crate::testbed::{Testbed, pinned};

/// Benchmarks nanet-emu beside its peers
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: Run,
}

#[derive(Subcommand)]
enum Command {
    /// Measure, on a private wire or against a peer [default]
    Run(Box<Run>),
    /// Find the highest rate that your own application keeps up with
    App(Box<app::Options>),
    /// An application of known cost, to check `app` with
    Spend(app::Spend),
    /// Run a card that `run --peer` on another host can measure
    Serve(remote::Serve),
    /// Run NA62's chain once: four boards, the card, rich-trigger, and an L0 that checks it
    Na62(chain::Demo),
    /// The application of `serve`
    #[command(hide = true)]
    Answer,
    /// One of the receivers of the throughput and capacity suites
    #[command(hide = true)]
    Receive(throughput::Receive),
}

#[derive(clap::Args)]
struct Run {
    /// Run only this suite; repeat for several
    #[arg(long)]
    suite: Vec<Suite>,
    #[command(flatten)]
    plan: Plan,
    /// Write JSON to FILE, or print it in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,
    /// Where the SVG plots go
    #[arg(long, value_name = "DIR", default_value = "bench-plots")]
    plots: PathBuf,
    /// Write over old results, which are otherwise kept as NAME.~1~ and so on
    #[arg(long)]
    overwrite: bool,
    /// Measure the `nanet-bench serve` at this address, over the real network
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    peer: Option<SocketAddr>,
    /// Sending threads, against a peer
    #[arg(long, value_name = "N", default_value_t = 1, requires = "peer")]
    threads: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    Throughput,
    Capacity,
    Latency,
    Engine,
    Rings,
    Chain,
    Workers,
}

fn main() -> ExitCode {
    // The programs under test are this same one, so that all are always of one build.
    match env::args_os().next().unwrap_or_default().to_str() {
        Some(process::CARD) => return nanet_emu::main_with(Catalog::default()),
        Some(process::TRIGGER) => return rich_trigger::main(),
        _ => {}
    }
    let Cli { command, run: options } = Cli::parse();
    let outcome = match command.unwrap_or(Command::Run(options.into())) {
        Command::Run(options) => run(&options),
        Command::App(options) => app::main(&options),
        Command::Spend(options) => app::spend(&options),
        Command::Serve(options) => remote::serve(&options),
        Command::Na62(options) => chain::demo(&options),
        Command::Answer => remote::answer(),
        Command::Receive(options) => throughput::receive(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Run) -> Result<()> {
    // Before minutes are spent on what could then not be saved.
    let policy = Policy::new(options.overwrite);
    let plots = Folder::create(&options.plots, policy)?;
    let json_file = options.json.as_ref().filter(|path| !is_dash(path));
    let json_file = json_file.map(|path| Claim::new(path, policy)).transpose()?;

    let mut report = measure(options)?;
    report.skipped = clop::binding::lock(&options.plan.skipped).clone();
    ensure!(
        !report.tables().is_empty(),
        "no case was measured\nhelp: --only takes part of a name such as `recvmmsg at 64 bytes`, `two-parties` or `na62-rich`, and --quick has fewer cases"
    );
    // Each is tried whatever becomes of the others.
    let json = serde_json::to_string_pretty(&report)? + "\n";
    let printed = match options.json.is_some() && json_file.is_none() {
        true => write!(io::stdout(), "{json}"),
        false => write!(io::stdout(), "{report}"),
    };
    let (saved, plotted) = (json_file.map(|file| file.write(json)), report.plot(&plots));
    saved.transpose()?;
    plotted.and(printed.context("cannot write to stdout"))
}

fn measure(options: &Run) -> Result<Report> {
    let wants = |suite| options.suite.is_empty() || options.suite.contains(&suite);
    let plan @ &Plan { rounds, quick, .. } = &options.plan;
    let mut report = Report { host: Host::here(), rounds, quick, ..Report::default() };

    if let Some(peer) = options.peer {
        ensure!(
            options.suite.iter().all(|suite| matches!(suite, Suite::Throughput | Suite::Latency)),
            "only throughput and latency can be measured against a peer\nhelp: leave --peer out"
        );
        let mut peer = remote::Peer::connect(peer, options.threads, &mut report)?;
        if wants(Suite::Throughput) {
            report.throughput = peer.throughput(plan)?;
        }
        if wants(Suite::Latency) {
            report.latency = peer.round_trips(plan)?;
        }
        return Ok(report);
    }

    let cpus = Cpus::pick()?;
    let on_the_wire = [Suite::Throughput, Suite::Capacity, Suite::Latency, Suite::Chain];
    let needs = "root, iproute2 and ethtool";
    match on_the_wire.into_iter().any(wants).then(|| Testbed::new(cpus)) {
        Some(Ok(testbed)) => {
            let channel = testbed.card(cpus.receiver, &[])?.ledger()?.channels.remove(0);
            (report.host.driver, report.host.xdp_mode) = (Some("veth".into()), Some(channel.mode));
            if wants(Suite::Capacity) {
                report.frames = throughput::frames::run(&testbed, plan)?;
                report.capacity = throughput::capacity::run(&testbed, plan)?;
            }
            if wants(Suite::Throughput) {
                report.throughput = throughput::streams::run(&testbed, plan)?;
            }
            if wants(Suite::Latency) {
                (report.latency, report.idle_cpu) = latency::run(&testbed, plan)?;
            }
            if wants(Suite::Chain) {
                report.chain = chain::run(&testbed, plan)?;
            }
        }
        Some(Err(error)) => {
            ensure!(options.suite.is_empty(), "{error}\nhelp: this suite needs {needs}");
            plan.skip(format!(
                "throughput, capacity, latency and chain, which need {needs}: {error}"
            ));
        }
        None => {}
    }
    if wants(Suite::Engine) {
        report.engine = pinned(cpus.receiver, || engine::run(cpus, plan))?;
        report.arrays = pinned(cpus.receiver, || engine::arrays::run(plan))?;
    }
    if wants(Suite::Rings) {
        report.rings = pinned(cpus.receiver, || rings::run(plan))?;
    }
    if wants(Suite::Workers) {
        report.workers = workers::run(cpus, plan)?;
    }
    Ok(report)
}
