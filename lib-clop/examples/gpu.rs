//! Receives into GPU 0, and prints where a kernel would find each buffer.
//!
//!     nanet-emu run --channel pcap:run.pcap -- cargo run --example gpu

use std::process::ExitCode;

use clop::{ClopConfig, Device, Gpu};

fn receive() -> Result<(), clop::Error> {
    let gpu = Gpu::open(0)?;
    let mut ring = Device::open_default()?.register_gpu(ClopConfig::default(), &gpu)?;

    let mut records = 0;
    while let Some(buffer) = ring.wait()? {
        let (data, rows) = (buffer.address(), buffer.side_table_address());
        println!("{} bytes at {data:#x}, side table at {rows:#x}", buffer.event().bytes);
        records += buffer.side_table().len();
    } // after launching a kernel, use `release_after` instead of dropping

    println!("{records} records in all, {} lost", ring.totals().lost);
    Ok(())
}

fn main() -> ExitCode {
    receive().inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}
