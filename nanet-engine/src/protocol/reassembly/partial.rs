//! The fragments that have come under one IP id. They need not all be of one datagram.

use super::{Abandoned, Flaw, Key, MAX_LENGTH};
use crate::protocol::{Fragment, UDP, Udp};

/// The longest datagram has 1,366 fragments at the least MTU.
const MAX_PIECES: usize = 1400;
/// Fragments start at multiples of this.
const BLOCK: usize = 8;

/// What a fragment has added.
#[derive(Clone, Copy)]
struct Piece {
    start: u16,
    end: u16,
    is_last: bool,
    is_cut: bool,
    /// Whether it is also part of a datagram that has just been joined.
    is_repeat: bool,
    /// Whether it is taken for part of a loss that has been counted.
    is_counted: bool,
}

#[derive(Default)]
pub struct Partial {
    pub key: Key,
    /// When its latest fragment came, and which of all fragments that was.
    pub latest: (u64, u64),
    /// If its one piece may also have been the end of what was given up: how soon after that it came.
    pub doubt: Option<u64>,
    /// In order of arrival. They do not overlap.
    pieces: Vec<Piece>,
    /// Valid only where there is a piece.
    bytes: Vec<u8>,
    /// Whether it has had a fragment that fits no datagram.
    is_malformed: bool,
}

impl Partial {
    /// One that never allocates. Its pages are touched only when they are needed.
    pub fn with_room() -> Self {
        let (pieces, bytes) = (Vec::with_capacity(MAX_PIECES), Vec::with_capacity(MAX_LENGTH));
        Self { pieces, bytes, ..Self::default() }
    }

    pub fn reused_for(mut self, key: Key) -> Self {
        self.pieces.clear();
        Self { key, doubt: None, is_malformed: false, ..self }
    }

    pub fn count(&self) -> usize {
        self.pieces.len()
    }

    /// How many of the oldest pieces must be of an earlier datagram than `fragment`.
    pub fn superseded_by(&self, fragment: &Fragment<'_>) -> usize {
        let (start, end) = (fragment.offset, fragment.offset + fragment.length);
        let contradicts = |piece: &Piece| {
            let (from, to) = (usize::from(piece.start), usize::from(piece.end));
            let shared = start.max(from)..to.min(start + fragment.data.len());
            let differs = !shared.is_empty()
                && self.bytes[shared.clone()]
                    != fragment.data[shared.start - start..][..shared.len()];
            differs
                || match (piece.is_last, fragment.is_last) {
                    (true, true) => end != to,
                    (true, false) => end >= to,
                    (false, true) => to >= end,
                    (false, false) => false,
                }
        };
        self.pieces.iter().rposition(contradicts).map_or(0, |place| place + 1)
    }

    /// Adds a fragment that supersedes nothing. It takes the place of what it repeats.
    pub fn add(&mut self, fragment: &Fragment<'_>, is_repeat: bool) {
        let &Fragment { offset, length, is_last, data, .. } = fragment;
        let fits = length > 0 && (is_last || length.is_multiple_of(BLOCK));
        if !fits || offset + length > MAX_LENGTH || self.pieces.len() == MAX_PIECES {
            self.is_malformed = true;
            return;
        }
        let (start, end) = (offset as u16, (offset + length) as u16);
        if self.pieces.iter().any(|old| old.start < start && end < old.end) {
            return;
        }
        self.pieces.retain_mut(|old| {
            if (start..end).contains(&old.start) {
                old.start = end;
            } else if (old.start..old.end).contains(&start) {
                (old.end, old.is_last) = (start, false);
            }
            old.start < old.end
        });
        let is_cut = data.len() < length;
        self.pieces.push(Piece { start, end, is_last, is_cut, is_repeat, is_counted: false });
        if let missing @ 1.. = usize::from(end).saturating_sub(self.bytes.len()) {
            self.bytes.reserve_exact(missing);
            self.bytes.resize(end.into(), 0);
        }
        self.bytes[offset..][..data.len()].copy_from_slice(data);
        self.bytes[offset + data.len()..end.into()].fill(0);
    }

    /// The bytes, if the pieces leave no hole.
    pub fn whole(&self) -> Option<&[u8]> {
        let length = self.pieces.iter().find(|piece| piece.is_last)?.end;
        let filled: u16 = self.pieces.iter().map(|piece| piece.end - piece.start).sum();
        (filled == length).then(|| &self.bytes[..length.into()])
    }

    pub fn is_flawed(&self) -> bool {
        self.is_malformed || self.pieces.iter().any(|piece| piece.is_cut)
    }

    pub fn is_in_order(&self) -> bool {
        self.pieces.is_sorted_by_key(|piece| piece.start)
    }

    /// Whether a first fragment came straight after a last, as the next datagram's would.
    pub fn starts_again(&self) -> bool {
        self.pieces.array_windows().any(|[one, next]| one.is_last && next.start == 0)
    }

    /// Whether it is whole, and has the same fragment.
    pub fn contains(&self, fragment: &Fragment<'_>) -> bool {
        let end = fragment.offset + fragment.length;
        self.whole().is_some_and(|bytes| {
            (!fragment.is_last || end == bytes.len())
                && bytes.get(fragment.offset..end) == Some(fragment.data)
        })
    }

    /// Gives up the oldest `count` pieces, and returns the loss unless that has been counted. The
    /// others are taken for part of the same loss, but for a first one if `may_be_next`.
    pub fn shed(&mut self, count: usize, may_be_next: bool) -> Option<Abandoned> {
        let (old, kept) = self.pieces.split_at_mut(count);
        let mut uncounted = old.iter().filter(|piece| !piece.is_counted).peekable();
        let flaw = if std::mem::take(&mut self.is_malformed) {
            Some(Flaw::Inconsistent)
        } else if uncounted.peek().is_none() {
            None
        } else if uncounted.all(|piece| piece.is_repeat) {
            Some(Flaw::Repeated)
        } else if old.iter().any(|piece| piece.is_cut) {
            Some(Flaw::Cut)
        } else {
            Some(Flaw::Incomplete)
        };
        if flaw.is_some_and(|flaw| flaw != Flaw::Repeated) {
            kept.iter_mut().for_each(|piece| piece.is_counted |= piece.start > 0 || !may_be_next);
        }
        let header = old.iter().find(|piece| piece.start == 0 && self.key.1 == UDP);
        let udp = header.and_then(|piece| Udp::new(self.key.0, &self.bytes[..piece.end.into()]));
        // Where the header was cut, its port reads as zero.
        let port = udp.map(|udp| udp.destination_port()).filter(|&port| port != 0);
        self.pieces.drain(..count);
        Some(Abandoned { port, flaw: flaw? })
    }
}
