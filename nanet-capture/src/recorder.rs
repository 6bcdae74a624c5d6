//! Saves what the card received. Poll threads only copy it into a spool; a thread of its own writes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel as channel;
use log::error;
use nanet_engine::counters::{Ledger, RecordingLoss, Tally};
use nanet_engine::engine::Mirror;
use nanet_engine::protocol::build::Checksum;
use nanet_engine::record::{Meta, Pieces};
use nanet_engine::spool::{self, Consumer, Producer};
use nanet_engine::units::nanoseconds;
use nanet_sys::error::{Error, Result};
use nanet_sys::output::Policy;
use nanet_sys::privilege;

use super::rotator::Rotation;
use super::writer::CaptureWriter;

/// The size of each poll thread's spool.
const SPOOL_BYTES: usize = 64 << 20;
const DATAGRAMS_PER_ROUND: usize = 256;
/// How long datagrams are gathered for one block. A card that is killed loses that block.
const LONGEST_HOLD: Duration = Duration::from_millis(200);
/// The writer polls the spools, so that no poll thread has to wake it.
const WRITER_SLEEP: Duration = Duration::from_millis(5);
/// How long a stopping card waits for a file that takes nothing.
const LONGEST_STALL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Shared {
    error: OnceLock<String>,
    is_stopping: AtomicBool,
    rounds: AtomicU64,
}

/// A poll thread's end of a spool.
pub struct Feed {
    /// With each datagram, whether it is damaged.
    spool: Producer<(Meta, bool)>,
    is_next_damaged: bool,
    shared: Arc<Shared>,
    written: Arc<AtomicU64>,
    offered: u64,
    overrun: u64,
}

impl Mirror for Feed {
    fn offer(&mut self, meta: &Meta, payload: Pieces<'_>) {
        self.offered += 1;
        let header = (*meta, std::mem::take(&mut self.is_next_damaged));
        if self.shared.error.get().is_none() && !self.spool.push(header, payload) {
            self.overrun += 1;
        }
    }

    fn expect_damaged(&mut self) {
        self.is_next_damaged = true;
    }

    fn is_full(&self) -> bool {
        !self.spool.has_room(u16::MAX.into()) && self.shared.error.get().is_none()
    }

    fn report(&self, ledger: &mut Ledger) {
        let (error, written) = (self.shared.error.get(), self.written.load(Relaxed));
        let unwritten = self.offered - self.overrun - written;
        let failed = if error.is_some() { unwritten } else { 0 };
        let mut dropped = Tally::default();
        dropped.add(RecordingLoss::Overrun, self.overrun);
        dropped.add(RecordingLoss::WriteFailed, failed);

        let recording = ledger.recording.get_or_insert_default();
        recording.offered += self.offered;
        recording.written += written;
        recording.pending += unwritten - failed;
        recording.error = error.cloned();
        dropped.report(&mut recording.dropped);
    }
}

/// The writer's end of a [`Feed`].
struct Source {
    spool: Consumer<(Meta, bool)>,
    written: Arc<AtomicU64>,
    unflushed: u64,
}

/// What to add to a card's clock to get nanoseconds since 1970.
pub fn epoch(is_live: bool) -> u64 {
    let today = SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanoseconds);
    if is_live { today.saturating_sub(clop::now()) } else { 0 }
}

/// A recording with its file claimed, which has yet to begin.
pub struct Recorder {
    file: CaptureWriter,
    epoch: u64,
    is_live: bool,
    sources: Vec<Source>,
    /// When the first datagram went into the block that is being gathered.
    held_since: Option<Instant>,
    shared: Arc<Shared>,
}

impl Recorder {
    /// Each channel is an interface of the file, since two may well share a port.
    pub fn claim(
        path: &Path,
        policy: Policy,
        rotation: Option<Rotation>,
        channels: usize,
        is_live: bool,
    ) -> Result<Self> {
        let file = CaptureWriter::claim(path, policy, channels, rotation)?;
        Ok(Self {
            file,
            epoch: epoch(is_live),
            is_live,
            sources: Vec::new(),
            held_since: None,
            shared: Arc::default(),
        })
    }

    pub fn feed(&mut self) -> Feed {
        let ((mut producer, consumer), written) = (spool::new(SPOOL_BYTES), Arc::default());
        if self.is_live {
            producer.prefault();
        }
        self.sources.push(Source { spool: consumer, written: Arc::clone(&written), unflushed: 0 });
        Feed {
            spool: producer,
            is_next_damaged: false,
            shared: Arc::clone(&self.shared),
            written,
            offered: 0,
            overrun: 0,
        }
    }

    /// Starts its thread, which does nothing until [`Standby::begin`].
    pub fn spawn(self) -> Result<Standby> {
        let (handover, recorder) = channel::bounded::<Self>(1);
        let thread = privilege::spawn_thread("nanet-record", self.file.user(), move || {
            if let Ok(mut recorder) = recorder.recv()
                && let Err(cause) = recorder.write_until_stopped()
            {
                error!(
                    "the recording to {} has stopped: {cause}\n\
                     help: the card goes on, and what was written can be replayed; make room for the next",
                    recorder.file.path().display()
                );
                let _ = recorder.shared.error.set(cause.to_string());
            }
        })?;
        Ok(Standby { recorder: self, thread, handover })
    }

    fn write_until_stopped(&mut self) -> io::Result<()> {
        let mut payload = Vec::new();
        loop {
            // Read first: all that was offered before the stop is then in the spools.
            let is_stopping = self.shared.is_stopping.load(Acquire); // STOP
            let has_caught_up = self.write_some(&mut payload)? < DATAGRAMS_PER_ROUND;
            if has_caught_up && is_stopping {
                return self.flush().and_then(|()| self.file.finish());
            }
            if self.held_since.is_some_and(|since| since.elapsed() >= LONGEST_HOLD) {
                self.flush()?;
            }
            self.shared.rounds.fetch_add(1, Relaxed);
            if has_caught_up {
                thread::sleep(WRITER_SLEEP);
            }
        }
    }

    fn write_some(&mut self, payload: &mut Vec<u8>) -> io::Result<usize> {
        let mut count = 0;
        let arrival = |source: &mut Source| source.spool.peek().map(|(meta, _)| meta.arrival);
        while count < DATAGRAMS_PER_ROUND
            && let Some((_, earliest)) = (self.sources.iter_mut().enumerate())
                .filter_map(|(index, source)| Some((arrival(source)?, index)))
                .min()
            && let Some((meta, is_damaged)) = self.sources[earliest].spool.pop(payload)
        {
            let (time, from) = (meta.arrival.saturating_add(self.epoch), meta.sender.into());
            if self.file.needs_flush(time) {
                self.flush()?;
            }
            let to = meta.destination.into();
            let checksum = if is_damaged { Checksum::Wrong } else { Checksum::Right };
            self.file.write_on(meta.channel.into(), time, from, to, payload, checksum)?;
            self.held_since.get_or_insert_with(Instant::now);
            self.sources[earliest].unflushed += 1;
            count += 1;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.held_since = None;
        for source in &mut self.sources {
            source.written.fetch_add(std::mem::take(&mut source.unflushed), Relaxed);
        }
        self.shared.rounds.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// A recorder and its idle thread. If this is dropped, the file stays as it was found.
pub struct Standby {
    recorder: Recorder,
    thread: JoinHandle<()>,
    handover: channel::Sender<Recorder>,
}

impl Standby {
    pub fn begin(self) -> Result<Recording> {
        let Self { mut recorder, thread, handover } = self;
        recorder.file.begin()?;
        let (shared, path) = (Arc::clone(&recorder.shared), recorder.file.path().into());
        // The thread waits for this, and the channel has room.
        let _ = handover.send(recorder);
        Ok(Recording { path, thread, shared })
    }
}

/// A recording under way.
pub struct Recording {
    path: PathBuf,
    thread: JoinHandle<()>,
    shared: Arc<Shared>,
}

impl Recording {
    /// Waits until all that has been offered is written.
    pub fn finish(&self) {
        self.shared.is_stopping.store(true, Release); // STOP
        let mut progress = (0, Instant::now());
        while !self.thread.is_finished() {
            let rounds = self.shared.rounds.load(Relaxed);
            if rounds != progress.0 {
                progress = (rounds, Instant::now());
            } else if progress.1.elapsed() > LONGEST_STALL {
                error!("the recording is cut short\nhelp: see why its file takes no data");
                let _ = self.shared.error.set("its file takes no data".into());
                return;
            }
            thread::sleep(WRITER_SLEEP);
        }
    }

    /// Fails if the recording has stopped before its end.
    pub fn outcome(&self) -> Result<()> {
        self.shared.error.get().map_or(Ok(()), |cause| {
            Err(Error::new(format!("the recording {} is incomplete: {cause}", self.path.display()))
                .help("what was written can be replayed; make room for the next"))
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Release); // STOP
    }
}
