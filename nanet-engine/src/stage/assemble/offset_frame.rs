//! A frame that is placed by offset: its payloads in order, the holes between them, and its trailer.

use std::mem;
use std::ops::Range;

use clop_abi::frame::{Hole, OFFSET_MAGIC, OffsetTrailer, mask_offset};
use zerocopy::IntoBytes;

use crate::error::Result;
use crate::prefault::touch;
use crate::record::Pieces;
use crate::recycle::recycle;
use crate::stage::Options;
use crate::stage::order::{Claim, Context, Due, Gap, Needs, Part, reserve};

/// A frame may come in a datagram for every 64 bytes of `max`, within these limits.
const FEWEST_PARTS: usize = 1 << 12;
const MOST_PARTS: usize = 1 << 20;
/// Set in the slot of an empty payload, which is no repeat of another one at its offset.
const EMPTY: u32 = 1 << 31;
/// The tag of a part that does not know its frame's length.
const UNKNOWN: u32 = u32::MAX;
static ZEROS: [u8; 16 << 10] = [0; _];

/// Claims these `bytes` of a datagram, for offset `start` of a frame of this `length`.
#[inline(always)]
pub fn piece(key: i128, start: usize, bytes: Range<usize>, length: Option<usize>) -> Claim {
    let slot = start as u32 | if bytes.is_empty() { EMPTY } else { 0 };
    let (weight, tag) = (bytes.len() as u32, length.map_or(UNKNOWN, |length| length as u32));
    Claim { slot, weight, tag, ..Claim::new(key, bytes) }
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
        let start = part.slot & !EMPTY;
        let end = start + part.length() as u32;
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

/// The payloads stay in the store, and the frame goes out as a list of them and of zeros.
pub struct Frame {
    pub needs: Needs,
    /// The length of the longest record.
    pub longest: usize,
    most_parts: usize,
    extents: Vec<Extent>,
    holes: Vec<Hole>,
    /// Only its memory lasts from one frame to the next.
    pieces: Vec<&'static [u8]>,
    /// Room for the whole frame, for a later stage.
    joined: Vec<u8>,
}

impl Frame {
    pub fn new(max: usize, may_lack_length: bool, options: &mut Options) -> Result<Self> {
        let most_parts = (max / 64).clamp(FEWEST_PARTS, MOST_PARTS).min(4 * max);
        let (array, holes) = (max + usize::from(may_lack_length), most_parts + 1);
        let longest = Self::length(array, holes);
        let pieces = most_parts + holes + array / ZEROS.len() + 3;
        let own = longest + holes * size_of::<(Extent, Hole)>() + pieces * size_of::<&[u8]>();
        // The datagrams' length is not known, so this reckons with 1 KiB.
        let needs = Needs { bytes: max, parts: max.div_ceil(1 << 10), own }.check(options)?;
        Ok(Self {
            needs,
            longest,
            most_parts,
            extents: reserve(most_parts)?,
            holes: reserve(holes)?,
            pieces: reserve(pieces)?,
            joined: reserve(longest)?,
        })
    }

    /// The bytes of a record.
    fn length(array: usize, holes: usize) -> usize {
        mask_offset(array as u64) as usize + holes * size_of::<Hole>() + size_of::<OffsetTrailer>()
    }

    pub fn prefault(&mut self) {
        touch(self.extents.spare_capacity_mut());
        touch(self.holes.spare_capacity_mut());
        touch(self.pieces.spare_capacity_mut());
        touch(self.joined.spare_capacity_mut());
    }

    /// The bytes of these parts, and of their frame.
    pub fn fill<'s>(parts: impl Iterator<Item = &'s Part>) -> (usize, usize) {
        let mut length = Length::default();
        let came = parts.map(|part| length.add(part).len()).sum();
        (came, length.get() as usize)
    }

    /// The bytes that a frame of these parts lacks, if its length is known and it can take more.
    pub fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>) -> Option<u32> {
        let length = self.lay_out(parts);
        length.stated?;
        let (mut reach, mut came) = (0, 0);
        for &Extent { start, end, .. } in &self.extents {
            came += end.saturating_sub(start.max(reach));
            reach = reach.max(end);
        }
        Some(length.get() - came)
            .filter(|&lacks| lacks == 0 || self.extents.len() < self.most_parts)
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
    pub fn emit(&mut self, key: i128, due: &mut Due<'_>, cx: &mut Context<'_, '_>) -> usize {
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
            let (data, overlap) = (cx.store.data(id), reach.saturating_sub(start) as usize);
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
        let trailer = OffsetTrailer {
            key: (key as u64).into(),
            bytes: length.into(),
            holes: (self.holes.len() as u32).into(),
            missing: missing.into(),
            length: (size_of::<OffsetTrailer>() as u16).into(),
            magic: OFFSET_MAGIC,
        };
        let padding = &ZEROS[..(mask_offset(length.into()) - u64::from(length)) as usize];
        pieces.extend([padding, self.holes.as_bytes(), trailer.as_bytes()]);
        Gap::mark(due.gap, &mut meta);
        let whole = Pieces::new(&[], &pieces, Self::length(length as usize, self.holes.len()));
        cx.emit_pieces(meta, whole.expect("every byte is there"), &mut self.joined);
        self.pieces = recycle(pieces);
        missing as usize
    }
}
