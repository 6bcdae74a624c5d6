//! Which bytes of a stage's ring are taken.
//!
//! Records are written one after another, and freed in any order. The ring counts the records in
//! each block, and steps over the blocks in use. So a record that waits long pins only its own.

use std::ops::Range;

const MOST_BLOCKS: usize = 16 << 10;
const SMALLEST_BLOCK: usize = 256;

pub struct Ring {
    /// A block has `1 << shift` bytes.
    shift: u32,
    /// The number of records in each block.
    users: Vec<u32>,
    free_blocks: usize,
    /// Where the next record goes.
    end: usize,
}

impl Ring {
    /// A ring of `size` bytes, which can be extended to `most`.
    pub fn new(size: usize, most: usize) -> Self {
        let shift = (most / MOST_BLOCKS).max(SMALLEST_BLOCK).next_power_of_two().ilog2();
        let users = Vec::with_capacity(most >> shift);
        let mut ring = Self { shift, users, free_blocks: 0, end: 0 };
        ring.extend_to(size);
        ring
    }

    pub fn extend_to(&mut self, size: usize) {
        self.free_blocks += (size >> self.shift) - self.users.len();
        self.users.resize(size >> self.shift, 0);
    }

    pub fn size(&self) -> usize {
        self.users.len() << self.shift
    }

    pub fn free_bytes(&self) -> usize {
        self.free_blocks << self.shift
    }

    /// Moves to a place where the next records fit, if they have this `length` in all.
    #[inline]
    pub fn seek(&mut self, length: usize) -> Option<usize> {
        if self.free_blocks == self.users.len() {
            // The start is the most likely to be in the cache.
            self.end = 0;
        }
        let ahead = self.users.get(self.round_up(self.end)..self.round_up(self.end + length));
        if !ahead.is_some_and(|ahead| ahead.iter().all(|&users| users == 0)) {
            self.end = self.find(self.round_up(length))? << self.shift;
        }
        Some(self.end)
    }

    /// The first of the next `count` free blocks in a row.
    #[cold]
    fn find(&self, count: usize) -> Option<usize> {
        let mut row = 0;
        let mut blocks = (self.round_up(self.end)..self.users.len()).chain(0..self.users.len());
        let ends_row = |&block: &usize| {
            row = if self.users[block] > 0 { 0 } else { row * usize::from(block > 0) + 1 };
            row == count
        };
        (count <= self.free_blocks).then(|| Some(blocks.find(ends_row)? + 1 - count))?
    }

    /// Takes the next bytes of those that were [sought](Self::seek).
    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Range<usize> {
        let place = self.end..self.end + length;
        for block in self.blocks(&place) {
            self.free_blocks -= usize::from(self.users[block] == 0);
            self.users[block] += 1;
        }
        self.end = place.end;
        place
    }

    /// Passes over bytes that were sought, and are not needed.
    pub fn skip_to(&mut self, start: usize) {
        self.end = start;
    }

    #[inline(always)]
    pub fn free(&mut self, place: Range<usize>) {
        for block in self.blocks(&place) {
            self.users[block] -= 1;
            self.free_blocks += usize::from(self.users[block] == 0);
        }
    }

    #[inline(always)]
    fn blocks(&self, place: &Range<usize>) -> Range<usize> {
        place.start >> self.shift..self.round_up(place.end)
    }

    #[inline(always)]
    fn round_up(&self, bytes: usize) -> usize {
        (bytes + (1 << self.shift) - 1) >> self.shift
    }
}
