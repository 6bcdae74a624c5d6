//! What tells a record from all but its copies, when its bytes are no longer there to compare.
//!
//! It reads every byte, and is the first to do so. So it asks for each line well before it needs
//! it, which no crate's hash does, and its arithmetic is done while memory delivers.

use clop_abi::window;
use rapidhash::v3::rapidhash_v3;

use crate::record::Pieces;

const LANES: usize = 8;
const BLOCK: usize = 16 * LANES;
/// The distance of the prefetch.
const AHEAD: usize = 8 * BLOCK;
/// One to begin each lane with, and one for each lane's words. A word that equals its key would
/// wipe its lane, so they are no numbers that a test pattern is likely to have: powers of pi's digits.
const KEYS: [[u64; LANES]; 2] = {
    let (mut keys, mut at) = ([[0; LANES]; 2], 0);
    while at < 2 * LANES {
        keys[at % 2][at / 2] = 0x243f_6a88_85a3_08d3_u64.wrapping_pow(at as u32 + 3);
        at += 1;
    }
    keys
};

/// It does not depend on where the pieces end. The start of `next` is fetched meanwhile.
#[inline(always)]
pub fn digest(data: &Pieces<'_>, next: &[u8]) -> u64 {
    match data.whole() {
        Some(whole) if whole.len() < AHEAD => {
            let (mut lanes, (blocks, rest)) = (Lanes(KEYS[0]), whole.as_chunks());
            blocks.iter().for_each(|block| lanes.absorb(block));
            lanes.finish(rest)
        }
        _ => with_prefetch(data, next),
    }
}

#[inline(never)]
fn with_prefetch(data: &Pieces<'_>, next: &[u8]) -> u64 {
    let (mut lanes, mut pieces) = (Lanes(KEYS[0]), data.iter().peekable());
    // A block that lies in several pieces.
    let (mut split, mut filled) = ([0; BLOCK], 0);
    while let Some(mut piece) = pieces.next() {
        if filled > 0 {
            let more;
            (more, piece) = piece.split_at(piece.len().min(BLOCK - filled));
            split[filled..][..more.len()].copy_from_slice(more);
            filled += more.len();
            if filled < BLOCK {
                continue;
            }
            lanes.absorb(&split);
        }
        let (mut blocks, rest) = piece.as_chunks();
        let following = pieces.peek().map_or(next, |piece| piece).as_chunks::<BLOCK>().0;
        for later in [blocks.get(AHEAD / BLOCK..).unwrap_or_default(), following] {
            for (later, block) in later.iter().zip(blocks) {
                window::prefetch_all(later);
                lanes.absorb(block);
            }
            blocks = blocks.get(later.len()..).unwrap_or_default();
        }
        blocks.iter().for_each(|block| lanes.absorb(block));
        if pieces.peek().is_none() {
            return lanes.finish(rest);
        }
        split[..rest.len()].copy_from_slice(rest);
        filled = rest.len();
    }
    lanes.finish(&split[..filled])
}

struct Lanes([u64; LANES]);

impl Lanes {
    /// Each lane multiplies two words, one of them mixed with all that the lane has had.
    #[inline(always)]
    fn absorb(&mut self, block: &[u8; BLOCK]) {
        let pairs = block.as_chunks::<8>().0.as_chunks().0;
        for ((lane, key), &[low, high]) in self.0.iter_mut().zip(KEYS[1]).zip(pairs) {
            let factors = [u64::from_ne_bytes(low) ^ *lane, u64::from_ne_bytes(high) ^ key];
            let product = u128::from(factors[0]) * u128::from(factors[1]);
            *lane = product as u64 ^ (product >> 64) as u64;
        }
    }

    #[inline(always)]
    fn finish(self, rest: &[u8]) -> u64 {
        let rest = if rest.is_empty() { 0 } else { rapidhash_v3(rest) };
        self.0.into_iter().fold(rest, u64::wrapping_add)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn of(data: &[u8]) -> u64 {
        digest(&data.into(), &[])
    }

    #[test]
    fn it_does_not_depend_on_the_pieces() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let data = Vec::from_iter((0..rng.usize(..3000)).map(|_| rng.u8(..)));
            let (mut rest, mut pieces) = (&data[..], Vec::new());
            while !rest.is_empty() {
                let most = rng.choice([3, 200, 2000]).unwrap().min(rest.len());
                pieces.extend(rest.split_off(..rng.usize(..=most)));
            }
            let pieces = Pieces::new(&[], &pieces, data.len()).unwrap();
            assert_eq!(digest(&pieces, &data), of(&data));
        }
    }

    /// A dark frame with a photon or two is the data that differs least.
    #[test]
    fn flat_records_that_differ_in_a_bit_or_two_or_in_length_all_differ() {
        for level in [0, 0xff] {
            let (mut data, mut seen) = (vec![level; 1100], HashSet::new());
            assert!((0..=data.len()).all(|length| seen.insert(of(&data[..length]))));
            for one in 0..8 * data.len() {
                data[one / 8] ^= 1 << (one % 8);
                assert!(seen.insert(of(&data)));
                for other in [1, 64, 128, 1024, 1088].map(|step| one + step) {
                    let Some(byte) = data.get_mut(other / 8) else { continue };
                    *byte ^= 1 << (other % 8);
                    assert!(seen.insert(of(&data)), "bits {one} and {other}");
                    data[other / 8] ^= 1 << (other % 8);
                }
                data[one / 8] = level;
            }
        }
    }
}
