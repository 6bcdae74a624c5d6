//! What the card's stages did to the events before the trigger saw them, from the card's ledger.

use clop::Device;
use nanet_engine::counters::{Ledger, Stage, count};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Damage {
    /// Packets and fragments that a stage dropped, other than duplicates.
    pub dropped: u64,
    /// Events that were built without some of the boards.
    pub incomplete: u64,
    /// A `hold` that covers the boards' lag, if a stage's own is less.
    pub hold_needed_us: Option<u64>,
}

impl Damage {
    /// The totals of the stages on `channels`, or on any if that is empty. `None` if the card has
    /// gone.
    pub fn read(device: &Device, channels: &[u16]) -> Option<Self> {
        let ledger: Ledger = serde_json::from_str(&device.stats_json().ok()?).ok()?;
        let is_ours = |stage: &&Stage| {
            channels.is_empty() || stage.channels.iter().any(|own| channels.contains(own))
        };
        let mut damage = Self::default();
        for Stage { dropped, counters, hold, .. } in ledger.stages.iter().filter(is_ours) {
            damage.dropped += dropped.values().sum::<u64>() - count(dropped, "duplicate");
            damage.incomplete += count(counters, "incomplete") + count(counters, "strays");
            let short = hold.as_ref().filter(|hold| hold.needed_ns > hold.given_ns);
            let needed = short.map(|hold| hold.needed_ns.div_ceil(1000));
            damage.hold_needed_us = damage.hold_needed_us.max(needed);
        }
        Some(damage)
    }

    pub fn since(self, earlier: Self) -> Self {
        let dropped = self.dropped.saturating_sub(earlier.dropped);
        Self { dropped, incomplete: self.incomplete.saturating_sub(earlier.incomplete), ..self }
    }

    pub(super) fn occurred(&self) -> bool {
        self.dropped > 0 || self.incomplete > 0
    }

    pub(super) fn warning(&self) -> String {
        let help = match self.hold_needed_us {
            Some(hold) => {
                format!("the boards lag more than it waits: give the stage hold={hold}us")
            }
            None => "the card's ledger gives the reasons, and the boards".into(),
        };
        format!("warning: the card destroyed events while it built them\nhelp: {help}")
    }
}
