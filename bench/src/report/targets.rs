//! The project's targets, each a ratio within this run.
//!
//! Rates and costs are compared round by round, since the machine drifts less within a round.

use serde::Serialize;

use super::{EngineRow, Latency, Report, Round, Throughput, distinct, median};

#[derive(Serialize)]
pub struct Target {
    pub name: String,
    pub value: f64,
    /// `>=` or `<=`.
    pub relation: &'static str,
    pub bound: f64,
    pub met: bool,
}

/// Targets whose figures were not measured are left out.
#[derive(Default)]
struct Targets(Vec<Target>);

impl Targets {
    fn at_least(&mut self, bound: f64, name: impl Into<String>, value: Option<f64>) {
        let target =
            |value| Target { name: name.into(), value, relation: ">=", bound, met: value >= bound };
        self.0.extend(value.filter(|value| value.is_finite()).map(target));
    }

    fn at_most(&mut self, bound: f64, name: impl Into<String>, value: Option<f64>) {
        let target =
            |value| Target { name: name.into(), value, relation: "<=", bound, met: value <= bound };
        self.0.extend(value.filter(|value| value.is_finite()).map(target));
    }
}

impl Report {
    pub fn judge(&mut self) {
        let mut targets = Targets::default();
        judge_throughput(&self.throughput, &mut targets);
        judge_latency(&self.latency, &mut targets);
        targets.at_most(
            2.0,
            "adaptive when idle, % of a core",
            self.idle_cpu.map(|share| 100.0 * share),
        );
        judge_engine(&self.engine, &mut targets);
        let long_run = self.long_run.as_ref();
        targets.at_most(1.2, "cost of a run ten times as long", long_run.map(|run| run.cost_ratio));
        targets.at_most(
            64.0,
            "its growth in memory, KiB",
            long_run.map(|run| run.memory_growth_kib),
        );
        self.targets = targets.0;
    }
}

fn judge_throughput(rows: &[Throughput], targets: &mut Targets) {
    let against = |peer: &str, size: usize, figure: fn(&Round) -> Option<f64>| {
        let of = |name: &str| rows.iter().find(|row| row.receiver == name && row.size == size);
        let pairs = of("nanet-emu")?.rounds.iter().zip(&of(peer)?.rounds);
        median(pairs.filter_map(|(ours, theirs)| Some(figure(ours)? / figure(theirs)?)))
    };
    let sizes = distinct(rows.iter().map(|row| row.size));
    for (peer, bound, range) in [
        ("af_xdp-memcpy", 0.95, 0..=usize::MAX),
        ("dpdk", 0.95, 0..=1472),
        ("recvmmsg", 1.3, 0..=256),
        ("recvmmsg-gro", 1.3, 0..=256),
        ("spead2", 1.0, 1472..=1472),
        ("spead2-gro", 1.0, 1472..=1472),
    ] {
        for &size in sizes.iter().filter(|size| range.contains(size)) {
            let ratio = against(peer, size, |round| Some(round.zero_loss_pps));
            targets.at_least(bound, format!("zero-loss rate at {size} bytes / {peer}"), ratio);
        }
    }
    for peer in ["recvmmsg", "recvmmsg-gro"] {
        for &size in sizes.iter().filter(|&&size| size <= 256) {
            let ratio = against(peer, size, |round| round.work_ns);
            targets.at_most(0.55, format!("CPU work at {size} bytes / {peer}"), ratio);
        }
    }
}

fn judge_latency(rows: &[Latency], targets: &mut Targets) {
    let find = |(arrangement, receiver): (&str, &str)| {
        rows.iter().find(|row| row.arrangement == arrangement && row.receiver == receiver)
    };
    let ratio = |ours, theirs, figure: fn(&Latency) -> Option<f64>| {
        Some(figure(find(ours)?)? / figure(find(theirs)?)?)
    };
    let (spin, adaptive) =
        (("two-parties", "nanet-emu spin"), ("three-parties", "nanet-emu adaptive"));
    // Baselines that hand over from the other core as the card does, and baselines that need not.
    for how in ["two-parties", "one-thread"] {
        let p50 = ratio(spin, (how, "af_xdp spin"), |row| row.p50_us);
        targets.at_most(1.5, format!("spin p50 / af_xdp, {how}"), p50);
        let p99 = ratio(spin, (how, "socket block"), |row| row.p99_us);
        targets.at_most(0.5, format!("spin p99 / blocking socket, {how}"), p99);
    }
    targets.at_most(
        2.0,
        "adaptive p99, three parties / blocking socket, direct",
        ratio(adaptive, ("direct", "socket block"), |row| row.p99_us),
    );
}

fn judge_engine(rows: &[EngineRow], targets: &mut Targets) {
    for row in
        rows.iter().filter(|row| row.workload == "pass" && (row.size == 64 || row.size >= 1024))
    {
        let name = format!(
            "pass at {} bytes{} / memcpy",
            row.size,
            if row.reader { ", read" } else { "" }
        );
        targets.at_most(if row.size == 64 { 4.0 } else { 1.15 }, name, Some(row.ratio));
    }
    for row in rows.iter().filter(|row| row.workload == "na62-rich") {
        let name =
            format!("na62-rich{}, million events a second", if row.reader { ", read" } else { "" });
        targets.at_least(10.0, name, row.events_per_second.map(|rate| rate / 1e6));
    }
    let cost = |name: &str| rows.iter().find(|row| row.workload == name).map(|row| &row.rounds);
    for (bound, many, few) in [
        (2.0, "256 exact entries, last one hit", "1 exact entry"),
        (2.0, "256 exact entries, all hit", "1 exact entry"),
        (1.2, "40 CLOPs", "4 CLOPs"),
        (1.2, "4000 buffers", "400 buffers"),
    ] {
        targets.at_most(
            bound,
            format!("cost of {many} / {few}"),
            cost(many)
                .zip(cost(few))
                .and_then(|(many, few)| median(many.iter().zip(few).map(|(many, few)| many / few))),
        );
    }
}
