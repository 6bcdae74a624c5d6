//! What the card has allocated, by the allocator's own account. Resident memory also has freed
//! blocks, and pages that were allocated long ago and are touched only now.

use std::fs;

use tempfile::TempDir;

use crate::compile::compile;
use crate::harness::{Card, Place, eventually};

/// The least of this many readings has none of what the card's work needs for a moment.
const READINGS: usize = 3;

pub struct Heap(TempDir);

impl Heap {
    /// Starts a card, and watches its heap.
    pub fn of_new_card(place: Place, options: &str) -> (Card, Self) {
        let (built, _) = compile(include_str!("heap.c"));
        let [library, log] = ["stage.so", "log"].map(|name| built.path().join(name));
        fs::write(&log, "").unwrap();
        let command = |place: &Place, run: &str| {
            let mut card = place.emu(&format!("{run} {options}"));
            card.env("LD_PRELOAD", library).env("HEAP_LOG", log);
            // What a thread has freed into its own cache would count as allocated.
            card.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
            card
        };
        (place.card_by(command), Self(built))
    }

    /// The least KiB of the next few readings.
    pub fn settled(&self) -> usize {
        let seen = self.readings().len();
        eventually("the heap is read", || {
            self.readings().get(seen..seen + READINGS)?.iter().copied().min()
        })
    }

    /// The least KiB of the last `count` readings.
    pub fn least_of_last(&self, count: usize) -> usize {
        self.readings().into_iter().rev().take(count).min().unwrap_or(0)
    }

    fn readings(&self) -> Vec<usize> {
        let log = fs::read_to_string(self.0.path().join("log")).unwrap();
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.map(|bytes| bytes.parse::<usize>().unwrap() >> 10).collect()
    }
}
