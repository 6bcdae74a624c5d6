//! The rows of the RICH trigger's two suites.

use rich_trigger::score::Score;
use rich_trigger::trigger::Percentiles;
use serde::Serialize;

use super::summary::median;

/// The chain's baseline, which does no work, in place of an algorithm's name.
pub const BARE_LOOP: &str = "bare loop";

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
    pub algorithm: &'static str,
    pub priority: &'static str,
    pub gathering_us: u32,
    /// Events a second, as asked of the boards.
    pub rate: u32,
    /// The lowest that they reached in a round.
    pub sent_rate: f64,
    pub events: u64,
    /// Without an answer, or with a wrong one.
    pub unanswered: u64,
    /// Answers that came after a later event's.
    pub out_of_order: u64,
    /// Of all events.
    pub share_in_time: f64,
    /// The same, as the trigger itself counts it.
    pub trigger_share_in_time: Option<f64>,
    /// Of those with an answer.
    pub latency: Option<Percentiles>,
    /// For how much of the time the machine stalled the boards, by over 0.5 ms at once.
    pub stalled_share: f64,
    /// `share_in_time`, round by round.
    pub rounds: Vec<f64>,
}
