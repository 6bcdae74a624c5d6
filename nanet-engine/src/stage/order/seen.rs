//! The latest records of all sources, in which to look for a repeat.
//!
//! Traffic in order needs no look-up, so an entry is indexed only when one follows.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

const LEAST: usize = 4 << 10;
const MOST: usize = 128 << 10;

/// What a source may send only once.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name {
    /// The low bits of the position.
    pub position: u64,
    pub slot: u32,
    /// The number of the source's [`super::track::Track`].
    pub track: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    name: Name,
    /// The hash of the record's bytes, or a count.
    pub value: u64,
    pub time: u64,
    /// The number of the entry before it in its bucket.
    previous: u32,
}

pub struct Seen {
    /// A ring. Entries are numbered as they come, and the newest takes the place of the oldest.
    entries: Vec<Entry>,
    /// The number of each bucket's newest entry.
    buckets: Vec<u32>,
    next: u64,
    indexed: u64,
}

impl Seen {
    pub const BYTES_PER_ENTRY: usize = size_of::<Entry>() + size_of::<u32>();

    pub fn new(entries: usize) -> Self {
        let size = 1 << entries.clamp(LEAST, MOST).ilog2();
        Self { entries: Vec::with_capacity(size), buckets: vec![0; size], next: 0, indexed: 0 }
    }

    pub fn prefault(&mut self) {
        self.entries.resize(self.buckets.len(), Entry::default());
        self.buckets.fill(0);
    }

    #[inline(always)]
    pub fn add(&mut self, name: Name, value: u64, time: u64) {
        let (at, entry) = (self.place(self.next), Entry { name, value, time, previous: 0 });
        match self.entries.get_mut(at) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
        self.next += 1;
    }

    /// No entry so far will be looked for.
    pub fn forget(&mut self) {
        self.indexed = self.next;
    }

    /// The newest entry of that name.
    pub fn find(&mut self, name: Name) -> Option<Entry> {
        let oldest = self.next.saturating_sub(self.buckets.len() as u64);
        for number in self.indexed.max(oldest)..self.next {
            let at = self.place(number);
            let bucket = self.bucket(self.entries[at].name);
            (self.entries[at].previous, self.buckets[bucket]) =
                (self.buckets[bucket], number as u32);
        }
        self.indexed = self.next;

        // A chain ends where it leaves the ring, or stops going back in time.
        let (mut number, mut age) = (self.buckets[self.bucket(name)], 0);
        while let older = u64::from((self.next as u32).wrapping_sub(number))
            && (age + 1..=self.next - oldest).contains(&older)
        {
            let entry = self.entries[self.place(number.into())];
            if entry.name == name {
                return Some(entry);
            }
            (number, age) = (entry.previous, older);
        }
        None
    }

    #[inline(always)]
    fn place(&self, number: u64) -> usize {
        number as usize & (self.buckets.len() - 1)
    }

    /// Neighbouring keys and slots get neighbouring buckets, which spares the cache.
    #[inline(always)]
    fn bucket(&self, Name { position, slot, track }: Name) -> usize {
        let group = FxBuildHasher.hash_one((position >> 4, slot >> 4, track));
        self.place(group.wrapping_add((position & 15) + 16 * u64::from(slot & 15)))
    }
}
