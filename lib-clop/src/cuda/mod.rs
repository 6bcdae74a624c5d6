//! The CUDA driver, loaded at run time. It is shared with `rich-trigger`, and is no public API.
#![allow(unsafe_code, reason = "all of this calls the CUDA driver")]

#[macro_use]
mod bind;
mod context;
mod driver;

pub use context::{Context, Current, OpenError};
pub use driver::*;
