//! How a run went. The JSON form is a contract: fields are only ever added.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::damage::Damage;
use super::steps::Steps;

/// Longer times count as this, in nanoseconds.
const LONGEST: u64 = 3_600_000_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub buffers: u64,
    /// Events that were searched for rings.
    pub events: u64,
    /// Records that the CLOP had no room for.
    pub lost: u64,
    /// Records that were still in the CLOP at the end.
    pub unread: u64,
    /// Records that are not whole M2EGP events.
    pub malformed: u64,
    pub unknown_hits: u64,
    /// Events whose answer the card has sent.
    pub answered: u64,
    /// Answered events that were inside the budget.
    pub in_time: u64,
    /// What the card's stages did to the events. `None` if the card had gone before it could say.
    pub card: Option<Damage>,
    /// `in_time` over the sum of `events`, `lost` and `unread`, or `None` if that is zero. What the
    /// card dropped adds to that sum, and its incomplete events are not in time.
    pub share_in_time: Option<f64>,
    pub budget_us: f64,
    /// `events` over the time from taking the first buffer to having searched the last.
    pub events_per_second: Option<f64>,
    /// How many answered events were late, by the step that took each of them longest.
    pub late: BTreeMap<String, u64>,
    /// Whether the card was live, and not replaying.
    pub is_live: bool,
    /// In the link's queue, if the card measures that.
    pub queueing: Option<Percentiles>,
    /// From when the card took the first fragment from its link, until a worker has its buffer.
    pub gathering: Option<Percentiles>,
    /// The time to find the rings of the whole buffer.
    pub computing: Option<Percentiles>,
    /// Until the answer is in the card's send queue, including the wait for earlier buffers.
    pub sending: Option<Percentiles>,
    /// Until the card gives the answer to its link.
    pub transmitting: Option<Percentiles>,
    pub total: Option<Percentiles>,
}

/// The distribution of one time over the answered events.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
}

pub struct Timings {
    /// One for each of the report's times, in its order.
    histograms: [Histogram<u64>; 6],
    late: BTreeMap<&'static str, u64>,
}

impl Timings {
    pub fn new() -> Result<Self> {
        let empty = Histogram::new_with_max(LONGEST, 3)?;
        Ok(Self { histograms: std::array::from_fn(|_| empty.clone()), late: BTreeMap::new() })
    }

    /// Notes the times of so many `events`.
    pub fn record(&mut self, steps: Steps, is_queueing_known: bool, events: u64) {
        let Steps { queueing, filling, waiting, computing, sending, transmitting } = steps;
        let gathering = filling.saturating_add(waiting);
        let times = [queueing, gathering, computing, sending, transmitting, steps.total()];
        let pairs = self.histograms.iter_mut().zip(times);
        for (histogram, time) in pairs.skip(usize::from(!is_queueing_known)) {
            histogram.saturating_record_n(time, events);
        }
    }

    /// Counts late events against their longest step.
    pub fn blame(&mut self, steps: Steps, events: u64) {
        *self.late.entry(steps.longest()).or_default() += events;
    }
}

impl Percentiles {
    /// `histogram` is in nanoseconds.
    pub fn of(histogram: &Histogram<u64>) -> Option<Self> {
        let [p50_us, p90_us, p99_us, p999_us, max_us] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|at| histogram.value_at_quantile(at) as f64 / 1000.0);
        (!histogram.is_empty()).then_some(Self { p50_us, p90_us, p99_us, p999_us, max_us })
    }
}

impl Report {
    pub(super) fn finish(self, timings: &Timings) -> Self {
        let [queueing, gathering, computing, sending, transmitting, total] =
            timings.histograms.each_ref().map(Percentiles::of);
        let late = timings.late.iter().map(|(&step, &events)| (step.into(), events)).collect();
        Self { queueing, gathering, computing, sending, transmitting, total, late, ..self }
    }

    /// Takes into account what the card did to the events.
    pub fn with_damage(mut self, card: Option<Damage>) -> Self {
        self.card = card;
        let due = self.events + self.lost + self.unread + card.unwrap_or_default().dropped;
        self.share_in_time = (due > 0).then(|| self.whole_in_time() as f64 / due as f64);
        self
    }

    fn whole_in_time(&self) -> u64 {
        self.in_time.saturating_sub(self.card.unwrap_or_default().incomplete)
    }

    /// What went wrong, each with its remedy.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let Self { malformed, lost, unknown_hits, .. } = *self;
        let unsent = self.events - self.answered;
        let troubles = [
            (malformed, "records that are not M2EGP events", "run the card with --stage na62-rich"),
            (
                lost,
                "events lost before their rings were sought",
                "add --workers, or --buffers for bursts",
            ),
            (unsent, "answers not sent", "the card's ledger gives the reason, under transmit"),
            (
                unknown_hits,
                "hits whose ids are not in the map",
                "give the detector's own with --pmt-map",
            ),
        ];
        let troubles = troubles.into_iter().filter(|&(count, ..)| count > 0);
        let is_blind = self.is_live && self.answered > 0 && self.queueing.is_none();
        let blind = "warning: the wait in the link's queue is not counted, so late events can \
                     look in time\nhelp: run the card with --queue-times";
        let is_slow = self.gathering.is_some_and(|times| times.p90_us > self.budget_us);
        let slow = "warning: gathering alone often takes more than the budget\n\
                    help: at a low rate, shorten the stage's `hold` to what the card's ledger says would do; \
                    at a high one, add --workers";
        (troubles.map(|(count, what, help)| format!("warning: {what}: {count}\nhelp: {help}")))
            .chain(self.card.filter(Damage::occurred).as_ref().map(Damage::warning))
            .chain(is_slow.then(|| slow.into()))
            .chain(is_blind.then(|| blind.into()))
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { events, buffers, lost, unread, answered, budget_us, .. } = self;
        write!(
            out,
            "events     {events} in {buffers} buffers, {lost} lost, {unread} unread, {answered} answered"
        )?;
        if let Some(Damage { dropped, incomplete, .. }) = self.card.filter(Damage::occurred) {
            write!(out, "\nthe card   dropped {dropped} packets or fragments, ")?;
            write!(out, "and built {incomplete} incomplete events")?;
        }
        let Some(share) = self.share_in_time else { return Ok(()) };
        // Rounded down, so that 100% means every one.
        let (percent, in_time) = ((share * 1e4).floor() / 100.0, self.whole_in_time());
        writeln!(out, "\nin time    {percent:.2}% ({in_time}) within {budget_us:.0} us")?;
        if let Some(rate) = self.events_per_second {
            writeln!(out, "rate       {rate:.0} events a second")?;
        }
        if !self.late.is_empty() {
            let steps = self.late.iter().map(|(step, events)| format!("{events} in {step}"));
            writeln!(out, "late       longest: {}", Vec::from_iter(steps).join(", "))?;
        }
        write!(out, "us          {:>9}{:>9}{:>9}{:>9}{:>9}", "p50", "p90", "p99", "p99.9", "max")?;
        let parts = [
            ("queueing", self.queueing),
            ("gathering", self.gathering),
            ("computing", self.computing),
            ("sending", self.sending),
            ("transmitting", self.transmitting),
            ("total", self.total),
        ];
        for (name, times) in parts {
            times.iter().try_for_each(|times| write!(out, "\n{name:12}{times}"))?;
        }
        Ok(())
    }
}

impl Display for Percentiles {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let times = [self.p50_us, self.p90_us, self.p99_us, self.p999_us, self.max_us];
        times.iter().try_for_each(|time| write!(out, " {time:8.1}"))
    }
}
