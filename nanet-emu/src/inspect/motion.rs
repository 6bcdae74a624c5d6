//! How a field's value changes from one datagram of a flow to the next.

use nanet_engine::field::Field;
use serde::Serialize;

use super::sample::{Pair, is_share};

/// Counts of pairs of datagrams, by what the field did.
#[derive(Clone, Copy, Serialize)]
pub struct Motion {
    #[serde(skip)]
    pub field: Field,
    pub lowest: u64,
    pub highest: u64,
    /// The median rise.
    pub step: u64,
    #[serde(skip)]
    pub pairs: usize,
    #[serde(skip)]
    pub moves: usize,
    /// Moves upwards, by less than half of the field's range. They may pass through zero.
    #[serde(skip)]
    rises: usize,
    /// Rises by `step`.
    #[serde(skip)]
    pub steps: usize,
    /// Rises through zero.
    pub wraps: usize,
    /// Other falls, to the lowest value.
    #[serde(rename = "restarts")]
    pub returns: usize,
}

impl Motion {
    pub fn of(field: Field, pairs: &[Pair<'_>]) -> Self {
        let values = || pairs.iter().map(|pair| pair.map(|own| own.read(field)));
        let lowest = values().flatten().min().unwrap_or(0);
        let highest = values().flatten().max().unwrap_or(0);
        let mut rises: Vec<_> = pairs.iter().filter_map(|&pair| rise(field, pair)).collect();
        let middle = rises.len().saturating_sub(1) / 2;
        let step = if rises.is_empty() { 0 } else { *rises.select_nth_unstable(middle).1 };

        let (mut moves, mut wraps, mut returns) = (0, 0, 0);
        for ([before, after], &pair) in values().zip(pairs) {
            moves += usize::from(after != before);
            match rise(field, pair) {
                _ if after >= before => {}
                Some(rise) if rise == step || rise / 2 <= step && after != lowest => wraps += 1,
                _ => returns += usize::from(after == lowest),
            }
        }
        let steps = rises.iter().filter(|&&rise| rise == step).count();
        let (pairs, rises) = (pairs.len(), rises.len());
        Self { field, lowest, highest, step, pairs, moves, rises, steps, wraps, returns }
    }

    /// Whether it goes in equal steps, and perhaps starts again. Loss and disorder spoil some.
    pub fn counts(&self) -> bool {
        is_share(self.steps + self.returns, 75, self.moves) && 2 * self.steps >= self.returns
    }

    /// Whether it counts or keeps rising, for longer than noise would by chance.
    pub fn is_regular(&self) -> bool {
        match self.counts() {
            // Noise of a few values looks like a short cycle, but often stands still.
            true if 5 * self.returns > self.moves => self.moves_in(80) && self.moves >= 8,
            true => self.moves >= 3 || self.step == 1,
            false => {
                let is_slow = self.step >> (self.field.bits - 3) == 0;
                self.moves >= 6 && is_share(self.rises, 90, self.moves) && is_slow
            }
        }
    }

    /// Whether it moves in `percent` of the pairs.
    pub fn moves_in(&self, percent: usize) -> bool {
        is_share(self.moves, percent, self.pairs)
    }

    /// Whether it starts again within this pair, and does not merely step back through disorder.
    pub fn restarts(&self, pair: Pair<'_>) -> bool {
        let [before, after] = pair.map(|own| own.read(self.field));
        after < before
            && (after == self.lowest || before - after > (self.highest - self.lowest) / 2)
    }

    /// How many values it takes from its lowest to its highest.
    pub fn period(&self) -> u64 {
        ((self.highest - self.lowest) / self.step.max(1)).saturating_add(1)
    }

    /// Its rise in a second, if that stays in proportion to the times of arrival.
    pub fn rate(&self, pairs: &[Pair<'_>]) -> Option<f64> {
        let sums = pairs.iter().scan([0.0; 2], |[value, time], &pair| {
            *value += rise(self.field, pair).unwrap_or(0) as f64;
            *time += pair[1].arrival.saturating_sub(pair[0].arrival) as f64 / 1e9;
            Some([*value, *time])
        });
        let [whole, seconds] = sums.clone().last().filter(|&[_, seconds]| seconds > 0.0)?;
        let (rate, slack) = (whole / seconds, whole / 10.0 + self.step as f64);
        sums.into_iter().all(|[value, time]| (value - rate * time).abs() <= slack).then_some(rate)
    }
}

/// By how much a field rose, modulo its range. `None` if it stood still or fell.
pub fn rise(field: Field, [before, after]: Pair<'_>) -> Option<u64> {
    let most = u64::MAX >> (64 - field.bits);
    let rise = after.read(field).wrapping_sub(before.read(field)) & most;
    (1..=most / 2).contains(&rise).then_some(rise)
}
