//! The functions of clop_na62.h.
//!
//! Those that are `unsafe` have one rule: a raw pointer that is not null points at as much as the
//! header says, for the length of the call.
#![allow(unsafe_code, reason = "every function is called from C")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

use std::ffi::{c_char, c_int, c_void};

use clop_ffi::status::{self, CLOP_OK};
use clop_ffi::{Failure, Out, Result, TaggedIn, TaggedOut, array, guard, write_each};

use crate::event::{self, clop_na62_event};
use crate::primitive::{self, clop_na62_primitive};
use crate::simulator::{self, clop_na62_beam, clop_na62_packet, clop_na62_truth};

/// The cause and remedy of this thread's latest error in this library. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_na62_last_error() -> *const c_char {
    status::last_error()
}

/// Reads the event that `record` starts with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_read_event(
    record: *const c_void,
    length: usize,
    event: TaggedOut<clop_na62_event>,
) -> c_int {
    // SAFETY: the rule above.
    let record = unsafe { array(record.cast(), length, "record") };
    guard(|| Ok(event.check("event")?.write(event::parse(record?)?)))
}

/// Where a hit's tube is, in mm, on the simulator's map. That is not the real detector's.
#[unsafe(no_mangle)]
pub extern "C" fn clop_na62_tube_position(id: u16, x: Out<f32>, y: Out<f32>) -> c_int {
    guard(|| {
        let position = na62::sim::tube_position(id)
            .ok_or_else(|| Failure::argument(format!("the map has no tube {id}: skip this hit")))?;
        x.check("x")?.write(position[0]);
        Ok(y.check("y")?.write(position[1]))
    })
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
    length: Out<usize>,
) -> c_int {
    // SAFETY: the rule above.
    guard(|| unsafe {
        let (primitives, place) =
            (array(primitives, count, "primitives")?, length.check("length")?);
        let (writer, written) = primitive::pack(primitives, source, sub_id, capacity)?;
        write_each(packet.cast::<u8>(), capacity, writer.bytes().iter().copied(), "packet")?;
        place.write(writer.bytes().len());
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
    // SAFETY: the rule above.
    guard(|| unsafe {
        let packet = primitive::parse(array(packet.cast(), length, "packet")?)?;
        write_each(primitives, capacity, packet.primitives(), "primitives")?;
        Ok(packet.primitives().count() as c_int)
    })
}

/// Gives `beam`, whose `struct_size` must be set, the defaults: seed 1, 100,000 events a second, 1
/// or 2 rings of 13 hits, 2 stray hits, and MGP every 100 us in packets of up to 1,452 bytes.
#[unsafe(no_mangle)]
pub extern "C" fn clop_na62_default_beam(beam: TaggedOut<clop_na62_beam>) -> c_int {
    guard(|| Ok(beam.check("beam")?.write(clop_na62_beam::usual())))
}

/// Calls `each` with the beam's first `count` events. A beam always gives the same ones. What
/// `each` is given lasts until it returns. If it returns other than 0, so does this, at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_simulate_events(
    beam: TaggedIn<clop_na62_beam>,
    count: usize,
    each: Option<
        unsafe extern "C" fn(truth: *const clop_na62_truth, context: *mut c_void) -> c_int,
    >,
    context: *mut c_void,
) -> c_int {
    guard(|| {
        let (beam, each) = (beam.read("beam")?, present(each)?);
        // SAFETY: the rule above, and all that `truth` points at outlives the call.
        let call = |event| simulator::with_truth(event, |truth| unsafe { each(truth, context) });
        Ok(first_failure(beam.events(count).map(call)))
    })
}

/// The same with the four boards' packets for those events, in the order of sending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_na62_simulate_packets(
    beam: TaggedIn<clop_na62_beam>,
    count: usize,
    each: Option<
        unsafe extern "C" fn(packet: *const clop_na62_packet, context: *mut c_void) -> c_int,
    >,
    context: *mut c_void,
) -> c_int {
    guard(|| {
        let (beam, each) = (beam.read("beam")?, present(each)?);
        // SAFETY: the rule above, and `packet` outlives the call.
        let call = |packet| unsafe { each(&clop_na62_packet::of(&packet), context) };
        Ok(first_failure(beam.readout()?.packets(beam.events(count)).map(call)))
    })
}

fn present<F>(each: Option<F>) -> Result<F> {
    each.ok_or_else(|| Failure::argument("`each` is null: pass a function"))
}

fn first_failure(mut results: impl Iterator<Item = c_int>) -> c_int {
    results.find(|&result| result != CLOP_OK).unwrap_or(CLOP_OK)
}
