//! Under replay, what is sent goes into a capture file.

use std::net::SocketAddr;
use std::{io, mem};

use nanet_capture::{CaptureWriter, with_ip_version_of};
use nanet_engine::counters::SendLoss;

use crate::error::{Context, Result};
use crate::link::egress::{Egress, Flushed, Unsent};

pub struct CaptureEgress {
    file: CaptureWriter,
    /// For each channel, where its first datagram was sent.
    sources: Vec<SocketAddr>,
    unflushed: u64,
    /// Those that were in a block which could not be written, since the last flush.
    lost: u64,
    /// Why the first block that was lost could not be written.
    failure: Option<io::Error>,
}

impl CaptureEgress {
    pub fn new(file: CaptureWriter, sources: Vec<SocketAddr>) -> Self {
        Self { file, sources, unflushed: 0, lost: 0, failure: None }
    }

    fn write_block(&mut self) {
        let count = mem::take(&mut self.unflushed);
        if let Err(cause) = self.file.flush() {
            self.lost += count;
            self.failure.get_or_insert(cause);
        }
    }
}

impl Egress for CaptureEgress {
    fn begin(&mut self) -> Result<()> {
        self.file.begin()
    }

    fn confirm(&mut self) -> Result<()> {
        let outcome = self.failure.take().map_or_else(|| self.file.finish(), Err);
        (outcome.cannot(format!("write {}", self.file.path().display())))
            .map_err(|error| error.help("make room, or give --transmit-capture another file"))
    }

    fn send(&mut self, now: u64, channel: u16, to: SocketAddr, data: &[u8]) -> Result<(), Unsent> {
        let source = with_ip_version_of(to, self.sources[usize::from(channel)]);
        if self.file.needs_flush(now) {
            self.write_block();
        }
        self.file.write(now, source, to, data).map_err(|_| SendLoss::LinkDropped)?;
        self.unflushed += 1;
        Ok(())
    }

    fn flush(&mut self) -> Flushed {
        self.write_block();
        Flushed { lost: mem::take(&mut self.lost), is_unfinished: false }
    }
}
