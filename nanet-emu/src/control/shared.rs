//! What every control thread shares: the poll threads, the limits, and the ledger.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use clop_abi::control::Reply;
use nanet_engine::channels::ChannelSet;
use nanet_engine::units::show_size;

use super::quota::{Quota, Share};
use super::ring_ids::{RingId, RingIds};
use super::shortage::ShortageLog;
use super::welcome::welcome;
use crate::error::{Error, Result};
use crate::monitor::LedgerReader;
use crate::poll::{DataPath, PollHandle};

const MAX_RINGS: usize = 1024;

pub struct SharedState {
    pub data_path: Arc<DataPath>,
    pub ledger: Arc<LedgerReader>,
    pub(super) welcome: Reply,
    pub(super) shortages: ShortageLog,
    rings: Quota,
    memory: Quota,
    ids: RingIds,
    /// How many more applications must start before a replay does, or a live card may stop.
    awaited: AtomicUsize,
    /// The connected applications that have started.
    started: Quota,
}

impl SharedState {
    pub fn new(
        data_path: Arc<DataPath>,
        ledger: Arc<LedgerReader>,
        wait_clients: usize,
    ) -> Result<Self> {
        let welcome = welcome(&ledger.read()?);
        if wait_clients == 0 {
            data_path.start()?;
        }
        Ok(Self {
            data_path,
            ledger,
            welcome,
            shortages: ShortageLog::default(),
            rings: Quota::new(MAX_RINGS),
            memory: Quota::new(nanet_sys::memory::most()),
            ids: RingIds::default(),
            awaited: AtomicUsize::new(wait_clients),
            started: Quota::new(usize::MAX),
        })
    }

    /// Notes that an application has started. It counts as present while it keeps the share.
    pub fn start(&self) -> Result<Option<Share>> {
        let present = self.started.take(1);
        if self.awaited.fetch_update(Relaxed, Relaxed, |awaited| awaited.checked_sub(1)) == Ok(1) {
            self.data_path.start()?;
        }
        Ok(present)
    }

    pub fn awaits_clients(&self) -> bool {
        self.awaited.load(Relaxed) > 0
    }

    pub fn has_started_clients(&self) -> bool {
        self.started.used() > 0
    }

    /// The channels that an application means, and the one thread that has them all.
    pub(super) fn locate(&self, wanted: &[u16]) -> Result<(ChannelSet, &PollHandle)> {
        let threads = self.data_path.threads();
        let count = threads.iter().flat_map(|thread| thread.channels().iter()).count() as u16;
        if let Some(&channel) = wanted.iter().find(|&&channel| channel >= count) {
            return Err(Error::new(format!("the card has no channel {channel}"))
                .help(format!("its channels are numbered from 0 to {}", count - 1)));
        }
        let channels: ChannelSet =
            (0..count).filter(|n| wanted.is_empty() || wanted.contains(n)).collect();
        if let Some(thread) = threads.iter().find(|thread| channels.is_within(thread.channels())) {
            return Ok((channels, thread));
        }
        let groups =
            Vec::from_iter(threads.iter().map(|own| own.channels().to_string())).join(" and ");
        let cause =
            format!("channels {channels} are on several poll threads, and a CLOP has one writer");
        Err(Error::new(cause)
            .help(format!("with memory of your own, register once for each of {groups}")))
    }

    /// An id for a new ring of `needed` bytes, and its shares of the limits.
    pub(super) fn admit(&self, needed: usize) -> Result<(RingId<'_>, [Share; 2])> {
        let ring = self.rings.take(1).ok_or_else(|| {
            Error::new(format!("the card has its limit of {MAX_RINGS} rings"))
                .help("deregister some")
        })?;
        let memory = self.memory.take(needed).ok_or_else(|| {
            let [needed, limit, used] =
                [needed, self.memory.limit, self.memory.used()].map(show_size);
            Error::new(format!(
                "the ring needs {needed}, and the card shares at most {limit}, half of this \
                 machine's memory, of which {used} are in use"
            ))
            .help("ask for fewer or smaller buffers, or fewer records in each")
        })?;
        Ok((self.ids.take(), [ring, memory]))
    }
}
