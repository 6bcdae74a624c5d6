//! What the C libraries share: result codes, and the checks of a caller's pointers.
//!
//! Each library links a copy of its own, and so keeps its own latest error.

mod pointer;
pub mod status;

pub use pointer::{Out, Place, SizeTagged, TaggedIn, TaggedOut, Text, array, write_each};
pub use status::{Failure, Result, guard};

/// Applies a builder's method, unless the caller has left the field at zero, for the default.
pub fn unless_zero<C, T: Default + PartialEq>(config: C, field: T, set: fn(C, T) -> C) -> C {
    if field == T::default() { config } else { set(config, field) }
}
