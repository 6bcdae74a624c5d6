//! The layout of `slot`, `slots` and `size`: a frame is an array, and a datagram fills one slot.

use std::ops::Range;

use clop_abi::format::Kind;
use clop_abi::frame;

use super::columns::{Columns, LEADER};
use super::draft::Outlet;
use super::payload::Payload;
use super::slot_frame::{Frame, Mask};
use super::{Fit, Layout, MAX_FRAME, Misfit};
use crate::error::{Error, Result};
use crate::field::Expression;
use crate::record::Pieces;
use crate::stage::Options;
use crate::stage::order::{Claim, Context, Due, Id, Key, Needs, Part, Wrap};
use crate::stage::outline::Outline;

const MAX_SLOTS: usize = 1 << 20;
const MAX_SIZE: usize = 1 << 20;

pub struct Slots {
    key: Key,
    slot: Expression,
    payload: Payload,
    /// Whether datagrams are held whole, for the columns.
    holds_headers: bool,
    needs: Needs,
    frame: Frame,
    /// Room to count the slots of a frame that is held.
    held: Mask,
    /// The source that first filled each slot. It keeps the slot if another sends it too.
    owners: Vec<Option<u16>>,
    /// Datagrams of the frame that is going out, whose sources do not own their slots.
    guests: Vec<(usize, Id)>,
}

impl Slots {
    pub fn read(options: &mut Options, columns: &Columns) -> Result<Self> {
        let key = Key::read(options)?;
        let slot = options.expression("slot")?.ok_or_else(|| {
            Error::missing("slot", "FIELD, such as u32le@12, or at=FIELD for a byte offset")
        })?;
        let slots = options.within("slots", 1..=MAX_SLOTS)?;
        let slots = slots.ok_or_else(|| Error::missing("slots", "N, the datagrams in a frame"))?;
        let size = options.size("size")?;
        let size = size.ok_or_else(|| Error::missing("size", "N, the bytes in a slot"))?;
        if !(1..=MAX_SIZE).contains(&size) || slots * size > MAX_FRAME {
            let error = Error::new(format!("cannot make frames of {slots} slots of {size} bytes"));
            return Err(error.help("give `size` from 1 to 1MiB, and at most 512MiB in a frame"));
        }
        let payload = Payload::read(options)?;
        if let Some(Expression::Number(take)) = payload.take
            && take > size as i128
        {
            let error = Error::new(format!("cannot take {take} bytes into a slot of {size}"));
            return Err(error.help("give `take` from 0 to `size`, or leave it out"));
        }
        let own = Frame::length(slots, size, columns.count());
        let needs = Needs { bytes: (slots + 2) * size, parts: slots, own }.check(options)?;
        let (frame, held) = (Frame::new(slots, size, own), Mask::new(slots));
        let (owners, guests) = (vec![None; slots], Vec::with_capacity(slots));
        let holds_headers = columns.need_every_header();
        Ok(Self { key, slot, payload, holds_headers, needs, frame, held, owners, guests })
    }

    /// A part's `slot` counts from 1, after the leader. Its `tag` is its payload's length.
    #[inline(always)]
    fn parse(&self, data: &Pieces<'_>) -> Option<Claim> {
        let bytes = self.payload.of(data, Some(self.frame.size))?;
        let slot = u32::try_from(self.slot.evaluate(data)?).ok()?;
        let fits = (slot as usize) < self.frame.slots && bytes.len() <= self.frame.size;
        let (key, tag) = (self.key.of(data)?, bytes.len() as u32);
        fits.then(|| Claim { slot: slot + 1, tag, ..Claim::new(key, bytes) })
    }
}

/// The slot that a part fills, unless it is the leader.
fn slot_of(part: &Part) -> Option<usize> {
    (part.slot != LEADER).then(|| part.slot as usize - 1)
}

fn place(part: &Part, size: usize) -> Option<Range<usize>> {
    slot_of(part).map(|slot| slot * size..slot * size + part.tag as usize)
}

impl Layout for Slots {
    const MISSING: &'static str = "missing_slots";
    const PLACE: &'static str = "slot";
    const OPTIONS: &'static str = "`slot`, `slots`, `skip` and `size`";

    fn wrap(&self) -> Wrap {
        self.key.wrap
    }

    fn needs(&self) -> Needs {
        self.needs
    }

    fn record_bytes(&self) -> usize {
        self.frame.length
    }

    fn outline(&self) -> Outline {
        let Frame { slots, size, .. } = self.frame;
        let shape = vec![Some(slots), Some(size)];
        let mut outline =
            Outline::frames(Kind::Slots, shape, slots * size, Mask::length(slots), 2 * slots + 1);
        outline.format.slots = slots;
        outline
    }

    #[inline(always)]
    fn claim(&self, data: &Pieces<'_>, _: usize) -> Result<Fit, Misfit> {
        let (claim, size) = (self.parse(data).ok_or(Misfit::Malformed)?, self.frame.size);
        let (payload, at) = (claim.bytes.clone(), (claim.slot as usize - 1) * size);
        Ok(Fit {
            is_trimmed: self.payload.take.is_none() && payload.end < data.length(),
            claim: if self.holds_headers {
                Claim { bytes: 0..data.length(), ..claim }
            } else {
                claim
            },
            payload,
            room: at..at + size,
            length: self.frame.slots * size,
        })
    }

    fn claim_leader(&self, data: &[u8]) -> Option<Claim> {
        Some(Claim { slot: LEADER, ..Claim::new(self.key.of(data)?, 0..data.len()) })
    }

    fn has_header(&self, _: &Part) -> bool {
        self.holds_headers
    }

    #[inline(always)]
    fn place(&self, part: &Part) -> Option<Range<usize>> {
        place(part, self.frame.size)
    }

    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>) -> u32 {
        self.held.clear();
        parts.filter_map(slot_of).for_each(|slot| self.held.insert(slot));
        (self.frame.slots - self.held.count) as u32
    }

    fn fill<'s>(&self, parts: impl Iterator<Item = &'s Part>) -> (usize, usize) {
        (parts.filter_map(slot_of).count(), self.frame.slots)
    }

    fn emit<'a: 'd, 'd>(
        &mut self,
        columns: frame::Columns<'_>,
        outlet: Outlet<'d>,
        due: &mut Due<'_>,
        cx: &mut Context<'a, '_>,
    ) -> usize {
        let all = &mut due.sources.all;
        let first = due.parts.iter().copied().reduce(|first, id| {
            let [ours, theirs] = [&cx.store[first], &cx.store[id]];
            let is_earlier = match ours.source() == theirs.source() {
                true => theirs.slot < ours.slot,
                false => all[theirs.source()].origin < all[ours.source()].origin,
            };
            if is_earlier { id } else { first }
        });
        self.frame.meta = *cx.store.meta(first.expect("a key has a part"));

        let (drafted, size) = (outlet.drafted, self.frame.size);
        let whole = self.holds_headers.then_some(&self.payload);
        let payload = |id: Id, cx: &Context<'a, '_>| {
            drafted.payload(id, place(&cx.store[id], size).unwrap_or(0..0), whole, &cx.store)
        };
        for &id in due.parts.iter() {
            let source = cx.store[id].source();
            match slot_of(&cx.store[id]) {
                None => self.frame.meta.join(cx.store.meta(id)),
                Some(slot) if due.gap.is_none() => _ = self.frame.put(slot, id, payload, cx),
                Some(slot) if self.owners[slot] == Some(source as u16) => {
                    all[source].collides |= !self.frame.put(slot, id, payload, cx);
                }
                Some(slot) => self.guests.push((slot, id)),
            }
        }
        for (slot, id) in self.guests.drain(..) {
            let source = cx.store[id].source();
            self.owners[slot].get_or_insert(source as u16);
            all[source].collides |= !self.frame.put(slot, id, payload, cx);
        }
        let missing = self.frame.missing();
        self.frame.emit(self.key.wrap.key(due.position), columns, due.gap, payload, outlet, cx);
        missing
    }

    fn prefault(&mut self) {
        self.frame.prefault();
    }

    fn place_of(&self, data: &[u8]) -> Option<i128> {
        self.slot.evaluate(data)
    }
}
