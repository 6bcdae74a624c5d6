//! The next frame to go out, whose payloads are copied to their places as they come.
//!
//! That place is in the application's next buffer where the router has one to give, so that each
//! payload is copied once. Otherwise it is in the stage's own memory. Which payloads are drafted
//! does not depend on this, so a replay decides the same at any pace of its application.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::payload::Payload;
use crate::error::Result;
use crate::prefault::touch;
use crate::record::Pieces;
use crate::stage::order::{Context, Id, Store, reserve, write};
use crate::stage::{Meta, Output};

/// A smaller frame often comes in one batch, and is then copied once as it is.
pub const SMALLEST: usize = 16 << 10;
/// Each sender of a frame makes a span, and so does each loss. Payloads beyond these wait in the store.
const MOST_SPANS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    /// The frame is not drafted.
    None,
    Own,
    Clop,
    /// Its own memory again, after the application could have changed the bytes.
    Recalled,
}

pub struct Draft {
    key: Option<i128>,
    /// What its first payload said of its length. One that says less is not drafted.
    length: usize,
    home: Home,
    /// What has been written, in rising order. No two touch.
    spans: ArrayVec<Range<usize>, MOST_SPANS>,
    /// Room for the longest record. If a later stage changes frames, it may join them here instead.
    bytes: Vec<u8>,
    longest: usize,
    /// What a later stage gets in place of `bytes`, when it needs none.
    nothing: Vec<u8>,
}

impl Draft {
    pub fn new(longest: usize) -> Result<Self> {
        let (spans, bytes, nothing) = (ArrayVec::new(), reserve(longest)?, Vec::new());
        Ok(Self { key: None, length: 0, home: Home::None, spans, bytes, longest, nothing })
    }

    pub fn prefault(&mut self) {
        touch(self.bytes.spare_capacity_mut());
    }

    /// Sets aside the `room` for a payload, in a frame of this `length`. False if it is not drafted.
    #[inline(always)]
    pub fn admit(
        &mut self,
        key: i128,
        length: usize,
        room: Range<usize>,
        cx: &mut Context,
    ) -> bool {
        if self.key != Some(key) && cx.store.ahead() == 0 {
            self.begin(key, length, cx.output);
        }
        if self.key != Some(key) || self.home == Home::None || length < self.length {
            return false;
        }
        let next = self.spans.partition_point(|span| span.end <= room.start);
        if self.spans.get(next).is_some_and(|span| span.start < room.end) {
            return false;
        }
        let end = match self.spans.get(next) {
            Some(span) if span.start == room.end => self.spans.remove(next).end,
            _ => room.end,
        };
        match self.spans[..next].last_mut() {
            Some(span) if span.end == room.start => span.end = end,
            _ => return self.spans.try_insert(next, room.start..end).is_ok(),
        }
        true
    }

    /// Frames that share a buffer are not drafted, as its timeout could close it at any time.
    #[cold]
    fn begin(&mut self, key: i128, length: usize, output: &mut Output<'_>) {
        self.close(output);
        (self.key, self.length) = (Some(key), length);
        if output.is_final() && 2 * length > output.buffer_size() {
            let has_site = output.ahead().begin(length..=self.longest);
            self.home = if has_site { Home::Clop } else { Home::Own };
            self.bytes.resize(self.bytes.len().max(length), 0);
        }
    }

    fn close(&mut self, output: &mut Output<'_>) {
        if self.home == Home::Clop {
            output.ahead().end();
        }
        (self.key, self.home) = (None, Home::None);
        self.spans.clear();
    }

    /// Writes a payload that was admitted.
    #[inline(always)]
    pub fn write(&mut self, mut at: usize, payload: Pieces<'_>, output: &mut Output<'_>) {
        if self.home == Home::Clop && !output.ahead().is_open() {
            self.recall(output);
        }
        if self.home != Home::Clop {
            return write(&mut self.bytes, at, payload);
        }
        let mut ahead = output.ahead();
        for piece in payload.iter() {
            ahead.write(at, piece);
            at += piece.len();
        }
    }

    /// Whether a payload at this `place` would meet a drafted one. An empty one claims its start.
    #[inline(always)]
    pub fn overlaps(&self, place: Range<usize>) -> bool {
        let next = self.spans.partition_point(|span| span.end <= place.start);
        self.spans.get(next).is_some_and(|span| span.start < place.end.max(place.start + 1))
    }

    /// Readies it for the emission of a frame that has so many of the payloads. That goes out in
    /// place if it has them all, and none that `collides` with them and must be compared.
    pub fn prepare(&mut self, payloads: usize, collides: bool, cx: &mut Context) {
        let has_all = payloads == cx.store.ahead();
        self.key.take_if(|_| has_all);
        if cx.store.ahead() == 0 {
            self.close(cx.output);
        } else if self.home == Home::Clop && !(has_all && !collides && cx.output.ahead().is_open())
        {
            self.recall(cx.output);
        }
    }

    #[cold]
    fn recall(&mut self, output: &mut Output<'_>) {
        (0..self.spans.len()).for_each(|at| _ = self.read(self.spans[at].clone(), output));
        output.ahead().end();
        self.home = Home::Recalled;
    }

    /// Whether its bytes go from one application's memory to what may be another's.
    pub fn is_in_doubt(&self) -> bool {
        self.home == Home::Recalled
    }

    pub fn read(&mut self, place: Range<usize>, output: &mut Output<'_>) -> &[u8] {
        self.bytes.resize(self.bytes.len().max(place.end), 0);
        if self.home == Home::Clop {
            output.ahead().read(place.start, &mut self.bytes[place.clone()]);
        }
        &self.bytes[place]
    }

    /// The way out for a frame that it was [prepared](Self::prepare) for.
    pub fn outlet(&mut self) -> Outlet<'_> {
        if self.home == Home::None {
            return Outlet { drafted: Drafted(&[]), scratch: &mut self.bytes, is_in_place: false };
        }
        let end = self.spans.last().map_or(0, |span| span.end);
        self.bytes.resize(self.bytes.len().max(end), 0);
        let is_in_place = self.home == Home::Clop;
        Outlet { drafted: Drafted(&self.bytes), scratch: &mut self.nothing, is_in_place }
    }
}

/// The drafted bytes. For a frame that is in place, they only stand for those in the CLOP.
#[derive(Clone, Copy)]
pub struct Drafted<'d>(&'d [u8]);

impl<'d> Drafted<'d> {
    /// The payload of a part, which has this `place`. If its datagram is held `whole`, that finds it.
    #[inline(always)]
    pub fn payload<'a: 'd>(
        self,
        id: Id,
        place: Range<usize>,
        whole: Option<&Payload>,
        store: &Store<'a>,
    ) -> &'d [u8] {
        match whole {
            _ if store[id].is_ahead => &self.0[place],
            Some(payload) => payload.again(store.data(id), place.len()),
            None => store.data(id),
        }
    }
}

pub struct Outlet<'d> {
    pub drafted: Drafted<'d>,
    scratch: &'d mut Vec<u8>,
    is_in_place: bool,
}

impl Outlet<'_> {
    /// Emits the frame that these pieces make up.
    pub fn emit(self, meta: Meta, pieces: &[&[u8]], length: usize, cx: &mut Context) {
        if !self.is_in_place {
            let whole = Pieces::new(&[], pieces, length).expect("every byte is there");
            return cx.emit_pieces(meta, whole, self.scratch);
        }
        let (mut ahead, mut at) = (cx.output.ahead(), 0);
        for piece in pieces {
            if !self.drafted.0.as_ptr_range().contains(&piece.as_ptr()) {
                ahead.write(at, piece);
            }
            at += piece.len();
        }
        cx.emit_ahead(&meta, length);
    }
}
