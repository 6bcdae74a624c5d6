//! The functions of clop_testing.h.
//!
//! Those that are `unsafe` have one rule: a raw pointer that is not null points at as much as the
//! header says, for the length of the call.
#![allow(unsafe_code, reason = "every function is called from C")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use clop_ffi::{Failure, Out, TaggedIn, TaggedOut, Text, array, guard, status};

use crate::card::{clop_card, failure, with};
use crate::config::clop_card_config;
use crate::input::clop_datagram;
use crate::output::{clop_emitted, clop_transmitted, next};

/// The cause and remedy of this thread's latest error in this library. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_last_error() -> *const c_char {
    status::last_error()
}

/// Starts a card, whose clock is at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_start(
    config: TaggedIn<clop_card_config>,
    card: Out<*mut clop_card>,
) -> c_int {
    guard(|| {
        let (asked, place) = (config.read("config")?, card.check("card")?);
        // SAFETY: the rule above.
        let config = unsafe {
            let stages = array(asked.stages, asked.stage_count, "stages")?;
            asked.describe(stages, array(asked.faults, asked.fault_count, "faults")?)?
        };
        Ok(place.write(Box::into_raw(Box::new(clop_card::start(config)?))))
    })
}

/// Kills the card and frees it. Like `free`, it takes null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_close(card: Option<Box<clop_card>>) -> c_int {
    guard(|| {
        drop(card);
        Ok(())
    })
}

/// The path of its device, for clop_open or $NANET_DEVICE. Valid until clop_card_close.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_path(card: Option<&clop_card>) -> *const c_char {
    // A null path would have clop_open look for a real card.
    card.map_or(c"/dev/null/no-card".as_ptr(), |card| card.path.as_ptr())
}

/// Lets time pass. Each timeout, hold and delay on the way fires at its exact moment.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_advance(card: Option<&clop_card>, nanoseconds: u64) -> c_int {
    with(card, |own| own.card.advance(Duration::from_nanos(nanoseconds)).map_err(failure))
}

/// Reads its clock.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_now(card: Option<&clop_card>, nanoseconds: Out<u64>) -> c_int {
    with(card, |own| Ok(nanoseconds.check("nanoseconds")?.write(own.card.now().map_err(failure)?)))
}

/// Flushes the stages and the buffers, and ends the stream. Applications can still transmit.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_end(card: Option<&clop_card>) -> c_int {
    with(card, |own| own.card.end().map_err(failure))
}

/// Fails a channel's link. Rings that read it get their last buffer, then CLOP_ERROR_LINK_FAILED.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_fail(card: Option<&clop_card>, channel: u16) -> c_int {
    with(card, |own| own.card.fail(channel).map_err(failure))
}

/// Has it die without ending the stream. Rings get the buffers that had closed, then
/// CLOP_ERROR_CARD_GONE. It must still be closed.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_kill(card: Option<&clop_card>) -> c_int {
    with(card, |own| {
        own.card.kill();
        Ok(())
    })
}

/// Its ledger, as `nanet-emu stats --json` has it. Valid until this thread asks again.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_ledger_json(
    card: Option<&clop_card>,
    json: Out<*const c_char>,
) -> c_int {
    with(card, |own| {
        let (place, ledger) = (json.check("json")?, own.card.ledger().map_err(failure)?);
        Ok(place.write(status::keep_ledger(&ledger.json().to_string())))
    })
}

/// One count of its ledger, by its JSON pointer, such as "/records/dropped/no_buffer". A stage's
/// counter, such as "/stages/0/dropped/late", is there only once the stage has used it.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_count(card: Option<&clop_card>, name: Text, count: Out<u64>) -> c_int {
    with(card, |own| {
        Ok(count.check("count")?.write(own.count(&name.string().unwrap_or_default())?))
    })
}

/// Gives the card a payload, at once, on channel 0 and from the default sender.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_send(
    card: Option<&clop_card>,
    payload: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: the rule above.
    let payload = unsafe { array::<u8>(payload.cast(), length, "payload") };
    with(card, |own| own.card.send(payload?).map_err(failure))
}

/// Gives the card a datagram.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_send_datagram(
    card: Option<&clop_card>,
    datagram: TaggedIn<clop_datagram>,
) -> c_int {
    with(card, |own| {
        let given = datagram.read("datagram")?;
        // SAFETY: the rule above.
        let payload = unsafe { array(given.payload.cast(), given.length, "payload")? };
        own.card.send(given.translate(payload)?).map_err(failure)
    })
}

/// Plays a pcap or pcapng file on `channel`: the datagrams to `ports`, or without any, all. The
/// first arrives at once, and the others keep their intervals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_play(
    card: Option<&clop_card>,
    capture: Text,
    channel: u16,
    ports: *const u16,
    port_count: usize,
) -> c_int {
    let null = || Failure::argument("`capture` is null: pass a file's path");
    // SAFETY: the rule above.
    let ports = unsafe { array(ports, port_count, "ports") };
    with(card, |own| {
        own.card.play_capture(capture.path().ok_or_else(null)?, channel, ports?).map_err(failure)
    })
}

/// Takes the next datagram that an application has transmitted: CLOP_OK, or CLOP_PENDING if there
/// is none. Its pointers are valid until this thread takes another.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_take_transmitted(
    card: Option<&clop_card>,
    datagram: TaggedOut<clop_transmitted>,
) -> c_int {
    with(card, |own| {
        let place = datagram.check("datagram")?;
        Ok(next(&own.transmitted, own.card.transmitted()).map(|sent| place.write(sent)))
    })
}

/// Takes the next record of a card with CLOP_CARD_KEEP_RECORDS: CLOP_OK, or CLOP_PENDING if there
/// is none. Its pointers are valid until this thread takes another.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_take_record(
    card: Option<&clop_card>,
    record: TaggedOut<clop_emitted>,
) -> c_int {
    with(card, |own| {
        let place = record.check("record")?;
        Ok(next(&own.records, own.card.records().map_err(failure)?).map(|found| place.write(found)))
    })
}
