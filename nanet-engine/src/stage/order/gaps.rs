//! Gaps: the keys that never came, and the start of a run.

use super::key::LOWEST;
use super::state::Order;
use super::{Gap, Position, Rules};
use crate::stage::Output;

/// A counter that restarts from the upper half of its range seems to leap ahead through zero.
/// Such a leap is a gap only after less silence than this, and up to so many steps.
pub const SILENCE: u64 = 1_000_000_000;
const STEPS: i128 = 1 << 20;

impl Order {
    /// Counts what lies before the next key to go out, whose first part came at `since`.
    #[inline(always)]
    pub fn gap(
        &mut self,
        position: Position,
        since: u64,
        rules: &Rules,
        output: &mut Output<'_>,
    ) -> Gap {
        let (floor, mut gap) = (self.run.floor, Gap::default());
        if floor == LOWEST {
            gap.is_restart = self.timing.keys > 0;
        } else if let Some(step) = rules.step.filter(|&step| position - floor > step) {
            let missing = (position - floor + step / 2) / step - 1;
            let is_long = missing > STEPS || since.saturating_sub(self.timing.newest.0) > SILENCE;
            gap.is_restart = is_long && rules.wrap.key(position) < rules.wrap.key(floor);
            if !gap.is_restart && missing > 0 {
                gap.missing = missing.try_into().unwrap_or(u64::MAX);
                output.count("missing", gap.missing);
                self.timing.missing = self.timing.missing.saturating_add(gap.missing);
                (self.timing.gaps, self.run.gap) = (self.timing.gaps + 1, floor + 1..position);
            }
        }
        if gap.is_restart {
            output.count("restarts", 1);
            self.timing.restarts += 1;
        }
        gap
    }
}
