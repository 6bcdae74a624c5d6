//! What a stage tells the core about a record.

use std::ops::Range;

use super::Key;
use crate::stage::{Output, Record};

/// What a record says about its place in the order.
pub struct Claim {
    /// Its key, or its first, and how far its last is beyond that.
    pub key: i128,
    pub span: u32,
    /// The bytes to hold. With `has_more`, the next claim is read from their end.
    pub bytes: Range<usize>,
    pub has_more: bool,
    pub slot: u32,
    /// How much it adds towards a complete key.
    pub weight: u32,
    /// A value for the stage's own use.
    pub tag: u32,
    /// The source, if the header names it.
    pub board: Option<u16>,
    /// What the source's packet counter shows: that a later packet came first, and how far it is.
    pub is_overtaken: bool,
    pub progress: Progress,
    /// Whether it has no key, and only shows the source's progress.
    pub is_empty: bool,
    /// Whether its key says nothing of where its source is, so that a wild one does no harm.
    pub is_aside: bool,
    /// Whether the stage has [sent its payload ahead](super::Keyed::send_ahead).
    pub is_ahead: bool,
}

impl Claim {
    /// A lack of this or more is not known. Added to a weight, it says that the part makes it known.
    pub const UNKNOWN: u32 = 1 << 31;

    #[inline(always)]
    pub fn new(key: i128, bytes: Range<usize>) -> Self {
        Self {
            key,
            span: 0,
            bytes,
            has_more: false,
            slot: 0,
            weight: 1,
            tag: 0,
            board: None,
            is_overtaken: false,
            progress: Progress::Latest,
            is_empty: false,
            is_aside: false,
            is_ahead: false,
        }
    }
}

/// The key up to which all has come from a source that sends in order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Latest,
    /// A packet is outstanding, which was sent after this key, or before any.
    Until(Option<u32>),
}

impl Key {
    /// Claims a whole record by its key, or counts it as malformed.
    #[inline(always)]
    pub fn claim(&self, record: &Record<'_>, output: &mut Output<'_>) -> Option<Claim> {
        let key = self.of(record.data);
        if key.is_none() {
            output.discard("malformed", 1);
        }
        Some(Claim::new(key?, 0..record.data.len()))
    }
}
