//! The results, as JSON, tables and plots. The suites fill them in; nothing here knows a suite.

mod headline;
mod host;
mod markdown;
mod plots;
mod results;
mod table;

pub use self::host::Host;
pub use self::results::*;
