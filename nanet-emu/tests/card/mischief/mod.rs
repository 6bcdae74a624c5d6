//! What a wire and a host can do to a card, and good traffic that must come through it all.

mod census;
mod flood;
mod host;
mod traffic;
mod wire;

pub use self::census::Census;
pub use self::flood::{start_and_stop, under_flood};
pub use self::host::{Upset, await_path, detach_program};
pub use self::traffic::{Answers, Stream, payload};
pub use self::wire::{BadFrames, Fate, RawWire};
