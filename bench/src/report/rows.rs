//! The rows of the suites that measure the card and its library.

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::summary::median;

/// The fastest trial of one round that lost nothing.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Round {
    /// Zero if every trial lost something.
    pub zero_loss_pps: f64,
    pub sent: u64,
    pub received: u64,
    /// What arrived each second at the sender's full speed, loss or no loss.
    pub full_speed_pps: f64,
    /// Nothing was lost at the sender's full speed, so the receiver could take more.
    pub sender_limited: bool,
    /// The sender's CPU, where veth does all kernel work, plus the receiver's busy time.
    pub work_ns: Option<f64>,
    /// The same, with the receiver's empty polls.
    pub cpu_ns: Option<f64>,
}

/// One receiver at one size. The figures are medians of `rounds`.
#[derive(Serialize)]
pub struct Throughput {
    pub(super) receiver: &'static str,
    pub(super) size: usize,
    pub(super) zero_loss_pps: f64,
    pub(super) full_speed_pps: f64,
    pub(super) work_ns: Option<f64>,
    pub(super) cpu_ns: Option<f64>,
    pub(super) rounds: Vec<Round>,
}

impl Throughput {
    pub fn new(receiver: &'static str, size: usize, rounds: Vec<Round>) -> Self {
        Self {
            receiver,
            size,
            zero_loss_pps: median(rounds.iter().map(|round| round.zero_loss_pps)).unwrap_or(0.0),
            full_speed_pps: median(rounds.iter().map(|round| round.full_speed_pps)).unwrap_or(0.0),
            work_ns: median(rounds.iter().filter_map(|round| round.work_ns)),
            cpu_ns: median(rounds.iter().filter_map(|round| round.cpu_ns)),
            rounds,
        }
    }
}

/// One receiver draining a backlog of one size.
#[derive(Serialize)]
pub struct CapacityRow {
    pub(super) receiver: &'static str,
    pub(super) size: usize,
    /// For each datagram: the median of `rounds`.
    pub(super) drain_ns: f64,
    pub(super) rounds: Vec<f64>,
}

impl CapacityRow {
    pub fn new(receiver: &'static str, size: usize, rounds: Vec<f64>) -> Self {
        let drain_ns = median(rounds.iter().copied()).unwrap_or(f64::NAN);
        Self { receiver, size, drain_ns, rounds }
    }
}

/// One receiver putting a backlog into frames, and its application reading or storing them.
#[derive(Serialize)]
pub struct FramesRow {
    pub(super) receiver: &'static str,
    /// Of pixels: the median of `rounds`.
    pub(super) gbit_per_s: Option<f64>,
    rounds: Vec<f64>,
}

impl FramesRow {
    pub fn new(receiver: &'static str, rounds: Vec<f64>) -> Self {
        Self { receiver, gbit_per_s: median(rounds.iter().copied()), rounds }
    }
}

/// One round's latencies, in nanoseconds. What was sent and is not among them was lost.
pub struct Samples {
    pub histogram: Histogram<u64>,
    pub sent: u64,
}

/// The percentiles are medians of the rounds' own, so that one disturbed round does not set them.
#[derive(Serialize)]
pub struct Latency {
    pub(super) arrangement: String,
    pub(super) receiver: String,
    pub(super) sent: u64,
    pub(super) received: u64,
    pub(super) p50_us: Option<f64>,
    pub(super) p90_us: Option<f64>,
    pub(super) p99_us: Option<f64>,
    pub(super) p999_us: Option<f64>,
    /// All rounds together, in nanoseconds.
    #[serde(skip)]
    pub(super) histogram: Histogram<u64>,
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
    pub(super) workload: String,
    pub(super) size: usize,
    pub(super) reader: bool,
    pub(super) engine_ns: f64,
    pub(super) memcpy_ns: f64,
    /// The median of the rounds' own ratios.
    pub(super) ratio: f64,
    pub(super) events_per_second: Option<f64>,
    /// `engine_ns`, round by round.
    pub(super) rounds: Vec<f64>,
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

/// Microseconds for one frame or slice, without the stage and with it.
#[derive(Serialize)]
pub struct ArrayRound {
    pub without_us: f64,
    pub with_us: f64,
    pub numpy_us: Option<f64>,
}

#[derive(Serialize)]
pub struct ArrayRow {
    pub(super) case: &'static str,
    pub(super) without_us: Option<f64>,
    /// What the stage adds to that.
    pub(super) added_us: Option<f64>,
    pub(super) numpy_us: Option<f64>,
    /// The cost with the stage over that without.
    pub(super) ratio: Option<f64>,
    /// What the stage adds, over NumPy's time.
    pub(super) share_of_numpy: Option<f64>,
    rounds: Vec<ArrayRound>,
}

impl ArrayRow {
    pub fn new(case: &'static str, rounds: Vec<ArrayRound>) -> Self {
        let of = |figure: fn(&ArrayRound) -> Option<f64>| median(rounds.iter().filter_map(figure));
        Self {
            case,
            without_us: of(|round| Some(round.without_us)),
            added_us: of(|round| Some(round.with_us - round.without_us)),
            numpy_us: of(|round| round.numpy_us),
            ratio: of(|round| Some(round.with_us / round.without_us)),
            share_of_numpy: of(|round| Some((round.with_us - round.without_us) / round.numpy_us?)),
            rounds,
        }
    }
}

/// One scheme on one task.
#[derive(Serialize)]
pub struct WorkersRow {
    pub(super) task: &'static str,
    pub(super) scheme: &'static str,
    pub(super) workers: usize,
    /// Gigabytes of input a second.
    pub(super) gb_per_s: Option<f64>,
    /// Its rate over that of `Workers::map`, if that was measured.
    pub(super) ratio: Option<f64>,
    /// `gb_per_s`, round by round.
    rounds: Vec<f64>,
}

impl WorkersRow {
    pub fn new(
        task: &'static str,
        scheme: &'static str,
        workers: usize,
        rounds: Vec<f64>,
        rounds_of_map: &[f64],
    ) -> Self {
        let ratio = median(rounds.iter().zip(rounds_of_map).map(|(own, map)| own / map));
        Self { task, scheme, workers, gb_per_s: median(rounds.iter().copied()), ratio, rounds }
    }
}
