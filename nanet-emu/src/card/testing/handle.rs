//! A test's handle on its card.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, iter, mem};

use clop_abi::fork::ForkDetector;
use crossbeam_channel::Receiver;
use nanet_engine::channels::ChannelSet;
use nanet_engine::rdma::Shortage;
use tempfile::TempDir;

use super::collector::{Collector, Emitted};
use super::config::CardConfig;
use super::ledger::Ledger;
use super::start::start;
use crate::card::running;
use crate::error::{Context, Error, Result};
use crate::link::memory::{Datagram, Outbox};
use crate::link::pcap;
use crate::poll::Step;

/// What the 16 bits of a UDP length leave for the payload. Under IPv4 it is 20 bytes less.
const MAX_PAYLOAD: usize = 65_527;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A card in the test's own process. Its clock starts at 0, and only the test moves it.
///
/// Each call returns when all that was due has happened, unless the card is a
/// [replay](CardConfig::replay) that is waiting. Dropping the card [kills](Self::kill) it.
pub struct Card {
    path: PathBuf,
    channels: u16,
    state: Mutex<State>,
    outbox: Outbox,
    records: Option<Receiver<Emitted>>,
    fork: ForkDetector,
}

struct State {
    /// The card and its device's folder, until it is killed.
    running: Option<(running::Card, TempDir)>,
    failed: ChannelSet,
    has_ended: bool,
}

impl Card {
    /// Starts a card, whose device is in a temporary folder of its own.
    pub fn start(config: CardConfig) -> Result<Self> {
        let mut settings = config.settings()?;
        let (mut catalog, mut records) = (config.catalog, None);
        if config.keep_records {
            let (sender, receiver) = crossbeam_channel::unbounded();
            catalog = Collector(sender).install(&mut settings, catalog);
            records = Some(receiver);
        }
        let folder = TempDir::with_prefix("nanet-").cannot("make a folder for the device");
        let folder = folder.map_err(|error| error.help("set TMPDIR to a writable folder"))?;
        let path = folder.path().join("device");
        let shortage = if config.replay { Shortage::Wait } else { Shortage::Drop };
        let outbox = Outbox::default();
        let running = Some((start(&settings, &catalog, shortage, outbox.clone(), &path)?, folder));
        let state = Mutex::new(State { running, failed: ChannelSet::default(), has_ended: false });
        let (channels, fork) = (settings.channels.len() as u16, ForkDetector::for_this_process());
        Ok(Self { path, channels, state, outbox, records, fork })
    }

    /// The path of its device. Give it to another process as `NANET_DEVICE`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens its device, as an application does.
    pub fn device(&self) -> Result<clop::Device, clop::Error> {
        clop::Device::open(&self.path)
    }

    /// Gives it one datagram: a payload, or a [`Datagram`].
    pub fn send(&self, datagram: impl Into<Datagram>) -> Result<()> {
        self.play([datagram])
    }

    /// Gives it datagrams in order, and runs its clock up to the time of each. One whose time has
    /// passed arrives at once. If any is refused, none is sent.
    pub fn play(&self, datagrams: impl IntoIterator<Item: Into<Datagram>>) -> Result<()> {
        let datagrams: Vec<Datagram> = datagrams.into_iter().map(Into::into).collect();
        let state = self.state()?;
        let step = |datagram: Datagram| {
            self.check_input(&state, datagram.channel)?;
            check_length(&datagram)?;
            nanoseconds(Duration::from_nanos(datagram.at))?;
            Ok(Step::Datagram(Box::new(datagram)))
        };
        state.run(datagrams.into_iter().map(step).collect::<Result<_>>()?).map(drop)
    }

    /// Plays a pcap or pcapng file on `channel`: the datagrams to `ports`, or without any, all.
    /// The first arrives at once, and the others keep their intervals. Damage in the file ends the
    /// stream with an error, as it ends a replay.
    pub fn play_capture(&self, path: impl AsRef<Path>, channel: u16, ports: &[u16]) -> Result<()> {
        let (path, state) = (path.as_ref(), self.state()?);
        self.check_input(&state, channel)?;
        let mut datagrams = pcap::open_one(path, channel, ports)?;
        let first = datagrams.find_time()?.ok_or_else(|| {
            let error = format!("{} has no whole UDP datagram to play", path.display());
            Error::new(error).help("check the ports; without any, every datagram is played")
        })?;
        state
            .run(vec![Step::Capture { datagrams: Box::new(datagrams), first, next: first }])
            .map(drop)
    }

    /// Lets time pass. Each timeout, hold and delay on the way fires at its exact moment.
    pub fn advance(&self, by: Duration) -> Result<()> {
        self.state()?.run(vec![Step::Advance(nanoseconds(by)?)]).map(drop)
    }

    /// Its clock, in nanoseconds.
    pub fn now(&self) -> Result<u64> {
        self.state()?.run(Vec::new())
    }

    /// Flushes the stages and the buffers, and ends the stream. Applications can still transmit.
    pub fn end(&self) -> Result<()> {
        let mut state = self.state()?;
        state.has_ended = true;
        state.run(vec![Step::End]).map(drop)
    }

    /// Fails a channel's link. Rings that read it get their last buffer, and then `LinkFailed`.
    pub fn fail(&self, channel: u16) -> Result<()> {
        let mut state = self.state()?;
        self.check_input(&state, channel)?;
        state.failed = state.failed.iter().chain([channel]).collect();
        state.run(vec![Step::Fail(state.failed)]).map(drop)
    }

    /// Has it die without ending the stream. Rings get the buffers that had closed, and then
    /// `CardGone`.
    pub fn kill(&self) {
        if let Ok(mut state) = self.state() {
            state.catch_up();
            state.running = None;
        }
    }

    /// Its counters.
    pub fn ledger(&self) -> Result<Ledger> {
        let state = self.state()?;
        state.catch_up();
        Ledger::new(state.running()?.ledger()?)
    }

    /// Takes what applications have transmitted since the last call.
    pub fn transmitted(&self) -> Vec<Datagram> {
        let Ok(state) = self.state() else { return Vec::new() };
        state.catch_up();
        self.outbox.take()
    }

    /// Takes what the stages have emitted since the last call. It needs
    /// [`CardConfig::keep_records`].
    pub fn records(&self) -> Result<Vec<Emitted>> {
        let records = self.records.as_ref().ok_or_else(|| {
            Error::new("this card gives its records to CLOPs").help("start it with `keep_records`")
        })?;
        Ok(records.try_iter().collect())
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        if self.fork.is_child() {
            let error = Error::new("the card's threads are in the parent process");
            return Err(error.help("a forked child opens the device, or starts a card of its own"));
        }
        Ok(self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn check_input(&self, state: &State, channel: u16) -> Result<()> {
        let (cause, remedy) = if channel >= self.channels {
            let remedy = format!("give it more `channels`: it has {}, from 0 up", self.channels);
            (format!("the card has no channel {channel}"), remedy)
        } else if state.has_ended {
            ("the stream has ended".into(), "call `end` last".into())
        } else if state.failed.contains(channel) {
            (format!("channel {channel} has failed"), "use another channel".into())
        } else {
            return Ok(());
        };
        Err(Error::new(cause).help(remedy))
    }
}

impl State {
    fn running(&self) -> Result<&running::Card> {
        let card = self.running.as_ref().map(|(card, _)| card);
        card.ok_or_else(|| Error::new("the card has been killed").help("start another"))
    }

    /// Has the poll thread do `steps`, and what they make due. Returns its clock.
    fn run(&self, steps: Vec<Step>) -> Result<u64> {
        let steps = iter::once(Step::Begin).chain(steps).chain([Step::Advance(0)]).collect();
        self.running()?.shared.data_path.threads()[0].call(|thread| thread.run_script(steps))?
    }

    /// Sends what applications have queued. A stream that ended in an error is no obstacle.
    fn catch_up(&self) {
        let _ = self.run(Vec::new());
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if self.fork.is_child() {
            // The threads are not here to be joined, and the parent still needs the device.
            let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
            mem::forget(state.running.take());
        }
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Card").field("path", &self.path).finish_non_exhaustive()
    }
}

fn check_length(datagram: &Datagram) -> Result<()> {
    let limit = if datagram.sender.is_ipv4() { MAX_PAYLOAD - 20 } else { MAX_PAYLOAD };
    match datagram.payload.len() {
        length if length <= limit => Ok(()),
        length => Err(Error::new(format!("no UDP datagram holds {length} bytes"))
            .help(format!("split it into payloads of at most {limit}"))),
    }
}

fn nanoseconds(time: Duration) -> Result<u64> {
    if time > CENTURY {
        let error = Error::new("the clock cannot move by more than 100 years at once");
        return Err(error.help("give a shorter time, or call `end` to flush all that is held"));
    }
    Ok(time.as_nanos() as u64)
}
