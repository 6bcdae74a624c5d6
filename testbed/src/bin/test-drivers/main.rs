//! Tests the card on the kernel's real NIC drivers, in QEMU guests. `scripts/test-drivers` runs it.

mod addresses;
mod card;
mod checks;
mod kernel_log;
mod ledger;
mod matrix;
mod rig;
mod sender;
mod session;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, path};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use nanet_testbed::namespace::isolate;
use nanet_testbed::skip::captures_folder;

use crate::checks::captures::{self, Capture};
use crate::matrix::{Kernel, Mode, Row, Setup};
use crate::rig::Rig;
use crate::table::Outcome;

/// Test the card on real NIC drivers, in QEMU guests. Each filter is a list, and defaults to all
#[derive(Parser)]
#[command(bin_name = "scripts/test-drivers")]
struct Arguments {
    /// Only these series of Linux
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Kernel>,
    /// Only these NICs, or interfaces on top of one
    #[arg(long, value_delimiter = ',')]
    nic: Vec<Setup>,
    /// Only these values of --xdp-mode. `auto` has the checks of doctor, options and captures
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Only the checks whose names contain this
    #[arg(long, value_name = "TEXT")]
    check: Option<String>,
    /// Rewrite the lines of the guests that were run, in this page's table
    #[arg(long, value_name = "PAGE", conflicts_with_all = ["mode", "check"])]
    write: Option<PathBuf>,
    /// Print the series that the chosen guests need, and run nothing
    #[arg(long, hide = true)]
    list_kernels: bool,
    /// The folder that scripts/fetch-guests has filled
    #[arg(long, hide = true)]
    cache: PathBuf,
    /// nanet-emu and guest-agent
    #[arg(long, hide = true)]
    program: Vec<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let rows: Vec<_> = Row::all()
        .filter(|row| allows(&arguments.kernel, &row.kernel) && allows(&arguments.nic, &row.setup))
        .collect();
    ensure!(!rows.is_empty(), "no guest has one of those NICs and one of those kernels");
    if arguments.list_kernels {
        let needed = |kernel: &&Kernel| rows.iter().any(|row| row.kernel == **kernel);
        Kernel::value_variants().iter().filter(needed).for_each(|kernel| println!("{kernel}"));
        return Ok(ExitCode::SUCCESS);
    }

    let folder = rows.iter().any(|row| row.tests_captures()).then(captures_folder).flatten();
    let captures = folder.map_or(Ok(Vec::new()), |folder| captures::load(&folder))?;
    let outcomes: Vec<_> = rows.iter().map(|&row| test(row, &arguments, &captures)).collect();
    print!("\n{}", table::render(&outcomes));
    if let Some(page) = &arguments.write {
        let rewrite =
            || Ok(fs::write(page, table::update(&fs::read_to_string(page)?, &outcomes)?)?);
        (rewrite() as Result<()>).with_context(|| format!("cannot rewrite {}", page.display()))?;
    }
    Ok(u8::from(outcomes.iter().any(|outcome| !outcome.failures.is_empty())).into())
}

fn allows<T: PartialEq>(filter: &[T], value: &T) -> bool {
    filter.is_empty() || filter.contains(value)
}

fn test(row: Row, arguments: &Arguments, captures: &[Capture]) -> Outcome {
    let mut modes = Mode::value_variants().to_vec();
    modes.retain(|mode| allows(&arguments.mode, mode));
    let outcome = isolate(|isolated| {
        let rig = Rig::boot(isolated, row, &path::absolute(&arguments.cache)?, &arguments.program)?;
        session::run(&rig, &modes, arguments.check.as_deref().unwrap_or_default(), captures)
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("FAIL  {:12} {:4}  {error:#}", row.setup, row.kernel);
        let mut outcome = Outcome::new(row, &format!("{}.x", row.kernel));
        outcome.failures.push("boot".into());
        outcome
    })
}
