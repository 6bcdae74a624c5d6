//! What the card tells every application about itself.

use clop_abi::control::Reply;
use clop_abi::layout::MAX_BUFFER_SIZE;
use nanet_engine::counters::{Channel, Ledger, Stage};
use nanet_engine::router::DEFAULT_BUFFER;

/// Short records of a fixed length share a buffer of this size.
const LEAST_SIZE: usize = 64 << 10;

pub fn welcome(ledger: &Ledger) -> Reply {
    let size = |Channel { channel, .. }: &Channel| {
        fitting_size(ledger.stages.iter().filter(|stage| stage.channels.contains(channel)))
    };
    Reply::Welcome {
        channels: ledger.channels.len() as u16,
        threads: ledger.threads.iter().map(|thread| thread.channels.clone()).collect(),
        sizes: ledger.channels.iter().map(size).collect(),
        is_live: ledger.is_live(),
    }
}

/// A size of buffer for what comes out of these stages.
fn fitting_size<'a>(stages: impl Iterator<Item = &'a Stage>) -> usize {
    let after = |before: Option<usize>, stage: &Stage| match (stage.record_bytes, before) {
        (Some(bytes), _) => Some(bytes.max(LEAST_SIZE)),
        // A stage that follows a frame may pass it on whole, or pack it into a little more.
        (None, before) => before.map(|bytes| (bytes + bytes / 64).max(DEFAULT_BUFFER)),
    };
    stages.fold(None, after).unwrap_or(DEFAULT_BUFFER).min(MAX_BUFFER_SIZE)
}
