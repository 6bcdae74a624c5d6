//! Makes records of a slice that is due: as many as the applications' buffers need.

use std::mem;

use clop_abi::slice::{Entry, MAGIC, Trailer, offsets};
use zerocopy::{FromZeros, IntoBytes};

use super::piece::{self, Shape};
use super::sort::{BLOCK, Sorter};
use crate::error::Result;
use crate::stage::order::{
    Claim, Context, Due, Gap, Group, Keyed, MAX_SOURCES, Part, Position, SILENCE, Sources, Wrap,
    reserve,
};
use crate::stage::{Meta, Output, Record};

/// A hit's cells in the two columns.
const CELLS: usize = size_of::<u64>() + size_of::<u16>();
/// The most that two paddings take, and that a later stage may add by packing.
const MARGIN: usize = 32;

pub struct Slices {
    shape: Shape,
    wrap: Wrap,
    /// The most hits that are sorted together.
    capacity: usize,
    /// Each source's number, which it keeps, and the entry of each number.
    numbers: Vec<u16>,
    table: Vec<Entry>,

    /// The slice that is going out, and how many of its hits have gone.
    sorter: Sorter,
    sent: usize,
    start: u64,
    end: u64,
    meta: Meta,
    /// Whether the core has more of it, and how many of its records have gone.
    has_more: bool,
    part: u32,
    /// Its position, and whether it goes in order.
    latest: Option<(Position, bool)>,
    /// The number of the last slice in order, and when its latest piece came.
    previous: Option<(i128, u64)>,
    /// Whether a run has begun that has yet to have a record.
    starts_run: bool,
    /// The restarts so far, and the records that have gone in order.
    run: u32,
    serial: u32,
    record: Vec<u8>,
}

impl Slices {
    pub fn bytes_per_hit(shape: Shape) -> usize {
        2 * shape.size + CELLS + Sorter::BYTES_PER_HIT
    }

    pub fn new(shape: Shape, capacity: usize) -> Result<Self> {
        let ending = MAX_SOURCES * size_of::<Entry>() + size_of::<Trailer>() + MARGIN + BLOCK;
        Ok(Self {
            shape,
            wrap: shape.wrap(),
            capacity,
            numbers: Vec::with_capacity(MAX_SOURCES),
            table: Vec::with_capacity(MAX_SOURCES),
            sorter: Sorter::new(shape.size, shape.slice + shape.overlap, capacity)?,
            sent: 0,
            start: 0,
            end: 0,
            previous: None,
            meta: Meta::NONE,
            has_more: false,
            part: 0,
            latest: None,
            starts_run: false,
            run: 0,
            serial: 0,
            record: reserve(capacity * (shape.size + CELLS) + ending)?,
        })
    }

    /// Numbers the sources that are new, by their origins, and makes the table. Those that are not
    /// awaited are absent in it.
    fn describe(&mut self, sources: &mut Sources) {
        sources.rank();
        let known = self.numbers.len();
        self.numbers.resize(sources.all.len(), 0);
        self.table.resize(sources.all.len(), Entry::new_zeroed());
        let new = sources.ranked.iter().map(|&at| usize::from(at)).filter(|&at| at >= known);
        new.zip(known as u16..).for_each(|(at, number)| self.numbers[at] = number);
        for (source, &number) in sources.all.iter().zip(&self.numbers) {
            let (channel, (address, port)) = (source.latest.0, source.latest.1.to_parts());
            let is_absent = source.is_stated && (!source.is_awaited() || source.received == 0);
            self.table[usize::from(number)] = Entry {
                stream: source.origin.stream.into(),
                is_absent: u32::from(is_absent).into(),
                channel: channel.into(),
                port: port.into(),
                address,
            };
        }
    }

    /// Sorts the hits of as many pieces as it has room for, and leaves the others.
    fn gather(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        let (mut hits, mut taken) = (0, 0);
        for &id in due.parts.iter() {
            hits += piece::read(cx.store.data(id), self.shape.size).1.len();
            (cx.store[id].tag, cx.store[id].is_left) = (taken as u32, hits > self.capacity);
            taken += usize::from(hits <= self.capacity);
        }
        self.has_more = hits > self.capacity;
        let pieces = &mut due.parts[..taken];
        pieces.sort_unstable_by_key(|&id| (self.numbers[cx.store[id].source()], cx.store[id].tag));

        self.meta = *cx.store.meta(pieces[0]);
        for &id in pieces.iter() {
            let (_, times, hits) = piece::read(cx.store.data(id), self.shape.size);
            let number = self.numbers[cx.store[id].source()];
            self.sorter.add(times, hits, number);
            self.table[usize::from(number)].is_absent = 0.into();
            self.meta.join(cx.store.meta(id));
        }
        self.sorter.sort();
    }

    /// Whether the time has returned to zero during a silence, which is a restart and no wrap.
    fn leaps_through_zero(&mut self, number: i128, due: &Due<'_>, cx: &Context<'_, '_>) -> bool {
        let times = due.parts.iter().map(|&id| cx.store[id].since);
        let previous = self.previous.replace((number, times.clone().max().unwrap_or(0)));
        previous
            .is_some_and(|(before, at)| number < before && times.min() > at.checked_add(SILENCE))
    }

    fn count_absences(&self, sources: &mut Sources, output: &mut Output<'_>) {
        let mut is_incomplete = false;
        for (source, &number) in sources.all.iter_mut().zip(&self.numbers) {
            let is_absent = self.table[usize::from(number)].is_absent != 0;
            source.absent += u64::from(is_absent);
            is_incomplete |= is_absent;
        }
        if is_incomplete {
            output.count("incomplete", 1);
        }
    }

    /// Emits as many of the sorted hits as fit a buffer.
    fn send_record(&mut self, output: &mut Output<'_>) {
        let (Shape { size, overlap, range, .. }, end) = (self.shape, self.end);
        let ending = size_of_val(&self.table[..]) + size_of::<Trailer>();
        let room = output.buffer_size().saturating_sub(ending + MARGIN) / (size + CELLS);
        let (first, count) = (self.sent, room.clamp(1, self.sorter.len() - self.sent));
        self.sent += count;
        let own = self.sorter.count_before(end.wrapping_sub(self.start));
        let trailer = Trailer {
            start: self.start.into(),
            end: end.into(),
            overlap_end: end.wrapping_add(overlap).into(),
            wrap: range.unwrap_or(0).into(),
            hits: (count as u32).into(),
            overlap: (self.sent.saturating_sub(own.max(first)) as u32).into(),
            size: (size as u32).into(),
            part: self.part.into(),
            run: self.run.into(),
            serial: self.serial.into(),
            sources: (self.table.len() as u16).into(),
            has_more: (self.has_more || self.is_busy()).into(),
            is_stray: self.meta.is_stray.into(),
            length: (size_of::<Trailer>() as u16).into(),
            magic: MAGIC,
        };

        let [times, sources, entries] = offsets(count, size);
        self.record.resize(self.record.len().max(entries + ending), 0);
        let record = &mut self.record[..entries + ending];
        self.sorter.write_hits(first, count, record);
        record[count * size..times].fill(0);
        record[sources + 2 * count..entries].fill(0);
        let (before, after) = record.split_at_mut(sources);
        self.sorter.write_columns(first, self.start, &mut before[times..], after);
        let (table, last) = record[entries..].split_at_mut(ending - size_of::<Trailer>());
        table.copy_from_slice(self.table.as_bytes());
        last.copy_from_slice(trailer.as_bytes());

        output.emit(&[Record::new(record, self.meta)]);
        if self.part == 1 {
            output.count("split", 1);
        }
        (self.part, self.meta.starts_run) = (self.part.saturating_add(1), false);
        self.serial = self.serial.wrapping_add(u32::from(!self.meta.is_stray));
    }
}

impl Keyed for Slices {
    const GROUP: Group = Group::Slice;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, _: &mut Output<'_>) -> Option<Claim> {
        let (header, ..) = piece::read(record.data, self.shape.size);
        let claim = Claim::new(self.wrap.key(header.number), 0..record.data.len());
        Some(Claim { weight: header.own, is_aside: header.is_aside != 0, ..claim })
    }

    #[inline(always)]
    fn hash(data: &crate::record::Pieces<'_>, _: &[u8]) -> u64 {
        piece::read(data.head(), 0).0.digest
    }

    /// Only its sources' progress shows that a slice is complete.
    fn lacks<'s>(&mut self, _: impl Iterator<Item = &'s Part>, _: &Sources) -> u32 {
        u32::MAX
    }

    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        // The core asks for the next one this early only when its memory has run out.
        while self.is_busy() {
            self.send_record(cx.output);
        }
        self.starts_run |= due.gap.is_some_and(|gap| gap.is_restart);
        let latest = Some((due.position, due.gap.is_some()));
        let goes_on = self.latest == latest && !self.starts_run;
        if !goes_on && due.parts.iter().all(|&id| cx.store[id].weight == 0) {
            due.records = 0;
            return;
        }

        self.sorter.clear();
        self.describe(due.sources);
        self.gather(due, cx);
        let number = self.wrap.key(due.position);
        [self.start, self.end] = [number, number + 1].map(|own| self.shape.start_of(own) as u64);
        if due.gap.is_some() && self.leaps_through_zero(number, due, cx) && !self.starts_run {
            self.starts_run = true;
            cx.output.count("restarts", 1);
        }
        (self.sent, self.latest) = (0, latest);
        let is_restart = due.gap.is_some() && mem::take(&mut self.starts_run);
        self.run = self.run.wrapping_add(is_restart.into());
        Gap::mark(due.gap.map(|gap| Gap { is_restart, ..gap }), &mut self.meta);
        if !goes_on {
            self.part = 0;
            if due.gap.is_some() {
                self.count_absences(due.sources, cx.output);
            }
        }
        self.finish(cx.output);
        cx.ask_for_room();
    }

    fn finish(&mut self, output: &mut Output<'_>) {
        while self.is_busy() && (output.is_replay() || output.room() > 0) {
            self.send_record(output);
        }
    }

    fn is_busy(&self) -> bool {
        self.sent < self.sorter.len()
    }

    fn prefault(&mut self) {
        self.sorter.prefault();
    }
}
