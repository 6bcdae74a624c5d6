//! The functions of clop.h.
//!
//! Those that are `unsafe` have one rule: a raw pointer that is not null points at as much as the
//! header says, for the length of the call.
#![allow(unsafe_code, reason = "every function is called from C")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::{Arc, Mutex};

use clop::binding::SharedRing;
use clop::{AnyBuffer, Detail, Device, Gpu};
use clop_ffi::{Failure, Out, Result, TaggedIn, TaggedOut, Text, array, guard, status, write_each};
use libc::{sockaddr, socklen_t};

use crate::config::{clop_config, duration};
use crate::event::{clop_detail, clop_event};
use crate::format::clop_format;
use crate::frame::{self, clop_frame, clop_hole};
use crate::handle::{DEVICES, clop_device, unknown};
use crate::held::{self, clop_buffer};
use crate::look_back::{self, LOOK_BACKS, clop_answer, clop_look_back};
use crate::merged::{self, clop_merged, clop_source};
use crate::ring::{self, RINGS, clop_ring, clop_totals};
use crate::slice::{self, clop_slice};
use crate::transmit::{
    self, TRANSMITTERS, clop_receipt, clop_transmit_config, clop_transmit_totals, clop_transmitter,
};

/// Opens the device at `path`. Null is $NANET_DEVICE, else this user's card, else root's.
#[unsafe(no_mangle)]
pub extern "C" fn clop_open(path: Text, device: Out<*mut clop_device>) -> c_int {
    guard(|| {
        let place = device.check("device")?;
        let opened = path.path().map_or_else(Device::open_default, Device::open)?;
        Ok(place.write(DEVICES.insert(Arc::new(opened))))
    })
}

/// Gives the handle up. What was made from it keeps working, until given up in turn.
#[unsafe(no_mangle)]
pub extern "C" fn clop_close(device: *mut clop_device) -> c_int {
    guard(|| DEVICES.remove(device).map(drop))
}

/// Returns how many channels the card has. They are numbered from 0.
#[unsafe(no_mangle)]
pub extern "C" fn clop_channels(device: *mut clop_device) -> c_int {
    guard(|| Ok(c_int::from(DEVICES.get(device)?.channels())))
}

/// Tells a replaying card that this application has registered all its CLOPs.
/// The first wait, or clop_fd, does the same.
#[unsafe(no_mangle)]
pub extern "C" fn clop_start(device: *mut clop_device) -> c_int {
    guard(|| Ok(DEVICES.get(device)?.start()?))
}

/// The card's ledger, as `nanet-emu stats --json` prints it. Valid until this thread asks again.
#[unsafe(no_mangle)]
pub extern "C" fn clop_stats_json(device: *mut clop_device, json: Out<*const c_char>) -> c_int {
    guard(|| {
        Ok(json.check("json")?.write(status::keep_ledger(&DEVICES.get(device)?.stats_json()?)))
    })
}

/// The clock of a live card: CLOCK_MONOTONIC.
#[unsafe(no_mangle)]
pub extern "C" fn clop_now() -> u64 {
    clop::now()
}

/// Fills `detail` for a held buffer's record, counted from 0. The CLOP needs CLOP_DETAILS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_get_detail(
    event: TaggedIn<clop_event>,
    record: usize,
    detail: TaggedOut<clop_detail>,
) -> c_int {
    guard(|| {
        let (event, place) = (event.read("event")?, detail.check("detail")?);
        if event.details.is_null() {
            return Err(Failure::argument("the buffer has no details: register with CLOP_DETAILS"));
        }
        // SAFETY: the rule above, by which the event is still as a wait filled it.
        let table = unsafe { array::<Detail>(event.details.cast(), event.records, "")? };
        table.get(record).map(|&found| place.write(found)).ok_or_else(|| {
            Failure::argument(format!("there is no record {record}: stay below `event->records`"))
        })
    })
}

/// Gives a buffer back to the card. Several may be held, and released in any order, but the card
/// fills them in order: one held buffer blocks the ring once the card comes round to it.
#[unsafe(no_mangle)]
pub extern "C" fn clop_release(buffer: *mut clop_buffer) -> c_int {
    let stale = || unknown(buffer, "a wait gave, and clop_release has not had");
    guard(|| held::take(buffer, |_| true).map(drop).ok_or_else(stale))
}

/// Releases a buffer on a GPU, but leaves its device memory alone until `stream`, a cudaStream_t or
/// CUstream, has done all the work that it has now. It waits for none of that, unless the ring and
/// its other buffers are gone. `rows` ends at once. After CLOP_ERROR_GPU the handle is gone too,
/// nothing more is copied, and the ring ends with the same error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_release_after(
    buffer: *mut clop_buffer,
    stream: *mut c_void,
) -> c_int {
    guard(|| match held::take(buffer, |any| matches!(any, AnyBuffer::Gpu(_))) {
        // SAFETY: the rule above.
        Some(AnyBuffer::Gpu(taken)) => unsafe {
            taken.release_after(stream).map_err(Failure::from)
        },
        _ => Err(unknown(buffer, "a wait on a GPU's ring gave, and that is not yet released")),
    })
}

/// Asks the card what a channel's records are.
#[unsafe(no_mangle)]
pub extern "C" fn clop_get_format(
    device: *mut clop_device,
    channel: u16,
    format: TaggedOut<clop_format>,
) -> c_int {
    guard(|| Ok(format.check("format")?.write(DEVICES.get(device)?.format(&[channel])?)))
}

/// Reads a frame that is in host memory. Nothing is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_frame(
    record: *const c_void,
    length: usize,
    frame: TaggedOut<clop_frame>,
) -> c_int {
    // SAFETY: the rule above.
    let record = unsafe { array(record.cast(), length, "record") };
    guard(|| Ok(frame.check("frame")?.write(frame::parse(record?)?)))
}

/// Reads the holes of a frame of either kind. `holes` gets them in rising order, as far as its
/// `capacity` goes; `count` counts them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_holes(
    record: *const c_void,
    length: usize,
    holes: *mut clop_hole,
    capacity: usize,
    count: Out<usize>,
) -> c_int {
    // SAFETY: the rule above.
    guard(|| unsafe {
        let (record, place) = (array(record.cast(), length, "record")?, count.check("count")?);
        let frame = frame::parse(record)?;
        write_each(holes, capacity, frame.holes(), "holes")?;
        Ok(place.write(frame.holes().count()))
    })
}

/// Makes a look-back for a ring of one CLOP, with four buffers or more. It keeps a quarter of them.
#[unsafe(no_mangle)]
pub extern "C" fn clop_open_look_back(
    ring: *mut clop_ring,
    look_back: Out<*mut clop_look_back>,
) -> c_int {
    guard(|| {
        Ok(look_back.check("look_back")?.write(look_back::open(RINGS.get(ring)?.look_back()?)))
    })
}

/// Gives the handle up, and releases its buffers.
#[unsafe(no_mangle)]
pub extern "C" fn clop_close_look_back(look_back: *mut clop_look_back) -> c_int {
    guard(|| LOOK_BACKS.remove(look_back).map(drop))
}

/// Gives it the ring's next buffer, in place of clop_release. Give it every one. The buffer's
/// bytes and slices stay valid until the next push, or the end.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_push(
    look_back: *mut clop_look_back,
    buffer: *mut clop_buffer,
) -> c_int {
    let is_on_host = |any: &AnyBuffer| matches!(any, AnyBuffer::Host(_));
    LOOK_BACKS.with(look_back, |own| match held::take(buffer, is_on_host) {
        Some(AnyBuffer::Host(taken)) => Ok(own.look_back.push(taken)?),
        _ => Err(unknown(buffer, "a wait gave in host memory, and that is not yet released")),
    })
}

/// Reads that buffer's next slice: CLOP_OK, or CLOP_PENDING after its last. Requests are then in the
/// time of this slice's run, and those that it completes are answered.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_next_slice(
    look_back: *mut clop_look_back,
    slice: TaggedOut<clop_slice>,
) -> c_int {
    LOOK_BACKS.with(look_back, |own| {
        let place = slice.check("slice")?;
        let found = own.look_back.next_slice()?.map(clop_slice::new).transpose()?;
        Ok(found.map(|found| place.write(found)))
    })
}

/// Asks for the hits from `start` on, for `length`. Each request gets one answer, with its `tag`,
/// as soon as the whole window has come. `start` may have wrapped below zero.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_request(
    look_back: *mut clop_look_back,
    start: u64,
    length: u64,
    tag: u64,
) -> c_int {
    LOOK_BACKS.with(look_back, |own| {
        own.look_back.request(start, length, tag);
        Ok(())
    })
}

/// Takes the next answer: CLOP_OK, or CLOP_PENDING if none is ready.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_next_answer(
    look_back: *mut clop_look_back,
    answer: TaggedOut<clop_answer>,
) -> c_int {
    look_back::lend(look_back, answer, |own| own.answers().next())
}

/// Gives what it has of a window now. The answer's tag is 0.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_get(
    look_back: *mut clop_look_back,
    start: u64,
    length: u64,
    answer: TaggedOut<clop_answer>,
) -> c_int {
    look_back::lend(look_back, answer, |own| Some(own.get(start, length)))
}

/// Says that the stream has ended. It answers all that waits, and releases its buffers.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_end(look_back: *mut clop_look_back) -> c_int {
    LOOK_BACKS.with(look_back, |own| {
        own.look_back.end();
        Ok(())
    })
}

/// Reads a merged record. `sources` gets those with a fragment and then the absent ones, each by
/// rising number, as far as its `capacity` goes; `merged` counts them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_merged(
    record: *const c_void,
    length: usize,
    merged: TaggedOut<clop_merged>,
    sources: *mut clop_source,
    capacity: usize,
) -> c_int {
    // SAFETY: the rule above.
    guard(|| unsafe {
        let (record, place) = (array(record.cast(), length, "record")?, merged.check("merged")?);
        let merged = merged::parse(record)?;
        write_each(sources, capacity, merged::sources(merged), "sources")?;
        Ok(place.write(merged))
    })
}

/// Registers a CLOP. Where registrations overlap, the earliest gets the record.
///
/// If its channels are on several poll threads, each thread gets a CLOP like `config`, and the ring
/// serves them all. A wait takes the buffer that closed first. `event.clop` says whose it is, and
/// each CLOP numbers its own buffers. With `memory`, the channels must be on one thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register(
    device: *mut clop_device,
    config: TaggedIn<clop_config>,
    ring: Out<*mut clop_ring>,
) -> c_int {
    // SAFETY: the rule above.
    guard(|| unsafe { register(device, config, None, ring) })
}

/// Registers a CLOP in the memory of a GPU, numbered as for cudaSetDevice. A library thread copies
/// each closed buffer over by DMA, before a wait hands it out. With `memory` of the application's
/// own, this first waits for all work that is queued on the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register_gpu(
    device: *mut clop_device,
    config: TaggedIn<clop_config>,
    gpu: c_uint,
    ring: Out<*mut clop_ring>,
) -> c_int {
    // SAFETY: the rule above.
    guard(|| unsafe { register(device, config, Some(gpu), ring) })
}

/// Another name for clop_register.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register_all(
    device: *mut clop_device,
    config: TaggedIn<clop_config>,
    ring: Out<*mut clop_ring>,
) -> c_int {
    // SAFETY: the rule above.
    unsafe { clop_register(device, config, ring) }
}

/// Another name for clop_register_gpu.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register_all_gpu(
    device: *mut clop_device,
    config: TaggedIn<clop_config>,
    gpu: c_uint,
    ring: Out<*mut clop_ring>,
) -> c_int {
    // SAFETY: the rule above.
    unsafe { clop_register_gpu(device, config, gpu, ring) }
}

unsafe fn register(
    device: *mut clop_device,
    config: TaggedIn<clop_config>,
    gpu: Option<c_uint>,
    ring: Out<*mut clop_ring>,
) -> Result<c_int> {
    let (device, place, asked) =
        (DEVICES.get(device)?, ring.check("ring")?, config.read("config")?);
    // SAFETY: the rule above, and for own memory the comment on that field.
    let ring: SharedRing = unsafe {
        let config = asked.translate(array(asked.channels, asked.channel_count, "channels")?)?;
        let pieces = || array::<*mut u8>(asked.memory.cast(), asked.buffers, "memory");
        let memory = (!asked.memory.is_null()).then(pieces).transpose()?;
        match (gpu.map(Gpu::open).transpose()?, memory) {
            (None, None) => device.register(config)?.into(),
            (None, Some(memory)) => device.register_raw(config, memory)?.into(),
            (Some(gpu), None) => device.register_gpu(config, &gpu)?.into(),
            (Some(gpu), Some(memory)) => {
                let addresses: Vec<_> = memory.iter().map(|start| start.addr() as u64).collect();
                device.register_gpu_raw(config, &gpu, &addresses, ())?.into()
            }
        }
    };
    Ok(place.write(ring::open(ring)))
}

/// Leaves without loss. The card stops matching records to this ring, closes its buffer and ends
/// its stream: wait on until CLOP_END. The next registration takes over at the next record. Any
/// thread may call it, though no signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn clop_finish(ring: *mut clop_ring) -> c_int {
    guard(|| Ok(RINGS.get(ring)?.finish()?))
}

/// Deregisters a CLOP. Another thread's wait on it ends with CLOP_ERROR_HANDLE. When this returns,
/// nothing more is written to the application's own memory. Held buffers still need releasing.
#[unsafe(no_mangle)]
pub extern "C" fn clop_deregister(ring: *mut clop_ring) -> c_int {
    guard(|| RINGS.remove(ring).map(|ring| ring.close()))
}

/// Waits for the next buffer, for at most `timeout_ns`: 0 only looks, and CLOP_FOREVER never gives
/// up. Signals do not end it. Returns CLOP_OK and fills `event`, or CLOP_PENDING, or CLOP_END.
#[unsafe(no_mangle)]
pub extern "C" fn clop_wait(
    ring: *mut clop_ring,
    timeout_ns: u64,
    event: TaggedOut<clop_event>,
) -> c_int {
    guard(|| ring::wait(&[ring], duration(timeout_ns), event.check("event")?))
}

/// Like clop_wait, for `count` rings. The buffer that closed first comes first, and the answer is
/// CLOP_END once every stream has ended. If a ring has failed, `event->position` says which, and
/// the wait can go on without it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_wait_any(
    rings: *const *mut clop_ring,
    count: usize,
    timeout_ns: u64,
    event: TaggedOut<clop_event>,
) -> c_int {
    // SAFETY: the rule above.
    let rings = unsafe { array(rings, count, "rings") };
    guard(|| ring::wait(rings?, duration(timeout_ns), event.check("event")?))
}

/// Returns a descriptor that becomes readable when there is news. Then call clop_wait with a
/// timeout of 0 until it answers CLOP_PENDING, which arms the descriptor again. Neither read from
/// it nor close it, and take it out of the event loop before clop_deregister.
#[unsafe(no_mangle)]
pub extern "C" fn clop_fd(ring: *mut clop_ring) -> c_int {
    guard(|| RINGS.get(ring)?.descriptor().ok_or_else(|| RINGS.unknown(ring)))
}

/// The totals so far. Under traffic, each is read at a slightly different moment.
#[unsafe(no_mangle)]
pub extern "C" fn clop_get_totals(ring: *mut clop_ring, totals: TaggedOut<clop_totals>) -> c_int {
    guard(|| Ok(totals.check("totals")?.write(RINGS.get(ring)?.totals())))
}

/// Reads a slice that is in host memory. Nothing is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_slice(
    record: *const c_void,
    length: usize,
    slice: TaggedOut<clop_slice>,
) -> c_int {
    // SAFETY: the rule above.
    let record = unsafe { array(record.cast(), length, "record") };
    guard(|| Ok(slice.check("slice")?.write(slice::parse(record?)?)))
}

/// What a result means, in a few words. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn clop_strerror(result: c_int) -> *const c_char {
    status::describe(result)
}

/// The cause and remedy of this thread's latest error, valid until its next. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_last_error() -> *const c_char {
    status::last_error()
}

/// Opens a send queue. It goes on working after the stream has ended.
#[unsafe(no_mangle)]
pub extern "C" fn clop_open_transmitter(
    device: *mut clop_device,
    config: TaggedIn<clop_transmit_config>,
    transmitter: Out<*mut clop_transmitter>,
) -> c_int {
    guard(|| {
        let (device, place) = (DEVICES.get(device)?, transmitter.check("transmitter")?);
        let opened = device.transmitter(config.read("config")?.translate()?)?;
        Ok(place.write(TRANSMITTERS.insert(Arc::new(Mutex::new(opened)))))
    })
}

/// Gives the handle up, after waiting up to a second for what is still queued.
#[unsafe(no_mangle)]
pub extern "C" fn clop_close_transmitter(transmitter: *mut clop_transmitter) -> c_int {
    guard(|| TRANSMITTERS.remove(transmitter).map(drop))
}

/// Queues one datagram for the IPv4 or IPv6 address `to`. Only a replay waits for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_send(
    transmitter: *mut clop_transmitter,
    payload: *const c_void,
    length: usize,
    to: *const sockaddr,
    to_length: socklen_t,
) -> c_int {
    // SAFETY: the rule above.
    TRANSMITTERS.with(transmitter, |own| unsafe {
        let to = transmit::socket_address(array(to.cast(), to_length as usize, "to")?)?;
        Ok(own.send(to, array(payload.cast(), length, "payload")?)?)
    })
}

/// Waits until the card has sent or dropped all that is queued: CLOP_OK, or CLOP_PENDING.
#[unsafe(no_mangle)]
pub extern "C" fn clop_flush(transmitter: *mut clop_transmitter, timeout_ns: u64) -> c_int {
    guard(|| transmit::flush(&*TRANSMITTERS.get(transmitter)?, duration(timeout_ns)))
}

/// The totals so far.
#[unsafe(no_mangle)]
pub extern "C" fn clop_get_transmit_totals(
    transmitter: *mut clop_transmitter,
    totals: TaggedOut<clop_transmit_totals>,
) -> c_int {
    TRANSMITTERS.with(transmitter, |own| Ok(totals.check("totals")?.write(own.totals())))
}

/// Fills `receipt` for a datagram. They are numbered from 0, in the order in which they were queued.
/// Returns CLOP_PENDING while it waits, and again once `slots` later ones have been queued.
#[unsafe(no_mangle)]
pub extern "C" fn clop_get_receipt(
    transmitter: *mut clop_transmitter,
    number: u64,
    receipt: TaggedOut<clop_receipt>,
) -> c_int {
    TRANSMITTERS.with(transmitter, |own| {
        let place = receipt.check("receipt")?;
        Ok(own.receipt(number).map(|found| place.write(found)))
    })
}
