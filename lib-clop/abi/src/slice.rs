//! What ends a record of `hits`. Users read these bytes too, so fields are only added.
//!
//! ```text
//! | hits x size | zeros, to 8 | a u64 time for each | a u16 source for each | zeros, to 8 |
//! | an Entry for each source number | Trailer |
//! ```

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The last two bytes of a slice.
pub const MAGIC: [u8; 2] = *b"HS";

/// One of the stage's sources.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    /// The value of the stage's `stream`, or zero.
    pub stream: U64,
    /// 1 if the slice went out without waiting for it, and has none of its hits.
    pub is_absent: U32,
    /// The channel that it is on.
    pub channel: U16,
    /// The sender's port.
    pub port: U16,
    /// The sender's IPv6 address, or its IPv4 address as `::ffff:a.b.c.d`.
    pub address: [u8; 16],
}

/// The last 64 bytes of a slice.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Trailer {
    /// The slice's first time.
    pub start: U64,
    /// The first time of the next slice, and so of the overlap.
    pub end: U64,
    /// The first time beyond the overlap.
    pub overlap_end: U64,
    /// Where the times return to zero, or 0 if they never do.
    pub wrap: U64,
    /// The number of hits, with the overlap.
    pub hits: U32,
    /// So many of them, the last, are overlap.
    pub overlap: U32,
    /// The bytes in a hit.
    pub size: U32,
    /// How many records of this slice came before this one.
    pub part: U32,
    /// How many restarts came before it.
    pub run: U32,
    /// How many records went out in order before it. A gap tells lost slices from empty ones.
    pub serial: U32,
    /// The number of [`Entry`]s.
    pub sources: U16,
    /// 1 if the next record goes on with this slice.
    pub has_more: u8,
    /// 1 if it has no place in the order.
    pub is_stray: u8,
    /// The bytes after the entries: 64. Later fields would go before `start`, and raise it.
    pub length: U16,
    /// [`MAGIC`].
    pub magic: [u8; 2],
}

/// Where the times, the sources and the entries start, in a record of so many hits of this size.
pub const fn offsets(hits: usize, size: usize) -> [usize; 3] {
    let times = (hits * size).next_multiple_of(8);
    [times, times + 8 * hits, (times + 10 * hits).next_multiple_of(8)]
}
