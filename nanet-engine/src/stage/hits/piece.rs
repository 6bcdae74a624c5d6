//! A piece: what one datagram has for one slice, in the form in which the core holds it.
//!
//! ```text
//! | Header | each hit's time, counted from the slice's start | the hits' bytes |
//! ```

use std::mem::offset_of;

use arrayvec::ArrayVec;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::sort::Sorter;
use crate::error::{Error, Result};
use crate::field::{Expression, Field};
use crate::record::BATCH;
use crate::stage::{Meta, Options, Record};

/// A datagram that has more than this for a slice makes several pieces.
const BODY: usize = 4 << 10;
pub const LONGEST: usize = size_of::<Header>() + BODY;
/// Pieces go into the core when they have this many bytes, and are still in the cache.
const BATCH_BYTES: usize = 16 << 10;
const LARGEST_HIT: usize = 1 << 10;

/// The options `size`, `slice` and `overlap`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub size: usize,
    pub slice: u64,
    pub overlap: u64,
}

impl Shape {
    pub fn read(options: &mut Options) -> Result<Self> {
        let size = options.within("size", 1..=LARGEST_HIT)?;
        let size = size.ok_or_else(|| Error::missing("size", "N, the bytes in a hit"))?;
        let slice = options.within("slice", 1..=Sorter::LONGEST_SLICE)?;
        let slice = slice
            .ok_or_else(|| Error::missing("slice", "N, a slice's length in the unit of `time`"))?;
        Ok(Self { size, slice, overlap: options.within("overlap", 0..=slice)?.unwrap_or(0) })
    }

    pub fn hits_per_piece(self) -> usize {
        BODY / (self.size + size_of::<u64>())
    }
}

/// A hit's time, and where it is in its datagram.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub time: u64,
    pub at: usize,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct Header {
    /// The slice's number. The one before the first has the overlap's copies.
    pub number: i128,
    /// The value of `stream`.
    pub stream: [u8; 8],
    /// Only a copy of the datagram gives the same, so only that passes for a duplicate.
    pub digest: u64,
    /// How many of the hits are no overlap.
    pub own: u32,
    /// See [`crate::stage::order::Claim::is_aside`].
    pub is_aside: u32,
}

/// Makes the core read `stream` in a piece's header. Returns the expression that it had.
pub fn take_over_stream(stream: &mut Option<Expression>) -> Option<Expression> {
    let offset = offset_of!(Header, stream);
    let field =
        Field { offset, from_end: false, bytes: 8, is_big_endian: false, lowest_bit: 0, bits: 64 };
    stream.as_mut().map(|own| std::mem::replace(own, Expression::Field(field)))
}

/// A piece's header, times and hits.
#[inline]
pub fn read(piece: &[u8], size: usize) -> (&Header, &[[u8; 8]], &[u8]) {
    let (header, body) = Header::ref_from_prefix(piece).expect("a piece has its header");
    let (times, hits) = body.split_at(body.len() / (size + 8) * 8);
    (header, times.as_chunks().0, hits)
}

/// Pieces on their way into the core.
pub struct Pieces {
    bytes: Vec<u8>,
    /// Where each ends.
    ends: Vec<(usize, Meta)>,
}

impl Default for Pieces {
    fn default() -> Self {
        Self { bytes: Vec::with_capacity(BATCH_BYTES + LONGEST), ends: Vec::with_capacity(BATCH) }
    }
}

impl Pieces {
    pub fn is_full(&self) -> bool {
        self.ends.len() == BATCH || self.bytes.len() > BATCH_BYTES
    }

    #[inline]
    pub fn push(&mut self, header: Header, marks: &[Mark], shape: Shape, datagram: &Record<'_>) {
        let (bytes, start) = (&mut self.bytes, (header.number as u64).wrapping_mul(shape.slice));
        bytes.extend_from_slice(header.as_bytes());
        bytes.extend(marks.iter().flat_map(|mark| mark.time.wrapping_sub(start).to_ne_bytes()));
        for row in marks.chunk_by(|one, next| next.at == one.at + shape.size) {
            bytes.extend_from_slice(&datagram.data[row[0].at..][..row.len() * shape.size]);
        }
        self.ends.push((bytes.len(), datagram.meta));
    }

    pub fn drain(&mut self, take: impl FnOnce(&[Record<'_>])) {
        let mut start = 0;
        let records = self.ends.drain(..).map(|(end, meta)| {
            Record::new(&self.bytes[std::mem::replace(&mut start, end)..end], meta)
        });
        take(&ArrayVec::<_, BATCH>::from_iter(records));
        self.bytes.clear();
    }
}
