//! The first screen: our figure beside the best peers', for each kind of work.

use super::markdown::{figure, table};
use super::results::{BARE_LOOP, Report};

/// The name that the suites give the card.
const CARD: &str = "nanet-emu";

/// Which end of a scale is better, and the decimals that its figures get.
#[derive(Clone, Copy)]
enum Better {
    High(usize),
    Low(usize),
}

/// A row, if the card is among the `figures`. Its variants are no peers.
fn compare<'a>(
    work: &str,
    better: Better,
    figures: impl IntoIterator<Item = (&'a str, f64)>,
) -> Option<Vec<String>> {
    let mut figures = Vec::from_iter(figures.into_iter().filter(|(_, value)| !value.is_nan()));
    let ours = figures.iter().find(|(name, _)| *name == CARD)?.1;
    // `af_xdp-drop` does not touch a datagram, so it is a bound and no peer.
    figures.retain(|(name, _)| !name.starts_with("nanet-") && *name != "af_xdp-drop");
    let (sign, decimals) = match better {
        Better::High(decimals) => (-1.0, decimals),
        Better::Low(decimals) => (1.0, decimals),
    };
    figures.sort_by(|a, b| f64::total_cmp(&(sign * a.1), &(sign * b.1)));
    figures.dedup_by_key(|(name, _)| *name);
    let text = |&(name, value): &(&str, f64)| format!("{name}: {}", figure(value, decimals));
    let [best, next] = [0, 1].map(|rank| figures.get(rank).map(text).unwrap_or_default());
    Some(vec![work.into(), figure(ours, decimals), best, next])
}

pub fn headline(report: &Report) -> String {
    use Better::{High, Low};
    let frames = report.frames.iter().map(|row| (row.receiver, row.gbit_per_s));
    let stored = frames.clone().filter(|row| row.0 == "nanet-write").map(|row| (CARD, row.1));
    let mut rows = vec![
        compare("Assemble and read frames on one core, Gb/s", High(1), frames),
        compare("Store them as packed HDF5 on one core, Gb/s", High(1), stored),
    ];
    for size in [64, 1472, 8972] {
        let backlogs = report.capacity.iter().filter(|row| row.size == size);
        let rates = backlogs.map(|row| (row.receiver, 1e3 / row.drain_ns));
        rows.push(compare(&format!("Drain a backlog of {size} bytes, Mpps"), High(2), rates));
    }
    for size in [64, 1472] {
        let streams = report.throughput.iter().filter(|row| row.size == size);
        let rates = streams.map(|row| (row.receiver, row.zero_loss_pps / 1e6));
        rows.push(compare(&format!("Receive {size} bytes without loss, Mpps"), High(3), rates));
    }
    for (mode, how) in [(" spin", "spinning"), (" block", "sleeping")] {
        let times = report.latency.iter().filter(|row| row.arrangement == "two-parties");
        let times = times.filter_map(|row| Some((row.receiver.strip_suffix(mode)?, row.p50_us)));
        rows.push(compare(&format!("Median latency when {how}, us"), Low(1), times));
    }
    for row in report.engine.iter().filter(|row| !row.reader) {
        if let ("pass", 1472) | ("assemble" | "merge", _) = (&*row.workload, row.size) {
            let work = format!("`{}` {} bytes from memory, ns", row.workload, row.size);
            let times = [(CARD, row.engine_ns), ("memcpy", row.memcpy_ns)];
            rows.push(compare(&work, Low(0), times));
        }
    }
    let numpy = |case| report.arrays.iter().find(|row| row.case == case).map(|row| row.numpy_us);
    let packed = numpy("hits: 8 boards, NumPy packs its keys").map(|us| ("NumPy, packed keys", us));
    for row in &report.arrays {
        let times = [(CARD, row.added_us), ("NumPy", row.numpy_us)].into_iter();
        rows.push(match row.case {
            "array: u12le" => compare("Unpack a frame of 12-bit samples, us", Low(0), times),
            "hits: 8 boards" => compare("Order a slice of hits, us", Low(0), times.chain(packed)),
            _ => None,
        });
    }
    let schemes = report.workers.iter().filter(|row| row.task == "reduce");
    let name = |scheme: &str| if scheme == "Workers::map" { CARD } else { "a master thread" };
    let rates = schemes.map(|row| (name(row.scheme), row.gb_per_s));
    rows.push(compare("Share buffers among workers, GB/s", High(1), rates));
    // The first of the trigger's setups is the one that the bare loop stands beside.
    let chains = report.chain.iter().filter(|row| row.rate == 100_000).map(|row| {
        (if row.algorithm == BARE_LOOP { BARE_LOOP } else { CARD }, 100.0 * row.share_in_time)
    });
    rows.push(compare("Answer 100,000 events a second in 1 ms, %", High(2), chains));
    table("Beside the best peers", "Work|Ours|The best peer|The next", rows.into_iter().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_two_peers_are_named_whether_or_not_we_beat_them() {
        let figures = [("a", 1.0), ("nanet-emu-udp", 9.0), (CARD, 2.0), ("b", 4.0), ("c", 3.0)];
        assert_eq!(compare("", Better::High(0), figures).unwrap(), ["", "2", "b: 4", "c: 3"]);
        assert_eq!(compare("", Better::Low(0), figures).unwrap(), ["", "2", "a: 1", "c: 3"]);
        assert_eq!(compare("", Better::Low(0), [("a", 1.0), (CARD, f64::NAN)]), None);
    }
}
