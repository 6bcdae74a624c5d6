//! The `nanet-emu` command, with the built-in stages.

use std::process::ExitCode;

fn main() -> ExitCode {
    nanet_emu::main_with(nanet_emu::stage::Catalog::default())
}
