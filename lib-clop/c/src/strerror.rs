//! The words for a result.

use std::ffi::{c_char, c_int};

use crate::status;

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
