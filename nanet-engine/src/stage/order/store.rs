//! The records that a stage holds.
//!
//! A record of the batch stays where the link put it, and goes into the [`Ring`] only if it is
//! still held at the batch's end. So one that need not wait is copied once, as `pass` does it.

use std::ops::{Index, IndexMut, Range};
use std::{iter, mem};

use super::memory::{Memory, reserve};
use super::ring::Ring;
use super::slab::{Id, Slab};
use super::tree::{Node, Tree};
use super::{Claim, Position};
use crate::error::Result;
use crate::prefault::touch;
use crate::record::{BATCH, Meta, Pieces, Record};

/// A held record: a datagram, or as much of one as belongs to one key.
#[derive(Default)]
pub struct Part {
    /// That of its key, or of the first of its keys that has yet to go out.
    pub position: Position,
    /// When it came into the stage.
    pub since: u64,
    pub hash: u64,
    /// These are from its [`Claim`].
    pub span: u32,
    pub slot: u32,
    pub weight: u32,
    pub tag: u32,
    pub(super) is_overtaken: bool,
    pub(super) is_aside: bool,
    /// Whether it is parked as a late copy.
    pub(super) is_copy: bool,
    pub is_ahead: bool,
    /// The stage sets this to keep a part that it was given.
    pub is_left: bool,
    pub(super) source: u16,
    /// Its key's node, and that key's next part.
    pub(super) node: Option<Id>,
    pub(super) next: Option<Id>,
    /// Its neighbours in the [`Arrivals`].
    older: Option<Id>,
    newer: Option<Id>,
    /// Its bytes: in the ring, or in this record of the batch.
    bytes: Range<u32>,
    loan: Option<u8>,
    is_among_loans: bool,
    /// Set only once it is in the ring.
    meta: Meta,
}

impl Part {
    #[inline]
    pub fn source(&self) -> usize {
        self.source.into()
    }

    /// The position of its last key.
    #[inline]
    pub fn last(&self) -> Position {
        self.position + Position::from(self.span)
    }

    #[inline]
    fn place(&self) -> Range<usize> {
        self.bytes.start as usize..self.bytes.end as usize
    }
}

/// All that is held, but for its bytes.
pub struct Held {
    pub parts: Slab<Part>,
    /// There are never more of them than parts.
    pub nodes: Slab<Node>,
    /// The parts that have lain in this batch.
    loans: Vec<Id>,
    /// How many are [`Part::is_ahead`].
    ahead: usize,
    ring: Ring,
    memory: Memory,
}

impl Held {
    /// With a place in each list of parts: the loans, and those that are going out.
    pub const BYTES_PER_PART: usize =
        Slab::<Part>::BYTES_PER_ITEM + Slab::<Node>::BYTES_PER_ITEM + 2 * size_of::<Id>();

    /// Also returns the ring's bytes, which grow as they are first used.
    pub fn new(memory: Memory) -> Result<(Self, Vec<u8>)> {
        let (bytes, parts) = (memory.bytes + memory.growth, Self::most_parts(&memory));
        let (nodes, loans, ring) =
            (Slab::new(parts)?, reserve(parts)?, Ring::new(memory.bytes, bytes));
        Ok((
            Self { parts: Slab::new(parts)?, nodes, loans, ahead: 0, ring, memory },
            reserve(bytes)?,
        ))
    }

    pub fn most_parts(memory: &Memory) -> usize {
        memory.parts + memory.growth / Self::BYTES_PER_PART
    }

    pub fn prefault(&mut self, bytes: &mut Vec<u8>) {
        touch(&mut bytes.spare_capacity_mut()[..self.memory.bytes]);
        self.parts.prefault(self.memory.parts);
        self.nodes.prefault(self.memory.parts);
    }

    /// Finds room in the ring for the next `length` bytes. It claims more memory in good time, and
    /// takes that into use as late as it can.
    #[inline]
    pub fn seek(&mut self, length: usize, bytes: &[u8]) -> Option<usize> {
        loop {
            let (found, size) = (self.ring.seek(length), self.memory.bytes);
            let free =
                if found.is_some() { size - self.ring.size() + self.ring.free_bytes() } else { 0 };
            if self.memory.is_short(size, free) {
                self.memory.bytes += self.memory.claim(size, 1);
                self.memory.populate(bytes, size..self.memory.bytes);
            }
            if found.is_some() {
                return found;
            }
            let before = self.ring.size();
            self.ring.extend_to(self.memory.bytes);
            if self.ring.size() == before && self.memory.growth == 0 {
                return None;
            }
        }
    }

    /// The bytes that it has claimed.
    pub fn size(&self) -> usize {
        self.memory.bytes + self.memory.parts * Self::BYTES_PER_PART
    }

    /// The longest record that could fit.
    pub fn longest(&self) -> usize {
        self.memory.bytes + self.memory.growth
    }

    /// Copies the parts that are still held from the batch into the room that was sought for it.
    #[inline]
    pub fn keep(&mut self, batch: &[Record<'_>], bytes: &mut Vec<u8>) {
        for id in self.loans.drain(..) {
            let part = &mut self.parts[id];
            part.is_among_loans = false;
            if let Some(record) = part.loan.take().map(|loan| &batch[usize::from(loan)]) {
                let place = self.ring.take(part.bytes.len());
                write(bytes, place.start, record.data[part.place()].into());
                (part.bytes, part.meta) = (place.start as u32..place.end as u32, record.meta);
            }
        }
    }

    /// [`Self::keep`], for a batch of one record that lies at `start` in the ring already.
    pub fn keep_in_place(&mut self, start: usize, meta: &Meta) {
        let mut end = start;
        for id in self.loans.drain(..) {
            let part = &mut self.parts[id];
            part.is_among_loans = false;
            if part.loan.take().is_some() {
                self.ring.skip_to(start + part.place().start);
                let place = self.ring.take(part.bytes.len());
                (part.bytes, part.meta) = (place.start as u32..place.end as u32, *meta);
                end = end.max(place.end);
            }
        }
        self.ring.skip_to(end);
    }
}

/// Writes into bytes that grow as they are first used.
#[inline(always)]
pub fn write(bytes: &mut Vec<u8>, start: usize, data: Pieces<'_>) {
    let end = start + data.length();
    bytes.resize(bytes.len().max(end), 0);
    data.copy_to(&mut bytes[start..end]);
}

/// The held records during one batch. No byte of the ring changes while this lives, so what it
/// lends stays valid after it is freed.
pub struct Store<'a> {
    /// These two are moved here, where the compiler can keep their addresses in registers.
    pub(super) parts: Slab<Part>,
    pub(super) nodes: Slab<Node>,
    /// So many more parts are known to fit.
    spare: usize,
    pub(super) held: &'a mut Held,
    pub(super) bytes: &'a [u8],
    pub(super) batch: &'a [Record<'a>],
}

impl Drop for Store<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        mem::swap(&mut self.parts, &mut self.held.parts);
        mem::swap(&mut self.nodes, &mut self.held.nodes);
    }
}

impl<'a> Store<'a> {
    #[inline(always)]
    pub(super) fn open(held: &'a mut Held, bytes: &'a [u8], batch: &'a [Record<'a>]) -> Self {
        Self {
            parts: mem::take(&mut held.parts),
            nodes: mem::take(&mut held.nodes),
            spare: 0,
            held,
            bytes,
            batch,
        }
    }

    /// Whether there is room for one more part. It claims more memory in good time.
    #[inline(always)]
    pub(super) fn has_room(&mut self) -> bool {
        self.spare > 0 || self.look_for_room()
    }

    #[inline(never)]
    fn look_for_room(&mut self) -> bool {
        let memory = &mut self.held.memory;
        let (count, each) = (memory.parts, Held::BYTES_PER_PART);
        let used = self.parts.len();
        if used > count / 2 && memory.is_short(count * each, (count - used) * each) {
            memory.parts += memory.claim(count * each, each);
            self.parts.populate(memory, count..memory.parts);
            self.nodes.populate(memory, count..memory.parts);
        }
        self.spare = BATCH.min(memory.parts - used);
        self.spare > 0
    }

    /// Holds what was claimed of the batch's record with this `number`. There must be room.
    #[inline(always)]
    pub(super) fn put(&mut self, number: u8, claim: &Claim) -> (Id, &mut Part) {
        self.spare -= 1;
        let id = self.parts.add();
        let part = &mut self.parts[id];
        if !part.is_among_loans {
            self.held.loans.push(id);
        }
        (part.loan, part.is_among_loans, part.is_left) = (Some(number), true, false);
        part.bytes = claim.bytes.start as u32..claim.bytes.end as u32;
        (part.position, part.span, part.slot) = (claim.key, claim.span, claim.slot);
        (part.weight, part.tag, part.is_overtaken) = (claim.weight, claim.tag, claim.is_overtaken);
        (part.is_aside, part.is_ahead, part.is_copy) = (claim.is_aside, claim.is_ahead, false);
        self.held.ahead += usize::from(claim.is_ahead);
        (id, part)
    }

    #[inline(always)]
    pub fn data(&self, id: Id) -> &'a [u8] {
        let part = &self[id];
        &part.loan.map_or(self.bytes, |loan| self.batch[usize::from(loan)].data)[part.place()]
    }

    #[inline(always)]
    pub fn meta(&self, id: Id) -> &Meta {
        let part = &self[id];
        part.loan.map_or(&part.meta, |loan| &self.batch[usize::from(loan)].meta)
    }

    /// How many parts are [`Part::is_ahead`].
    #[inline(always)]
    pub fn ahead(&self) -> usize {
        self.held.ahead
    }

    /// The parts of a key.
    #[inline(always)]
    pub(super) fn parts_of(&self, node: Id) -> impl Iterator<Item = Id> + Clone {
        iter::successors(self.nodes[node].head, |&id| self[id].next)
    }

    /// The node at which a part that has been placed waits in order, unless it is parked.
    #[inline(always)]
    pub(super) fn waits_at(&self, id: Id) -> Option<Id> {
        self[id].node.filter(|&node| self.nodes[node].is_waiting)
    }

    /// Takes a key out of its tree, and adds its parts to a list.
    #[inline(always)]
    pub(super) fn take(&mut self, node: Id, tree: &mut Tree, parts: &mut Vec<Id>) {
        self.parts_of(node).for_each(|id| parts.push(id));
        tree.remove(node, &mut self.nodes);
    }

    /// Adds a part to those of a key.
    #[inline(always)]
    pub(super) fn link(&mut self, node: Id, id: Id) {
        let Self { parts, nodes, .. } = self;
        let (key, part) = (&mut nodes[node], &mut parts[id]);
        (key.first, key.last) = (key.first.min(part.since), key.last.max(part.since));
        (part.node, part.next) = (Some(node), None);
        match key.tail.replace(id) {
            Some(tail) => parts[tail].next = Some(id),
            None => key.head = Some(id),
        }
    }

    /// Returns the number of its bytes.
    #[inline(always)]
    pub(super) fn free(&mut self, id: Id) -> usize {
        self.parts.free(id);
        let part = &mut self.parts[id];
        self.held.ahead -= usize::from(part.is_ahead);
        if part.loan.take().is_none() {
            self.held.ring.free(part.place());
        }
        (part.bytes.end - part.bytes.start) as usize
    }
}

impl Index<Id> for Store<'_> {
    type Output = Part;

    #[inline(always)]
    fn index(&self, id: Id) -> &Part {
        &self.parts[id]
    }
}

impl IndexMut<Id> for Store<'_> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut Part {
        &mut self.parts[id]
    }
}

/// Parts in the order in which they came, which is the order in which their waits end.
#[derive(Default)]
pub struct Arrivals {
    pub oldest: Option<Id>,
    newest: Option<Id>,
}

impl Arrivals {
    #[inline(always)]
    pub fn push(&mut self, id: Id, store: &mut Store<'_>) {
        self.connect(self.newest, Some(id), store);
        self.connect(Some(id), None, store);
    }

    /// Makes a part the oldest, if it has been removed.
    pub fn restore(&mut self, id: Id, store: &mut Store<'_>) {
        if store[id].older.is_none() && self.oldest != Some(id) {
            self.connect(Some(id), self.oldest, store);
            self.connect(None, Some(id), store);
        }
    }

    /// It may have been removed before.
    #[inline(always)]
    pub fn remove(&mut self, id: Id, store: &mut Store<'_>) {
        let (older, newer) = (store[id].older.take(), store[id].newer);
        if older.is_some() || self.oldest == Some(id) {
            self.connect(older, newer, store);
        }
    }

    #[inline(always)]
    pub fn after(id: Id, store: &Store<'_>) -> Option<Id> {
        store[id].newer
    }

    pub fn before(id: Id, store: &Store<'_>) -> Option<Id> {
        store[id].older
    }

    #[inline(always)]
    fn connect(&mut self, older: Option<Id>, newer: Option<Id>, store: &mut Store<'_>) {
        *older.map_or(&mut self.oldest, |older| &mut store[older].newer) = newer;
        *newer.map_or(&mut self.newest, |newer| &mut store[newer].older) = older;
    }
}
