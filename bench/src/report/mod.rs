//! The results. Their JSON form is a contract: fields are only ever added.

mod host;
mod plots;
mod progress;
mod table;
mod targets;
mod trigger;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

pub use self::host::Host;
pub use self::progress::Progress;
use self::targets::Target;
pub use self::trigger::{ChainRow, RingsRow};
use crate::Effort;
use crate::latency::Samples;
use crate::throughput::search::Round;

#[derive(Default, Serialize)]
pub struct Report {
    pub host: Host,
    /// The far host, under `--peer`.
    pub peer: Option<Host>,
    rounds: u32,
    quick: bool,
    /// What could not be measured, and why.
    pub skipped: Vec<String>,
    pub throughput: Vec<Throughput>,
    pub latency: Vec<Latency>,
    /// The share of a core that an idle `adaptive` card takes.
    pub idle_cpu: Option<f64>,
    pub engine: Vec<EngineRow>,
    pub long_run: Option<LongRun>,
    pub rings: Vec<RingsRow>,
    pub chain: Vec<ChainRow>,
    targets: Vec<Target>,
}

impl Report {
    pub fn new(Effort { rounds, quick }: Effort) -> Self {
        Self { host: Host::here(), rounds, quick, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        let rows = self.throughput.len()
            + self.latency.len()
            + self.engine.len()
            + self.rings.len()
            + self.chain.len();
        rows == 0 && self.idle_cpu.is_none() && self.long_run.is_none()
    }
}

/// One receiver at one size. The figures are medians of `rounds`.
#[derive(Serialize)]
pub struct Throughput {
    receiver: String,
    size: usize,
    zero_loss_pps: f64,
    full_speed_pps: f64,
    work_ns: Option<f64>,
    cpu_ns: Option<f64>,
    rounds: Vec<Round>,
}

impl Throughput {
    pub fn new(receiver: &str, size: usize, rounds: Vec<Round>) -> Self {
        Self {
            receiver: receiver.into(),
            size,
            zero_loss_pps: median(rounds.iter().map(|round| round.zero_loss_pps)).unwrap_or(0.0),
            full_speed_pps: median(rounds.iter().map(|round| round.full_speed_pps)).unwrap_or(0.0),
            work_ns: median(rounds.iter().filter_map(|round| round.work_ns)),
            cpu_ns: median(rounds.iter().filter_map(|round| round.cpu_ns)),
            rounds,
        }
    }
}

/// The percentiles are medians of the rounds' own, so that one disturbed round does not set them.
#[derive(Serialize)]
pub struct Latency {
    arrangement: String,
    receiver: String,
    sent: u64,
    received: u64,
    p50_us: Option<f64>,
    p90_us: Option<f64>,
    p99_us: Option<f64>,
    p999_us: Option<f64>,
    /// All rounds together, in nanoseconds.
    #[serde(skip)]
    histogram: Histogram<u64>,
}

impl Latency {
    pub fn new(arrangement: &str, receiver: &str, rounds: &[Samples]) -> Result<Self> {
        let mut histogram = Histogram::new(3)?;
        rounds.iter().try_for_each(|round| histogram.add(&round.histogram))?;
        let [p50_us, p90_us, p99_us, p999_us] = [0.5, 0.9, 0.99, 0.999].map(|quantile| {
            let rounds = rounds.iter().filter(|round| !round.histogram.is_empty());
            median(rounds.map(|round| round.histogram.value_at_quantile(quantile) as f64 / 1000.0))
        });
        let (arrangement, receiver) = (arrangement.into(), receiver.into());
        let (sent, received) = (rounds.iter().map(|round| round.sent).sum(), histogram.len());
        Ok(Self {
            arrangement,
            receiver,
            sent,
            received,
            p50_us,
            p90_us,
            p99_us,
            p999_us,
            histogram,
        })
    }
}

/// One workload. Times are for each datagram.
#[derive(Serialize)]
pub struct EngineRow {
    workload: String,
    size: usize,
    reader: bool,
    engine_ns: f64,
    memcpy_ns: f64,
    /// The median of the rounds' own ratios.
    ratio: f64,
    events_per_second: Option<f64>,
    /// `engine_ns`, round by round.
    rounds: Vec<f64>,
}

impl EngineRow {
    /// `rounds` has the engine's time and memcpy's. `events` is for each datagram.
    pub fn new(
        workload: &str,
        size: usize,
        reader: bool,
        events: Option<f64>,
        rounds: &[(f64, f64)],
    ) -> Self {
        let of =
            |figure: fn(&(f64, f64)) -> f64| median(rounds.iter().map(figure)).unwrap_or(f64::NAN);
        let (engine_ns, memcpy_ns, ratio) =
            (of(|round| round.0), of(|round| round.1), of(|round| round.0 / round.1));
        let rounds = rounds.iter().map(|round| round.0).collect();
        let events_per_second = events.map(|events| events * 1e9 / engine_ns);
        Self {
            workload: workload.into(),
            size,
            reader,
            engine_ns,
            memcpy_ns,
            ratio,
            events_per_second,
            rounds,
        }
    }
}

/// A run ten times as long, against a short one.
#[derive(Serialize)]
pub struct LongRun {
    cost_ratio: f64,
    memory_growth_kib: f64,
}

impl LongRun {
    pub fn new(rounds: &[(f64, f64)]) -> Self {
        Self {
            cost_ratio: median(rounds.iter().map(|round| round.0)).unwrap_or(f64::NAN),
            memory_growth_kib: rounds.iter().map(|round| round.1).fold(0.0, f64::max),
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    Some(f64::midpoint(*values.get(values.len() / 2)?, values[(values.len() - 1) / 2]))
}

/// Each value once, in the order first seen.
fn distinct<T: PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for value in values {
        if !seen.contains(&value) {
            seen.push(value);
        }
    }
    seen
}
