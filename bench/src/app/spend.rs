//! An application of known cost, to check the benchmark against arithmetic.

use anyhow::Result;
use clop::{Buffer, ClopConfig, Device, Workers};
use rustix::time::ClockId;

use crate::process::own_cpu_time;

#[derive(clap::Args)]
pub struct Spend {
    /// The CPU time that each record costs
    microseconds: u32,
    /// Threads that share the buffers
    #[arg(long, value_name = "N", default_value_t = 1)]
    workers: u8,
}

pub fn spend(&Spend { microseconds, workers }: &Spend) -> Result<()> {
    let mut ring = Device::open_default()?.register(ClopConfig::default())?;
    let work = |buffer: Buffer, (): &mut ()| {
        let cost = 1000 * u64::from(microseconds) * buffer.event().records as u64;
        let start = own_cpu_time(ClockId::ThreadCPUTime);
        while own_cpu_time(ClockId::ThreadCPUTime) - start < cost {}
        anyhow::Ok(())
    };
    Workers::new(&mut vec![(); workers.into()]).map_reduce(&mut ring, work, |(), ()| ()).map(drop)
}
