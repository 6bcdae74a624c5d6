//! The C library. `include/clop.h` is generated from this source, comments included.
#![allow(non_camel_case_types, reason = "these are the names in clop.h")]

mod config;
mod event;
mod exports;
mod format;
mod frame;
mod handle;
mod held;
mod look_back;
mod merged;
mod ring;
mod slice;
mod transmit;
