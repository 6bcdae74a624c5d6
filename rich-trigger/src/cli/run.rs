//! `run`: the trigger, on a card.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clop::{ClopConfig, Device};
use na62::m2egp;
use nanet_engine::units;
use nanet_output::{Claim, Policy};
use nanet_sys::signal::stop_flag;

use super::Finding;
use crate::gpu::{Kernel, Stream};
use crate::note;
use crate::trigger::{self, Damage, OnCpu, OnGpu, Outbox, Report, Trace};

/// Buffers up to this size are read from host memory by default. It is an estimate of where a copy
/// starts to pay for its wake-up and its calls; `scripts/test-gpu` measures both ways.
const SMALL_BUFFER: usize = 64 << 10;

/// Where a GPU's kernel reads the events.
#[derive(Clone, Copy, clap::ValueEnum)]
enum GpuMemory {
    /// In the ring itself, over the bus
    Host,
    /// In a copy on the GPU
    Device,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the L0 processor listens
    #[arg(long, value_name = "ADDR:PORT")]
    l0: SocketAddr,
    /// The card's channel that the answers leave by
    #[arg(long, value_name = "N", default_value_t = 0)]
    l0_channel: u16,
    /// The card's control socket [default: $NANET_DEVICE, else the card's default]
    #[arg(long, value_name = "PATH")]
    device: Option<PathBuf>,
    /// Take events from this channel; repeat for several [default: all]
    #[arg(long, value_name = "N")]
    channel: Vec<u16>,
    #[command(flatten)]
    finding: Finding,
    /// Threads that find rings, or launch kernels
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: u16,
    /// With --gpu: how many buffers each worker has on the GPU at once, each on a stream of its own
    #[arg(long, value_name = "N", default_value_t = 8, requires = "gpu", value_parser = clap::value_parser!(u16).range(1..=64))]
    in_flight: u16,
    /// With --gpu: where the kernel reads events [default: host, for a --size up to 64k]
    #[arg(long, value_name = "WHERE", requires = "gpu")]
    gpu_memory: Option<GpuMemory>,
    /// Buffers in each poll thread's CLOP [default: left to the card]
    #[arg(long, value_name = "N")]
    buffers: Option<usize>,
    /// The size of each
    #[arg(long, value_name = "BYTES", default_value = "16k", value_parser = buffer_size)]
    size: usize,
    /// The gathering time: a buffer closes this long after its first event
    #[arg(long, value_name = "D", default_value = "350us", value_parser = units::duration)]
    timeout: Duration,
    /// How soon an answer is due
    #[arg(long, value_name = "D", default_value = "1ms", value_parser = units::duration)]
    budget: Duration,
    /// Wait for buffers without sleeping, which needs a core of its own
    #[arg(long)]
    spin: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write each buffer's times, from the wire to its answer, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write over an old trace, which is otherwise kept as FILE.~1~ and so on
    #[arg(long)]
    overwrite: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    ensure!(arguments.l0.port() != 0, "nothing listens on port 0\nhelp: give --l0 its port");
    let map = arguments.finding.map()?;
    let kernel = arguments.finding.kernel(&map)?;
    let stop = stop_flag()?;
    let device = arguments.device.as_ref().map_or_else(Device::open_default, Device::open)?;
    let claim = |path| Claim::new(path, Policy::new(arguments.overwrite));
    let trace_file = arguments.trace.as_deref().map(claim).transpose()?;
    let mut trace = trace_file.as_ref().map(|_| Trace::default());
    let &Arguments { l0, l0_channel, budget, .. } = arguments;
    let outbox = Outbox::open(&device, l0_channel, l0, budget, trace.as_mut())?;
    let damage = || Damage::read(&device, &arguments.channel);
    let earlier = damage().unwrap_or_default();

    let (report, outcome) = if let Some(kernel) = &kernel {
        arguments.run_on_gpu(&device, kernel, outbox, &stop)?
    } else {
        let worker = OnCpu { algorithm: arguments.finding.algorithm, map: &map };
        let mut workers = vec![worker; arguments.workers.into()];
        trigger::run(device.register(arguments.clop())?, &mut workers, 1, outbox, &stop)
    };
    let report = report.with_damage(damage().map(|damage| damage.since(earlier)));
    let text = if arguments.json { serde_json::to_string(&report)? } else { report.to_string() };
    let printed = writeln!(io::stdout(), "{text}").context("cannot write to stdout");
    report.warnings().for_each(note);
    let saved: Result<()> =
        trace_file.zip(trace).map_or(Ok(()), |(file, trace)| Ok(file.write(trace.json())?));
    if let (Err(_), Err(error)) = (&outcome, &saved) {
        note(format_args!("error: {error:#}"));
    }
    // The report's error comes last, since a closed pipe is excused.
    outcome.and(saved).and(printed)
}

impl Arguments {
    /// The outer error is one of setting up.
    fn run_on_gpu(
        &self,
        device: &Device,
        kernel: &Kernel,
        outbox: Outbox<'_>,
        stop: &AtomicBool,
    ) -> Result<(Report, Result<()>)> {
        // First, since events would be lost if the ring were there already.
        let streams = (0..self.workers * self.in_flight).map(|_| Stream::new(kernel, self.size));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let (config, gpu) = (self.clop().align(Stream::ALIGNMENT), kernel.gpu());
        let by_size = if self.size <= SMALL_BUFFER { GpuMemory::Host } else { GpuMemory::Device };
        let (ring, mapped) = match self.gpu_memory.unwrap_or(by_size) {
            GpuMemory::Host => {
                let ring = device.register(config)?;
                let mapped = Arc::new(gpu.map(&ring)?);
                (ring.into_any(), Some(mapped))
            }
            GpuMemory::Device => (device.register_gpu(config, &gpu)?.into_any(), None),
        };
        let on_gpu = |stream| OnGpu { stream, mapped: mapped.clone() };
        let mut processors: Vec<_> = streams.into_iter().map(on_gpu).collect();
        Ok(trigger::run(ring, &mut processors, self.in_flight.into(), outbox, stop))
    }

    fn clop(&self) -> ClopConfig {
        let config = ClopConfig::default()
            .size(self.size)
            .timeout(self.timeout)
            .details(true)
            .spin(if self.spin { Duration::MAX } else { Duration::ZERO });
        let config = self.buffers.into_iter().fold(config, ClopConfig::buffers);
        self.channel.iter().copied().fold(config, ClopConfig::channel)
    }
}

fn buffer_size(text: &str) -> Result<usize> {
    let size = units::size(text)?;
    ensure!(size >= m2egp::ROOM, "the longest event needs {} bytes", m2egp::ROOM);
    Ok(size)
}
