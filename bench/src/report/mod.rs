//! The results, as JSON, tables and plots. The suites fill them in; nothing here knows a suite.

mod arrays;
mod host;
mod plots;
mod results;
mod rows;
mod summary;
mod table;
mod targets;
mod trigger;
mod workers;

pub use self::arrays::{ArrayRound, ArrayRow};
pub use self::host::Host;
pub use self::results::Report;
pub use self::rows::{CapacityRow, EngineRow, Latency, LongRun, Round, Samples, Throughput};
pub use self::trigger::{BARE_LOOP, ChainRow, PLAIN_SAMPLES, RingsRow};
pub use self::workers::WorkersRow;
