//! The C library for tests. `include/clop_testing.h` is generated from this source.
//!
//! One rule of safety covers every function: a pointer that is not null points at what its type
//! and comment say, for the length of the call. `SAFETY` comments call this "the crate's rule".
#![allow(unsafe_code, reason = "every function is called from C")]
#![allow(non_camel_case_types, reason = "these are the names in clop_testing.h")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

mod card;
mod config;
mod input;
mod output;
