//! One frame on its way out: which datagram fills each slot, and the mask and trailer after them.

use std::mem;

use clop_abi::frame::{MAGIC, Trailer, mask_length, mask_offset};
use zerocopy::IntoBytes;

use crate::error::Result;
use crate::prefault::touch;
use crate::record::Pieces;
use crate::recycle::recycle;
use crate::stage::Meta;
use crate::stage::order::{Context, Gap, Id, reserve};

/// A set of slots.
pub struct Mask {
    words: Vec<u64>,
    pub count: usize,
}

impl Mask {
    pub fn new(slots: usize) -> Self {
        Self { words: vec![0; slots.div_ceil(64)], count: 0 }
    }

    pub fn insert(&mut self, slot: usize) {
        let (word, bit) = (&mut self.words[slot / 64], 1 << (slot % 64));
        self.count += usize::from(*word & bit == 0);
        *word |= bit;
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
        self.count = 0;
    }
}

/// The payloads stay in the store, and the frame goes out as a list of them. So they are copied
/// straight to their places in the application's buffer.
pub struct Frame {
    pub slots: usize,
    pub size: usize,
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
    /// Room for the whole frame, for a later stage.
    joined: Vec<u8>,
}

impl Frame {
    /// The bytes of a record.
    pub fn length(slots: usize, size: usize) -> usize {
        (mask_offset((slots * size) as u64) + mask_length(slots as u32)) as usize
            + size_of::<Trailer>()
    }

    pub fn new(slots: usize, size: usize) -> Result<Self> {
        let length = Self::length(slots, size);
        Ok(Self {
            slots,
            size,
            payloads: vec![None; slots],
            filled: Mask::new(slots),
            meta: Meta::default(),
            zeros: vec![0; size],
            ending: vec![0; length - slots * size],
            pieces: Vec::with_capacity(2 * slots + 1),
            joined: reserve(length)?,
        })
    }

    pub fn prefault(&mut self) {
        touch(self.pieces.spare_capacity_mut());
        touch(self.joined.spare_capacity_mut());
    }

    pub fn missing(&self) -> usize {
        self.slots - self.filled.count
    }

    /// Gives a held payload its slot, or drops it. Returns false if other bytes were there.
    pub fn put(&mut self, id: Id, cx: &mut Context<'_, '_>) -> bool {
        let slot = cx.store[id].slot;
        if let Some(earlier) = self.payloads[slot as usize] {
            let [earlier, data] = [earlier, id].map(|id| cx.store.data(id));
            let (common, beyond) = data.split_at(data.len().min(earlier.len()));
            let is_same = earlier.starts_with(common) && self.zeros.starts_with(beyond);
            cx.output.discard(if is_same { "duplicate" } else { "extra_parts" }, 1);
            return is_same;
        }
        self.payloads[slot as usize] = Some(id);
        self.filled.insert(slot as usize);
        self.meta.join(cx.store.meta(id));
        true
    }

    /// Emits the frame, with zeros in its holes. A stray has no `gap`.
    pub fn emit(&mut self, key: i128, gap: Option<Gap>, cx: &mut Context<'_, '_>) {
        self.write_ending(key);
        let mut pieces: Vec<&[u8]> = recycle(mem::take(&mut self.pieces));
        for id in self.payloads.iter_mut().map(Option::take) {
            let payload = id.map_or(&[][..], |id| cx.store.data(id));
            pieces.extend(
                [payload, &self.zeros[payload.len()..]]
                    .into_iter()
                    .filter(|piece| !piece.is_empty()),
            );
        }
        pieces.push(&self.ending);
        Gap::mark(gap, &mut self.meta);
        let whole = Pieces::new(&[], &pieces, Self::length(self.slots, self.size));
        cx.emit_pieces(self.meta, whole.expect("every slot is there"), &mut self.joined);
        self.pieces = recycle(pieces);
        self.filled.clear();
    }

    fn write_ending(&mut self, key: i128) {
        let trailer = Trailer {
            key: (key as u64).into(),
            slots: (self.slots as u32).into(),
            size: (self.size as u32).into(),
            missing: (self.missing() as u32).into(),
            length: (size_of::<Trailer>() as u16).into(),
            magic: MAGIC,
        };
        let (mask, end) = self
            .ending
            .split_last_chunk_mut::<{ size_of::<Trailer>() }>()
            .expect("it ends with the trailer");
        for (bytes, word) in mask.as_rchunks_mut().1.iter_mut().zip(&self.filled.words) {
            *bytes = word.to_le_bytes();
        }
        end.copy_from_slice(trailer.as_bytes());
    }
}
