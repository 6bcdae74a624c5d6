//! The C library. `include/clop.h` is generated from this source, comments included.
//!
//! One rule of safety covers every function: a pointer that is neither a handle nor null points
//! at what its type and comment say, for the length of the call. `SAFETY` comments call this "the
//! crate's rule".
#![allow(unsafe_code, reason = "every function is called from C")]
#![allow(non_camel_case_types, reason = "these are the names in clop.h")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

mod config;
mod device;
mod event;
mod format;
mod frame;
mod handle;
mod held;
mod look_back;
mod merged;
mod ring;
mod slice;
mod strerror;
mod transmit;

use clop_ffi::{pointer, status};
