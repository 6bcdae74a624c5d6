//! The results, as JSON, tables and plots. The suites fill them in; nothing here knows a suite.

mod headline;
mod host;
mod markdown;
mod plots;
mod results;
mod rows;
mod summary;
mod table;
mod trigger;

pub use self::host::Host;
pub use self::results::Report;
pub use self::rows::*;
pub use self::trigger::{BARE_LOOP, ChainRow, RingsRow};
