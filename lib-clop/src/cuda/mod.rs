//! The CUDA driver, loaded at run time. It is shared with `rich-trigger`, and is no public API.

#[macro_use]
mod bind;
mod context;
mod driver;

pub(crate) use context::{Allocation, PageLock};
pub use context::{Context, Current, OpenError};
pub use driver::*;
