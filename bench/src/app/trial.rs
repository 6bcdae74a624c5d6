//! What came of offering the application one rate.

use std::collections::BTreeMap;

use serde::Serialize;

use super::timeline::{Passage, STEPS};

#[derive(Clone, Default, Serialize)]
pub struct Trial {
    /// Datagrams a second.
    pub rate: f64,
    pub records_per_second: f64,
    pub outcome: Outcome,
    /// Datagrams and records that found no room.
    pub lost: u64,
    pub workers: usize,
    /// The work that was offered to the busiest CLOP's workers, as a share of their time.
    pub load: f64,
    /// The work that was offered to all of them, in cores.
    pub cores: f64,
    /// From the arrival of a buffer's first record to its release, and to its first answer.
    pub latency: Times,
    pub answer: Option<Times>,
    pub steps: BTreeMap<&'static str, Times>,
    /// What the stages dropped or could not place, by reason.
    pub in_stages: BTreeMap<String, u64>,
    #[serde(skip)]
    pub passages: Vec<Passage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    #[strum(to_string = "in time")]
    InTime,
    #[strum(to_string = "over the budget")]
    Late,
    #[strum(to_string = "the backlog grows")]
    Behind,
    #[strum(to_string = "the ring overflows")]
    Lost,
    #[strum(to_string = "the profile's card is the limit")]
    Profile,
    #[strum(to_string = "the emulator is the limit")]
    Card,
    #[strum(to_string = "the sender is the limit")]
    Sender,
}

impl Outcome {
    /// Whether the rate could go on for ever, if not within the budget.
    pub fn keeps_up(self) -> bool {
        matches!(self, Self::InTime | Self::Late)
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Times {
    pub buffers: usize,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
}

impl Times {
    /// `None` if there are no `nanoseconds`.
    pub fn of(nanoseconds: impl Iterator<Item = u64>) -> Option<Self> {
        let mut times = Vec::from_iter(nanoseconds);
        times.sort_unstable();
        let (buffers, max) = (times.len(), *times.last()?);
        let at = |percent: usize| times[(buffers * percent).div_ceil(100) - 1] as f64 / 1e3;
        let mean_us = times.iter().sum::<u64>() as f64 / 1e3 / buffers as f64;
        Some(Self { buffers, mean_us, p50_us: at(50), p99_us: at(99), max_us: max as f64 / 1e3 })
    }

    pub fn by_step(passages: &[Passage]) -> BTreeMap<&'static str, Self> {
        let of = |step: usize| Self::of(passages.iter().map(|own| own.steps()[step]));
        (0..).zip(STEPS).map(|(step, name)| (name, of(step).unwrap_or_default())).collect()
    }
}
