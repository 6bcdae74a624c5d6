//! Gathers the ledger of a running card.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use clop::binding::lock;
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{Channel, Ledger};

use super::chain::join_copies;
use super::silence::Silences;
use super::upstream::Upstream;
use super::warnings::WarningLog;
use crate::error::Result;
use crate::poll::DataPath;

/// The pause between two readings, so that clients which ask in a loop leave a poll thread alone.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// How often the card looks for warnings, silent sources and losses.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct LedgerReader {
    data_path: Arc<DataPath>,
    /// Each channel's entry, without its counts.
    channels: Vec<Channel>,
    /// The channels of `stages`.
    unchained: ChannelSet,
    state: Mutex<State>,
    next_check: Mutex<Instant>,
}

struct State {
    upstream: Option<Upstream>,
    warnings: WarningLog,
    silences: Silences,
    next_reading: Instant,
}

impl LedgerReader {
    pub fn new(
        data_path: Arc<DataPath>,
        channels: Vec<Channel>,
        unchained: ChannelSet,
        upstream: Option<Upstream>,
    ) -> Self {
        let (now, warnings, silences) =
            (Instant::now(), WarningLog::default(), Silences::default());
        let state = Mutex::new(State { upstream, warnings, silences, next_reading: now });
        Self { data_path, channels, unchained, state, next_check: Mutex::new(now) }
    }

    /// Reads the ledger, and logs the stages' new warnings.
    pub fn read(&self) -> Result<Ledger> {
        let mut state = lock(&self.state);
        thread::sleep(state.next_reading.saturating_duration_since(Instant::now()));
        let upstream = state.upstream.as_mut().map(Upstream::since_start).unwrap_or_default();
        let (version, channels) = (env!("CARGO_PKG_VERSION").into(), self.channels.clone());
        let blank = Ledger { version, channels, upstream, ..Ledger::default() };
        let mut ledger = self.data_path.report(blank)?;
        state.next_reading = Instant::now() + SHORTEST_PAUSE;
        join_copies(&mut ledger.stages, self.unchained);
        state.warnings.log_new(&ledger.stages);
        // A replay's ledger must not depend on the host's clock.
        if ledger.is_live() {
            state.silences.measure(&mut ledger.stages, Instant::now());
        }
        Ok(ledger)
    }

    /// [`Self::read`], if it is time for a check. Call it often.
    pub fn read_if_due(&self) -> Option<Ledger> {
        let mut next = Some(lock(&self.next_check)).filter(|next| **next <= Instant::now())?;
        *next = Instant::now() + CHECK_INTERVAL;
        // An error means that a poll thread has died, which `Card::stop` reports.
        self.read().ok()
    }
}
