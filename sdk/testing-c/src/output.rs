//! Taking what applications have transmitted, and what stages have emitted.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CString, c_char};
use std::sync::{Mutex, PoisonError};

use clop_ffi::SizeTagged;
use clop_ffi::status::c_string;
use clop_testing::{Datagram, Emitted};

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

impl SizeTagged for clop_transmitted {}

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

impl SizeTagged for clop_emitted {}

thread_local! {
    /// The bytes and the address that this thread's latest result of each kind points at.
    static TRANSMITTED: RefCell<(Vec<u8>, CString)> = RefCell::default();
    static EMITTED: RefCell<(Vec<u8>, CString)> = RefCell::default();
}

impl From<Datagram> for clop_transmitted {
    fn from(Datagram { payload, at, channel, destination, .. }: Datagram) -> Self {
        let (payload, length, destination) =
            TRANSMITTED.with_borrow_mut(|kept| keep(kept, payload, destination));
        let (struct_size, channel) = (size_of::<Self>(), channel.into());
        Self { struct_size, payload, length, at, channel, destination }
    }
}

impl From<Emitted> for clop_emitted {
    fn from(Emitted { data, at, meta, .. }: Emitted) -> Self {
        let (data, length, sender) = EMITTED.with_borrow_mut(|kept| keep(kept, data, meta.sender));
        Self {
            struct_size: size_of::<Self>(),
            data,
            length,
            at,
            sender,
            arrival: meta.arrival,
            missing_before: meta.missing_before,
            channel: meta.channel,
            starts_run: meta.starts_run.into(),
            is_stray: meta.is_stray.into(),
        }
    }
}

pub(crate) fn next<T>(waiting: &Mutex<VecDeque<T>>, new: Vec<T>) -> Option<T> {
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
    *kept = (bytes, c_string(&address.to_string()));
    (kept.0.as_ptr(), kept.0.len(), kept.1.as_ptr())
}
