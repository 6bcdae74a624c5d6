//! The project's targets, each a ratio within this run or a figure that the experiment sets.
//!
//! Rates and costs are compared round by round, since the machine drifts less within a round.

use rich_trigger::find::Algorithm;

use super::rows::Target;
use super::summary::{distinct, median};
use super::{
    ArrayRow, BARE_LOOP, CapacityRow, ChainRow, EngineRow, Latency, PLAIN_SAMPLES, Report,
    RingsRow, Round, Throughput,
};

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
        judge_capacity(&self.capacity, &self.engine, &mut targets);
        judge_latency(&self.latency, &mut targets);
        targets.at_most(
            2.0,
            "adaptive when idle, % of a core",
            self.idle_cpu.map(|share| 100.0 * share),
        );
        judge_engine(&self.engine, &mut targets);
        judge_arrays(&self.arrays, &mut targets);
        let long_run = self.long_run.as_ref();
        targets.at_most(1.2, "cost of a run ten times as long", long_run.map(|run| run.cost_ratio));
        targets.at_most(
            64.0,
            "its growth in memory, KiB",
            long_run.map(|run| run.memory_growth_kib),
        );
        judge_rings(&self.rings, &mut targets);
        judge_chain(&self.chain, &mut targets);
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

fn judge_capacity(rows: &[CapacityRow], engine: &[EngineRow], targets: &mut Targets) {
    let find = |name: &str, size| rows.iter().find(|row| row.receiver == name && row.size == size);
    let memcpy = engine.iter().find(|row| row.workload == "pass" && row.size == 64 && !row.reader);
    let ratio = find("nanet-emu", 64).zip(memcpy).map(|(ours, row)| ours.drain_ns / row.memcpy_ns);
    targets.at_most(8.0, "a backlog of 64 bytes / memcpy", ratio);
    for (bound, ours, theirs) in [
        (1.5, "nanet-emu", "af_xdp-memcpy"),
        (1.0, "nanet-emu", "recvmmsg-gro"),
        (1.0, "nanet-emu-udp-gro", "recvmmsg-gro"),
        (1.0, "nanet-emu", "recvmmsg-gro-memcpy"),
        (1.0, "nanet-emu-udp-gro", "recvmmsg-gro-memcpy"),
        (2.0, "nanet-emu-record", "nanet-emu"),
        (1.15, "nanet-emu-checked", "nanet-emu-unchecked"),
    ] {
        for size in distinct(rows.iter().map(|row| row.size)) {
            let ratio = find(ours, size).zip(find(theirs, size)).and_then(|(ours, theirs)| {
                median(ours.rounds.iter().zip(&theirs.rounds).map(|(ours, theirs)| ours / theirs))
            });
            targets.at_most(bound, format!("a backlog of {size} bytes, {ours} / {theirs}"), ratio);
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
    let p99 = ratio(("100-clops-watched", spin.1), ("100-clops", spin.1), |row| row.p99_us);
    targets.at_most(1.1, "p99 with ten scrapes a second / without", p99);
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
        targets.at_most(if row.size == 64 { 2.5 } else { 1.15 }, name, Some(row.ratio));
    }
    for (bound, stage) in [
        (4.0, "reorder"),
        (5.0, "sort"),
        (5.0, "merge"),
        (1.5, "assemble"),
        (14.0, "na62-mep"),
        (8.5, "na62-rich"),
    ] {
        let row = rows.iter().find(|row| row.workload == stage && !row.reader);
        targets.at_most(bound, format!("{stage} / memcpy"), row.map(|row| row.ratio));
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
        (1.3, "sort, 40 sources", "sort"),
        (1.3, "merge, 40 sources", "merge"),
        (1.3, "reorder, window of 1000", "reorder, window of 100"),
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

fn judge_arrays(rows: &[ArrayRow], targets: &mut Targets) {
    for row in rows {
        if row.case == ArrayRow::PLAIN {
            targets.at_most(1.05, format!("{} / assemble alone", row.case), row.ratio);
        } else if [ArrayRow::TWELVE_BITS, ArrayRow::TURN, ArrayRow::FEW_BOARDS].contains(&row.case)
        {
            targets.at_most(0.5, format!("{}, added / NumPy", row.case), row.share_of_numpy);
        }
    }
    let added = |case| rows.iter().find(|row| row.case == case)?.added_us;
    let both = added(ArrayRow::MANY_BOARDS).zip(added(ArrayRow::FEW_BOARDS));
    targets.at_most(1.5, "hits, 64 boards / 8", both.map(|(many, few)| many / few));
}

/// Those that compare or sum need both algorithms on all three samples.
fn judge_rings(rows: &[RingsRow], targets: &mut Targets) {
    let plain = |algorithm: Algorithm| {
        let row =
            |sample| rows.iter().find(|r| (r.algorithm, r.sample) == (algorithm.name(), sample));
        PLAIN_SAMPLES.into_iter().map(row).collect::<Option<Vec<_>>>()
    };
    let [Some(mut better), Some(mut other)] = Algorithm::ALL.map(plain) else { return };
    let sum = |rows: &[&RingsRow], figure: fn(&RingsRow) -> f64| {
        rows.iter().map(|row| figure(row)).sum::<f64>()
    };
    if sum(&better, |row| row.found_share) < sum(&other, |row| row.found_share) {
        (better, other) = (other, better);
    }
    for ((better, other), bound) in better.iter().zip(&other).zip([98.0, 93.0, 85.0]) {
        let (found, sample) = (100.0 * better.found_share, better.sample);
        targets.at_least(bound, format!("% found of {sample}, {}", better.algorithm), Some(found));
        let behind = found - 100.0 * other.found_share;
        targets.at_most(
            10.0,
            format!("points behind on {sample}, {}", other.algorithm),
            Some(behind),
        );
    }
    for rows in [&better, &other] {
        let share = sum(rows, |row| row.false_rings as f64) / sum(rows, |row| row.reported as f64);
        let RingsRow { algorithm, radius_rms_mm, .. } = rows[0];
        targets.at_most(5.0, format!("% false rings, {algorithm}"), Some(100.0 * share));
        targets.at_most(2.0, format!("radius resolution in mm, {algorithm}"), Some(*radius_rms_mm));
    }
    let dirty = rows.iter().find(|r| (r.algorithm, r.sample) == (better[0].algorithm, "dirty"));
    if let Some(&RingsRow { algorithm, found_share, false_rings, reported, .. }) = dirty {
        targets.at_least(80.0, format!("% found of dirty, {algorithm}"), Some(100.0 * found_share));
        let share = false_rings as f64 / reported as f64;
        targets.at_most(10.0, format!("% false of dirty, {algorithm}"), Some(100.0 * share));
    }
    let mean = |rows: &[&RingsRow]| sum(rows, |row| row.event_us) / rows.len() as f64;
    let faster = mean(&better).min(mean(&other));
    targets.at_most(
        1.0,
        "faster algorithm, mean of 1 to 3 rings / the 10 us published",
        Some(faster / 10.0),
    );
}

/// The highest rate up to which every rate holds. Events come at random, so a round's own rate
/// strays by a percent or so.
fn judge_chain(rows: &[ChainRow], targets: &mut Targets) {
    let holds = |row: &&ChainRow| {
        let kept_up = row.sent_rate >= 0.98 * f64::from(row.rate);
        row.share_in_time >= 0.99 && row.out_of_order == 0 && kept_up
    };
    let setup_of = |row: &ChainRow| (row.algorithm, row.priority, row.gathering_us);
    for setup in rows.chunk_by(|a, b| setup_of(a) == setup_of(b)) {
        let (algorithm, priority, gathering) = setup_of(&setup[0]);
        let highest = setup.iter().take_while(holds).last().map_or(0, |row| row.rate);
        let mut name =
            format!("thousand events a second with 99% in 1 ms, {algorithm}, {priority}");
        // Only one that is neither the trigger's default nor none is named.
        if ![0, 350].contains(&gathering) {
            name += &format!(", gathering {gathering} us");
        }
        targets.at_least(100.0, name, Some(f64::from(highest) / 1000.0));
    }
    let share = |name| {
        let row = rows.iter().find(|row| (row.algorithm, row.rate) == (name, 100_000));
        row.map(|row| 100.0 * row.share_in_time)
    };
    let behind = share(BARE_LOOP).zip(share(Algorithm::Almagest.name()));
    let name = "points behind the bare loop at 100,000 events a second";
    targets.at_most(0.5, name, behind.map(|(bare, ours)| bare - ours));
}
