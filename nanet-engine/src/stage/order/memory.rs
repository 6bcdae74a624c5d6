//! The `memory` option, and the budget from which a stage takes more.
//!
//! A stage reserves addresses for the most that it may hold, so nothing moves or is allocated when
//! it grows. It claims pages well before it needs them, and the card maps them on another thread.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};
use crate::stage::{Budget, Options};
use crate::units::show_size;

const LEAST: usize = 64 << 10;
pub const MOST: usize = 4 << 30;
/// What a stage starts with by default.
const BYTES: usize = 32 << 20;
const PARTS: usize = 128 << 10;
/// A stage claims more when it has less than this to spare, or less than half.
const LEAD: usize = 32 << 20;

/// What a stage must be able to hold at once, and the bytes of its own buffers.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub bytes: usize,
    pub parts: usize,
    pub own: usize,
}

/// One stage's share of memory.
pub struct Memory {
    /// The bytes of records, and the number of them, that it starts with.
    pub bytes: usize,
    pub parts: usize,
    /// The most by which it may yet grow.
    pub growth: usize,
    budget: Arc<Budget>,
    /// What it has taken from the budget. `None` if `memory` was given, which is its own.
    taken: Option<usize>,
}

impl Memory {
    /// Reads `memory`. Each held record costs `per_part` beside its bytes.
    pub fn read(options: &mut Options, needs: Needs, per_part: usize) -> Result<Self> {
        let budget = Arc::clone(&options.budget);
        let Some(given) = options.size("memory")? else {
            let (bytes, parts) = (BYTES.max(4 * needs.bytes), PARTS.max(4 * needs.parts));
            let growth = budget.left.load(Relaxed).min(MOST.saturating_sub(bytes));
            return Ok(Self { bytes, parts, growth, budget, taken: Some(0) });
        };
        if !(LEAST..=MOST).contains(&given) {
            let error = Error::new(format!("cannot work in {} of memory", show_size(given)));
            return Err(error.help("give `memory` from 64k to 4GiB"));
        }
        let least = needs.own + needs.bytes + needs.parts * per_part;
        let Some(spare) = given.checked_sub(least + LEAST) else {
            let help = format!("give `memory` of {}k or more", (least + LEAST).div_ceil(1 << 10));
            let error = Error::new(format!("{} has no room for one record", show_size(given)));
            return Err(error.help(help + ", or leave it out"));
        };
        // The last quarter goes to whichever runs short first.
        let quarter = (spare + LEAST) / 4;
        let (bytes, parts) = (needs.bytes + 2 * quarter, needs.parts + quarter / per_part);
        Ok(Self { bytes, parts, growth: quarter, budget, taken: None })
    }

    /// Whether a store of this size, with so much `free`, should claim more.
    #[inline]
    pub fn is_short(&self, size: usize, free: usize) -> bool {
        free < LEAD.min(size / 2) && self.growth > 0
    }

    /// Claims more for a store of this size, in whole units. Returns how many it got.
    #[cold]
    pub fn claim(&mut self, size: usize, unit: usize) -> usize {
        let mut claimed = LEAD.min(size / 2).max(unit).min(self.growth) / unit * unit;
        if let Some(taken) = &mut self.taken {
            let take = |left: usize| left.checked_sub(claimed);
            if self.budget.left.fetch_update(Relaxed, Relaxed, take).is_err() {
                claimed = 0;
            }
            *taken += claimed;
        }
        // Stages give nothing back, so there is no use in asking again.
        self.growth = if claimed == 0 { 0 } else { self.growth - claimed };
        claimed / unit
    }

    /// Has the pages of these items mapped, which lie in the vector's spare capacity.
    pub fn populate<T>(&self, vector: &[T], items: Range<usize>) {
        let address = |item| vector.as_ptr().addr() + item * size_of::<T>();
        if !items.is_empty() {
            (self.budget.populate)(address(items.start)..address(items.end));
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.taken.unwrap_or(0), Relaxed);
    }
}

/// An empty vector that can take this many items without moving.
pub fn reserve<T>(items: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(items).map_err(|_| {
        Error::new(format!("cannot get {} of memory", show_size(items * size_of::<T>())))
            .help("give a lower `memory`, or raise `ulimit -v`")
    })?;
    Ok(vector)
}
