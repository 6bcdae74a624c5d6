//! The result of `nanet-bench app`, as JSON, text and a trace, and against an earlier one.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use nanet_engine::units::show_duration;
use rich_trigger::perfetto::{self, Slice};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::search::{highest, is_in_time};
use super::timeline::STEPS;
use super::trial::{Outcome, Trial};
use crate::report::Host;

/// A baseline allows a slowdown of at least the first, and at most the second, whatever the noise.
const ALLOWED: (f64, f64) = (0.1, 0.3);

/// What a later run compares itself with.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub host: Host,
    /// What was offered, and what the card did with it.
    pub traffic: String,
    pub model: bool,
    pub budget_us: f64,
    /// Datagrams a second, or 0 if no rate was in time.
    pub highest_rate: f64,
    pub noise: Option<f64>,
}

impl Figure {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        read().map_err(|cause| {
            let (name, help) = (path.display(), "give a file that `nanet-bench app --json` wrote");
            anyhow::anyhow!("cannot read the baseline {name}: {cause}\nhelp: {help}")
        })
    }

    /// The lowest rate that is no slowdown, in a run that has this `noise`.
    pub fn least(&self, noise: Option<f64>) -> f64 {
        let noise: f64 = self.noise.into_iter().chain(noise).sum();
        self.highest_rate * (1.0 - noise.clamp(ALLOWED.0, ALLOWED.1))
    }
}

#[derive(Serialize)]
pub struct Report {
    pub command: Vec<String>,
    #[serde(flatten)]
    pub figure: Figure,
    /// What became of the next rate above the highest.
    pub limit: Option<Outcome>,
    /// The lowest rate above all that could go on for ever, unless the sender failed to reach it.
    pub loss_begins: Option<f64>,
    pub notes: Vec<String>,
    pub trials: Vec<Trial>,
}

impl Report {
    pub fn new(
        command: Vec<String>,
        figure: Figure,
        trials: Vec<Trial>,
        notes: Vec<String>,
    ) -> Self {
        let above = |holds| trials.get(highest(&trials, holds).map_or(0, |at| at + 1));
        let limit = above(is_in_time).map(|trial| trial.outcome);
        let losing = above(Outcome::keeps_up).filter(|trial| trial.outcome != Outcome::Sender);
        let loss_begins = losing.map(|trial| trial.rate);
        let mut report = Self { command, figure, limit, loss_begins, notes, trials };
        let own = report.own_notes();
        report.notes.extend(own);
        report
    }

    /// The trial at the highest rate, or else the one that came closest to the budget.
    pub fn shown(&self) -> &Trial {
        let latency = |at: usize| self.trials[at].latency.p99_us;
        let closest = (0..self.trials.len()).min_by(|&a, &b| latency(a).total_cmp(&latency(b)));
        &self.trials[highest(&self.trials, is_in_time).or(closest).unwrap_or(0)]
    }

    fn own_notes(&self) -> Vec<String> {
        let Trial { workers, in_stages, .. } = self.shown();
        let mut notes = vec![match self.figure.model {
            true => format!(
                "A model: the card costs no CPU and adds no delay. The application has {workers} \
                 worker(s), each with a core of its own, and the first that is free takes the next \
                 buffer at once. A buffer costs the time that it took in a replay at that rate."
            ),
            false => {
                "Live, over loopback: the sender, the emulator and the application share this \
                      host. --model leaves the first two out."
                    .into()
            }
        }];
        // The pause after the warm-up may count as one restart.
        if in_stages.values().sum::<u64>() > 1 {
            let counts = in_stages.iter().map(|(name, count)| format!("{count} {name}")).join(", ");
            notes.push(format!(
                "The stages counted {counts}, which is not held against the application. A few come of the \
                 pause after the warm-up. A capture in a loop needs --advance for each counter and time."
            ));
        }
        notes
    }

    /// The findings, each with its name.
    pub fn findings(&self) -> Vec<(&'static str, String)> {
        let (shown, budget) = (self.shown(), micros(self.figure.budget_us));
        let goal = format!("no loss, and 99% of buffers released within {budget}");
        let at = rate(shown.rate);
        let highest = match is_in_time(shown.outcome) {
            true => format!("{at} datagrams a second, with {goal}"),
            false => format!("none; {at} datagrams a second came closest to {goal}"),
        };
        let loss = self.loss_begins.map_or("not reached".into(), |at| format!("at {}", rate(at)));
        let steps = STEPS.map(|step| format!("{step} {}", micros(shown.steps[step].mean_us)));
        let answer = shown.answer.map(|own| format!("; answered after {}", micros(own.mean_us)));
        let (Trial { cores, workers, .. }, records) = (shown, rate(shown.records_per_second));
        let work =
            format!("{records} records a second, for {cores:.2} cores in {workers} worker(s)");
        vec![
            ("highest rate", highest),
            ("limit", self.limit.map_or("not tried".into(), |limit| limit.to_string())),
            ("loss begins", loss),
            ("work", work),
            ("mean times", steps.join(", ") + &answer.unwrap_or_default()),
        ]
    }

    pub fn trace(&self) -> Result<String> {
        let passages = &self.shown().passages;
        let origin = passages.iter().map(|own| own.arrived).min().context("no buffer to trace")?;
        let slices = passages.iter().map(|own| Slice::<4> {
            is_late: own.latency() as f64 > self.figure.budget_us * 1e3,
            start: own.arrived - origin,
            steps: std::array::from_fn(|step| (STEPS[step], own.steps()[step])),
            facts: json!({
                "clop": own.clop, "records": own.records,
                "answer_us": own.answered.map(|at| at.saturating_sub(own.arrived) as f64 / 1e3),
            }),
        });
        Ok(perfetto::trace(&self.command.join(" "), slices))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings().iter().try_for_each(|(name, text)| writeln!(out, "{name:14}{text}"))?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{note}"))
    }
}

/// With three digits, as options take it: `91.2k`.
pub fn rate(rate: f64) -> String {
    let mut units = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter();
    let (size, unit) = units.find(|&(size, _)| rate >= size).unwrap_or((1.0, ""));
    let scale = 10_f64.powi(2 - (rate / size).max(1.0).log10() as i32);
    format!("{}{unit}", (rate / size * scale).round() / scale)
}

pub fn micros(microseconds: f64) -> String {
    show_duration((microseconds * 1e3).round() as u64)
}
