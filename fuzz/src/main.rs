//! One libFuzzer program for all targets, so that there is one link.
//!
//! `FUZZ_TARGET` picks the target; without it, their names are printed. If `FUZZ_SEEDS` names a
//! folder, the seeds are written there first.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use nanet_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn write_seeds(target: &Target) {
    let Some(folder) = env::var_os("FUZZ_SEEDS") else { return };
    for (number, seed) in target.seeds().enumerate() {
        let path = Path::new(&folder).join(format!("seed-{number}"));
        fs::write(path, seed).expect("FUZZ_SEEDS names a folder");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(&TARGET), |input: &[u8]| TARGET.run(input));
