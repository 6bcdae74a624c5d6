//! The rows of the `array` stage.

use serde::Serialize;

use super::summary::median;

/// Microseconds for one frame.
#[derive(Serialize)]
pub struct ArrayRound {
    pub assemble_us: f64,
    /// With `array` after `assemble`.
    pub both_us: f64,
    pub numpy_us: Option<f64>,
}

#[derive(Serialize)]
pub struct ArrayRow {
    pub(super) case: &'static str,
    pub(super) assemble_us: Option<f64>,
    /// What `array` adds to that.
    pub(super) added_us: Option<f64>,
    pub(super) numpy_us: Option<f64>,
    /// The cost of both stages over that of `assemble`.
    pub(super) ratio: Option<f64>,
    /// What `array` adds, over NumPy's time.
    pub(super) share_of_numpy: Option<f64>,
    rounds: Vec<ArrayRound>,
}

impl ArrayRow {
    /// The cases that have a target.
    pub const PLAIN: &str = "array: u16le";
    pub const TWELVE_BITS: &str = "array: u12le";
    pub const TURN: &str = "array: turn 512x1024";

    pub fn new(case: &'static str, rounds: Vec<ArrayRound>) -> Self {
        let of = |figure: fn(&ArrayRound) -> Option<f64>| median(rounds.iter().filter_map(figure));
        Self {
            case,
            assemble_us: of(|round| Some(round.assemble_us)),
            added_us: of(|round| Some(round.both_us - round.assemble_us)),
            numpy_us: of(|round| round.numpy_us),
            ratio: of(|round| Some(round.both_us / round.assemble_us)),
            share_of_numpy: of(|round| Some((round.both_us - round.assemble_us) / round.numpy_us?)),
            rounds,
        }
    }
}
