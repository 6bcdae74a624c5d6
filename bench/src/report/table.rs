//! The results as text, in the tables of docs/reference/performance.md.

use std::fmt::{self, Display, Formatter};

use super::headline::headline;
use super::markdown::{figure, grid, table};
use super::results::{ChainRow, Report, Throughput};

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let quick = if self.quick { ", quick" } else { "" };
        writeln!(out, "{}; medians of {} rounds{quick}", self.host, self.rounds)?;
        self.peer.iter().try_for_each(|peer| writeln!(out, "peer: {peer}"))?;
        self.skipped.iter().try_for_each(|what| writeln!(out, "not measured: {what}"))?;
        write!(out, "{}{}", headline(self), self.tables())
    }
}

impl Report {
    /// Empty if nothing was measured.
    pub fn tables(&self) -> String {
        [self.on_the_wire(), self.in_memory(), self.trigger()].concat()
    }

    fn on_the_wire(&self) -> String {
        let frames =
            self.frames.iter().map(|row| vec![row.receiver.into(), figure(row.gbit_per_s, 1)]);
        let mut text =
            table("A detector's frames, from a backlog to the application", "|Gb/s", frames);

        let capacity = self.capacity.iter().map(|row| {
            (row.receiver, row.size, format!("{:.0} ({:.1})", row.drain_ns, 1e3 / row.drain_ns))
        });
        text +=
            &grid("Draining a backlog on one core, ns for each datagram (Mpps)", "bytes", capacity);

        let throughput = |title, cell: fn(&Throughput) -> Option<String>| {
            let rows = self.throughput.iter();
            grid(title, "bytes", rows.filter_map(|row| Some((row.receiver, row.size, cell(row)?))))
        };
        text += &throughput("Zero-loss Mpps (* the sender was the limit in most rounds)", |row| {
            let limited = row.rounds.iter().filter(|round| round.sender_limited).count();
            let mark = if 2 * limited > row.rounds.len() { '*' } else { ' ' };
            Some(format!("{:.3}{mark}", row.zero_loss_pps / 1e6))
        });
        text +=
            &throughput("CPU ns for each datagram, sender included (with empty polls)", |row| {
                let cell = format!("{} ({:.0})", figure(row.work_ns, 0), row.cpu_ns);
                (!row.cpu_ns.is_nan()).then_some(cell)
            });

        let latency = self.latency.iter().map(|row| {
            let [p50, p90, p99, p999] =
                [row.p50_us, row.p90_us, row.p99_us, row.p999_us].map(|value| figure(value, 1));
            let lost = format!("{} of {}", row.sent.saturating_sub(row.received), row.sent);
            vec![format!("{}: {}", row.arrangement, row.receiver), p50, p90, p99, p999, lost]
        });
        text += &table("Latency, us", "|p50|p90|p99|p99.9|lost", latency);
        text.extend(self.idle_cpu.map(|share| {
            format!("\nAn idle card that polls `adaptive` takes {:.1}% of a core.\n", 100.0 * share)
        }));
        text
    }

    fn in_memory(&self) -> String {
        let engine = self.engine.iter().filter(|row| !row.reader).map(|row| {
            let read = self.engine.iter().find(|other| {
                other.reader && (&other.workload, other.size) == (&row.workload, row.size)
            });
            let figures = [Some(row), read].into_iter().flat_map(|row| match row {
                Some(row) => {
                    [figure(row.engine_ns, 1), figure(row.memcpy_ns, 1), figure(row.ratio, 2)]
                }
                None => ["-"; 3].map(String::from),
            });
            [row.workload.clone(), row.size.to_string()].into_iter().chain(figures).collect()
        });
        let header = "|bytes|engine|memcpy|ratio|engine, read|memcpy, read|ratio";
        let mut text = table("Engine, ns for each datagram (no wire)", header, engine);
        for row in self.engine.iter().filter(|row| !row.reader) {
            text.extend(row.events_per_second.map(|rate| {
                format!("\n`{}` builds {:.1} million events a second.\n", row.workload, rate / 1e6)
            }));
        }

        let arrays = self.arrays.iter().map(|row| {
            let times = [row.without_us, row.added_us, row.numpy_us].map(|time| figure(time, 0));
            let ratios = [row.ratio, row.share_of_numpy].map(|ratio| figure(ratio, 2));
            [row.case.into()].into_iter().chain(times).chain(ratios).collect()
        });
        let header = "|without|the stage adds|NumPy|with / without|added / NumPy";
        text += &table("Arrays and hits, us for each frame or slice (no wire)", header, arrays);

        let workers = self.workers.iter().map(|row| {
            let cell = format!("{} ({})", figure(row.gb_per_s, 2), figure(row.ratio, 2));
            (row.scheme, &row.task, cell)
        });
        text + &grid("A worker on each core, GB/s of input (ratio to map)", "", workers)
    }

    fn trigger(&self) -> String {
        let rings = self.rings.iter().map(|row| {
            vec![
                format!("{}, {}", row.algorithm, row.sample),
                figure(100.0 * row.found_share, 1),
                figure(100.0 * row.false_rings as f64 / row.reported as f64, 1),
                figure(row.radius_rms_mm, 2),
                figure(row.event_us, 1),
            ]
        });
        let chain = |title, cell: fn(&ChainRow) -> String| {
            let cells = self.chain.iter().map(|row| {
                let setup = format!("{}, {}, {} us", row.algorithm, row.priority, row.gathering_us);
                (setup.trim_end_matches(", 0 us").to_owned(), row.rate, cell(row))
            });
            grid(title, "events a second", cells)
        };
        [
            table("Rings, on one core", "|% found|% false|radius rms, mm|us an event", rings),
            chain("The chain: % answered within 1 ms (in the worst round)", |row| {
                let worst = row.rounds.iter().copied().fold(1.0, f64::min);
                format!("{:.2} ({:.1})", 100.0 * row.share_in_time, 100.0 * worst)
            }),
            chain("The chain: p50 and p99, us", |row| {
                let text = row.latency.map(|own| format!("{:.0}, {:.0}", own.p50_us, own.p99_us));
                text.unwrap_or_default()
            }),
            chain("The chain: events lost (% of the time that the machine stalled)", |row| {
                format!("{} ({:.2})", row.unanswered, 100.0 * row.stalled_share)
            }),
        ]
        .concat()
    }
}
