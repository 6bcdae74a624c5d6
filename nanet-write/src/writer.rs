//! Puts each record in its file, in the order of the ring. One worker at a time runs this.

use std::fmt;
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use clop::{Buffer, Slice};
use log::warn;
use nanet_engine::units::show_size;
use nanet_output::Claim;

use crate::arguments::Arguments;
use crate::batch::Batch;
use crate::card::{Card, Counters};
use crate::entry::{Entry, Record, UNKNOWN};
use crate::hits;
use crate::names::Names;
use crate::nexus::Nexus;
use crate::parquet_file::Parquet;
use crate::runs::Runs;
use crate::store::Store;
use crate::stream::Stream;

/// How far the file may fall behind: about what a kill costs.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
/// A longer gap gets no rows, so that one wild key cannot fill the disk.
const MAX_FILL: u64 = 65_536;

pub struct Writer<'a> {
    arguments: &'a Arguments,
    card: &'a Card,
    names: Names,
    /// `None` from the end of one file to the next one's first frame.
    open: Option<Open>,
    runs: Runs,
    /// The card's, when the last file ended.
    counters: Counters,
    epoch: u64,
    /// What the ring has lost since the latest frame.
    lost: u64,
    flushed: Instant,
    pub stream: Option<Stream>,
    /// The latest buffer, until the preview takes it.
    pub latest: Option<Buffer>,
    pub buffers: u64,
    /// When the latest buffer's last record arrived, on the card's clock.
    pub last_arrival: u64,
    pub total: Tally,
}

struct Open {
    file: Box<dyn Store>,
    path: PathBuf,
    tally: Tally,
}

/// What has been written, to one file or to all.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Or slices. The rows of lost frames count too.
    pub frames: u64,
    pub hits: usize,
    pub incomplete: u64,
    pub missing: u64,
    pub strays: u64,
    /// Before they were packed.
    pub bytes: usize,
}

impl<'a> Writer<'a> {
    /// Creates the first file, from the `claim` that `names` has made.
    pub fn new(
        arguments: &'a Arguments,
        card: &'a Card,
        (names, claim): (Names, Claim),
        stream: Option<Stream>,
    ) -> Result<Self> {
        let mut writer = Self {
            arguments,
            card,
            names,
            open: None,
            runs: Runs::default(),
            counters: Counters::of(&card.ledger),
            epoch: card.epoch(),
            lost: 0,
            flushed: Instant::now(),
            stream,
            latest: None,
            buffers: 0,
            last_arrival: 0,
            total: Tally::default(),
        };
        writer.open = Some(writer.create(claim)?);
        Ok(writer)
    }

    pub fn write(&mut self, batch: &mut Batch) -> Result<()> {
        let buffer = batch.buffer.take().expect("a worker has packed it");
        let (event, details) = (buffer.event(), buffer.details().unwrap_or_default());
        self.lost += event.lost;
        let records = buffer.side_table().iter().zip(details).zip(buffer.records());
        for (index, ((row, detail), record)) in records.enumerate() {
            let record = Record::parse(self.card.format(row.channel()), record)?;
            let lost = if detail.is_stray() { 0 } else { mem::take(&mut self.lost) };
            self.place(Entry {
                table: self.card.table(row.channel()),
                record,
                packed: batch.packed(index),
                key: record.frame().map_or(UNKNOWN, |frame| frame.key()),
                arrival: row.arrival().saturating_add(self.epoch),
                channel: row.channel(),
                sender: row.sender(),
                missing_before: u64::from(row.missing_before()) + lost,
                starts_run: detail.starts_run(),
                is_stray: detail.is_stray(),
            })?;
        }
        (self.buffers, self.last_arrival) = (self.buffers + 1, event.last_arrival);
        self.latest = self.arguments.preview.is_some().then_some(buffer);
        self.flush_if_due()
    }

    pub fn flush_if_due(&mut self) -> Result<()> {
        if self.flushed.elapsed() < FLUSH_INTERVAL {
            return Ok(());
        }
        self.flushed = Instant::now();
        let flushed = self.open.as_mut().map_or(Ok(()), |open| open.file.flush());
        flushed.map_err(|cause| self.fail(cause))
    }

    /// Ends the open file, and prints what it holds.
    pub fn close(&mut self) -> Result<()> {
        let Some(Open { file, path, tally }) = self.open.take() else { return Ok(()) };
        let counters = self.card.counters();
        let change = counters.as_ref().map(|now| now.since(&self.counters));
        let length = file.close(&change.unwrap_or_default());
        // Only now, since a reader may open the file when its series ends.
        self.stream.iter_mut().for_each(Stream::end);
        let length = show_size(length.map_err(|cause| cannot_write(&path, &cause))? as usize);
        self.counters = counters.unwrap_or_else(|| self.counters.clone());
        // A terminal that has gone must not end the run.
        let _ = writeln!(io::stdout(), "{}: {tally}, in {length}", path.display());
        Ok(())
    }

    /// Starts a new file if the entry begins a run, and fills the gap before it.
    fn place(&mut self, mut entry: Entry<'_>) -> Result<()> {
        if entry.is_stray {
            return self.append(&entry);
        }
        let missing_keys = self.runs.missing_keys(&entry);
        if self.runs.begins_with(&entry) && self.open.iter().any(|open| open.tally.frames > 0) {
            self.close()?;
        }
        if self.arguments.fill_gaps && entry.missing_before > MAX_FILL {
            warn!(
                "a gap of {} frames gets no rows, as it is longer than {MAX_FILL}\n\
                 help: `missing_before` in the file has its length",
                entry.missing_before
            );
        } else if self.arguments.fill_gaps {
            entry.missing_before = 0;
            for key in missing_keys {
                let record = Record::Lost;
                self.append(&Entry { record, packed: None, key, starts_run: false, ..entry })?;
            }
        }
        self.append(&entry)
    }

    fn append(&mut self, entry: &Entry<'_>) -> Result<()> {
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let claim = self.names.claim(self.arguments.policy())?;
                let open = self.create(claim)?;
                self.open.insert(open)
            }
        };
        if let Err(cause) = open.file.append(entry) {
            return Err(self.fail(cause));
        }
        self.stream.iter_mut().for_each(|stream| stream.image(open.tally.frames, entry));
        open.tally.add(entry);
        self.total.add(entry);
        if Some(open.tally.frames) == self.arguments.frames { self.close() } else { Ok(()) }
    }

    fn create(&mut self, claim: Claim) -> Result<Open> {
        let path = claim.path().to_owned();
        let (card, how) = (self.card, self.arguments.compress);
        let file: Result<Box<dyn Store>> = match self.names.is_parquet() {
            true => Parquet::create((claim, self.arguments.policy()), card, how)
                .map(|file| Box::new(file) as _),
            false => Nexus::create(claim, card, how).map(|file| Box::new(file) as _),
        };
        let file = file.map_err(|cause| cannot_write(&path, &cause))?;
        self.stream.iter_mut().for_each(|stream| stream.start(self.names.number, &path));
        Ok(Open { file, path, tally: Tally::default() })
    }

    /// Gives the open file up if the library has failed. After any other error it can be closed.
    fn fail(&mut self, cause: Error) -> Error {
        let error =
            cannot_write(self.open.as_ref().map_or(Path::new(""), |open| &open.path), &cause);
        match self.open.take_if(|_| cause.is::<hdf5::Error>()) {
            Some(Open { path, .. }) => {
                anyhow!("{error}. `h5clear -s --increment {}` opens what it has", path.display())
            }
            None => error,
        }
    }
}

fn cannot_write(path: &Path, cause: &Error) -> Error {
    anyhow!("cannot write {}: {cause:#}\nhelp: make room, or write to another disk", path.display())
}

impl Tally {
    fn add(&mut self, entry: &Entry<'_>) {
        self.bytes += entry.samples().len();
        if entry.is_stray {
            self.strays += 1;
            return;
        }
        let has_holes = entry.record.frame().is_some_and(|frame| {
            frame.missing() > 0 || frame.columns().any(|value| value.is_none())
        });
        let lacks_source = entry.slice().iter().flat_map(Slice::sources).any(|own| own.is_absent);
        self.frames += 1;
        self.hits += entry.slice().as_ref().map_or(0, hits::count);
        self.incomplete += u64::from(has_holes || lacks_source);
        self.missing += entry.missing_before + u64::from(entry.is_lost());
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { frames, hits, incomplete, missing, strays, bytes } = *self;
        let bytes = show_size(bytes);
        match hits {
            0 => write!(formatter, "{frames} frames ({incomplete} incomplete, {missing} missing")?,
            _ => write!(formatter, "{hits} hits in {frames} slices ({incomplete} incomplete")?,
        }
        write!(formatter, ", {strays} strays) of {bytes}")
    }
}
