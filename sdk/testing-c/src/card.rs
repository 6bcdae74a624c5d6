//! A card's life, its clock and its counters.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::time::Duration;

use clop_ffi::pointer;
use clop_ffi::status::{
    self, CLOP_ERROR_HANDLE, CLOP_ERROR_REFUSED, CLOP_ERROR_SYSTEM, CLOP_OK, Failure, Result, guard,
};
use clop_testing::{Card, Datagram, Emitted};

use crate::config::clop_card_config;

/// A card in this process.
pub struct clop_card {
    pub(crate) card: Card,
    path: CString,
    /// Taken from the card, and not yet by the caller.
    pub(crate) transmitted: Mutex<VecDeque<Datagram>>,
    pub(crate) records: Mutex<VecDeque<Emitted>>,
}

thread_local! {
    static LEDGER: RefCell<CString> = RefCell::default();
}

/// The cause and remedy of this thread's latest error in this library. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_last_error() -> *const c_char {
    status::last_error()
}

/// Starts a card, whose clock is at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_start(
    config: *const clop_card_config,
    card: *mut *mut clop_card,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (config, place) = unsafe {
            (pointer::read_tagged(config, "config")?.describe()?, pointer::output(card, "card")?)
        };
        let card = Card::start(config).map_err(failure)?;
        let path = CString::new(card.path().as_os_str().as_bytes()).unwrap_or_default();
        let (transmitted, records) = Default::default();
        place.write(Box::into_raw(Box::new(clop_card { card, path, transmitted, records })));
        Ok(CLOP_OK)
    })
}

/// Kills the card and frees it. Like `free`, it takes null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_close(card: Option<Box<clop_card>>) -> c_int {
    guard(|| {
        drop(card);
        Ok(CLOP_OK)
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
    with(card, |own| done(own.card.advance(Duration::from_nanos(nanoseconds))))
}

/// Reads its clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_now(card: Option<&clop_card>, nanoseconds: *mut u64) -> c_int {
    // SAFETY: the crate's rule.
    with(card, |own| unsafe {
        pointer::output(nanoseconds, "nanoseconds")?.write(own.card.now().map_err(failure)?);
        Ok(CLOP_OK)
    })
}

/// Flushes the stages and the buffers, and ends the stream. Applications can still transmit.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_end(card: Option<&clop_card>) -> c_int {
    with(card, |own| done(own.card.end()))
}

/// Fails a channel's link. Rings that read it get their last buffer, then CLOP_ERROR_LINK_FAILED.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_fail(card: Option<&clop_card>, channel: u16) -> c_int {
    with(card, |own| done(own.card.fail(channel)))
}

/// Has it die without ending the stream. Rings get the buffers that had closed, then
/// CLOP_ERROR_CARD_GONE. It must still be closed.
#[unsafe(no_mangle)]
pub extern "C" fn clop_card_kill(card: Option<&clop_card>) -> c_int {
    with(card, |own| {
        own.card.kill();
        Ok(CLOP_OK)
    })
}

/// Its ledger, as `nanet-emu stats --json` has it. Valid until this thread asks again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_ledger_json(
    card: Option<&clop_card>,
    json: *mut *const c_char,
) -> c_int {
    // SAFETY: the crate's rule.
    with(card, |own| unsafe {
        let json = pointer::output(json, "json")?;
        let text = own.card.ledger().map_err(failure)?.json().to_string();
        LEDGER.set(CString::new(text).unwrap_or_default());
        json.write(LEDGER.with_borrow(|text| text.as_ptr()));
        Ok(CLOP_OK)
    })
}

/// One count of its ledger, by its JSON pointer, such as "/records/dropped/no_buffer". A stage's
/// counter, such as "/stages/0/dropped/late", is there only once the stage has used it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_count(
    card: Option<&clop_card>,
    name: *const c_char,
    count: *mut u64,
) -> c_int {
    // SAFETY: the crate's rule.
    with(card, |own| unsafe {
        let name = pointer::text(name).unwrap_or_default().to_string_lossy();
        let ledger = own.card.ledger().map_err(failure)?;
        let found = ledger.json().pointer(&name).and_then(|value| value.as_u64());
        pointer::output(count, "count")?.write(found.ok_or_else(|| {
            let help = "clop_card_ledger_json shows those that it has";
            Failure::argument(format!("the ledger has no count `{name}`: {help}"))
        })?);
        Ok(CLOP_OK)
    })
}

/// Runs one call on a card.
pub(crate) fn with(
    card: Option<&clop_card>,
    call: impl FnOnce(&clop_card) -> Result<c_int>,
) -> c_int {
    let null = "the card is null: pass one that clop_card_start gave";
    guard(|| call(card.ok_or_else(|| Failure::new(CLOP_ERROR_HANDLE, null))?))
}

pub(crate) fn done(outcome: std::result::Result<(), clop_testing::Error>) -> Result<c_int> {
    outcome.map(|()| CLOP_OK).map_err(failure)
}

pub(crate) fn failure(error: clop_testing::Error) -> Failure {
    let code = if error.raw_os_error().is_some() { CLOP_ERROR_SYSTEM } else { CLOP_ERROR_REFUSED };
    Failure::new(code, error.to_string())
}
