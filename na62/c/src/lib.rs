//! The C library for NA62. `include/clop_na62.h` is generated from this source.
#![allow(non_camel_case_types, reason = "these are the names in clop_na62.h")]

mod event;
mod exports;
mod primitive;
mod simulator;

/// One tick of the experiment's clock, in nanoseconds.
pub const CLOP_NA62_TICK_NS: f64 = 24.951_059_536;
/// The RICH's source id.
pub const CLOP_NA62_RICH: u8 = 0x1C;

// The header needs the numbers written out.
const _: () = assert!(CLOP_NA62_TICK_NS == na62::TICK_NS && CLOP_NA62_RICH == na62::RICH);
