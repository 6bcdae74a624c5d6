//! Compiles the XDP program with clang.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "bpf/steer.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let object = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("steer.o");
    let big_endian = env::var("CARGO_CFG_TARGET_ENDIAN").is_ok_and(|endian| endian == "big");
    let status = Command::new(&clang)
        .args(["-target", if big_endian { "bpfeb" } else { "bpfel" }])
        // -g is for BTF, which describes the maps.
        .args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-c", SOURCE, "-o"])
        .arg(object)
        .status();
    match status {
        Ok(status) if status.success() => {}
        Ok(status) => println!("cargo::error={clang} could not compile {SOURCE}: {status}"),
        Err(cause) => {
            println!("cargo::error=cannot run {clang}: {cause}; install it, or set CLANG")
        }
    }
}
