//! The held slices of one run, on a line of time that never wraps.

use std::collections::VecDeque;
use std::ops::Range;

use clop_abi::slice::{Entry, MAGIC, Trailer};
use zerocopy::FromZeros;

use super::answer::{Answer, Coverage};
use crate::slice::{Hit, Slice};

/// A time, with the wraps before it added.
pub(super) type Position = i128;

/// The range of a time that does not wrap.
const ENDLESS: Position = 1 << 64;

/// Where a record is: its buffer's sequence number, and its row there.
pub(super) type Place = (u64, usize);

/// A slice, or a part of one.
#[derive(Clone, Copy, Debug)]
struct Record {
    place: Place,
    /// It speaks for the time from here on, since empty slices are not sent.
    since: Position,
    start: Position,
    end: Position,
    overlap_end: Position,
    /// If records were lost just before it: the end of the time that they may have had.
    lost_until: Option<Position>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    records: VecDeque<Record>,
    /// It is remembered when its buffer has gone.
    latest: Option<(Record, Trailer)>,
    /// The earliest time whose hits are all held.
    floor: Position,
}

impl History {
    pub fn has_begun(&self) -> bool {
        self.latest.is_some()
    }

    /// Whether `next` is of the same run.
    pub fn goes_on_with(&self, next: &Trailer) -> bool {
        self.latest.is_some_and(|(_, last)| {
            (last.run, last.size, last.wrap) == (next.run, next.size, next.wrap)
                && (next.wrap != 0 || next.start.get() >= last.start.get())
        })
    }

    pub fn add(&mut self, place: Place, trailer: &Trailer) {
        let after = |time: u64| Position::from(time.wrapping_sub(trailer.start.get()));
        let mut start = Position::from(trailer.start.get());
        let (since, is_after_loss, is_rest) = if let Some((before, last)) = self.latest {
            start =
                before.start + (start - Position::from(last.start.get())).rem_euclid(self.range());
            let since = if last.has_more == 0 { before.end.min(start) } else { before.start };
            (
                since,
                trailer.serial.get() != last.serial.get().wrapping_add(1),
                start == before.start,
            )
        } else {
            self.floor = start;
            (start, trailer.part != 0, false)
        };
        let [end, overlap_end] =
            [trailer.end, trailer.overlap_end].map(|own| start + after(own.get()));
        let lost_until = if is_rest || trailer.part != 0 { overlap_end } else { start };
        let lost_until = is_after_loss.then_some(lost_until);
        let record = Record { place, since, start, end, overlap_end, lost_until };
        self.records.push_back(record);
        self.latest = Some((record, *trailer));
    }

    /// Forgets the records of the buffers before this one.
    pub fn forget_before(&mut self, sequence: u64) {
        while let Some(record) = self.records.pop_front_if(|record| record.place.0 < sequence) {
            self.floor = self.floor.max(self.until(&record));
        }
    }

    /// The end of the time for which all slices have come.
    pub fn horizon(&self) -> Position {
        self.latest.map_or(Position::MIN, |(record, trailer)| match trailer.has_more {
            0 => record.overlap_end,
            _ => record.start,
        })
    }

    /// Of the positions that have the time `start`, it takes the nearest to the latest slice.
    pub fn window(&self, start: u64, length: u64) -> Range<Position> {
        let (anchor, range) = (self.latest.map_or(0, |(record, _)| record.start), self.range());
        let ahead = Position::from(start.cast_signed()) - anchor;
        let start = anchor + (ahead + range / 2).rem_euclid(range) - range / 2;
        let end = start + Position::from(length);
        if range < ENDLESS { start..end } else { start.max(0)..end.max(0) }
    }

    /// Copies what it has of `window`.
    pub fn answer<'a>(
        &self,
        window: Range<Position>,
        tag: u64,
        slice_at: impl Fn(Place) -> Slice<'a>,
    ) -> Answer {
        let start = window.start.max(self.floor).min(window.end);
        let end = window.end.min(self.horizon()).max(start);
        // Times count on beyond a wrap, as they do in an overlap.
        let origin = start - start.rem_euclid(self.range());

        let (mut hits, mut sources, mut is_incomplete) = (vec![], Vec::<Entry>::new(), false);
        let first = self.records.partition_point(|record| self.until(record) <= start);
        for record in self.records.range(first..).take_while(|record| record.since < end) {
            let slice = slice_at(record.place);
            let time = |at: Position| {
                let offset = at.clamp(record.start, self.until(record)) - record.start;
                slice.span().start.saturating_add(offset as u64)
            };
            let shift = ((record.start - origin) as u64).wrapping_sub(slice.span().start);
            let own = slice.hits_in(time(start)..time(end));
            hits.extend(own.map(|hit| Hit { time: hit.time.wrapping_add(shift), ..hit }));

            is_incomplete |= record.lost_until.is_some_and(|until| until > start);
            sources.extend(slice.entries.iter().skip(sources.len()));
            for (all, own) in sources.iter_mut().zip(slice.entries) {
                *all = Entry { is_absent: all.is_absent | own.is_absent, ..*own };
                is_incomplete |= own.is_absent != 0;
            }
        }
        // The parts of a slice that outgrew the stage's memory are in order only by themselves.
        hits.sort_by_key(|hit| (hit.time, hit.source));

        let coverage = if window.start < self.floor {
            if window.end > self.floor { Coverage::PartlyTooOld } else { Coverage::TooOld }
        } else if window.end > self.horizon() {
            Coverage::NotYet
        } else if is_incomplete {
            Coverage::Incomplete
        } else {
            Coverage::Whole
        };
        let last = self.latest.map_or(Trailer::new_zeroed(), |(_, trailer)| trailer);
        let [start, end] = [start, end].map(|at| ((at - origin) as u64).into());
        let trailer = Trailer {
            start,
            end,
            overlap_end: end,
            wrap: last.wrap,
            size: last.size.get().max(1).into(),
            run: last.run,
            length: (size_of::<Trailer>() as u16).into(),
            magic: MAGIC,
            ..Trailer::new_zeroed()
        };
        Answer::new(tag, coverage, &hits, &sources, trailer)
    }

    /// The end of the hits to take from a record. An overlap counts until the next slice has come.
    fn until(&self, record: &Record) -> Position {
        let is_latest = self.latest.is_some_and(|(latest, _)| latest.start == record.start);
        if is_latest { record.overlap_end } else { record.end }
    }

    /// The number of values that a time has.
    fn range(&self) -> Position {
        let wrap = self.latest.map_or(0, |(_, trailer)| trailer.wrap.get());
        if wrap == 0 { ENDLESS } else { wrap.into() }
    }
}
