//! Feeds one workload to the engine, and to a plain memcpy loop into the same ring.

use std::hint;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clop_abi::control::Filter;
use clop_abi::layout::PAGE;
use clop_abi::reader::Reader;
use clop_abi::ring::{Event, Reason};
use clop_abi::window::{self, Placement};
use clop_abi::writer::Writer;
use nanet_emu::stage::Catalog;
use nanet_engine::channels::{ChannelSet, PortMap};
use nanet_engine::counters::{Ledger, Stage};
use nanet_engine::engine::Engine;
use nanet_engine::rdma::{Clop, PageTable, Shortage};
use nanet_engine::record::BATCH;
use nanet_engine::router::Route;

use super::rings::{SharedRing, release, with_reader};
use super::workloads::{Frame, Workload};
use crate::bare::HEADERS;
use crate::testbed::PORT;

/// A trial that is ready to run for a given time. It returns the nanoseconds for each datagram.
pub trait Timed: FnOnce(Duration) -> Result<f64> + Send {}
impl<T: FnOnce(Duration) -> Result<f64> + Send> Timed for T {}

pub struct Bench<'a> {
    workload: &'a Workload,
    frames: Vec<Frame<'a>>,
    /// The workload's CLOPs, or those of one channel.
    rings: &'a [SharedRing],
    filters: &'a [Filter],
    /// The core of an application that reads every byte. Without one, buffers are released unread.
    reader_cpu: Option<usize>,
}

impl<'a> Bench<'a> {
    pub fn new(workload: &'a Workload, rings: &'a [SharedRing], reader_cpu: Option<usize>) -> Self {
        let (frames, filters) = (workload.in_pieces(None), &workload.filters);
        Self { workload, frames, rings, filters, reader_cpu }
    }

    /// One channel's share of a workload that has a CLOP for each.
    pub fn of_channel(workload: &'a Workload, rings: &'a [SharedRing], channel: u16) -> Self {
        let frames = workload.in_pieces(Some(channel));
        let own = channel.into()..usize::from(channel) + 1;
        let (rings, filters) = (&rings[own.clone()], &workload.filters[own]);
        Self { workload, frames, rings, filters, reader_cpu: None }
    }

    pub fn engine(&self) -> Result<impl Timed> {
        let channels_of = |filter: &Filter| match &filter.channels[..] {
            [] => ChannelSet::from_iter([0]),
            some => some.iter().copied().collect(),
        };
        let channels = self.filters.iter().flat_map(|filter| channels_of(filter).iter()).collect();
        let chain = Catalog::default().chain(channels, &self.workload.stages)?;
        let chains = chain.into_iter().collect();
        let mut engine = Engine::new(channels, ChannelSet::default(), chains, Shortage::Wait);
        let mut readers = Vec::new();
        for (id, (ring, filter)) in (0..).zip(self.rings.iter().zip(self.filters)) {
            let ((region, doorbell), reader) = ring.ends()?;
            let frames = 0..(region.layout().data_bytes() / PAGE) as u32;
            let pages =
                PageTable::new(id, region.data_address(), frames).context("no page table")?;
            let clop = Clop::new(region, pages, doorbell, u64::MAX);
            engine.router.add(0, Route::new(clop, filter.clone(), channels_of(filter), 0));
            readers.push(reader);
        }
        Ok(move |duration| {
            let ports = PortMap::new(channels.iter().map(|channel| (PORT + channel, channel)));
            let cost =
                self.laps(&mut readers, duration, |unread| self.feed(&mut engine, &ports, unread))?;
            check(&engine).map(|()| cost)
        })
    }

    fn feed(&self, engine: &mut Engine, ports: &PortMap, unread: &mut [Reader]) {
        // Each lap is a new burst, after a pause.
        let burst = engine.now() + 1_000_000_000;
        for batch in self.frames.chunks(BATCH) {
            // As the xdp link does, it asks for each header, and reads its clock.
            batch.iter().for_each(|frame| window::prefetch_all(&frame.head[..1]));
            hint::black_box(clop::now());
            engine.advance(burst + batch[0].time);
            engine.receive(|intake| {
                batch.iter().for_each(|frame| _ = intake.frame(ports, frame.head, &frame.tail))
            });
        }
        // A reader that falls behind holds the engine up, as it does memcpy.
        while !engine.flush_stages() {
            release(unread);
        }
    }

    /// Each datagram's payload alone is copied into the first ring.
    pub fn memcpy(&self) -> Result<impl Timed> {
        let ((region, doorbell), reader) = self.rings[0].ends()?;
        let mut writer = PlainWriter { region, filled: 0 };
        let pieces = self.frames.iter().flat_map(|frame| {
            [&frame.head[HEADERS..]].into_iter().chain(frame.tail.iter().copied())
        });
        let pieces: Vec<&[u8]> = pieces.collect();
        Ok(move |duration| {
            let _open = doorbell;
            self.laps(&mut [reader], duration, |unread| writer.write(&pieces, unread))
        })
    }

    /// Calls `lap` for `duration`, after a warm-up, and returns the nanoseconds for each datagram.
    /// `lap` feeds the workload once. It gets the rings that no other thread reads, and must
    /// release their buffers when they are full.
    fn laps(
        &self,
        readers: &mut [Reader],
        duration: Duration,
        mut lap: impl FnMut(&mut [Reader]),
    ) -> Result<f64> {
        let mut run = |unread: &mut [Reader]| {
            let mut cost = 0.0;
            for duration in [duration / 4, duration] {
                let (start, mut laps) = (Instant::now(), 0);
                while laps == 0 || start.elapsed() < duration {
                    lap(unread);
                    release(unread);
                    laps += 1;
                }
                cost = start.elapsed().as_nanos() as f64 / (laps * self.frames.len()) as f64;
            }
            cost
        };
        match self.reader_cpu {
            Some(cpu) => with_reader(readers, cpu, || run(&mut [])),
            None => Ok(run(readers)),
        }
    }
}

/// Fails if the engine lost anything, or a stage emitted nothing or saw a gap, since the timing is then void.
fn check(engine: &Engine) -> Result<()> {
    let mut ledger = Ledger { channels: vec![Default::default(); 2], ..Ledger::default() };
    engine.report(&mut ledger);
    let is_void = |stage: &Stage| stage.emitted == 0 || stage.gaps().iter().any(|gap| gap.1 > 0);
    let is_void = ledger.lost() > 0 || ledger.stages.iter().any(is_void);
    ensure!(!is_void, "the engine did not deliver its workload:\n{ledger}");
    Ok(())
}

/// No parsing, matching, translation or side table: only the copy, and the ring's two stamps.
struct PlainWriter {
    region: Writer,
    filled: usize,
}

impl PlainWriter {
    fn write(&mut self, pieces: &[&[u8]], unread: &mut [Reader]) {
        let (size, stride) = (self.region.layout().geometry().size, self.region.layout().stride());
        let (mut buffer, mut filled) =
            (self.region.cursor().index() as usize * stride, self.filled);
        for piece in pieces {
            if filled + piece.len() > size {
                self.next_buffer(filled, unread);
                (buffer, filled) = (self.region.cursor().index() as usize * stride, 0);
            }
            self.region.write_data(buffer + filled, piece, Placement::Cached);
            filled += piece.len();
        }
        self.filled = filled;
    }

    #[cold]
    fn next_buffer(&mut self, filled: usize, unread: &mut [Reader]) {
        let (bytes, reason) = (filled as u32, Reason::Full);
        let event = Event {
            bytes,
            records: 0,
            reason,
            first_arrival: 0,
            last_arrival: 0,
            closed_at: 0,
            lost: 0,
            strays: 0,
            restarts: 0,
        };
        self.region.publish(&event);
        while !self.region.is_free() {
            release(unread);
        }
    }
}
