//! The `nanet-fabric` command. Results go to stdout, and all else to stderr.

mod options;
mod routes;
mod run;
mod sweep;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use log::{Level, LevelFilter};

/// Models the network between detector boards and the card
#[derive(Parser)]
#[command(name = "nanet-fabric", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Route every pair of hosts, and check that the routes cannot deadlock
    Routes(routes::Arguments),
    /// Send a capture through the network, and write what its receivers get
    Run(run::Arguments),
    /// Measure latency and throughput against load, with random traffic
    Sweep(sweep::Arguments),
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let mut logger = env_logger::Builder::new();
    logger.filter_level(LevelFilter::Warn).format(|line, record| {
        let label = if record.level() == Level::Error { "error" } else { "warning" };
        writeln!(line, "{label}: {}", record.args())
    });
    logger.init();

    let mut out = BufWriter::new(io::stdout().lock());
    let success = |()| ExitCode::SUCCESS;
    let outcome = match Cli::parse().command {
        Command::Routes(arguments) => routes::main(&arguments, &mut out).map(success),
        Command::Run(arguments) => run::main(&arguments, &mut out),
        Command::Sweep(arguments) => sweep::main(&arguments, &mut out).map(success),
    };
    // A reader that has seen enough of the report, as `head` does, is no error.
    let is_closed_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    let error = match (outcome, out.flush()) {
        (Ok(_), Err(cause)) if !is_closed_pipe(&cause) => {
            anyhow!("cannot write to stdout: {cause}")
        }
        (Ok(status), _) => return status,
        (Err(error), _) if error.downcast_ref().is_some_and(is_closed_pipe) => {
            return ExitCode::SUCCESS;
        }
        (Err(error), _) => error,
    };
    log::error!("{error:#}");
    ExitCode::FAILURE
}
