//! All the results of one run. Programs read their JSON form, so a field keeps its name.
//! A figure that could not be measured is NaN, which is `null` there.

use hdrhistogram::Histogram;
use itertools::Itertools;
use rich_trigger::trigger::Percentiles;
use serde::Serialize;

use super::host::Host;

/// The chain's baseline, which does no work, in place of an algorithm's name.
pub const BARE_LOOP: &str = "bare loop";

#[derive(Default, Serialize)]
pub struct Report {
    pub host: Host,
    /// The far host, under `--peer`.
    pub peer: Option<Host>,
    pub rounds: u32,
    pub quick: bool,
    /// What could not be measured, and why.
    pub skipped: Vec<String>,
    pub throughput: Vec<Throughput>,
    pub capacity: Vec<CapacityRow>,
    pub frames: Vec<FramesRow>,
    pub latency: Vec<Latency>,
    /// The share of a core that an idle `adaptive` card takes.
    pub idle_cpu: Option<f64>,
    pub engine: Vec<EngineRow>,
    pub arrays: Vec<ArrayRow>,
    pub rings: Vec<RingsRow>,
    pub chain: Vec<ChainRow>,
    pub workers: Vec<WorkersRow>,
}

/// Of the `rounds` that have this `figure`.
pub fn median<T, F: Into<Option<f64>>>(rounds: &[T], figure: impl Fn(&T) -> F) -> f64 {
    let values = rounds.iter().filter_map(|round| figure(round).into());
    match values.sorted_by(f64::total_cmp).as_slice() {
        [] => f64::NAN,
        all => f64::midpoint(all[all.len() / 2], all[(all.len() - 1) / 2]),
    }
}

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
    pub receiver: &'static str,
    pub size: usize,
    pub zero_loss_pps: f64,
    pub full_speed_pps: f64,
    pub work_ns: f64,
    pub cpu_ns: f64,
    pub rounds: Vec<Round>,
}

impl Throughput {
    pub fn new(receiver: &'static str, size: usize, rounds: Vec<Round>) -> Self {
        Self {
            receiver,
            size,
            zero_loss_pps: median(&rounds, |round| round.zero_loss_pps),
            full_speed_pps: median(&rounds, |round| round.full_speed_pps),
            work_ns: median(&rounds, |round| round.work_ns),
            cpu_ns: median(&rounds, |round| round.cpu_ns),
            rounds,
        }
    }
}

/// One receiver draining a backlog of one size.
#[derive(Serialize)]
pub struct CapacityRow {
    pub receiver: &'static str,
    pub size: usize,
    /// For each datagram: the median of `rounds`.
    pub drain_ns: f64,
    pub rounds: Vec<f64>,
}

/// One receiver putting a backlog into frames, and its application reading or storing them.
#[derive(Serialize)]
pub struct FramesRow {
    pub receiver: &'static str,
    /// Of pixels: the median of `rounds`.
    pub gbit_per_s: f64,
    pub rounds: Vec<f64>,
}

/// One round's latencies, in nanoseconds. What was sent and is not among them was lost.
pub struct Samples {
    pub histogram: Histogram<u64>,
    pub sent: u64,
}

impl Default for Samples {
    fn default() -> Self {
        Self { histogram: Histogram::new(3).expect("three digits are allowed"), sent: 0 }
    }
}

impl Samples {
    pub fn together<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let add = |all: Self, part: &Self| Self {
            histogram: all.histogram + &part.histogram,
            sent: all.sent + part.sent,
        };
        parts.into_iter().fold(Self::default(), add)
    }
}

/// The percentiles are medians of the rounds' own, so that one disturbed round does not set them.
#[derive(Serialize)]
pub struct Latency {
    pub arrangement: String,
    pub receiver: String,
    pub sent: u64,
    pub received: u64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    /// All rounds together, in nanoseconds.
    #[serde(skip)]
    pub histogram: Histogram<u64>,
}

impl Latency {
    pub fn new(arrangement: impl ToString, receiver: impl ToString, rounds: &[Samples]) -> Self {
        let Samples { histogram, sent } = Samples::together(rounds);
        let at = |quantile| {
            median(rounds, |Samples { histogram: own, .. }| {
                (!own.is_empty()).then(|| own.value_at_quantile(quantile) as f64 / 1000.0)
            })
        };
        Self {
            arrangement: arrangement.to_string(),
            receiver: receiver.to_string(),
            sent,
            received: histogram.len(),
            p50_us: at(0.5),
            p90_us: at(0.9),
            p99_us: at(0.99),
            p999_us: at(0.999),
            histogram,
        }
    }
}

/// One workload. Times are for each datagram.
#[derive(Serialize)]
pub struct EngineRow {
    pub workload: String,
    pub size: usize,
    pub reader: bool,
    pub engine_ns: f64,
    pub memcpy_ns: f64,
    /// The median of the rounds' own ratios.
    pub ratio: f64,
    pub events_per_second: Option<f64>,
    /// `engine_ns`, round by round.
    pub rounds: Vec<f64>,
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
    pub case: &'static str,
    pub without_us: f64,
    /// What the stage adds to that.
    pub added_us: f64,
    pub numpy_us: f64,
    /// The cost with the stage over that without.
    pub ratio: f64,
    /// What the stage adds, over NumPy's time.
    pub share_of_numpy: f64,
    pub rounds: Vec<ArrayRound>,
}

/// One scheme on one task.
#[derive(Serialize)]
pub struct WorkersRow {
    pub task: String,
    pub scheme: &'static str,
    pub workers: usize,
    /// Gigabytes of input a second.
    pub gb_per_s: f64,
    /// Its rate over that of `Workers::map`, if that was measured.
    pub ratio: f64,
    /// `gb_per_s`, round by round.
    pub rounds: Vec<f64>,
}

/// One algorithm on one sample of events.
#[derive(Serialize)]
pub struct RingsRow {
    pub algorithm: String,
    pub sample: &'static str,
    /// Of the true rings with at least 8 hits.
    pub found_share: f64,
    pub reported: u64,
    pub false_rings: u64,
    pub radius_rms_mm: f64,
    pub event_us: f64,
    /// `event_us`, round by round.
    pub rounds: Vec<f64>,
}

/// The chain at one rate. The figures are of all rounds together: a disturbed one counts in full.
#[derive(Serialize)]
pub struct ChainRow {
    pub algorithm: String,
    pub priority: String,
    pub gathering_us: u32,
    /// Events a second, as asked of the boards.
    pub rate: u32,
    /// The lowest that they reached in a round.
    pub sent_rate: f64,
    pub events: u64,
    /// Without an answer, or with a wrong one.
    pub unanswered: u64,
    /// Answers that came after a later event's.
    pub out_of_order: u64,
    /// Of all events.
    pub share_in_time: f64,
    /// The same, as the trigger itself counts it.
    pub trigger_share_in_time: Option<f64>,
    /// Of those with an answer.
    pub latency: Option<Percentiles>,
    /// For how much of the time the machine stalled the boards, by over 0.5 ms at once.
    pub stalled_share: f64,
    /// `share_in_time`, round by round.
    pub rounds: Vec<f64>,
}
