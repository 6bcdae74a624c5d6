//! The C library for tests. `include/clop_testing.h` is generated from this source.
#![allow(non_camel_case_types, reason = "these are the names in clop_testing.h")]

mod card;
mod config;
mod exports;
mod input;
mod output;
