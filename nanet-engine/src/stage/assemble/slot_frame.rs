//! One frame on its way out: which datagram fills each slot, and the mask and trailer after them.

use std::mem;

use clop_abi::frame::{Columns, Ending, Placement, columns_length, plain_length};

use super::draft::Outlet;
use crate::prefault::touch;
use crate::recycle::recycle;
use crate::stage::Meta;
use crate::stage::order::{Context, Gap, Id};

/// A set of slots.
pub struct Mask {
    bytes: Vec<u8>,
    pub count: usize,
}

impl Mask {
    pub fn new(slots: usize) -> Self {
        Self { bytes: vec![0; Self::length(slots)], count: 0 }
    }

    pub fn length(slots: usize) -> usize {
        slots.div_ceil(64) * 8
    }

    pub fn insert(&mut self, slot: usize) {
        let (byte, bit) = (&mut self.bytes[slot / 8], 1 << (slot % 8));
        self.count += usize::from(*byte & bit == 0);
        *byte |= bit;
    }

    pub fn clear(&mut self) {
        self.bytes.fill(0);
        self.count = 0;
    }
}

/// The payloads stay where they are, and the frame goes out as a list of them.
pub struct Frame {
    pub slots: usize,
    pub size: usize,
    /// The bytes of a record.
    pub length: usize,
    payloads: Vec<Option<Id>>,
    filled: Mask,
    /// That of its first datagram, by source and slot. The others' times are joined to it.
    pub meta: Meta,
    /// One slot of them.
    zeros: Vec<u8>,
    /// What follows the array.
    ending: Vec<u8>,
    /// Only its memory lasts from one frame to the next.
    pieces: Vec<&'static [u8]>,
}

impl Frame {
    pub fn length(slots: usize, size: usize, columns: usize) -> usize {
        plain_length(slots * size, Mask::length(slots)) + columns_length(columns)
    }

    pub fn new(slots: usize, size: usize, length: usize) -> Self {
        Self {
            slots,
            size,
            length,
            payloads: vec![None; slots],
            filled: Mask::new(slots),
            meta: Meta::default(),
            zeros: vec![0; size],
            ending: Vec::with_capacity(length - slots * size),
            pieces: Vec::with_capacity(2 * slots + 1),
        }
    }

    pub fn prefault(&mut self) {
        touch(self.pieces.spare_capacity_mut());
    }

    pub fn missing(&self) -> usize {
        self.slots - self.filled.count
    }

    /// Gives a held payload its slot, or drops it. Returns false if other bytes were there.
    pub fn put<'a, 'd>(
        &mut self,
        slot: usize,
        id: Id,
        payload: impl Fn(Id, &Context<'a, '_>) -> &'d [u8],
        cx: &mut Context<'a, '_>,
    ) -> bool {
        if let Some(earlier) = self.payloads[slot] {
            let [earlier, data] = [earlier, id].map(|id| payload(id, cx));
            let (common, beyond) = data.split_at(data.len().min(earlier.len()));
            let is_same = earlier.starts_with(common) && self.zeros.starts_with(beyond);
            cx.output.discard(if is_same { "duplicate" } else { "extra_parts" }, 1);
            return is_same;
        }
        self.payloads[slot] = Some(id);
        self.filled.insert(slot);
        self.meta.join(cx.store.meta(id));
        true
    }

    /// Emits the frame, with zeros in its holes. A stray has no `gap`.
    pub fn emit<'a, 'd>(
        &mut self,
        key: i128,
        columns: Columns<'_>,
        gap: Option<Gap>,
        payload: impl Fn(Id, &Context<'a, '_>) -> &'d [u8],
        outlet: Outlet<'_>,
        cx: &mut Context<'a, '_>,
    ) {
        let (slots, size, mask) = (self.slots as u32, self.size as u32, &self.filled.bytes);
        let (placement, missing) = (Placement::Slots { slots, size, mask }, self.missing() as u32);
        self.ending.clear();
        Ending { key: key as u64, array: placement.bytes(), placement, missing, columns }
            .append_to(&mut self.ending);

        let mut pieces: Vec<&[u8]> = recycle(mem::take(&mut self.pieces));
        for id in self.payloads.iter_mut().map(Option::take) {
            let payload = id.map_or(&[][..], |id| payload(id, cx));
            pieces.extend(
                [payload, &self.zeros[payload.len()..]]
                    .into_iter()
                    .filter(|piece| !piece.is_empty()),
            );
        }
        pieces.push(&self.ending);
        Gap::mark(gap, &mut self.meta);
        outlet.emit(self.meta, &pieces, self.length, cx);
        self.pieces = recycle(pieces);
        self.filled.clear();
    }
}
