//! `run`: starts the card and its command, waits for a reason to stop, and gives the verdict.

mod arguments;
mod child;
mod guard;
mod losses;
mod strict;
mod systemd;
mod terminal;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use log::{debug, info, warn};
use nanet_engine::counters::{Ledger, Link, State};
use nanet_engine::units;
use nanet_sys::output::{self, Claim, Policy};
use nanet_sys::privilege::Invoker;
use nanet_sys::shortage;
use nanet_sys::syscall::{keep_arenas_small, release_free_memory};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::arguments::Arguments;
use self::child::Child;
use self::losses::Losses;
use super::{LOST, flag_set_by, logging, print, print_aside, print_error, stop_flag};
use crate::card::{Card, OpenCard, ReadyCard};
use crate::config::{Config, Spec};
use crate::error::{Context, Error, Result};
use crate::link::pcap;
use crate::poll::{Obstacle, TAKER_WAIT};
use crate::stage::Catalog;

/// How soon a reason to stop is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How soon the memory of departed clients returns to the host.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub fn main(arguments: &Arguments, catalog: &Catalog) -> ExitCode {
    run(arguments, catalog).map_err(shortage::explain_lack_of_descriptors).unwrap_or_else(|error| {
        print_error(&error);
        status_after(&error, arguments)
    })
}

fn status_after(error: &Error, arguments: &Arguments) -> ExitCode {
    let retry = arguments.retry_status.filter(|_| error.is_transient());
    retry.map_or(ExitCode::FAILURE, ExitCode::from)
}

fn run(arguments: &Arguments, catalog: &Catalog) -> Result<ExitCode> {
    let config = arguments.config()?;
    let stdout_is_taken = check_outputs(&config, arguments.ledger.as_deref())?;
    let inputs = config.captures().map(|(_, file)| file).chain(arguments.config.as_deref());
    let _protected: Vec<_> = inputs.filter_map(output::protect).collect();
    arguments.command.first().into_iter().try_for_each(Child::check)?;
    // Every CLOP takes a descriptor, and the usual soft limit is 1024.
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    keep_arenas_small();

    let invoker = Invoker::find().filter(|_| !arguments.command.is_empty());
    let mut card = OpenCard::open(&config, catalog, invoker.map(|invoker| invoker.uid))?;
    if !arguments.command.is_empty() {
        card.expect_command();
    }
    let claim = |path| output::claim(path, Policy::new(config.overwrite));
    let ledger_file = arguments.ledger.as_deref().map(claim).transpose()?;
    // Only now, since opening a pipe can take for ever.
    let (interrupted, stop) = (flag_set_by(&[libc::SIGINT])?, stop_flag()?);
    let card = card.attach(&stop)?;
    announce(&card, &config, arguments.command.is_empty());
    logging::add_times();
    let spawn =
        |(program, rest)| Child::spawn(program, rest, card.device(), invoker, stdout_is_taken);
    let mut child = arguments.command.split_first().map(spawn).transpose()?;
    let card = card.serve()?;
    let ledger_file = ledger_file.map(Claim::commit).transpose().map_err(output::error)?;
    systemd::notify("READY=1");

    let mut losses = Losses::new(child.is_some() && config.record.is_none());
    let status = supervise(&card, &config, child.as_mut(), &stop, &mut losses);
    let has_command_ended = child.is_some() && status.is_some() && !losses.has_gone_on();
    debug!("stopping");
    systemd::notify("STOPPING=1");
    let (outcome, status) = match (child, status) {
        (Some(mut child), None) => {
            (child.stop_card(&card), child.finish(&card, interrupted.load(Ordering::Relaxed)))
        }
        _ => (card.stop(), status.unwrap_or(0)),
    };

    let ledger = card.last_ledger(!arguments.command.is_empty())?;
    // Each is tried whatever becomes of the other: the disk may be full, or the terminal gone.
    let saved = ledger_file.map_or(Ok(()), |file| save(&ledger, file));
    warn_of_unfinished_captures(&config, &ledger);
    let table = without_what_is_logged(ledger.clone());
    // A command's output is the result, and the ledger must not get into it.
    let printed = match arguments.command.is_empty() && !stdout_is_taken {
        true => print(table),
        false => {
            print_aside(table);
            Ok(())
        }
    };
    let unwritten = [card.confirm_captures(), saved, printed].into_iter().filter_map(Result::err);
    let has_written_all = unwritten.inspect(print_error).count() == 0;
    if let Err(error) = outcome {
        // The watcher logs a live link's failure when it happens.
        let is_logged = ledger.channels.iter().any(|channel| channel.state == State::Failed);
        return if is_logged { Ok(status_after(&error, arguments)) } else { Err(error) };
    }
    if status == 0 && config.fail_on_loss {
        strict::check_nothing_lost(&ledger)?;
    }
    if status == 0 && config.fail_on_gaps {
        strict::check_no_gaps(&ledger)?;
    }
    if status == 0
        && !config.allow_loss
        && let Some(loss) = losses.verdict(&ledger, has_command_ended)
    {
        print_error(&loss);
        return Ok(LOST.into());
    }
    Ok(if status == 0 && !has_written_all { ExitCode::FAILURE } else { status.into() })
}

/// Says whether one of the card's files is stdout.
fn check_outputs(config: &Config, ledger: Option<&Path>) -> Result<bool> {
    ledger.into_iter().try_for_each(|path| pcap::check_output(config, path))?;
    let outputs = [config.record.as_deref(), config.transmit_capture.as_deref(), ledger];
    match outputs.into_iter().flatten().filter(|path| output::is_dash(path)).count() {
        count @ ..2 => Ok(count == 1),
        _ => Err(Error::new("only one of --record, --transmit-capture and --ledger can be `-`")
            .help("give the others a file")),
    }
}

fn save(ledger: &Ledger, mut file: File) -> Result<()> {
    let json = serde_json::to_string_pretty(ledger).cannot("write the ledger")?;
    let written = writeln!(file, "{json}").and_then(|()| output::confirm(&file));
    written
        .cannot("write the ledger")
        .map_err(|error| error.help("make room, or give --ledger another file"))
}

/// Waits for a reason to stop. Returns the exit status if the card or its command ended unasked.
fn supervise(
    card: &Card,
    config: &Config,
    mut child: Option<&mut Child>,
    stop: &AtomicBool,
    losses: &mut Losses,
) -> Option<u8> {
    let start = Instant::now();
    let is_told_to_stop = || {
        stop.load(Ordering::Relaxed)
            || config.duration.is_some_and(|limit| start.elapsed() >= limit)
    };
    let (mut status, mut trimmed, mut has_reported_failure) = (None, start, false);
    let mut logged = Vec::new();
    while status.is_none() && !is_told_to_stop() {
        thread::sleep(CHECK_INTERVAL);
        card.ledger_if_due().iter().for_each(|ledger| losses.log_new(ledger));
        if trimmed.elapsed() >= TRIM_INTERVAL {
            release_free_memory();
            trimmed = Instant::now();
        }
        status = match &mut child {
            Some(child) => child.status(),
            None => (card.is_over() && !card.is_in_use()).then_some(0),
        };
        for obstacle in card.obstacles() {
            if status.is_none() && !logged.contains(&obstacle) {
                logged.push(obstacle);
                log_obstacle(obstacle);
            }
        }
        // A live stream ends by itself only by failing.
        if status.is_none() && !has_reported_failure && !config.is_replay() && card.is_over() {
            has_reported_failure = true;
            let awaited = match child {
                Some(_) => "its command to end",
                None => "its applications to leave; `nanet-emu stats` has their pids",
            };
            info!("the card has failed, and waits for {awaited}");
        }
    }
    status.filter(|_| !stop.load(Ordering::Relaxed))
}

fn log_obstacle(obstacle: Obstacle) {
    match obstacle {
        Obstacle::Clop { id, pid } => {
            warn!("the replay is waiting for CLOP {id} of process {pid} to release a buffer")
        }
        Obstacle::Channel(channel) => warn!(
            "no application reads channel {channel}, so the replay waits up to {TAKER_WAIT:?} for \
             one\nhelp: if none is to come, give --wait-clients"
        ),
    }
}

fn warn_of_unfinished_captures(config: &Config, ledger: &Ledger) {
    for (channel, entry) in config.channels.iter().zip(&ledger.channels) {
        if let (Spec::Pcap { file, .. }, true) = (&channel.spec, entry.unfinished) {
            let (name, count) = (file.display(), entry.received);
            warn!("the card stopped before the end of {name}, after {count} datagrams");
        }
    }
}

/// The final ledger as it is printed, so that nothing is said twice.
fn without_what_is_logged(mut ledger: Ledger) -> Ledger {
    ledger.stages.iter_mut().for_each(|stage| stage.warnings.clear());
    for channel in ledger.channels.iter_mut().filter(|channel| channel.state == State::Failed) {
        channel.problem = Some("the log has the cause".into());
    }
    ledger
}

fn announce(card: &ReadyCard, config: &Config, is_alone: bool) {
    for channel in card.channels() {
        let queues =
            if channel.queues > 1 { format!(", {} queues", channel.queues) } else { String::new() };
        let buffer = (channel.socket_buffer.filter(|_| channel.link == Link::Udp))
            .map(|size| format!(", {} buffer", units::show_size(size)))
            .unwrap_or_default();
        info!(
            "channel {}: {} ({}{queues}{buffer})",
            channel.channel,
            channel.spec,
            channel.modes()
        );
        channel.mode_reason.iter().for_each(|reason| info!("not faster: {reason}"));
    }
    let names_queues = config.channels.iter().any(|channel| !channel.spec.queues().is_empty());
    if names_queues || card.threads().len() > 1 {
        card.threads().for_each(|(cpu, own)| info!("poll thread on CPU {cpu}: channels {own}"));
    }
    if let Some(address) = card.metrics_address() {
        info!("metrics on http://{address}/metrics");
    }
    info!("ready on {}", card.device().display());
    let awaited = config.wait_clients.unwrap_or(1);
    if config.is_replay() && awaited > usize::from(!is_alone) {
        info!("the replay waits for {awaited} application(s) to start");
    }
}
