//! Network faults to inflict on a card, and verified traffic that must get through them.

mod bad_frames;
mod flood;
mod frame_count;
mod link_change;
mod traffic;

pub use self::bad_frames::{BadWire, RawWire};
pub use self::flood::{start_and_stop, under_flood};
pub use self::frame_count::FrameCount;
pub use self::link_change::{LinkChange, await_path, detach_program};
pub use self::traffic::{Answers, Stream, payload, ring_for_bursts, verify_next};
