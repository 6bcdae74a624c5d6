use std::sync::atomic::Ordering;

use clop_abi::reader::Watch;

/// A CLOP's totals since it was registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Buffers closed.
    pub buffers: u64,
    /// Records in them.
    pub records: u64,
    /// Bytes in them.
    pub bytes: u64,
    /// Records lost, including any since the latest event.
    pub lost: u64,
}

/// Reads a CLOP's totals from any thread. It keeps the CLOP's memory mapped.
#[derive(Clone, Debug)]
pub struct Meter(pub(crate) Watch);

impl Meter {
    /// The totals so far. Under traffic, each is read at a slightly different moment.
    pub fn totals(&self) -> Totals {
        let totals = &self.0.header().totals;
        Totals {
            buffers: totals.buffers.load(Ordering::Relaxed),
            records: totals.records.load(Ordering::Relaxed),
            bytes: totals.bytes.load(Ordering::Relaxed),
            lost: totals.lost.load(Ordering::Relaxed),
        }
    }
}
