//! The last step of a start: giving privilege up, and starting the threads.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use nanet_capture::{Recorder, Standby};
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters;
use nanet_sys::privilege;

use super::running::Card;
use crate::control::{self, Device, SharedState};
use crate::error::{Context, Result};
use crate::link::Parts;
use crate::monitor::{LedgerReader, Upstream, Watcher, metrics};
use crate::poll::{DataPath, PollThread};
use crate::stage::budget;

/// A card with its links and its device open, and no thread yet. Traffic waits in the kernel.
pub struct ReadyCard {
    /// What the poll threads have not taken. It comes first, so that on a drop the XDP program
    /// is detached before its sockets close.
    pub(super) parts: Parts,
    pub(super) threads: Vec<PollThread>,
    pub(super) device: Device,
    pub(super) channels: Vec<counters::Channel>,
    pub(super) unchained: ChannelSet,
    pub(super) host: Option<(Upstream, Watcher)>,
    pub(super) recorder: Option<Recorder>,
    pub(super) metrics: Option<TcpListener>,
    pub(super) wait_clients: usize,
}

impl ReadyCard {
    pub fn device(&self) -> &Path {
        self.device.as_path()
    }

    pub fn channels(&self) -> &[counters::Channel] {
        &self.channels
    }

    /// The CPU and the channels of each poll thread.
    pub fn threads(&self) -> impl ExactSizeIterator<Item = (usize, ChannelSet)> {
        self.threads.iter().map(|thread| (thread.cpu, thread.engine.channels()))
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.local_addr().ok()
    }

    /// Drops this thread's capabilities. None of the card's threads starts with any.
    pub fn serve(self) -> Result<Card> {
        let standby = self.recorder.map(Recorder::spawn).transpose()?;
        let Parts { workers, monitors, diversions, .. } = self.parts;
        workers.into_iter().try_for_each(|worker| worker.spawn())?;
        privilege::drop_capabilities().cannot("drop capabilities")?;
        budget::map_for_stages();
        let data_path = Arc::new(DataPath::spawn(diversions, self.threads)?);

        let (upstream, watcher) = self.host.unzip();
        let ledger =
            LedgerReader::new(Arc::clone(&data_path), self.channels, self.unchained, upstream);
        let ledger = Arc::new(ledger);
        let watch = |watcher: Watcher| watcher.spawn(monitors, Arc::clone(&data_path));
        let watch = watcher.map(watch).transpose()?;
        let serve = |listener| metrics::serve(listener, Arc::clone(&ledger));
        let _metrics = self.metrics.map(serve).transpose()?;
        let shared = Arc::new(SharedState::new(data_path, ledger, self.wait_clients)?);
        let _control = control::serve(self.device, Arc::clone(&shared))?;

        // Nothing else can refuse the start now, so the files are the card's for good.
        let recording = standby.map(Standby::begin).transpose()?;
        shared.data_path.begin()?;
        Ok(Card { _control, _metrics, watch, shared, recording })
    }
}
