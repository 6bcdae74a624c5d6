//! A look-back's answer: a copy of the hits in a window, in the form of a slice.

use clop_abi::slice::{Entry, Trailer, offsets};
use zerocopy::IntoBytes;

use crate::slice::{Hit, Slice};

/// How much of its window an [`Answer`] has. If several hold, it is the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// All hits that the card has delivered for it, which may be none.
    Whole,
    /// A source was absent, or slices were lost on their way to the ring.
    Incomplete,
    /// Its end has not come. For a request that waited, the run or the stream ended first.
    NotYet,
    /// Its start is no longer held, or lies before the run's first slice.
    PartlyTooOld,
    /// All of it is too old.
    TooOld,
}

/// The hits in a window of time. It is a copy, so it keeps no buffer from the card.
#[derive(Clone, Debug)]
pub struct Answer {
    /// What the request gave.
    pub tag: u64,
    /// Whether it has all that was asked for.
    pub coverage: Coverage,
    /// Words, so that the columns are aligned.
    record: Vec<u64>,
}

impl Answer {
    /// `trailer` lacks only the counts of hits and sources.
    pub(super) fn new(
        tag: u64,
        coverage: Coverage,
        hits: &[Hit<'_>],
        sources: &[Entry],
        mut trailer: Trailer,
    ) -> Self {
        trailer.hits.set(hits.len() as u32);
        trailer.sources.set(sources.len() as u16);
        let size = trailer.size.get() as usize;
        let [times, numbers, entries] = offsets(hits.len(), size);
        let ending = entries + size_of_val(sources);
        let mut record = vec![0_u64; (ending + size_of::<Trailer>()) / 8];
        let bytes = record.as_mut_bytes();
        for (n, hit) in hits.iter().enumerate() {
            bytes[n * size..][..size].copy_from_slice(hit.data);
            bytes[times + 8 * n..][..8].copy_from_slice(&hit.time.to_le_bytes());
            bytes[numbers + 2 * n..][..2].copy_from_slice(&hit.source.to_le_bytes());
        }
        bytes[entries..ending].copy_from_slice(sources.as_bytes());
        bytes[ending..].copy_from_slice(trailer.as_bytes());
        Self { tag, coverage, record }
    }

    /// Its hits, in order. The span is the part of the window that was there. A source is absent if
    /// it was in any of the window's slices.
    pub fn slice(&self) -> Slice<'_> {
        Slice::parse(self.record.as_bytes()).expect("an answer is a slice")
    }
}
