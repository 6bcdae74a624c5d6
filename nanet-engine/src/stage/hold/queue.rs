//! A sorted queue of held records. It is kept in short chunks, so that an insertion in the middle
//! costs about the same however long the queue is. Chunks are reused, and never freed.

use std::collections::VecDeque;
use std::hint::cold_path;
use std::mem;

use super::{Id, Position};

const CHUNK: usize = 64;

/// A record in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub id: Id,
    /// The position of its key, or of its last one if it has several.
    pub last: Position,
    /// How far before `last` its first key is, of those that have yet to go out.
    pub span: u32,
    /// Orders the records that share a position.
    pub slot: u32,
    pub hash: u64,
    /// How many bytes after its header have gone out.
    pub cursor: u32,
    /// A value for the stage's own use.
    pub tag: u8,
}

impl Item {
    #[inline]
    pub fn first(&self) -> Position {
        self.last - Position::from(self.span)
    }

    #[inline]
    pub fn order(&self) -> (Position, u32) {
        (self.last, self.slot)
    }
}

/// Sorted by [`Item::order`], and then by id.
#[derive(Debug, Default)]
pub struct Queue {
    /// The first chunk, which is all that most queues need. It is empty only if the queue is.
    first: Vec<Item>,
    /// How many items at the start of `first` have been taken.
    taken: usize,
    /// The other chunks, none of them empty.
    rest: VecDeque<Vec<Item>>,
    spare: Vec<Vec<Item>>,
    len: usize,
}

impl Queue {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn front(&self) -> Option<&Item> {
        self.first.get(self.taken)
    }

    #[inline]
    pub fn front_mut(&mut self) -> Option<&mut Item> {
        self.first.get_mut(self.taken)
    }

    #[inline]
    pub fn back(&self) -> Option<&Item> {
        self.rest.back().unwrap_or(&self.first).last()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Item> {
        let beyond = || self.rest.iter().flatten().nth(self.taken + index - self.first.len());
        self.first.get(self.taken + index).or_else(|| (index < self.len).then(beyond)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Item> {
        self.from((0, self.taken))
    }

    /// The items from the first whose order is at least `order`.
    #[inline]
    pub fn starting_at(&self, order: (Position, u32)) -> impl Iterator<Item = &Item> {
        self.from(self.seek(|item| item.order() < order))
    }

    #[inline(always)]
    pub fn insert(&mut self, item: Item) {
        let is_highest = self.back().is_none_or(|back| back.order() < item.order());
        let last = self.chunk(self.rest.len());
        if last.len() >= CHUNK.min(last.capacity()) {
            self.add_chunk();
        }
        // Even an item that belongs elsewhere: as an argument, every item would go by the stack.
        self.chunk_mut(self.rest.len()).push(item);
        self.len += 1;
        if !is_highest {
            self.move_last_to_its_place();
        }
    }

    #[cold]
    fn add_chunk(&mut self) {
        let chunk = new_chunk(&mut self.spare);
        if self.is_empty() { self.first = chunk } else { self.rest.push_back(chunk) }
    }

    fn move_last_to_its_place(&mut self) {
        let last = self.rest.len();
        let item = self.take((last, self.chunk(last).len() - 1));
        self.first.drain(..mem::take(&mut self.taken));
        let (chunk, at) = self.seek(|other| (other.order(), other.id) < (item.order(), item.id));
        self.chunk_mut(chunk).insert(at, item);
        self.len += 1;
        if self.chunk(chunk).len() > CHUNK {
            let mut upper = new_chunk(&mut self.spare);
            upper.extend(self.chunk_mut(chunk).drain(CHUNK / 2..));
            self.rest.insert(chunk, upper);
        }
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<Item> {
        let item = *self.front()?;
        (self.taken, self.len) = (self.taken + 1, self.len - 1);
        self.replace_first_if_used_up();
        Some(item)
    }

    pub fn remove(&mut self, order: (Position, u32), id: Id) -> Option<Item> {
        let (chunk, at) = self.seek(|item| (item.order(), item.id) < (order, id));
        (self.chunk(chunk).get(at)?.id == id).then(|| self.take((chunk, at)))
    }

    fn take(&mut self, (chunk, at): (usize, usize)) -> Item {
        let item = self.chunk_mut(chunk).remove(at);
        self.len -= 1;
        if chunk == 0 {
            self.replace_first_if_used_up();
        } else if self.chunk(chunk).is_empty() {
            self.spare.extend(self.rest.remove(chunk - 1));
        }
        item
    }

    #[inline(always)]
    fn replace_first_if_used_up(&mut self) {
        if self.taken == self.first.len() {
            self.first.clear();
            self.taken = 0;
            if let Some(next) = self.rest.pop_front() {
                cold_path();
                self.spare.push(mem::replace(&mut self.first, next));
            }
        }
    }

    /// The chunk, and the index in it, of the first item that is not `before`, or of the end.
    #[inline]
    fn seek(&self, before: impl Fn(&Item) -> bool) -> (usize, usize) {
        let is_before = |items: &Vec<Item>| items.last().is_none_or(&before);
        let last = self.rest.len();
        if is_before(self.chunk(last)) {
            (last, self.chunk(last).len())
        } else if is_before(&self.first) {
            let chunk = 1 + self.rest.partition_point(is_before);
            (chunk, self.chunk(chunk).partition_point(before))
        } else {
            (0, self.taken + self.first[self.taken..].partition_point(before))
        }
    }

    #[inline]
    fn from(&self, (chunk, at): (usize, usize)) -> impl Iterator<Item = &Item> {
        self.chunk(chunk)[at..].iter().chain(self.rest.range(chunk..).flatten())
    }

    #[inline(always)]
    fn chunk(&self, index: usize) -> &Vec<Item> {
        index.checked_sub(1).map_or(&self.first, |index| &self.rest[index])
    }

    #[inline(always)]
    fn chunk_mut(&mut self, index: usize) -> &mut Vec<Item> {
        index.checked_sub(1).map_or(&mut self.first, |index| &mut self.rest[index])
    }
}

fn new_chunk(spare: &mut Vec<Vec<Item>>) -> Vec<Item> {
    spare.pop().unwrap_or_else(|| Vec::with_capacity(CHUNK + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::hold::Claim;

    #[test]
    fn it_holds_what_a_sorted_list_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut queue, mut model) = (Queue::default(), Vec::new());
        let key = |item: &Item| (item.order(), item.id);
        for step in 0..40_000 {
            // It grows to many chunks and runs empty by turns, with more disorder or less.
            let (is_growing, disorder) =
                (step / 1000 % 2 == 0, [0, 3, 900][step as usize / 2000 % 3]);
            if rng.u8(..10) < if is_growing { 7 } else { 2 } {
                let claim = Claim { slot: rng.u32(..2), ..Claim::default() };
                let item = Item::new(Id(step), (step / 2 + rng.u64(..=disorder)).into(), &claim);
                queue.insert(item);
                model.insert(model.partition_point(|&other| other < key(&item)), key(&item));
            } else if model.is_empty() || rng.bool() {
                let first = (!model.is_empty()).then(|| model.remove(0));
                assert_eq!(queue.pop_front().as_ref().map(key), first);
            } else {
                let (order, id) = model.remove(rng.usize(..model.len()));
                assert_eq!(queue.remove(order, id).as_ref().map(key), Some((order, id)));
                assert!(queue.remove(order, id).is_none());
            }
            let (at, from) = (rng.usize(..=model.len()), (Position::from(step / 2), 0));
            assert_eq!(queue.get(at).map(key), model.get(at).copied());
            assert_eq!((queue.len(), queue.back().map(key)), (model.len(), model.last().copied()));
            let rest = model.iter().copied().filter(|&(order, _)| order >= from);
            assert!(queue.starting_at(from).map(key).eq(rest));
        }
    }
}
