//! The pinned poll threads, and the way for other threads to reach them.
//!
//! Nothing here logs, since a write to a full pipe would stop the data path.

mod arbiter;
mod data_path;
mod handle;
mod live;
mod replay;
mod script;
mod sleeper;
mod thread;
mod transmit;
mod wait_set;

pub use self::data_path::DataPath;
pub use self::handle::{PollHandle, check_cpu};
pub use self::live::Live;
#[cfg(feature = "cli")]
pub use self::replay::TAKER_WAIT;
pub use self::replay::{Obstacle, Replay};
pub use self::script::{Script, Step};
pub use self::thread::{PollThread, Source};
pub use self::transmit::{SendQueue, Transmit};
