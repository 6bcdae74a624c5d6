//! Writes records into applications' memory, by their virtual addresses.

mod backlog;
mod clop;
mod copy;
mod fill;
mod latency;
mod page_table;
mod room;
mod site;
mod tlb;

pub(crate) use self::backlog::Backlog;
pub use self::clop::Clop;
pub(crate) use self::clop::{Account, ClopSnapshot};
pub use self::fill::Shortage;
pub use self::page_table::PageTable;
pub(crate) use self::site::Site;
pub use self::tlb::Tlb;
