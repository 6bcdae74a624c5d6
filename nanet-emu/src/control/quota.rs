//! Limits on what applications can take of the card.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// An amount of something, to be shared out.
#[derive(Clone, Debug)]
pub struct Quota {
    pub limit: usize,
    used: Arc<AtomicUsize>,
}

/// A part of a quota, which goes back when dropped.
#[derive(Debug)]
pub struct Share {
    amount: usize,
    used: Arc<AtomicUsize>,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn take(&self, amount: usize) -> Option<Share> {
        let within = |used: usize| used.checked_add(amount).filter(|&total| total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, within).ok()?;
        Some(Share { amount, used: Arc::clone(&self.used) })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}
