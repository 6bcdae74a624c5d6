//! Reading M2EGP events.

use std::ffi::{c_int, c_void};

use clop_ffi::pointer::{self, SizeTagged};
use clop_ffi::status::{CLOP_OK, Failure, guard};
use na62::{Time, m2egp};

/// An M2EGP event, as the `na62-rich` stage emits it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_na62_event {
    struct_size: usize,
    /// Its bytes, padding included. Where events lie back to back, the next starts this far on.
    length: usize,
    coarse: u32,
    fine: u8,
    /// How many of `hits` there are.
    hit_count: u8,
    hits_by_board: [u8; 4],
    /// The tubes' ids, 512 x board + channel, by rising board.
    hits: [u16; 255],
}

// SAFETY: numbers after the tag, which fill 536 bytes without a gap.
unsafe impl SizeTagged for clop_na62_event {}
const _: () = assert!(size_of::<clop_na62_event>() == 2 * size_of::<usize>() + 520);

/// Reads the event that `record` starts with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_read_event(
    record: *const c_void,
    length: usize,
    event: *mut clop_na62_event,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (record, fill) = unsafe {
            (pointer::bytes(record, length, "record")?, pointer::tagged_output(event, "event")?)
        };
        let event = m2egp::Event::parse(record).map_err(|cause| {
            Failure::argument(format!("no M2EGP event: {cause}\nhelp: use `--stage na62-rich`"))
        })?;
        let (Time { coarse, fine }, mut hits) = (event.time(), [0; m2egp::MAX_HITS]);
        hits.iter_mut().zip(event.hits()).for_each(|(place, id)| *place = id);
        fill(clop_na62_event {
            struct_size: size_of::<clop_na62_event>(),
            length: event.bytes().len(),
            coarse,
            fine,
            hit_count: event.hits().len() as u8,
            hits_by_board: event.hits_by_board(),
            hits,
        });
        Ok(CLOP_OK)
    })
}

/// Where a hit's tube is, in mm, on the simulator's map. That is not the real detector's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_tube_position(id: u16, x: *mut f32, y: *mut f32) -> c_int {
    guard(|| {
        let position = na62::sim::tube_position(id)
            .ok_or_else(|| Failure::argument(format!("the map has no tube {id}: skip this hit")))?;
        // SAFETY: the crate's rule.
        unsafe {
            pointer::output(x, "x")?.write(position[0]);
            pointer::output(y, "y")?.write(position[1]);
        }
        Ok(CLOP_OK)
    })
}
