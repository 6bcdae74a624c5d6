//! `hits`: puts the time-stamped hits of all sources in order, a slice of time to a record.
//!
//! [`cut`] makes a [`piece`] of each datagram for each slice that it touches. The ordering core
//! holds the pieces, with the slice's number for their key. When a slice is due, [`slices`] has its
//! hits [sorted](sort) and writes them out.

mod cut;
mod piece;
mod slices;
mod sort;

use clop_abi::format::Kind;

use self::cut::Cutter;
use self::piece::Shape;
use self::slices::Slices;
use self::sort::Sorter;
use super::order::{ANY_PARTS, GRACE, MAX_SOURCES, Needs, Ordered, Outbox, Rules, Sources};
use super::{Options, Output, Record, Report, Stage};
use crate::error::Result;

/// The most that sorting takes, unless `memory` is given. Only what a slice needs is touched.
const SORTING_BYTES: usize = 256 << 20;
/// Of a given `memory`, sorting gets a quarter of what is beyond this.
const LEAST_MEMORY: usize = 512 << 10;

struct Hits {
    cutter: Cutter,
    /// On their way into the core.
    pieces: Outbox,
    slices: Ordered<Slices>,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let shape = Shape::read(options)?;
    let format = &mut options.output.format;
    (format.kind, format.shape) = (Kind::Slices, vec![None, Some(shape.size)]);
    let mut sources = Sources::read(options, MAX_SOURCES)?;
    let cutter = Cutter::read(options, shape, piece::take_over_stream(&mut sources.stream))?;
    let mut rules = Rules::read(options, shape.wrap(), GRACE)?;
    rules.parts = ANY_PARTS;
    rules.read_sources(options, &mut sources)?;

    let (each, least) = (Slices::bytes_per_hit(shape), shape.hits_per_piece());
    let spare = options.size("memory")?.map(|given| given.saturating_sub(LEAST_MEMORY) / 4);
    let capacity = (least + spare.unwrap_or(SORTING_BYTES) / each).min(Sorter::MOST_HITS);
    let needs =
        Needs { bytes: 2 * piece::LONGEST, parts: 2, own: capacity * each }.check(options)?;
    let slices = Slices::new(shape, capacity)?;
    let slices = Ordered::new(slices, rules, sources, needs, options)?;
    Ok(Hits { cutter, pieces: Outbox::default(), slices })
}

impl Stage for Hits {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        let Self { cutter, pieces, slices } = self;
        for record in batch {
            let Some(cut) = cutter.cut(record.data, output) else { continue };
            cut.for_each_piece(|header, marks| {
                let length = piece::length(marks, cut.shape.size);
                if pieces.is_full(length) {
                    pieces.drain(|batch| slices.process(batch, output));
                }
                piece::write(pieces.room(length, output), header, marks, cut.shape, record.data);
                pieces.push(length, &record.meta);
            });
        }
        pieces.drain(|batch| slices.process(batch, output));
    }

    fn prefault(&mut self) {
        self.slices.prefault();
    }

    fn deadline(&self) -> Option<u64> {
        self.slices.deadline()
    }

    fn expire(&mut self, output: &mut Output<'_>) {
        self.slices.expire(output);
    }

    fn flush(&mut self, output: &mut Output<'_>) {
        self.slices.flush(output);
    }

    fn report(&self, report: &mut Report<'_>) {
        self.slices.report(report);
    }
}
