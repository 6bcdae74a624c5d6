//! `nanet-bench app`: the highest rate that a user's application keeps up with.
//! docs/guides/benchmarking.md gives the method.
//!
//! The [`search`] asks the [`rig`] for a [`trial`] at each rate. That feeds [`traffic`] to a
//! [`session`], and reads the application's journal into a [`timeline`], which the [`model`] may
//! rewrite.

mod html;
mod model;
mod report;
mod rig;
mod search;
mod session;
mod spend;
mod timeline;
mod traffic;
mod trial;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, chain};
use nanet_emu::config::{Chain, Config, Profile, StageSpec, file_and_interface};
use nanet_engine::units;
use nanet_output::{Claim, Policy, is_dash, protect};
use nanet_sys::syscall::is_ignored;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::report::{Figure, Report, micros, rate};
use self::rig::Rig;
use self::search::{RATES, Search, highest, is_in_time};
use self::session::Application;
pub use self::spend::{Spend, spend};
use self::trial::Trial;
use crate::report::Host;

#[derive(clap::Args)]
pub struct Options {
    /// Work out how it would do behind a card that costs no CPU, and send nothing
    #[arg(long)]
    model: bool,
    /// 99% of buffers must be released this soon after the arrival of their first record
    #[arg(long, value_name = "D", default_value = "1ms", value_parser = units::duration)]
    budget: Duration,
    /// Try only this many datagrams a second, and do not search. Repeat for several
    #[arg(long, value_name = "PPS", value_parser = units::count, conflicts_with = "baseline")]
    rate: Vec<u64>,
    /// The card's configuration, for its stages, chains, faults, profile and ports
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// A stage for all channels, in place of the configuration's. Repeat for a chain
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]")]
    stage: Vec<StageSpec>,
    /// Keep to the rates of this card
    #[arg(long, value_name = "CARD")]
    profile: Option<Profile>,
    /// Start no trial after this long
    #[arg(long, value_name = "D", default_value = "40s", value_parser = units::duration)]
    duration: Duration,
    /// How much traffic a trial has
    #[arg(long, value_name = "D", default_value = "500ms", value_parser = units::duration)]
    trial: Duration,
    /// Give up on an application that does nothing for this long
    #[arg(long, value_name = "D", default_value = "10s", value_parser = units::duration)]
    patience: Duration,
    /// Where the report goes
    #[arg(long, value_name = "FILE", default_value = "bench-app.html")]
    html: PathBuf,
    /// Also write JSON to FILE, or print it in place of the summary
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,
    /// Write the buffers of the trial at the highest rate, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Fail if the highest rate is lower than in this earlier JSON, by more than the noise
    #[arg(long, value_name = "OLD.json")]
    baseline: Option<PathBuf>,
    /// Write over old results, which are otherwise kept as NAME.~1~ and so on
    #[arg(long)]
    overwrite: bool,
    /// The application. It is started anew for each trial
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    source: traffic::Source,
}

pub fn main(options: &Options) -> Result<()> {
    let baseline = options.baseline.as_deref().map(Figure::read).transpose()?;
    options.check(baseline.as_ref())?;
    let capture = options.source.capture.iter().map(|name| file_and_interface(name, "".as_ref()).0);
    let _protected = Vec::from_iter(capture.chain(options.config.as_deref()).filter_map(protect));
    // Before a minute is spent on what could then not be saved.
    let claim = |path: &PathBuf| Claim::new(path, Policy::new(options.overwrite));
    let html = claim(&options.html)?;
    let json = options.json.as_ref().filter(|path| !is_dash(path)).map(claim).transpose()?;
    let trace = options.trace.as_ref().map(claim).transpose()?;

    let report = measure(options, baseline.as_ref())?;
    let text = serde_json::to_string_pretty(&report)? + "\n";
    // Each is tried whatever becomes of the others.
    let printed = match options.json.is_some() && json.is_none() {
        true => write!(io::stdout(), "{text}"),
        false => writeln!(io::stdout(), "{report}\nThe report is in {}", options.html.display()),
    };
    let files = [(Some(html), html::page(&report)?), (json, text)];
    let trace = trace.map(|file| report.trace().map(|trace| (Some(file), trace))).transpose()?;
    let saved = files.into_iter().chain(trace).filter_map(|(file, bytes)| Some(file?.write(bytes)));
    Vec::from_iter(saved).into_iter().collect::<Result<(), _>>()?;
    if !printed.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        printed?;
    }

    let Some(old) = baseline else { return Ok(()) };
    let (new, least) = (report.figure.highest_rate, old.least(report.figure.noise));
    let [new_rate, old_rate, least_rate] = [new, old.highest_rate, least].map(rate);
    ensure!(
        new >= least,
        "the highest rate has fallen from {old_rate} to {new_rate}; noise would explain {least_rate}\nhelp: {} says where the time goes",
        options.html.display()
    );
    Ok(())
}

impl Options {
    fn budget_us(&self) -> f64 {
        self.budget.as_nanos() as f64 / 1e3
    }

    fn check(&self, baseline: Option<&Figure>) -> Result<()> {
        ensure!(
            self.rate.iter().all(|&rate| RATES.contains(&(rate as f64))),
            "there is no such rate\nhelp: give --rate from 1 to 1G"
        );
        ensure!(
            ![self.budget, self.trial, self.duration, self.patience].contains(&Duration::ZERO),
            "--budget, --trial, --duration and --patience cannot be 0\nhelp: give a time such as 1s"
        );
        ensure!(
            self.trial <= self.duration,
            "a trial would be longer than the whole run\nhelp: raise --duration"
        );
        if let Some(&Figure { model, budget_us, highest_rate, .. }) = baseline {
            ensure!(
                highest_rate > 0.0,
                "the baseline kept up at no rate, so nothing could be slower\nhelp: make it again with a longer --budget"
            );
            ensure!(
                (model, budget_us) == (self.model, self.budget_us()),
                "the baseline was measured in another way\nhelp: give --budget {}, and {} --model",
                units::show_exact_duration((budget_us * 1e3) as u64),
                if model { "add" } else { "leave out" }
            );
        }
        Ok(())
    }
}

fn measure(options: &Options, baseline: Option<&Figure>) -> Result<Report> {
    let mut config = options.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    config.profile = options.profile.or(config.profile);
    if !options.stage.is_empty() {
        config.stages.clone_from(&options.stage);
    }
    let end = Instant::now() + options.duration;
    let traffic = options.source.open(&config, options.trial)?;
    let (description, host) = (describe(&traffic.description, &config), Host::here());
    let mut notes = traffic.notes.clone();
    if let Some(Figure { traffic: old, host: old_host, .. }) = baseline {
        ensure!(
            *old == description,
            "the baseline had other traffic or stages\n  then: {old}\n  now:  {description}\nhelp: give the same, or make a new baseline"
        );
        if (&old_host.cpu, old_host.cores) != (&host.cpu, host.cores) {
            notes.push(format!("The baseline is from another kind of machine: {old_host}."));
        }
    }
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let &Options { model, budget, patience, trial: length, ref command, .. } = options;
    let deadline = end + 2 * length + patience.mul_f64(1.5);
    let application = Application { command, patience, deadline, stop: &stop };
    let rig = Rig { application, traffic: &traffic, config, is_model: model, budget, length };

    let mut search = Search::new(|offered| {
        let trial = (Instant::now() < end).then(|| rig.trial(offered).inspect(show_progress));
        trial.transpose().with_context(|| format!("at {} datagrams a second", rate(offered)))
    });
    // The baseline's rate goes first, so that a search which runs out of time cannot fail it.
    let least = baseline.map(|old| old.least(None)).filter(|rate| RATES.contains(rate));
    for rate in options.rate.iter().map(|&rate| rate as f64).chain(least) {
        search.offer(rate)?;
    }
    let noise = match options.rate.is_empty() {
        true => search.find_limits().and_then(|()| search.noise())?,
        false => None,
    };
    let Search { trials, is_out_of_time, .. } = search;
    ensure!(!trials.is_empty(), "there was no time for a trial\nhelp: raise --duration");

    if is_out_of_time {
        notes.push("The time ran out, so the limits are rough: raise --duration.".into());
    }
    let highest_rate = highest(&trials, is_in_time).map_or(0.0, |at| trials[at].rate);
    let budget_us = options.budget_us();
    let figure = Figure { host, traffic: description, model, budget_us, highest_rate, noise };
    let command = command.iter().map(|word| word.to_string_lossy().into()).collect();
    Ok(Report::new(command, figure, trials, notes))
}

/// The `traffic`, with all that the card does to it.
fn describe(traffic: &str, Config { stages, chains, faults, profile, .. }: &Config) -> String {
    let stages = stages.iter().map(|stage| format!("stage {}", stage.text));
    let chains = chains.iter().flat_map(|Chain { channels, stages }| {
        stages.iter().map(move |stage| format!("stage {} on {channels:?}", stage.text))
    });
    let faults = faults.iter().map(|own| format!("{own:?}"));
    let profile = profile.map(|own| format!("profile {own:?}"));
    chain!([traffic.into()], stages, chains, faults, profile).join("; ")
}

fn show_progress(trial: &Trial) {
    let (p99, load) = (micros(trial.latency.p99_us), 100.0 * trial.load);
    let (rate, outcome) = (rate(trial.rate), trial.outcome);
    let _ = writeln!(io::stderr(), "{rate:>6} a second: load {load:3.0}%, p99 {p99:>6}, {outcome}");
}
