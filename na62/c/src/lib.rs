//! The C library for NA62. `include/clop_na62.h` is generated from this source.
//!
//! One rule of safety covers every function: a pointer that is not null points at what its type
//! and comment say, for the length of the call. `SAFETY` comments call this "the crate's rule".
#![allow(non_camel_case_types, reason = "these are the names in clop_na62.h")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]
#![allow(unsafe_code)]

mod event;
mod primitive;
mod simulator;

use std::ffi::c_char;

/// One tick of the experiment's clock, in nanoseconds.
pub const CLOP_NA62_TICK_NS: f64 = 24.951_059_536;
/// The RICH's source id.
pub const CLOP_NA62_RICH: u8 = 0x1C;

// The header needs the numbers written out.
const _: () = assert!(CLOP_NA62_TICK_NS == na62::TICK_NS && CLOP_NA62_RICH == na62::RICH);

/// The cause and remedy of this thread's latest error in this library. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn clop_na62_last_error() -> *const c_char {
    clop_ffi::status::last_error()
}
