//! Taking what applications have transmitted, and what stages have emitted.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use clop_ffi::pointer::{self, SizeTagged};
use clop_ffi::status::{CLOP_OK, CLOP_PENDING};
use clop_testing::{Datagram, Emitted};

use crate::card::{clop_card, failure, with};

/// A datagram that an application has transmitted.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_transmitted {
    struct_size: usize,
    payload: *const u8,
    length: usize,
    /// The card's clock when it left.
    at: u64,
    channel: usize,
    /// Such as "10.0.0.7:5000" or "[fd00::7]:5000".
    destination: *const c_char,
}

// SAFETY: numbers and pointers of one width, after the tag.
unsafe impl SizeTagged for clop_transmitted {}

/// A record that came out of the last stage.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_emitted {
    struct_size: usize,
    data: *const u8,
    length: usize,
    /// The card's clock when it came out.
    at: u64,
    /// Such as "10.0.0.7:5000". It and the fields after it are as in clop_row and clop_detail.
    sender: *const c_char,
    arrival: u64,
    missing_before: u32,
    channel: u16,
    starts_run: u8,
    is_stray: u8,
}

// SAFETY: numbers and pointers, widest first, after the tag.
unsafe impl SizeTagged for clop_emitted {}

thread_local! {
    /// The bytes and the address that this thread's latest result of each kind points at.
    static TRANSMITTED: RefCell<(Vec<u8>, CString)> = RefCell::default();
    static EMITTED: RefCell<(Vec<u8>, CString)> = RefCell::default();
}

/// Takes the next datagram that an application has transmitted: CLOP_OK, or CLOP_PENDING if there
/// is none. Its pointers are valid until this thread takes another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_take_transmitted(
    card: Option<&clop_card>,
    datagram: *mut clop_transmitted,
) -> c_int {
    with(card, |own| {
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(datagram, "datagram")? };
        let next = next(&own.transmitted, own.card.transmitted());
        let Some(Datagram { payload, at, channel, destination, .. }) = next else {
            return Ok(CLOP_PENDING);
        };
        let (payload, length, destination) =
            TRANSMITTED.with_borrow_mut(|kept| keep(kept, payload, destination));
        let (struct_size, channel) = (size_of::<clop_transmitted>(), channel.into());
        fill(clop_transmitted { struct_size, payload, length, at, channel, destination });
        Ok(CLOP_OK)
    })
}

/// Takes the next record of a card with CLOP_CARD_KEEP_RECORDS: CLOP_OK, or CLOP_PENDING if there
/// is none. Its pointers are valid until this thread takes another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_take_record(
    card: Option<&clop_card>,
    record: *mut clop_emitted,
) -> c_int {
    with(card, |own| {
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(record, "record")? };
        let next = next(&own.records, own.card.records().map_err(failure)?);
        let Some(Emitted { data, at, meta, .. }) = next else { return Ok(CLOP_PENDING) };
        let (data, length, sender) = EMITTED.with_borrow_mut(|kept| keep(kept, data, meta.sender));
        fill(clop_emitted {
            struct_size: size_of::<clop_emitted>(),
            data,
            length,
            at,
            sender,
            arrival: meta.arrival,
            missing_before: meta.missing_before,
            channel: meta.channel,
            starts_run: meta.starts_run.into(),
            is_stray: meta.is_stray.into(),
        });
        Ok(CLOP_OK)
    })
}

fn next<T>(waiting: &Mutex<VecDeque<T>>, new: Vec<T>) -> Option<T> {
    let mut waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
    waiting.extend(new);
    waiting.pop_front()
}

/// Stores `bytes` and `address`, and returns where they are.
fn keep(
    kept: &mut (Vec<u8>, CString),
    bytes: Vec<u8>,
    address: impl ToString,
) -> (*const u8, usize, *const c_char) {
    *kept = (bytes, CString::new(address.to_string()).unwrap_or_default());
    (kept.0.as_ptr(), kept.0.len(), kept.1.as_ptr())
}
