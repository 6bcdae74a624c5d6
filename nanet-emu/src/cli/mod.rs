//! The `nanet-emu` command. Results go to stdout, and all else to stderr.

mod demo;
#[cfg(feature = "xdp")]
mod doctor;
mod generate;
mod inspect;
mod logging;
mod manual;
mod recv;
mod replay;
mod run;
mod stats;
mod top;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nanet_sys::output::Policy;
use nanet_sys::signal::{flag_set_by, stop_flag, survive_size_limit};

use crate::error::{Context, Error, Result};
use crate::stage::Catalog;

/// The exit status after a loss that nobody asked for.
const LOST: u8 = 3;

/// A software stand-in for the NaNet network card
#[derive(Parser)]
#[command(name = "nanet-emu", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    verbosity: logging::Verbosity,
}

#[derive(Subcommand)]
enum Command {
    /// Run the card
    Run(run::Arguments),
    /// Register a CLOP, and save or check what arrives
    Recv(recv::Arguments),
    /// Describe the traffic of a capture or a running card, and suggest stages for it
    Inspect(inspect::Arguments),
    /// Print a running card's ledger
    Stats(stats::Arguments),
    /// Watch a running card's rates, buffers and drops
    Top(top::Arguments),
    /// Send paced datagrams that the receiver can verify
    Gen(generate::Arguments),
    /// Send a capture's datagrams, at its own pace or another
    Replay(replay::Arguments),
    /// Check this host and an interface, and print what would mend them
    #[cfg(feature = "xdp")]
    Doctor(doctor::Arguments),
    /// Run a generator, the card and a consumer on a private wire
    Demo(demo::Arguments),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Arguments),
}

/// Runs the `nanet-emu` command line, with the stages of `catalog` on offer.
pub fn main_with(catalog: Catalog) -> ExitCode {
    survive_size_limit();
    let Cli { command, verbosity } = Cli::parse();
    verbosity.start_log();
    let outcome = match command {
        Command::Run(arguments) => Ok(run::main(&arguments, &catalog)),
        Command::Recv(arguments) => recv::main(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Inspect(arguments) => {
            inspect::main(&arguments, &catalog).map(|()| ExitCode::SUCCESS)
        }
        Command::Stats(arguments) => stats::main(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Gen(arguments) => generate::main(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Top(arguments) => top::main(arguments).map(|()| ExitCode::SUCCESS),
        Command::Replay(arguments) => replay::main(&arguments),
        #[cfg(feature = "xdp")]
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Demo(arguments) => demo::main(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Manual(arguments) => manual::main(&arguments).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::FAILURE
    })
}

#[derive(clap::Args)]
struct DeviceArgument {
    /// The card's control socket [default: $NANET_DEVICE, else /run/nanet/device for root and
    /// /tmp/nanet-UID/device for others]
    #[arg(long, value_name = "PATH")]
    device: Option<PathBuf>,
}

impl DeviceArgument {
    fn open(&self) -> Result<clop::Device> {
        Ok(self.device.as_ref().map_or_else(clop::Device::open_default, clop::Device::open)?)
    }
}

#[derive(clap::Args)]
struct OverwriteArgument {
    /// Write over old files, which are otherwise kept as NAME.~1~ and so on
    #[arg(long)]
    overwrite: bool,
}

impl OverwriteArgument {
    fn policy(&self) -> Policy {
        Policy::new(self.overwrite)
    }
}

/// Prints a result as whole lines. A reader that has seen enough, as `head` does, is no error.
fn print(result: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", result.to_string().trim_end()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.cannot("write to stdout"),
    }
}

/// Prints a result on stderr, where stdout has other data. Unlike `eprintln!`, it cannot panic.
fn print_aside(result: impl Display) {
    let _ = io::stderr().write_all(format!("{}\n", result.to_string().trim_end()).as_bytes());
}

/// Prints why a command has failed, whatever the log's level.
fn print_error(error: &Error) {
    print_aside(format!("error: {error}"));
}
