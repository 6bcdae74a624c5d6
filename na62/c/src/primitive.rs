//! Writing and reading MTP packets.

use std::ffi::{c_int, c_void};

use clop_ffi::pointer;
use clop_ffi::status::{Failure, guard};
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

/// Writes one MTP packet with as many of `primitives` as fit in `capacity` bytes, and at most 255.
/// Returns how many that is, and sets `length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_write_mtp(
    primitives: *const clop_na62_primitive,
    count: usize,
    source: u8,
    sub_id: u8,
    packet: *mut c_void,
    capacity: usize,
    length: *mut usize,
) -> c_int {
    guard(|| {
        let mut writer = Writer::new(source, sub_id);
        // SAFETY: the crate's rule.
        let (primitives, length) = unsafe {
            (pointer::array(primitives, count, "primitives")?, pointer::output(length, "length")?)
        };
        if packet.is_null() || !writer.has_room(capacity) {
            return Err(Failure::argument("`packet` has no room: give it 12 bytes or more"));
        }
        let mut written = 0;
        for &clop_na62_primitive { coarse, fine, id } in primitives {
            if !writer.has_room(capacity) {
                break;
            }
            writer.push(Primitive { id, time: Time { coarse, fine } }).map_err(|_| {
                Failure::argument(format!("a primitive's id cannot be {id}: give 256 or more"))
            })?;
            written += 1;
        }
        let bytes = writer.bytes();
        // SAFETY: the crate's rule, and `has_room` has kept the packet within `capacity`.
        unsafe { packet.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        length.write(bytes.len());
        Ok(written)
    })
}

/// Reads an MTP packet into `primitives`, as far as its `capacity` goes. Returns how many the
/// packet has: at most 255.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_read_mtp(
    packet: *const c_void,
    length: usize,
    primitives: *mut clop_na62_primitive,
    capacity: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let packet = Packet::parse(unsafe { pointer::bytes(packet, length, "packet")? });
        let packet = packet.map_err(|cause| {
            Failure::argument(format!("no MTP packet: {cause}\nhelp: pass one whole UDP payload"))
        })?;
        let convert = |Primitive { id, time: Time { coarse, fine } }| clop_na62_primitive {
            coarse,
            fine,
            id,
        };
        // SAFETY: the crate's rule.
        unsafe {
            pointer::write_each(
                primitives,
                capacity,
                packet.primitives().map(convert),
                "primitives",
            )?
        };
        Ok(packet.primitives().count() as c_int)
    })
}
