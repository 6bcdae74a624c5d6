//! Prints a line for each buffer that the card delivers.
//!
//!     nanet-emu run --channel pcap:run.pcap -- cargo run --example count

use std::time::Duration;

use clop::{ClopConfig, Device};

fn main() -> Result<(), clop::Error> {
    let device = Device::open_default()?;
    let config = ClopConfig::default().timeout(Duration::from_micros(350));
    let mut ring = device.register(config)?;

    while let Some(buffer) = ring.wait()? {
        let event = buffer.event();
        let longest = buffer.records().map(<[u8]>::len).max().unwrap_or(0);
        println!("{}: {} records, up to {longest} bytes", event.reason, event.records);
    } // dropping a buffer releases it

    println!("{} records in all, {} lost", ring.totals().records, ring.totals().lost);
    Ok(())
}
