//! What every control thread shares: the poll threads, the limits, and the ledger.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use clop_abi::control::Reply;
use nanet_engine::channels::ChannelSet;

use super::quota::{Quota, Share};
use super::refusal::{MAX_RINGS, Refusal};
use super::ring_ids::{RingId, RingIds};
use super::shortage::ShortageLog;
use super::welcome::welcome;
use crate::error::Result;
use crate::monitor::LedgerReader;
use crate::poll::{DataPath, PollHandle};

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

    fn channel_count(&self) -> u16 {
        self.data_path.threads().iter().flat_map(|thread| thread.channels().iter()).count() as u16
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
    pub(super) fn locate(&self, wanted: &[u16]) -> Result<(ChannelSet, &PollHandle), Refusal> {
        let (count, threads) = (self.channel_count(), self.data_path.threads());
        if let Some(&channel) = wanted.iter().find(|&&channel| channel >= count) {
            return Err(Refusal::NoSuchChannel { channel, count });
        }
        let channels: ChannelSet =
            (0..count).filter(|n| wanted.is_empty() || wanted.contains(n)).collect();
        let thread = threads.iter().find(|thread| channels.is_within(thread.channels()));
        let threads = threads.iter().map(PollHandle::channels).collect();
        Ok((channels, thread.ok_or(Refusal::SeveralThreads { channels, threads })?))
    }

    /// An id for a new ring of `needed` bytes, and its shares of the limits.
    pub(super) fn admit(&self, needed: usize) -> Result<(RingId<'_>, [Share; 2]), Refusal> {
        let ring = self.rings.take(1).ok_or(Refusal::Rings)?;
        let (used, limit) = (self.memory.used(), self.memory.limit());
        let memory = self.memory.take(needed).ok_or(Refusal::Memory { needed, used, limit })?;
        Ok((self.ids.take(), [ring, memory]))
    }
}
