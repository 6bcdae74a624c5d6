//! The rows of the `array` and `hits` stages.

use serde::Serialize;

use super::summary::median;

/// Microseconds for one frame or slice, without the stage and with it.
#[derive(Serialize)]
pub struct ArrayRound {
    pub without_us: f64,
    pub with_us: f64,
    pub numpy_us: Option<f64>,
}

#[derive(Serialize)]
pub struct ArrayRow {
    pub(super) case: &'static str,
    pub(super) without_us: Option<f64>,
    /// What the stage adds to that.
    pub(super) added_us: Option<f64>,
    pub(super) numpy_us: Option<f64>,
    /// The cost with the stage over that without.
    pub(super) ratio: Option<f64>,
    /// What the stage adds, over NumPy's time.
    pub(super) share_of_numpy: Option<f64>,
    rounds: Vec<ArrayRound>,
}

impl ArrayRow {
    /// The cases that have a target.
    pub const PLAIN: &str = "array: u16le";
    pub const TWELVE_BITS: &str = "array: u12le";
    pub const TURN: &str = "array: turn 512x1024";
    pub const FEW_BOARDS: &str = "hits: 8 boards";
    pub const MANY_BOARDS: &str = "hits: 64 boards";

    pub fn new(case: &'static str, rounds: Vec<ArrayRound>) -> Self {
        let of = |figure: fn(&ArrayRound) -> Option<f64>| median(rounds.iter().filter_map(figure));
        Self {
            case,
            without_us: of(|round| Some(round.without_us)),
            added_us: of(|round| Some(round.with_us - round.without_us)),
            numpy_us: of(|round| round.numpy_us),
            ratio: of(|round| Some(round.with_us / round.without_us)),
            share_of_numpy: of(|round| Some((round.with_us - round.without_us) / round.numpy_us?)),
            rounds,
        }
    }
}
