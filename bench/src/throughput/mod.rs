//! The card and its peers as receivers on the wire: of a stream, and of a backlog.

pub mod capacity;
pub mod frames;
mod image;
mod peers;
mod receivers;
pub mod search;
pub mod streams;

pub use self::receivers::{Receive, receive};
