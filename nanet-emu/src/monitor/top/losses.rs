//! The top of the screen: whether data is being lost, whose, and why.

use std::collections::BTreeMap;

use nanet_engine::counters::{
    Advice, CAUSED_UPSTREAM, DUPLICATE, DatagramLoss, Ledger, Loss, OVERRUN_ADVICE, RecordLoss,
    RecordingLoss, SendLoss, State, upstream_advice,
};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::sources::Source;
use super::{View, printable, short, table};

/// The most names on one line of the verdict.
const MAX_NAMES: usize = 2;

#[derive(Default)]
struct Reason {
    total: u64,
    /// Since the earlier sample.
    grown: u64,
    advice: &'static str,
    /// False for duplicates, and for what the host counts for all of its traffic.
    costs_data: bool,
}

impl View {
    pub(super) fn verdict(&self, sources: &[Source<'_>]) -> Vec<Line<'static>> {
        let channels = self.latest.channels.iter();
        let is_cut_off = channels.clone().any(|channel| channel.state >= State::Down);
        let costly: Vec<_> = self.reasons().into_values().filter(|own| own.costs_data).collect();
        let is_losing = is_cut_off || costly.iter().any(|reason| reason.grown > 0);
        let headline = match (is_losing, costly.is_empty(), &self.earlier) {
            _ if self.latest.channels.is_empty() => return Vec::new(),
            (true, ..) => Line::from("LOSING DATA NOW").red().reversed(),
            (_, false, Some(_)) => Line::from("no loss now, but some earlier").yellow(),
            (_, false, None) => Line::from("data has been lost").yellow(),
            (_, true, _) => Line::from("no loss").green(),
        };
        let not_up = channels.filter(|channel| channel.state != State::Up);
        let not_up =
            not_up.map(|channel| format!("channel {} ({})", channel.channel, channel.state));
        let is_blind = self.latest.stages.iter().all(|stage| stage.sources.is_empty());
        let blind = "gaps are not looked for until a stage such as `reorder` has sources";
        let lines = [
            Some(headline.bold()),
            list("whose", sources.iter().filter_map(|source| source.blame(is_losing))),
            list("silent", sources.iter().filter_map(Source::silence)),
            list("not up", not_up),
            is_blind.then(|| Line::from(blind).dim()),
        ];
        lines.into_iter().flatten().collect()
    }

    pub(super) fn losses(&self) -> Vec<Line<'static>> {
        let row = |[reason, rate, total, advice]: [&str; 4]| {
            format!("{reason:<26} {rate:>7} {total:>7}  {advice}")
        };
        let rows = self.reasons().into_iter().map(|(name, reason)| {
            let Reason { total, grown, advice, costs_data } = reason;
            let cells = [&*printable(&name), &self.per_second(grown), &short(total as f64), advice];
            let line = Line::from(row(cells));
            if grown > 0 && costs_data { line.red() } else { line }
        });
        table(row(["lost", "/s", "total", ""]), rows, "nothing")
    }

    fn reasons(&self) -> BTreeMap<String, Reason> {
        let mut latest = reasons(&self.latest);
        if let Some(earlier) = self.earlier.as_ref().map(|(_, ledger)| reasons(ledger)) {
            for (name, Reason { total, grown, .. }) in &mut latest {
                *grown = total.saturating_sub(earlier.get(name).map_or(0, |reason| reason.total));
            }
        }
        latest
    }
}

/// A line with the first of `names`, if there are any.
fn list(title: &str, names: impl Iterator<Item = String>) -> Option<Line<'static>> {
    let mut names = names.fuse();
    let mut shown: Vec<_> = names.by_ref().take(MAX_NAMES).collect();
    if let more @ 1.. = names.count() {
        shown.push(format!("{more} more"));
    }
    (!shown.is_empty()).then(|| Line::from(format!("{title}: {}", shown.join(", "))))
}

/// Every kind of drop or gap that has occurred.
fn reasons(ledger: &Ledger) -> BTreeMap<String, Reason> {
    let mut all = BTreeMap::<String, Reason>::new();
    let mut add = |family: &str, name: &str, count: u64, advice, costs_data| {
        if count > 0 {
            let reason = all.entry(format!("{family} {name}")).or_default();
            *reason =
                Reason { total: reason.total.saturating_add(count), grown: 0, advice, costs_data };
        }
    };
    let families: [(_, _, Advice); 4] = [
        ("datagram", Some(&ledger.datagrams.dropped), DatagramLoss::advice),
        ("record", Some(&ledger.records.dropped), RecordLoss::advice),
        ("transmit", Some(&ledger.transmit.dropped), SendLoss::advice),
        ("recording", ledger.recording.as_ref().map(|own| &own.dropped), RecordingLoss::advice),
    ];
    for (family, counts, advice) in families {
        for (name, &count) in counts.into_iter().flatten() {
            add(family, name, count, advice(name).unwrap_or_default(), true);
        }
    }
    for (name, &count) in &ledger.upstream {
        let advice = upstream_advice(name).unwrap_or_default();
        add("upstream", name, count, advice, CAUSED_UPSTREAM.contains(&name.as_str()));
    }
    for stage in &ledger.stages {
        for (name, &count) in &stage.dropped {
            add(&stage.name, name, count, "", name != DUPLICATE);
        }
        for (kind, count) in stage.gaps() {
            add(&stage.name, kind, count, "never reached the stage, or too late", true);
        }
    }
    for channel in &ledger.channels {
        let name = format!("channel {}", channel.channel);
        add(&name, "overruns", channel.overruns, OVERRUN_ADVICE, true);
        add(&name, "outages", channel.outages, "nothing arrived to be counted", true);
    }
    all
}
