//! A frame that is placed by offset: its payloads in order, the holes between them, and its trailer.

use std::mem;
use std::ops::Range;

use clop_abi::format::Kind;
use clop_abi::frame::{Columns, Ending, Hole, Placement, columns_length, plain_length};

use super::columns::LEADER;
use super::draft::Outlet;
use super::payload::Payload;
use crate::error::Result;
use crate::prefault::touch;
use crate::recycle::recycle;
use crate::stage::Options;
use crate::stage::order::{Claim, Context, Due, Gap, Needs, Part, reserve};
use crate::stage::outline::Outline;

/// A frame may come in a datagram for every 64 bytes of `max`, within these limits.
const FEWEST_PARTS: usize = 1 << 12;
const MOST_PARTS: usize = 1 << 20;
/// A part's slot is its offset plus 1, to follow the leader's, above these two flags. The first
/// makes an empty payload no repeat of another at its offset. The second is for a whole datagram.
const HAS_BYTES: u32 = 2;
const HAS_HEADER: u32 = 1;
/// The tag of a part that does not know its frame's length.
const UNKNOWN: u32 = u32::MAX;
static ZEROS: [u8; 16 << 10] = [0; _];

/// Claims these `bytes` of a datagram, for offset `start` of a frame of this `length`.
#[inline(always)]
pub fn piece(key: i128, start: usize, bytes: Range<usize>, length: Option<usize>) -> Claim {
    let slot = (start as u32 + 1) << 2 | if bytes.is_empty() { 0 } else { HAS_BYTES };
    let (weight, tag) = (bytes.len() as u32, length.map_or(UNKNOWN, |length| length as u32));
    Claim { slot, weight, tag, ..Claim::new(key, bytes) }
}

/// Makes a claim hold all the `length` bytes of its datagram.
pub fn with_header(claim: Claim, length: usize) -> Claim {
    Claim { slot: claim.slot | HAS_HEADER, bytes: 0..length, ..claim }
}

pub fn has_header(part: &Part) -> bool {
    part.slot & HAS_HEADER != 0
}

/// Where a part's payload lies in its frame.
#[inline(always)]
pub fn place(part: &Part) -> Range<u32> {
    let start = (part.slot >> 2).saturating_sub(1);
    start..start + if part.slot & HAS_BYTES == 0 { 0 } else { part.weight % Claim::UNKNOWN }
}

/// Claims a leader of so many `bytes`, which is an empty payload at the start.
pub fn leader(key: i128, bytes: usize, length: Option<usize>) -> Claim {
    Claim { slot: LEADER, weight: 1, bytes: 0..bytes, ..piece(key, 0, 0..0, length) }
}

/// What a frame's parts say of its length. Where they disagree, the greatest loses no bytes.
#[derive(Default)]
struct Length {
    stated: Option<u32>,
    reach: u32,
}

impl Length {
    /// Takes a part into account, and returns where it lies.
    fn add(&mut self, part: &Part) -> Range<u32> {
        let Range { start, end } = place(part);
        self.stated = self.stated.max((part.tag != UNKNOWN).then_some(part.tag));
        self.reach = self.reach.max(end);
        start..end
    }

    /// A frame that lacks its last datagram ends in a hole of one byte, so it cannot pass for whole.
    fn get(&self) -> u32 {
        self.stated.map_or(self.reach + 1, |stated| stated.max(self.reach))
    }
}

/// Where a part lies, and its rank by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    start: u32,
    rank: u32,
    end: u32,
}

/// The payloads stay where they are, and the frame goes out as a list of them and of zeros.
pub struct Frame {
    pub needs: Needs,
    /// The length of the longest record.
    pub longest: usize,
    /// The length of the longest array.
    array: usize,
    most_parts: usize,
    extents: Vec<Extent>,
    holes: Vec<Hole>,
    /// What follows the array.
    ending: Vec<u8>,
    /// Only its memory lasts from one frame to the next.
    pieces: Vec<&'static [u8]>,
}

impl Frame {
    pub fn new(
        max: usize,
        may_lack_length: bool,
        columns: usize,
        options: &mut Options,
    ) -> Result<Self> {
        let most_parts = (max / 64).clamp(FEWEST_PARTS, MOST_PARTS).min(4 * max);
        let (array, holes) = (max + usize::from(may_lack_length), most_parts + 1);
        let longest = plain_length(array, holes * size_of::<Hole>()) + columns_length(columns);
        let pieces = most_parts + holes + array / ZEROS.len() + 3;
        let own = longest + holes * size_of::<(Extent, [Hole; 2])>() + pieces * size_of::<&[u8]>();
        // The datagrams' length is not known, so this reckons with 1 KiB.
        let needs = Needs { bytes: max, parts: max.div_ceil(1 << 10), own }.check(options)?;
        Ok(Self {
            needs,
            longest,
            array,
            most_parts,
            extents: reserve(most_parts)?,
            holes: reserve(holes)?,
            ending: reserve(longest - array + 7)?,
            pieces: reserve(pieces)?,
        })
    }

    /// Its frames have `bytes`, if they all have one length.
    pub fn outline(&self, bytes: Option<usize>) -> Outline {
        let table = self.holes.capacity() * size_of::<Hole>();
        Outline::frames(Kind::Offsets, vec![bytes], self.array, table, self.pieces.capacity())
    }

    pub fn prefault(&mut self) {
        touch(self.extents.spare_capacity_mut());
        touch(self.holes.spare_capacity_mut());
        touch(self.ending.spare_capacity_mut());
        touch(self.pieces.spare_capacity_mut());
    }

    /// The bytes of these parts, and of their frame.
    pub fn fill<'s>(parts: impl Iterator<Item = &'s Part>) -> (usize, usize) {
        let mut length = Length::default();
        let came = parts.map(|part| length.add(part).len()).sum();
        (came, length.get() as usize)
    }

    /// The bytes that a frame of these parts lacks, or `unknown` if they do not state its length.
    pub fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, unknown: u32) -> u32 {
        let length = self.lay_out(parts);
        if length.stated.is_none() {
            return unknown;
        }
        let (mut reach, mut came) = (0, 0);
        for &Extent { start, end, .. } in &self.extents {
            came += end.saturating_sub(start.max(reach));
            reach = reach.max(end);
        }
        let lacks = length.get() - came;
        if lacks == 0 || self.extents.len() < self.most_parts { lacks } else { u32::MAX }
    }

    /// Puts the extents of as many parts as a frame may have in order.
    fn lay_out<'s>(&mut self, parts: impl Iterator<Item = &'s Part>) -> Length {
        let mut length = Length::default();
        self.extents.clear();
        self.extents.extend(parts.take(self.most_parts).zip(0..).map(|(part, rank)| {
            let Range { start, end } = length.add(part);
            Extent { start, rank, end }
        }));
        self.extents.sort_unstable();
        length
    }

    /// Emits the frame, and returns how many bytes it lacks.
    pub fn emit<'a: 'd, 'd>(
        &mut self,
        key: i128,
        columns: Columns<'_>,
        payload: &Payload,
        outlet: Outlet<'d>,
        due: &mut Due<'_>,
        cx: &mut Context<'a, '_>,
    ) -> usize {
        let length = self.lay_out(due.parts.iter().map(|&id| &cx.store[id])).get();
        if let surplus @ 1.. = due.parts.len() - self.extents.len() {
            cx.output.discard("extra_parts", surplus as u64);
        }
        let mut meta = *cx.store.meta(due.parts[self.extents[0].rank as usize]);
        let mut pieces: Vec<&[u8]> = recycle(mem::take(&mut self.pieces));
        self.holes.clear();
        let mut leave_hole = |pieces: &mut Vec<&[u8]>, start: u32, end: u32| {
            if start < end {
                self.holes.push(Hole { start: start.into(), end: end.into() });
                let (whole, rest) =
                    ((end - start) as usize / ZEROS.len(), (end - start) as usize % ZEROS.len());
                pieces.extend(std::iter::repeat_n(&ZEROS[..], whole).chain([&ZEROS[..rest]]));
            }
        };

        // Any overlap is with the end of the payload that reaches furthest, and that one keeps it.
        let (mut reach, mut furthest) = (0_u32, &[][..]);
        for &Extent { start, rank, end } in self.extents.iter().filter(|own| own.start < own.end) {
            let id = due.parts[rank as usize];
            let whole = has_header(&cx.store[id]).then_some(payload);
            let data = outlet.drafted.payload(id, start as usize..end as usize, whole, &cx.store);
            let overlap = reach.saturating_sub(start) as usize;
            let (again, new) = data.split_at(overlap.min(data.len()));
            let is_same =
                again.is_empty() || furthest[furthest.len() - overlap..].starts_with(again);
            if !is_same && due.gap.is_some() {
                due.sources.all[cx.store[id].source()].collides = true;
            }
            if new.is_empty() {
                cx.output.discard(if is_same { "duplicate" } else { "extra_parts" }, 1);
                continue;
            } else if !is_same {
                cx.output.count("trimmed", 1);
            }
            leave_hole(&mut pieces, reach, start);
            pieces.push(new);
            meta.join(cx.store.meta(id));
            (reach, furthest) = (end, data);
        }
        leave_hole(&mut pieces, reach, length);

        let missing: u32 = self.holes.iter().map(|hole| hole.end.get() - hole.start.get()).sum();
        let (array, placement) =
            (length as usize, Placement::Offsets { bytes: length, holes: &self.holes });
        self.ending.clear();
        Ending { key: key as u64, array, placement, missing, columns }.append_to(&mut self.ending);
        pieces.push(&self.ending);
        Gap::mark(due.gap, &mut meta);
        outlet.emit(meta, &pieces, array + self.ending.len(), cx);
        self.pieces = recycle(pieces);
        missing as usize
    }
}
