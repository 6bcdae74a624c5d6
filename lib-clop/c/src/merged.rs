//! Reading merged records.

use std::ffi::{c_int, c_void};
use std::ptr;

use clop::{Merged, Source};

use crate::event::address_and_port;
use crate::pointer::{self, SizeTagged};
use crate::status::{CLOP_OK, Failure, guard};

/// A source's channel, when that is not known.
pub const CLOP_NO_CHANNEL: u16 = 0xffff;

/// A record from the `merge` or `na62-mep` stage: several sources' fragments of one event.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_merged {
    struct_size: usize,
    /// The earliest of the fragments' keys; from `na62-mep`, the event number.
    key: u64,
    /// How many sources gave a fragment.
    fragments: usize,
    /// How many gave nothing in time.
    absent: usize,
}

// SAFETY: numbers, after the tag.
unsafe impl SizeTagged for clop_merged {}

/// One source of a merged record.
#[repr(C)]
pub struct clop_source {
    /// Its fragment, inside the record. Null if it is absent.
    data: *const u8,
    length: usize,
    /// As in clop_row. Zero, as is the port, if it has never spoken.
    address: [u8; 16],
    port: u16,
    /// Its channel, or CLOP_NO_CHANNEL.
    channel: u16,
    /// From `merge`, its rank by channel and sender. From `na62-mep`, 256 x source id + sub-id.
    number: u32,
}

impl clop_source {
    fn new(source: Source, data: Option<&[u8]>) -> Self {
        let (address, port) = address_and_port(source.sender);
        Self {
            data: data.map_or(ptr::null(), <[u8]>::as_ptr),
            length: data.map_or(0, <[u8]>::len),
            address,
            port,
            channel: source.channel.unwrap_or(CLOP_NO_CHANNEL),
            number: source.number,
        }
    }
}

/// Reads a merged record. `sources` gets those with a fragment and then the absent ones, each by
/// rising number, as far as its `capacity` goes; `merged` counts them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_merged(
    record: *const c_void,
    length: usize,
    merged: *mut clop_merged,
    sources: *mut clop_source,
    capacity: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (record, fill) = unsafe {
            (pointer::bytes(record, length, "record")?, pointer::tagged_output(merged, "merged")?)
        };
        let merged = Merged::parse(record).ok_or_else(|| {
            Failure::argument("the record is not a merged one, or is cut off: check `--stage`")
        })?;
        let present = merged.fragments().map(|each| clop_source::new(each.source, Some(each.data)));
        let absent = merged.absent().map(|source| clop_source::new(source, None));
        // SAFETY: the crate's rule.
        unsafe { pointer::write_each(sources, capacity, present.chain(absent), "sources")? };
        fill(clop_merged {
            struct_size: size_of::<clop_merged>(),
            key: merged.key(),
            fragments: merged.fragments().count(),
            absent: merged.absent().count(),
        });
        Ok(CLOP_OK)
    })
}
