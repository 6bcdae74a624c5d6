//! When a recording moves on to its next file, and how much of it is kept.

use nanet_capture::Rotation;
use nanet_engine::units::nanoseconds;

use super::Config;
use crate::error::{Error, Result};

/// Into how many parts `record_keep` is divided, unless `record_size` says.
const PARTS_KEPT: u64 = 10;
/// It holds a block that ends with the largest datagram.
const SMALLEST_PART: u64 = 128 << 10;

impl Config {
    /// `None` if the recording is one plain file.
    pub fn rotation(&self) -> Result<Option<Rotation>> {
        let (size, keep) = (self.record_size.map(|n| n as u64), self.record_keep.map(|n| n as u64));
        let period = self.record_time.map(nanoseconds);
        if [size, period, keep] == [None; 3] {
            return Ok(None);
        }
        let share = keep.map(|keep| (keep / PARTS_KEPT).max(SMALLEST_PART));
        let size = size.or(share).unwrap_or(u64::MAX);
        if self.record.is_none() {
            Err(Error::new("there is no recording to rotate").help("add --record FILE"))
        } else if size < SMALLEST_PART || period == Some(0) {
            Err(Error::new("the parts of the recording would be too small")
                .help("give --record-size 128k or more, such as 100M, and --record-time above 0"))
        } else if keep.is_some_and(|keep| keep / 2 < size) {
            // Otherwise all that was recorded would go at once, to make room for the next part.
            Err(Error::new("what is kept of the recording must hold two of its parts")
                .help("give --record-keep 256k or more, and twice --record-size"))
        } else {
            Ok(Some(Rotation { size, period, keep }))
        }
    }
}
