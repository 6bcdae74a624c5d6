//! A piece: what one datagram has for one slice, in the form in which the core holds it.
//!
//! ```text
//! | Header | each hit's time, counted from the slice's start | the hits' bytes |
//! ```

use std::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::sort::Sorter;
use crate::error::{Error, Result};
use crate::field::{Expression, Field};
use crate::stage::Options;
use crate::stage::order::Wrap;

/// A datagram that has more than this for a slice makes several pieces.
const BODY: usize = 4 << 10;
pub const LONGEST: usize = size_of::<Header>() + BODY;
const LARGEST_HIT: usize = 1 << 10;

/// The options `size`, `slice`, `overlap` and `wrap`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub size: usize,
    pub slice: u64,
    pub overlap: u64,
    /// The time at which the times return to zero. The slice before that may be shorter.
    pub range: Option<u64>,
    /// The slices in that range.
    slices: u64,
}

impl Shape {
    pub fn read(options: &mut Options) -> Result<Self> {
        let size = options.within("size", 1..=LARGEST_HIT)?;
        let size = size.ok_or_else(|| Error::missing("size", "N, the bytes in a hit"))?;
        let slice = options.within("slice", 1..=Sorter::LONGEST_SLICE)?;
        let slice = slice
            .ok_or_else(|| Error::missing("slice", "N, a slice's length in the unit of `time`"))?;
        let overlap = options.within("overlap", 0..=slice)?.unwrap_or(0);
        let range = match (options.constant("wrap")?, options.expression("time")?) {
            (None, Some(Expression::Field(time))) if time.bits < 64 && !options.has("base") => {
                Some(1 << time.bits)
            }
            (range, _) => range,
        };
        if let Some(range) =
            range.filter(|range| !(4 * i128::from(slice)..=1 << 63).contains(range))
        {
            let error = Error::new(format!(
                "cannot cut a time that wraps at {range} into slices of {slice}"
            ));
            return Err(error.help(
                "it needs 4 slices, and at most 2^63 values: check `slice`, `base` and `wrap`",
            ));
        }
        let range = range.map(|range| range as u64);
        Ok(Self { size, slice, overlap, range, slices: range.unwrap_or(0).div_ceil(slice) })
    }

    /// That of the slices' numbers.
    pub fn wrap(self) -> Wrap {
        self.range.map_or(Wrap::NONE, |_| Wrap::new(self.slices.into()))
    }

    /// The number of the slice that has this time. Both count on beyond a wrap.
    #[inline]
    pub fn number_at(self, time: i128) -> i128 {
        let (laps, time) = self.range.map_or((0, time), |range| divide(time, range));
        laps * i128::from(self.slices) + time.div_euclid(self.slice.into())
    }

    #[inline]
    pub fn start_of(self, number: i128) -> i128 {
        let (laps, number) = self.range.map_or((0, number), |_| divide(number, self.slices));
        laps * i128::from(self.range.unwrap_or(0)) + number * i128::from(self.slice)
    }

    pub fn hits_per_piece(self) -> usize {
        BODY / (self.size + size_of::<u64>())
    }
}

/// The quotient, rounded down, and the remainder.
#[inline]
fn divide(number: i128, by: u64) -> (i128, i128) {
    let quotient = number.div_euclid(by.into());
    (quotient, number - quotient * i128::from(by))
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

/// The bytes in a piece of these hits.
pub fn length(marks: &[Mark], size: usize) -> usize {
    size_of::<Header>() + marks.len() * (size + 8)
}

#[inline]
pub fn write(piece: &mut [u8], header: Header, marks: &[Mark], shape: Shape, datagram: &[u8]) {
    let (first, body) = piece.split_at_mut(size_of::<Header>());
    first.copy_from_slice(header.as_bytes());
    let (times, mut hits) = body.split_at_mut(8 * marks.len());
    let start = shape.start_of(header.number) as u64;
    for (time, mark) in times.as_chunks_mut().0.iter_mut().zip(marks) {
        *time = mark.time.wrapping_sub(start).to_ne_bytes();
    }
    for row in marks.chunk_by(|one, next| next.at == one.at + shape.size) {
        let own;
        (own, hits) = hits.split_at_mut(row.len() * shape.size);
        own.copy_from_slice(&datagram[row[0].at..][..own.len()]);
    }
}
