//! Counters: in an array on the data path, and by name in the ledger.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use super::loss::Loss;

/// Counts by name.
pub type Counts = BTreeMap<String, u64>;

/// Adds to a named count.
pub fn add(counts: &mut Counts, name: &str, count: u64) {
    *counts.entry(name.into()).or_default() += count;
}

/// A named count, which is zero if it is not there.
pub fn count(counts: &Counts, name: &str) -> u64 {
    counts.get(name).copied().unwrap_or(0)
}

pub(super) fn total(counts: &Counts) -> u64 {
    counts.values().sum()
}

const MOST_REASONS: usize = 16;

/// One counter for each reason of `L`.
#[derive(Clone, Copy, Debug)]
pub struct Tally<L: Loss>([u64; MOST_REASONS], PhantomData<L>);

impl<L: Loss> Default for Tally<L> {
    fn default() -> Self {
        const { assert!(L::VARIANTS.len() <= MOST_REASONS) };
        Self([0; _], PhantomData)
    }
}

impl<L: Loss> Tally<L> {
    #[inline]
    pub fn add(&mut self, loss: L, count: u64) {
        let index = L::VARIANTS.iter().position(|&own| own == loss);
        self.0[index.expect("every reason is a variant")] += count;
    }

    /// Adds all of `other`'s counts.
    pub fn absorb(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Adds every reason to `counts`, zeros too, so that programs find each name.
    pub fn report(&self, counts: &mut Counts) {
        for (&loss, &count) in L::VARIANTS.iter().zip(&self.0) {
            add(counts, loss.into(), count);
        }
    }
}
