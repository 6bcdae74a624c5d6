//! Reading merged records.

use std::ptr;

use clop::{Merged, Source};
use clop_ffi::{Failure, Result, SizeTagged};

use crate::event::address_and_port;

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

impl SizeTagged for clop_merged {}

impl From<Merged<'_>> for clop_merged {
    fn from(merged: Merged<'_>) -> Self {
        let (fragments, absent) = (merged.fragments().count(), merged.absent().count());
        Self { struct_size: size_of::<Self>(), key: merged.key(), fragments, absent }
    }
}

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

pub(crate) fn parse(record: &[u8]) -> Result<Merged<'_>> {
    Merged::parse(record).ok_or_else(|| {
        Failure::argument("the record is not a merged one, or is cut off: check `--stage`")
    })
}

/// Those with a fragment, and then the absent ones.
pub(crate) fn sources(merged: Merged<'_>) -> impl Iterator<Item = clop_source> {
    let present = merged.fragments().map(|each| clop_source::new(each.source, Some(each.data)));
    present.chain(merged.absent().map(|source| clop_source::new(source, None)))
}
