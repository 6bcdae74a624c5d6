//! The results as text, in Markdown's tables.

use std::fmt::{self, Display, Formatter};

use super::summary::distinct;
use super::{Report, Throughput};

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{}; medians of {} rounds{}",
            self.host,
            self.rounds,
            if self.quick { ", quick" } else { "" }
        )?;
        self.peer.iter().try_for_each(|peer| writeln!(out, "peer: {peer}"))?;
        self.skipped.iter().try_for_each(|what| writeln!(out, "not measured: {what}"))?;

        self.throughput(
            out,
            "Zero-loss Mpps (* the sender was the limit in most rounds)",
            |row| {
                let limited = row.rounds.iter().filter(|round| round.sender_limited).count();
                Some(format!(
                    "{:.3}{}",
                    row.zero_loss_pps / 1e6,
                    if 2 * limited > row.rounds.len() { "*" } else { " " }
                ))
            },
        )?;
        self.throughput(
            out,
            "Mpps received at the sender's full speed, with or without loss",
            |row| Some(format!("{:.3}", row.full_speed_pps / 1e6)),
        )?;
        self.throughput(
            out,
            "CPU ns for each datagram, sender included: work (with empty polls)",
            |row| Some(format!("{} ({:.0})", figure(row.work_ns, 0), row.cpu_ns?)),
        )?;

        let capacity = self.capacity.iter().map(|row| {
            let cell = format!("{:.0} ({:.1})", row.drain_ns, 1e3 / row.drain_ns);
            (row.receiver, row.size, cell)
        });
        by_size(out, "Draining a backlog on one core, ns for each datagram (Mpps)", capacity)?;

        let latency = self.latency.iter().map(|row| {
            let percentiles =
                [row.p50_us, row.p90_us, row.p99_us, row.p999_us].map(|value| figure(value, 1));
            let lost = format!("{} of {}", row.sent.saturating_sub(row.received), row.sent);
            [format!("{}: {}", row.arrangement, row.receiver)]
                .into_iter()
                .chain(percentiles)
                .chain([lost])
                .collect()
        });
        table(out, "Latency, us", &["", "p50", "p90", "p99", "p99.9", "lost"], latency)?;

        let engine = self.engine.iter().filter(|row| !row.reader).map(|row| {
            let read = self.engine.iter().find(|other| {
                other.reader && (&other.workload, other.size) == (&row.workload, row.size)
            });
            let figures = [Some(row), read].into_iter().flat_map(|row| {
                [
                    figure(row.map(|row| row.engine_ns), 1),
                    figure(row.map(|row| row.memcpy_ns), 1),
                    figure(row.map(|row| row.ratio), 2),
                ]
            });
            [row.workload.clone(), row.size.to_string()].into_iter().chain(figures).collect()
        });
        let columns =
            ["", "bytes", "engine", "memcpy", "ratio", "engine, read", "memcpy, read", "ratio"];
        table(out, "Engine, ns for each datagram (no wire)", &columns, engine)?;

        let arrays = self.arrays.iter().map(|row| {
            let times = [row.without_us, row.added_us, row.numpy_us].map(|time| figure(time, 0));
            let ratios = [row.ratio, row.share_of_numpy].map(|ratio| figure(ratio, 2));
            [row.case.into()].into_iter().chain(times).chain(ratios).collect()
        });
        let columns = ["", "without", "the stage adds", "NumPy", "with / without", "added / NumPy"];
        table(out, "Arrays and hits, us for each frame or slice (no wire)", &columns, arrays)?;

        self.trigger(out)?;

        let workers = self.workers.iter().map(|row| {
            let name = format!("{}: {}", row.task, row.scheme);
            vec![name, row.workers.to_string(), figure(row.gb_per_s, 2), figure(row.ratio, 2)]
        });
        let columns = ["", "workers", "GB/s", "ratio to map"];
        table(out, "Workers, by bytes of input", &columns, workers)?;

        let targets = self.targets.iter().map(|target| {
            let verdict = if target.met { "met" } else { "MISSED" };
            vec![
                target.name.clone(),
                format!("{:.2}", target.value),
                format!("{} {}", target.relation, target.bound),
                verdict.into(),
            ]
        });
        table(out, "Targets", &["", "measured", "target", ""], targets)
    }
}

impl Report {
    fn trigger(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let rings = self.rings.iter().map(|row| {
            vec![
                format!("{}, {}", row.algorithm, row.sample),
                format!("{:.1}", 100.0 * row.found_share),
                format!("{:.1}", 100.0 * row.false_rings as f64 / row.reported as f64),
                format!("{:.2}", row.radius_rms_mm),
                format!("{:.1}", row.event_us),
            ]
        });
        let columns = ["", "% found", "% false", "radius rms, mm", "us an event"];
        table(out, "Rings, on one core", &columns, rings)?;

        let chain = self.chain.iter().map(|row| {
            vec![
                format!("{}, {} at {}", row.algorithm, row.priority, row.rate),
                row.gathering_us.to_string(),
                format!("{:.2}", 100.0 * row.share_in_time),
                figure(row.trigger_share_in_time.map(|share| 100.0 * share), 2),
                format!("{:.1}", 100.0 * row.rounds.iter().copied().fold(1.0, f64::min)),
                format!("{:.1}", 100.0 * row.rounds.iter().copied().fold(0.0, f64::max)),
                format!("{:.2}", 100.0 * row.stalled_share),
                figure(row.latency.map(|times| times.p50_us), 0),
                figure(row.latency.map(|times| times.p99_us), 0),
                format!("{} of {}", row.unanswered, row.events),
            ]
        });
        let columns = [
            "events a second",
            "gathering, us",
            "% in 1 ms",
            "by the trigger",
            "worst round",
            "best",
            "% stalled",
            "p50, us",
            "p99, us",
            "lost",
        ];
        table(out, "The chain, from a board's send to L0 (all rounds together)", &columns, chain)
    }

    fn throughput(
        &self,
        out: &mut Formatter<'_>,
        title: &str,
        cell: impl Fn(&Throughput) -> Option<String>,
    ) -> fmt::Result {
        let rows = self.throughput.iter();
        by_size(out, title, rows.filter_map(|row| Some((&*row.receiver, row.size, cell(row)?))))
    }
}

/// A row for each receiver, and a column for each size.
fn by_size<'a>(
    out: &mut Formatter<'_>,
    title: &str,
    cells: impl Iterator<Item = (&'a str, usize, String)>,
) -> fmt::Result {
    let cells: Vec<_> = cells.collect();
    let sizes = distinct(cells.iter().map(|cell| cell.1));
    let rows = distinct(cells.iter().map(|cell| cell.0)).into_iter().map(|receiver| {
        let at = |&size| cells.iter().find(|cell| (cell.0, cell.1) == (receiver, size));
        let row = sizes.iter().map(|size| at(size).map(|cell| cell.2.clone()).unwrap_or_default());
        [receiver.into()].into_iter().chain(row).collect()
    });
    let columns: Vec<_> =
        ["bytes".into()].into_iter().chain(sizes.iter().map(usize::to_string)).collect();
    table(out, title, &columns, rows)
}

fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

/// Prints nothing if there are no rows.
fn table(
    out: &mut Formatter<'_>,
    title: &str,
    columns: &[impl ToString],
    rows: impl Iterator<Item = Vec<String>>,
) -> fmt::Result {
    let mut lines: Vec<Vec<String>> =
        [columns.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect();
    if lines.len() == 1 {
        return Ok(());
    }
    let widths: Vec<_> = (0..columns.len())
        .map(|column| lines.iter().map(|line| line[column].len()).fold(3, usize::max))
        .collect();
    let rule = widths
        .iter()
        .enumerate()
        .map(|(column, &width)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" });
    lines.insert(1, rule.collect());

    writeln!(out, "\n{title}\n")?;
    for line in lines {
        write!(out, "| {:<1$} |", line[0], widths[0])?;
        line.iter()
            .zip(&widths)
            .skip(1)
            .try_for_each(|(cell, &width)| write!(out, " {cell:>width$} |"))?;
        writeln!(out)?;
    }
    Ok(())
}
