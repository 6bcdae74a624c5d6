//! The stages' sources, with those in the most trouble first.

use std::cmp::Reverse;

use nanet_engine::counters::{Counts, LAG, SILENCE, Stage, count, trouble};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::{View, printable, short, table, time};

/// How many are listed unless all are asked for. The other tables must stay in sight.
const FEW: usize = 6;
/// A source that has sent nothing for this long is named in the verdict.
const LONG_SILENCE_NS: u64 = 3_000_000_000;

pub(super) struct Source<'a> {
    name: &'a str,
    stage: &'a Stage,
    counts: &'a Counts,
    total: Harm,
    /// Since the earlier sample.
    grown: Harm,
}

/// What has become of a source's data.
#[derive(Clone, Copy, Default)]
struct Harm {
    received: u64,
    missing: u64,
    absent: u64,
    displaced: u64,
    /// Its stage's events with something missing.
    incomplete: u64,
}

impl Harm {
    /// What it has suffered since an `earlier` reading of its stage, or else in all.
    fn of(stage: &Stage, name: &str, earlier: Option<&Stage>) -> Self {
        let grown =
            |read: &dyn Fn(&Stage) -> u64| read(stage).saturating_sub(earlier.map_or(0, read));
        let own = |counter| grown(&|at| at.sources.get(name).map_or(0, |own| count(own, counter)));
        let [received, missing, absent, displaced] =
            ["received", "missing", "absent", "displaced"].map(own);
        let incomplete = grown(&|at| count(&at.counters, "incomplete"));
        Self { received, missing, absent, displaced, incomplete }
    }

    /// Senders that take turns at whole frames are absent without any harm.
    fn spoilt_events(self) -> u64 {
        self.absent.min(self.incomplete)
    }

    fn size(self) -> u64 {
        self.missing.saturating_add(self.spoilt_events()).saturating_add(self.displaced)
    }
}

impl Source<'_> {
    /// Its name and what it has lost, if anything: of late, or else in all.
    pub(super) fn blame(&self, of_late: bool) -> Option<String> {
        let harm = if of_late { self.grown } else { self.total };
        let what = match (harm.missing as f64, harm.spoilt_events(), harm.displaced) {
            (missing @ 1.0.., ..) => {
                format!("{:.1}% missing", 100.0 * missing / (missing + harm.received as f64))
            }
            (_, events @ 1.., _) => format!("absent from {}", short(events as f64)),
            (.., records @ 1..) => format!("{} out of step", short(records as f64)),
            _ => return None,
        };
        Some(format!("{} ({what})", printable(self.name)))
    }

    /// Its name and its silence, if that is long.
    pub(super) fn silence(&self) -> Option<String> {
        let silence = count(self.counts, SILENCE);
        (silence >= LONG_SILENCE_NS)
            .then(|| format!("{} ({})", printable(self.name), time(silence)))
    }
}

impl View {
    pub(super) fn source_rows(&self) -> Vec<Source<'_>> {
        let mut rows = Vec::new();
        for (position, stage) in self.latest.stages.iter().enumerate() {
            let earlier = self.earlier.as_ref().and_then(|(_, ledger)| ledger.stages.get(position));
            rows.extend(stage.sources.iter().map(|(name, counts)| {
                let total = Harm::of(stage, name, None);
                let grown = earlier.map(|earlier| Harm::of(stage, name, Some(earlier)));
                Source { name, stage, counts, total, grown: grown.unwrap_or_default() }
            }));
        }
        rows.sort_by_cached_key(|source| Reverse((source.grown.size(), trouble(source.counts))));
        rows
    }

    pub(super) fn sources(&self, sources: &[Source<'_>]) -> Vec<Line<'static>> {
        if sources.is_empty() {
            return Vec::new();
        }
        let shown =
            if self.shows_all_sources { sources } else { &sources[..sources.len().min(FEW)] };
        let width = shown.iter().map(|source| source.name.len()).fold("source".len(), usize::max);
        let row = |[name, rate, missing, absent, displaced, lag, silence, stage]: [&str; 8]| {
            let gaps = format!("{missing:>7} {absent:>6} {displaced:>9}");
            printable(&format!("{name:<width$} {rate:>10} {gaps} {lag:>6} {silence:>6}  {stage}"))
        };
        let header =
            ["source", "received/s", "missing", "absent", "displaced", "lag", "silent", "stage"];
        let rows = shown.iter().map(|Source { name, stage, counts, grown, .. }| {
            let cell = |counter: &str| match counts.get(counter) {
                None => "-".into(),
                Some(&value) if value > 0 && counter.ends_with("_ns") => time(value),
                Some(&value) => short(value as f64),
            };
            let [missing, absent, displaced, lag, silence] =
                &["missing", "absent", "displaced", LAG, SILENCE].map(cell);
            let rate = &self.per_second(grown.received);
            let cells = [*name, rate, missing, absent, displaced, lag, silence, &stage.name];
            let line = Line::from(row(cells));
            if grown.size() > 0 { line.red() } else { line }
        });
        let mut lines = table(row(header), rows, "");
        if let more @ 1.. = sources.len() - shown.len() {
            lines
                .push(Line::from(format!("and {more} more that fare no worse: s shows all")).dim());
        }
        lines
    }
}
