//! Tells the operator how the card and its host are doing. None of this runs on a poll thread.

mod chain;
#[cfg(all(feature = "cli", feature = "xdp"))]
pub mod doctor;
mod ledger;
pub mod metrics;
mod silence;
#[cfg(feature = "cli")]
pub mod top;
mod upstream;
mod warnings;
mod watcher;

pub use self::ledger::LedgerReader;
pub use self::upstream::Upstream;
pub use self::watcher::{Watch, Watcher};
