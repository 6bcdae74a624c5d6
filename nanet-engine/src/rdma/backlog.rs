//! Records that a replay could not deliver yet, for want of a free buffer or of an application.
//!
//! The replay's clock stands still until they are gone, and the stages that hold records back keep
//! them meanwhile. So a backlog is never much more than what one datagram brings about.

use std::collections::VecDeque;
use std::ops::Range;

use crate::record::{Meta, Pieces};

#[derive(Debug, Default)]
pub struct Backlog {
    records: VecDeque<(Meta, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Backlog {
    pub fn records(&self) -> u64 {
        self.records.len() as u64
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    #[cold]
    pub fn push(&mut self, meta: &Meta, data: Pieces<'_>) {
        let start = self.bytes.len();
        data.append_to(&mut self.bytes);
        self.records.push_back((*meta, start..self.bytes.len()));
    }

    pub fn first(&self) -> Option<&Meta> {
        self.records.front().map(|(meta, _)| meta)
    }

    /// Offers the records in order, until `place` refuses one.
    pub fn drain(&mut self, mut place: impl FnMut(&Meta, &[u8]) -> bool) {
        while let Some((meta, range)) = self.records.front() {
            if !place(meta, &self.bytes[range.clone()]) {
                return;
            }
            self.records.pop_front();
        }
        self.bytes.clear();
    }
}
