//! Counts of values, in bounded memory.

use std::cmp::Reverse;
use std::fmt;

use serde::Serialize;

/// How many different values are counted, and how many are shown.
const COUNTED: usize = 64;
const SHOWN: usize = 3;

/// The range of some values, and the commonest among the first that came.
#[derive(Clone, Default, Serialize)]
pub struct Tally {
    pub count: u64,
    pub lowest: i128,
    pub highest: i128,
    /// Each value with its count, the commonest first.
    pub common: Vec<(i128, u64)>,
}

impl Tally {
    pub fn add(&mut self, value: i128) {
        let (lowest, highest) =
            if self.count == 0 { (value, value) } else { (self.lowest, self.highest) };
        (self.lowest, self.highest) = (lowest.min(value), highest.max(value));
        self.count += 1;
        match self.common.iter().position(|own| own.0 == value) {
            Some(at) => {
                self.common[at].1 += 1;
                self.common[..=at].sort_by_key(|own| Reverse(own.1));
            }
            None if self.common.len() < COUNTED => self.common.push((value, 1)),
            None => {}
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, lowest, highest, ref common } = *self;
        match count {
            0 => return write!(out, "none"),
            _ if lowest == highest => return write!(out, "{lowest}"),
            _ => write!(out, "{lowest} to {highest}")?,
        }
        let frequent = common.iter().take(SHOWN).filter(|own| own.1 > 1 && 20 * own.1 >= count);
        let shares: Vec<_> =
            frequent.map(|(value, times)| format!("{}% {value}", 100 * times / count)).collect();
        if shares.is_empty() { Ok(()) } else { write!(out, " ({})", shares.join(", ")) }
    }
}
