//! The trailers that end the records of `assemble`. Users read these bytes too, so they never change.
//!
//! A frame that was placed by `slot`, and one that was placed by `at`:
//!
//! ```text
//! | array: slots x size | zeros, to a multiple of 8 | mask: a bit a slot, in u64s | Trailer       |
//! | the frame's bytes   | zeros, to a multiple of 8 | a Hole for each, in order   | OffsetTrailer |
//! ```
//!
//! Slot `n` came if bit `n % 8` of the mask's byte `n / 8` is set.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The last two bytes of a frame of slots.
pub const MAGIC: [u8; 2] = *b"AS";
/// The last two bytes of a frame that was placed by offset.
pub const OFFSET_MAGIC: [u8; 2] = *b"AO";

/// The last 24 bytes of a frame of slots.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Trailer {
    /// The low 64 bits of the frame's key.
    pub key: U64,
    /// The number of slots.
    pub slots: U32,
    /// The bytes in a slot.
    pub size: U32,
    /// The slots that did not come, and are zero.
    pub missing: U32,
    /// The bytes after the mask: 24. Later fields would go before `key`, and raise it.
    pub length: U16,
    /// [`MAGIC`].
    pub magic: [u8; 2],
}

/// The last 24 bytes of a frame that was placed by offset.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct OffsetTrailer {
    /// The low 64 bits of the frame's key.
    pub key: U64,
    /// The frame's length.
    pub bytes: U32,
    /// The number of [`Hole`]s.
    pub holes: U32,
    /// The bytes that did not come, and are zero.
    pub missing: U32,
    /// The bytes after the holes: 24. Later fields would go before `key`, and raise it.
    pub length: U16,
    /// [`OFFSET_MAGIC`].
    pub magic: [u8; 2],
}

/// A stretch of a frame that did not come.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Hole {
    /// Its first byte.
    pub start: U32,
    /// The byte after its last.
    pub end: U32,
}

/// Where the mask or the holes start, after an array of `array` bytes.
pub const fn mask_offset(array: u64) -> u64 {
    array.next_multiple_of(8)
}

/// The bytes in the mask of `slots` slots.
pub const fn mask_length(slots: u32) -> u64 {
    (slots as u64).div_ceil(64) * 8
}
