//! Gathers the ledger of a running card.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nanet_engine::counters::{Channel, Ledger};

use super::silence::Silences;
use super::upstream::Upstream;
use super::warnings::WarningLog;
use crate::error::Result;
use crate::poll::DataPath;

/// The next reading waits this many times as long as the last one held up a poll thread. With many
/// sources a reading takes milliseconds, and a client that asks in a loop would starve the links.
const PAUSE_FACTOR: u32 = 9;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The same for the readings that nobody has asked for. With thousands of sources
/// they become rare, so that they take 0.2% of a poll thread.
const CHECK_PAUSE_FACTOR: u32 = 500;
const SHORTEST_CHECK_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_CHECK_PAUSE: Duration = Duration::from_secs(15);

pub struct LedgerReader {
    data_path: Arc<DataPath>,
    /// Each channel's entry, without its counts.
    channels: Vec<Channel>,
    state: Mutex<State>,
    next_check: Mutex<Instant>,
}

struct State {
    upstream: Option<Upstream>,
    warnings: WarningLog,
    /// `None` under replay, whose ledger must not depend on the host's clock.
    silences: Option<Silences>,
    next_reading: Instant,
}

impl LedgerReader {
    pub fn new(
        data_path: Arc<DataPath>,
        channels: Vec<Channel>,
        upstream: Option<Upstream>,
    ) -> Self {
        let (now, warnings) = (Instant::now(), WarningLog::default());
        let silences =
            channels.iter().any(|channel| channel.link != "pcap").then(Silences::default);
        let state = Mutex::new(State { upstream, warnings, silences, next_reading: now });
        Self { data_path, channels, state, next_check: Mutex::new(now) }
    }

    /// Reads the ledger, and logs the stages' new warnings.
    pub fn read(&self) -> Result<Ledger> {
        self.timed_read().map(|(ledger, _)| ledger)
    }

    /// [`Self::read`], if it is time to look for warnings, silent sources and losses. Call it often.
    pub fn read_if_due(&self) -> Option<Ledger> {
        let mut next = Some(lock(&self.next_check)).filter(|next| **next <= Instant::now())?;
        // An error means that a poll thread has died, which `Card::stop` reports.
        let (ledger, held_up) = self.timed_read().ok()?;
        let pause = (held_up * CHECK_PAUSE_FACTOR).clamp(SHORTEST_CHECK_PAUSE, LONGEST_CHECK_PAUSE);
        *next = Instant::now() + pause;
        Some(ledger)
    }

    fn timed_read(&self) -> Result<(Ledger, Duration)> {
        let mut state = lock(&self.state);
        thread::sleep(state.next_reading.saturating_duration_since(Instant::now()));
        let upstream = state.upstream.as_mut().map(Upstream::since_start).unwrap_or_default();
        let blank = Ledger { channels: self.channels.clone(), upstream, ..Ledger::default() };
        let (mut ledger, held_up) = self.data_path.report(blank)?;
        state.next_reading = Instant::now() + (held_up * PAUSE_FACTOR).min(LONGEST_PAUSE);
        state.warnings.log_new(&ledger.stages);
        state.silences.iter_mut().for_each(|own| own.measure(&mut ledger.stages, Instant::now()));
        Ok((ledger, held_up))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
