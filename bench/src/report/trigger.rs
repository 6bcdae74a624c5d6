//! The rows of the RICH trigger's two suites.

use anyhow::Result;
use hdrhistogram::Histogram;
use rich_trigger::score::Score;
use rich_trigger::trigger::Percentiles;
use serde::Serialize;

use super::median;
use crate::chain::Outcome;

/// One algorithm on one sample of events.
#[derive(Serialize)]
pub struct RingsRow {
    pub(super) algorithm: &'static str,
    pub(super) sample: &'static str,
    /// Of the true rings with at least 8 hits.
    pub(super) found_share: f64,
    pub(super) reported: u64,
    pub(super) false_rings: u64,
    pub(super) radius_rms_mm: f64,
    pub(super) event_us: f64,
    /// `event_us`, round by round.
    rounds: Vec<f64>,
}

impl RingsRow {
    pub fn new(
        algorithm: &'static str,
        sample: &'static str,
        score: &Score,
        rounds: Vec<f64>,
    ) -> Self {
        Self {
            algorithm,
            sample,
            found_share: score.efficiency(),
            reported: score.reported,
            false_rings: score.false_rings,
            radius_rms_mm: score.radius_resolution(),
            event_us: median(rounds.iter().copied()).unwrap_or(f64::NAN),
            rounds,
        }
    }
}

/// The chain at one rate. The figures are of all rounds together: a disturbed one counts in full.
#[derive(Serialize)]
pub struct ChainRow {
    pub(super) algorithm: &'static str,
    pub(super) priority: &'static str,
    /// Events a second, as asked of the boards.
    pub(super) rate: u32,
    /// The lowest that they reached in a round.
    pub(super) sent_rate: f64,
    pub(super) events: u64,
    /// Without an answer, or with a wrong one.
    pub(super) unanswered: u64,
    /// Answers that came after a later event's.
    pub(super) out_of_order: u64,
    /// Of all events.
    pub(super) share_in_time: f64,
    /// Of those with an answer.
    pub(super) latency: Option<Percentiles>,
    /// For how much of the time the machine stalled the boards, by over 0.5 ms at once.
    pub(super) stalled_share: f64,
    /// `share_in_time`, round by round.
    pub(super) rounds: Vec<f64>,
}

impl ChainRow {
    pub fn new(
        algorithm: &'static str,
        priority: &'static str,
        rate: u32,
        rounds: &[Outcome],
    ) -> Result<Self> {
        let rounds = || rounds.iter().map(|round| &round.l0);
        let mut latency = Histogram::new(3)?;
        rounds().try_for_each(|round| latency.add(&round.latency))?;
        let events = rounds().map(|round| round.events).sum();
        Ok(Self {
            algorithm,
            priority,
            rate,
            sent_rate: rounds().map(|round| round.rate).fold(f64::INFINITY, f64::min),
            events,
            unanswered: events - latency.len(),
            out_of_order: rounds().map(|round| round.out_of_order).sum(),
            share_in_time: rounds().map(|round| round.in_time).sum::<u64>() as f64 / events as f64,
            latency: Percentiles::of(&latency),
            stalled_share: rounds().map(|round| round.stalled_share).sum::<f64>()
                / rounds().len() as f64,
            rounds: rounds().map(|round| round.in_time as f64 / round.events as f64).collect(),
        })
    }
}
