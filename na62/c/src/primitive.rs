//! Writing and reading MTP packets.

use std::ffi::c_int;

use clop_ffi::{Failure, Result};
use na62::Time;
use na62::mtp::{Packet, Primitive, Writer};

/// What a detector concluded about one moment.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_na62_primitive {
    coarse: u32,
    fine: u8,
    /// The conclusion: at least 256.
    id: u16,
}

impl From<Primitive> for clop_na62_primitive {
    fn from(Primitive { id, time: Time { coarse, fine } }: Primitive) -> Self {
        Self { coarse, fine, id }
    }
}

/// A packet of at most `capacity` bytes, and how many of `primitives` are in it.
pub(crate) fn pack(
    primitives: &[clop_na62_primitive],
    source: u8,
    sub_id: u8,
    capacity: usize,
) -> Result<(Writer, c_int)> {
    let (mut writer, mut written) = (Writer::new(source, sub_id), 0);
    if !writer.has_room(capacity) {
        return Err(Failure::argument("`packet` has no room: give it 12 bytes or more"));
    }
    for &clop_na62_primitive { coarse, fine, id } in primitives {
        if !writer.has_room(capacity) {
            break;
        }
        writer.push(Primitive { id, time: Time { coarse, fine } }).map_err(|_| {
            Failure::argument(format!("a primitive's id cannot be {id}: give 256 or more"))
        })?;
        written += 1;
    }
    Ok((writer, written))
}

pub(crate) fn parse(packet: &[u8]) -> Result<Packet<'_>> {
    Packet::parse(packet).map_err(|cause| {
        Failure::argument(format!("no MTP packet: {cause}\nhelp: pass one whole UDP payload"))
    })
}
