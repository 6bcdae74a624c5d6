//! Makes the elements of an array from the bytes that were sent.

use fearless_simd::{Level, dispatch};

use super::sample::{GROUP, OVERREAD, Sample};
use super::shape::Shape;
use super::turn::turn;
use crate::error::Result;
use crate::prefault::touch;
use crate::stage::order::reserve;

/// So many samples are gathered and unpacked at a time, which keeps them in the first-level cache.
const BLOCK: usize = 128 * GROUP;

pub struct Converter {
    level: Level,
    /// One block of samples, as they were sent.
    block: Vec<u8>,
    /// The elements before a turn, and the result.
    flat: Vec<u8>,
    turned: Vec<u8>,
}

impl Converter {
    /// For arrays of at most `longest` bytes.
    pub fn new(sample: Sample, shape: &Shape, longest: usize) -> Result<Self> {
        Ok(Self {
            level: Level::new(),
            block: vec![0; BLOCK * sample.bits / 8 + OVERREAD],
            flat: reserve(longest.next_multiple_of(GROUP * sample.dtype.size()))?,
            turned: reserve(if shape.is_turned() { longest } else { 0 })?,
        })
    }

    pub fn prefault(&mut self) {
        touch(self.flat.spare_capacity_mut());
        touch(self.turned.spare_capacity_mut());
    }

    /// The array of so many `rows`. Where `pieces` end too soon, it has zeros.
    pub fn convert<'a>(
        &mut self,
        sample: Sample,
        shape: &Shape,
        rows: usize,
        pieces: impl Iterator<Item = &'a [u8]>,
    ) -> &[u8] {
        let (size, mut sent) = (sample.dtype.size(), Reader { piece: &[], pieces });
        let length = rows * shape.row * size;
        let flat = room(&mut self.flat, length.next_multiple_of(GROUP * size));
        if sample.is_native() {
            sent.fill(&mut flat[..length]);
        } else {
            for out in flat.chunks_mut(BLOCK * size) {
                sent.fill(&mut self.block[..out.len() / size * sample.bits / 8]);
                unpack(self.level, sample, &self.block, out);
            }
        }
        if !shape.is_turned() {
            return &flat[..length];
        }
        let turned = room(&mut self.turned, length);
        turn(self.level, size, &shape.sent(rows), &shape.axes, &flat[..length], turned);
        turned
    }
}

fn unpack(level: Level, sample: Sample, sent: &[u8], out: &mut [u8]) {
    dispatch!(level, simd => sample.unpack(simd, sent, out));
}

/// The first `length` bytes of a buffer that never shrinks, so that it is cleared only once.
fn room(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    buffer.resize(buffer.len().max(length), 0);
    &mut buffer[..length]
}

/// Reads through pieces, and then zeros.
struct Reader<'a, I> {
    piece: &'a [u8],
    pieces: I,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Reader<'a, I> {
    fn fill(&mut self, target: &mut [u8]) {
        let mut filled = 0;
        while filled < target.len() {
            if self.piece.is_empty() {
                let Some(next) = self.pieces.next() else { break };
                self.piece = next;
            }
            let own;
            (own, self.piece) = self.piece.split_at(self.piece.len().min(target.len() - filled));
            target[filled..][..own.len()].copy_from_slice(own);
            filled += own.len();
        }
        target[filled..].fill(0);
    }
}
