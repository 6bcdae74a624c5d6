//! Feeds one workload to the engine, and to a plain memcpy loop into the same ring.

use std::hint;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clop_abi::layout::PAGE;
use clop_abi::reader::Reader;
use clop_abi::ring::{Event, Reason};
use clop_abi::window::Placement;
use clop_abi::writer::Writer;
use nanet_emu::stage::Catalog;
use nanet_engine::channels::{ChannelSet, PortMap};
use nanet_engine::counters::Ledger;
use nanet_engine::engine::Engine;
use nanet_engine::rdma::{Clop, PageTable, Shortage};
use nanet_engine::record::BATCH;
use nanet_engine::router::Route;

use super::rings::{SharedRing, release, with_reader};
use super::workloads::Workload;
use crate::bare::HEADERS;
use crate::testbed::PORT;

/// A frame as AF_XDP would hand it over.
struct Frame<'a> {
    time: u64,
    head: &'a [u8],
    tail: Vec<&'a [u8]>,
}

pub struct Bench<'a> {
    workload: &'a Workload,
    frames: Vec<Frame<'a>>,
    rings: &'a [SharedRing],
    /// The core of an application that reads every byte. Without one, buffers are released unread.
    reader_cpu: Option<usize>,
}

impl<'a> Bench<'a> {
    pub fn new(workload: &'a Workload, rings: &'a [SharedRing], reader_cpu: Option<usize>) -> Self {
        let frames = workload.pieces().map(|(time, pieces)| Frame {
            time,
            head: pieces[0],
            tail: pieces[1..].into(),
        });
        Self { workload, frames: frames.collect(), rings, reader_cpu }
    }

    /// Nanoseconds for each datagram, through the engine.
    pub fn engine(&self, duration: Duration) -> Result<f64> {
        let (mut engine, mut readers) = (self.new_engine()?, Vec::new());
        for (id, (ring, filter)) in (0..).zip(self.rings.iter().zip(&self.workload.filters)) {
            let ((region, doorbell), reader) = ring.ends()?;
            let frames = 0..(region.layout().data_bytes() / PAGE) as u32;
            let pages =
                PageTable::new(id, region.data_address(), frames).context("no page table")?;
            let clop = Clop::new(region, pages, doorbell, u64::MAX);
            engine.router.add(0, Route::new(clop, filter.clone(), engine.channels(), 0));
            readers.push(reader);
        }
        let ports = PortMap::new([(PORT, 0)]);

        let cost = self.laps(&mut readers, duration, |unread| {
            // Each lap is a new burst, after a pause.
            let burst = engine.now() + 1_000_000_000;
            let start = clop::now();
            for batch in self.frames.chunks(BATCH) {
                // The card reads its clock for each batch, though here time is the workload's.
                hint::black_box(clop::now());
                engine.advance(burst + batch[0].time);
                engine.receive(|intake| {
                    batch.iter().for_each(|frame| _ = intake.frame(&ports, frame.head, &frame.tail))
                });
            }
            // A reader that falls behind holds the engine up, as it does memcpy.
            while !engine.flush_stages() {
                release(unread);
            }
            Ok(clop::now() - start)
        })?;
        check(&engine).map(|()| cost)
    }

    /// Nanoseconds for each datagram, for its payload alone to be copied into the first ring.
    pub fn memcpy(&self, duration: Duration) -> Result<f64> {
        let ((region, _doorbell), reader) = self.rings[0].ends()?;
        let mut writer = PlainWriter { region, filled: 0 };
        let pieces = self.frames.iter().flat_map(|frame| {
            [&frame.head[HEADERS..]].into_iter().chain(frame.tail.iter().copied())
        });
        let pieces: Vec<&[u8]> = pieces.collect();
        self.laps(&mut [reader], duration, |unread| {
            let start = clop::now();
            writer.write(&pieces, unread);
            Ok(clop::now() - start)
        })
    }

    /// Calls `lap` for `duration`, after a warm-up, and returns the nanoseconds for each datagram.
    /// `lap` feeds the workload once, and returns the time taken. It gets the rings that no other
    /// thread reads, and must release their buffers when they are full.
    fn laps(
        &self,
        readers: &mut [Reader],
        duration: Duration,
        mut lap: impl FnMut(&mut [Reader]) -> Result<u64>,
    ) -> Result<f64> {
        let mut run = |unread: &mut [Reader]| {
            let mut cost = 0.0;
            for duration in [duration / 4, duration] {
                let (mut elapsed, mut laps) = (0, 0);
                while u128::from(elapsed) < duration.as_nanos() {
                    (elapsed, laps) = (elapsed + lap(unread)?, laps + 1);
                    let start = clop::now();
                    release(unread);
                    elapsed += clop::now() - start;
                }
                cost = elapsed as f64 / (laps * self.frames.len()) as f64;
            }
            Ok(cost)
        };
        match self.reader_cpu {
            Some(cpu) => with_reader(readers, cpu, || run(&mut []))?,
            None => run(readers),
        }
    }

    fn new_engine(&self) -> Result<Engine> {
        let channels: ChannelSet = [0].into_iter().collect();
        let chains =
            Catalog::default().chain(channels, &self.workload.stages)?.into_iter().collect();
        Ok(Engine::new(channels, ChannelSet::default(), chains, Shortage::Wait))
    }
}

/// Fails if the engine lost anything or a stage emitted nothing, since the timing is then void.
fn check(engine: &Engine) -> Result<()> {
    let mut ledger = Ledger { channels: vec![Default::default()], ..Ledger::default() };
    engine.report(&mut ledger);
    let is_silent = ledger.stages.iter().any(|stage| stage.emitted == 0);
    ensure!(ledger.lost() == 0 && !is_silent, "the engine did not deliver its workload:\n{ledger}");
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
