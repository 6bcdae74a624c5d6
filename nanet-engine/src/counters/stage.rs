//! A stage's entry in the ledger, and what it says about gaps and whose they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clop_abi::format::Format;
use serde::{Deserialize, Serialize};

use super::tally::{Counts, count, total};

/// Among a source's counts: the most that it has come after the others. It is no running total.
pub const LAG: &str = "lag_ns";
/// Among a live source's counts: how long it has sent nothing. It is no running total either.
pub const SILENCE: &str = "silence_ns";
/// The one reason for a stage's drops that costs no data.
pub const DUPLICATE: &str = "duplicate";
/// The counters, of a stage or of a source, that tell of data which never reached the card.
/// A source that is `absent` from an event is no gap, unless that leaves the event `incomplete`.
const GAPS: [&str; 5] =
    ["missing", "missing_parts", "missing_slots", "missing_bytes", "incomplete"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// Its name and options, as they were given.
    pub spec: String,
    pub channels: Vec<u16>,
    pub received: u64,
    pub emitted: u64,
    /// Records that are waiting inside the stage.
    pub held: u64,
    pub dropped: Counts,
    /// The stage's other counters, which are not losses of the card.
    pub counters: Counts,
    /// Counters for each sender or board.
    pub sources: BTreeMap<String, Counts>,
    /// From a stage that orders several sources: its `hold`, and one that would have sufficed.
    pub hold: Option<Hold>,
    /// The length of the longest record that it can emit, if its options set one.
    pub record_bytes: Option<usize>,
    /// What its records are.
    #[serde(flatten)]
    pub format: Format,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub given_ns: u64,
    /// Twice the longest `lag_ns` of the stage's sources.
    pub needed_ns: u64,
}

/// What a stage has to tell the operator about one source. The card logs each one once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub source: String,
    /// With `source`, it identifies the warning, while the figures in the texts may grow.
    pub kind: String,
    /// What the source did, as a sentence without its subject.
    pub message: String,
    pub help: String,
}

impl Stage {
    /// What it has dropped, other than duplicates.
    pub fn lost(&self) -> u64 {
        total(&self.dropped) - count(&self.dropped, DUPLICATE)
    }

    /// Each kind of gap, with how many the stage or its sources have seen.
    pub fn gaps(&self) -> [(&'static str, u64); GAPS.len()] {
        GAPS.map(|name| {
            let of_sources = self.sources.values().map(|counts| count(counts, name));
            // A stage may count a gap in both places.
            (name, count(&self.counters, name).max(of_sources.fold(0, u64::saturating_add)))
        })
    }

    /// At most `limit` sources, by name. If there are more, those in the most trouble are chosen.
    pub fn worst_sources(&self, limit: usize) -> Vec<(&String, &Counts)> {
        let mut sources: Vec<_> = self.sources.iter().collect();
        sources.sort_by_cached_key(|(_, counts)| Reverse(trouble(counts)));
        sources.truncate(limit);
        sources.sort_by_key(|&(name, _)| name);
        sources
    }
}

/// Ranks a source: by what it has lost, then by its silence, and then by its lag.
pub fn trouble(source: &Counts) -> [u64; 3] {
    let lost = ["missing", "absent", "displaced"].map(|name| count(source, name));
    [lost.into_iter().fold(0, u64::saturating_add), count(source, SILENCE), count(source, LAG)]
}
