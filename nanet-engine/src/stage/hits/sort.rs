//! Sorts one slice's hits by time. A radix sort costs the same for any order and number of sources.

use std::mem;

use crate::error::Result;
use crate::prefault::touch;
use crate::stage::order::reserve;

/// An entry is a hit's time within its slice, above so many bits of its index.
const INDEX_BITS: u32 = 22;
/// The counts of one digit fit the first-level cache.
const DIGIT_BITS: u32 = 11;
/// Fewer hits are sorted sooner than the digits are counted.
const FEW: usize = 256;
/// A hit up to this size is copied as one block, with whatever follows it.
pub const BLOCK: usize = 32;
/// The memory for so many hits is touched at the start.
const USUAL_HITS: usize = 64 << 10;

pub struct Sorter {
    size: usize,
    time_bits: u32,
    entries: Vec<u64>,
    spare: Vec<u64>,
    /// In the order in which they were added.
    hits: Vec<u8>,
    sources: Vec<u16>,
}

impl Sorter {
    pub const MOST_HITS: usize = 1 << INDEX_BITS;
    /// With an overlap as long again.
    pub const LONGEST_SLICE: u64 = 1 << (63 - INDEX_BITS);
    /// Beside the hit's own.
    pub const BYTES_PER_HIT: usize = 2 * size_of::<u64>() + size_of::<u16>();

    /// For hits of `size` bytes, whose times are below `span`.
    pub fn new(size: usize, span: u64, capacity: usize) -> Result<Self> {
        Ok(Self {
            size,
            time_bits: span.next_power_of_two().ilog2().max(1),
            entries: reserve(capacity)?,
            spare: reserve(capacity)?,
            hits: reserve(capacity * size + BLOCK)?,
            sources: reserve(capacity)?,
        })
    }

    pub fn prefault(&mut self) {
        let hits = USUAL_HITS.min(self.entries.capacity());
        touch(&mut self.entries.spare_capacity_mut()[..hits]);
        touch(&mut self.spare.spare_capacity_mut()[..hits]);
        touch(&mut self.hits.spare_capacity_mut()[..hits * self.size]);
        touch(&mut self.sources.spare_capacity_mut()[..hits]);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.hits.clear();
        self.sources.clear();
    }

    #[inline]
    pub fn add(&mut self, times: &[[u8; 8]], hits: &[u8], source: u16) {
        let first = self.entries.len();
        let entry =
            |(index, &time)| u64::from_ne_bytes(time) << INDEX_BITS | (first + index) as u64;
        self.entries.extend(times.iter().enumerate().map(entry));
        self.hits.extend_from_slice(hits);
        self.sources.resize(self.entries.len(), source);
    }

    /// Hits with equal times stay in the order in which they were added.
    pub fn sort(&mut self) {
        self.hits.extend_from_slice(&[0; BLOCK]);
        if self.len() < FEW {
            return self.entries.sort_unstable();
        }
        let passes = self.time_bits.div_ceil(DIGIT_BITS);
        let width = self.time_bits.div_ceil(passes);
        self.spare.resize(self.entries.len(), 0);
        for shift in (0..passes).map(|pass| INDEX_BITS + pass * width) {
            let mask = ((1 << width) - 1) % (1 << DIGIT_BITS);
            let digit = |entry: u64| (entry >> shift) as usize & mask;
            let (mut places, mut place) = ([0_u32; 1 << DIGIT_BITS], 0);
            self.entries.iter().for_each(|&entry| places[digit(entry)] += 1);
            for count in &mut places[..=mask] {
                place += mem::replace(count, place);
            }
            let sorted = &mut self.spare[..];
            for &entry in &self.entries {
                let place = &mut places[digit(entry)];
                sorted[*place as usize] = entry;
                *place += 1;
            }
            mem::swap(&mut self.entries, &mut self.spare);
        }
    }

    /// How many of the sorted hits come before `time`.
    pub fn count_before(&self, time: u64) -> usize {
        self.entries.partition_point(|entry| entry >> INDEX_BITS < time)
    }

    /// Writes the bytes of the sorted hits from `first` on. It may spoil a [`BLOCK`] after them.
    pub fn write_hits(&self, first: usize, count: usize, target: &mut [u8]) {
        let (size, hits) = (self.size, &self.hits[..]);
        let places = self.entries[first..][..count].iter().map(|&entry| index(entry) * size);
        if size <= BLOCK {
            for (n, at) in places.enumerate() {
                target[n * size..][..BLOCK].copy_from_slice(&hits[at..][..BLOCK]);
            }
        } else {
            let copy = |(own, at): (&mut [u8], usize)| own.copy_from_slice(&hits[at..][..size]);
            target.chunks_exact_mut(size).zip(places).for_each(copy);
        }
    }

    /// Fills the columns of the sorted hits from `first` on, in a slice that begins at `start`.
    pub fn write_columns(&self, first: usize, start: u64, times: &mut [u8], sources: &mut [u8]) {
        let (cells, numbers) = (times.as_chunks_mut().0.iter_mut(), &self.sources[..]);
        for ((time, source), &entry) in
            cells.zip(sources.as_chunks_mut().0).zip(&self.entries[first..])
        {
            *time = start.wrapping_add(entry >> INDEX_BITS).to_le_bytes();
            *source = numbers[index(entry)].to_le_bytes();
        }
    }
}

#[inline(always)]
fn index(entry: u64) -> usize {
    entry as usize % Sorter::MOST_HITS
}
