//! Reading the slices of `hits`.

use clop::Slice;
use clop_ffi::{Failure, Result, SizeTagged};

/// Something that sends hits.
#[repr(C)]
pub struct clop_hit_source {
    /// The value of the stage's `stream`, or zero.
    stream: u64,
    /// 1 if the slice went out without waiting for it, and has none of its hits, else 0.
    is_absent: u32,
    /// Its channel, or CLOP_NO_CHANNEL.
    channel: u16,
    /// As in clop_row. Zero, as is the address, if it has never spoken.
    port: u16,
    address: [u8; 16],
}

/// A record from the `hits` stage: all sources' hits in one slice of time, in order. Its pointers
/// lead into the record.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_slice {
    struct_size: usize,
    /// The record, which starts with the hits' own bytes, back to back.
    data: *const u8,
    /// The bytes in the whole record.
    length: usize,
    /// The bytes in a hit.
    size: usize,
    /// The number of hits, with the overlap.
    hits: usize,
    /// So many of them, the last, belong to the next slice.
    overlap: usize,
    /// Each hit's time.
    times: *const u64,
    /// Each hit's place in `sources`.
    source_numbers: *const u16,
    /// All the stage's sources.
    sources: *const clop_hit_source,
    source_count: usize,
    /// The slice's first time.
    start: u64,
    /// The first time of the next slice, and so of the overlap.
    end: u64,
    /// The first time beyond the overlap.
    overlap_end: u64,
    /// Where the times return to zero, or 0 if they never do.
    wrap: u64,
    /// How many times the stage had found that the times restart, before this slice.
    run: u32,
    /// How many records of the same slice came before this one.
    part: u32,
    /// 1 if the next record goes on with this slice, else 0.
    has_more: u32,
    /// 1 if it has no place in the order, as when its hits' times are wild, else 0.
    is_stray: u32,
}

impl SizeTagged for clop_slice {}

impl clop_slice {
    pub(crate) fn new(slice: Slice<'_>) -> Result<Self> {
        let (record, [times, numbers]) = (slice.record(), slice.column_offsets());
        if !record.as_ptr().cast::<u64>().is_aligned() {
            return Err(Failure::argument(
                "the slice is not at a multiple of 8: register with that `align`, in aligned memory",
            ));
        }
        Ok(Self {
            struct_size: size_of::<Self>(),
            data: record.as_ptr(),
            length: record.len(),
            size: slice.size(),
            hits: slice.len(),
            overlap: slice.overlap(),
            times: record[times..].as_ptr().cast(),
            source_numbers: record[numbers..].as_ptr().cast(),
            sources: record[(numbers + 2 * slice.len()).next_multiple_of(8)..].as_ptr().cast(),
            source_count: slice.sources().len(),
            start: slice.span().start,
            end: slice.span().end,
            overlap_end: slice.overlap_span().end,
            wrap: slice.wrap().unwrap_or(0),
            run: slice.run(),
            part: slice.part(),
            has_more: slice.has_more().into(),
            is_stray: slice.is_stray().into(),
        })
    }
}

pub(crate) fn parse(record: &[u8]) -> Result<clop_slice> {
    clop_slice::new(Slice::parse(record).ok_or_else(|| {
        Failure::argument("the record is not a slice, or is cut off: check `--stage`")
    })?)
}
