//! Bitshuffle with LZ4, framed as HDF5's filter 32008 and DECTRIS's `bslz4` have it.
//!
//! ```text
//! chunk: | plain bytes: u64be | bytes in a block: u32be | blocks | the last count % 8 samples |
//! block: | packed bytes: u32be | LZ4 of its bit planes, from the lowest bit of the first byte |
//! ```
//!
//! Noise fills only the low bits of a sample, so the high planes are long runs, which LZ4 is good at.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, i8x32, u8x32};
use lz4_flex::block::{CompressTable, compress_into_with_table, get_maximum_output_size};

/// The plain bytes in a block. With its planes and LZ4's table, it fits the first-level cache.
const BLOCK: usize = 8192;
const LANES: usize = 32;

/// Appends the chunk for `samples` of `size` bytes each: 1, 2, 4 or 8.
pub fn pack(samples: &[u8], size: usize, chunk: &mut Vec<u8>) {
    chunk.extend((samples.len() as u64).to_be_bytes());
    chunk.extend((BLOCK as u32).to_be_bytes());

    let (level, mut table) = (Level::new(), CompressTable::small());
    let (mut planes, mut packed) = ([0; BLOCK], [0; get_maximum_output_size(BLOCK)]);
    let (blocks, rest) = samples.split_at(samples.len() - samples.len() % (8 * size));
    for block in blocks.chunks(BLOCK) {
        match block.try_into() {
            Ok(whole) => shuffle(level, whole, size, &mut planes),
            Err(_) => shuffle_short(level, block, size, &mut planes),
        }
        let length = compress_into_with_table(&planes[..block.len()], &mut packed, &mut table)
            .expect("there is room for the worst case");
        chunk.extend((length as u32).to_be_bytes());
        chunk.extend_from_slice(&packed[..length]);
    }
    chunk.extend_from_slice(rest);
}

/// Pads a last block to a whole one, and takes the padding out of each plane again.
fn shuffle_short(level: Level, block: &[u8], size: usize, planes: &mut [u8; BLOCK]) {
    let mut whole = [0; BLOCK];
    whole[..block.len()].copy_from_slice(block);
    shuffle(level, &whole, size, planes);
    let (long, short) = (BLOCK / (8 * size), block.len() / (8 * size));
    for plane in 1..8 * size {
        planes.copy_within(plane * long..plane * long + short, plane * short);
    }
}

fn shuffle(level: Level, block: &[u8; BLOCK], size: usize, planes: &mut [u8; BLOCK]) {
    match size {
        1 => dispatch!(level, simd => transpose::<_, 1>(simd, block, planes)),
        2 => dispatch!(level, simd => transpose::<_, 2>(simd, block, planes)),
        4 => dispatch!(level, simd => transpose::<_, 4>(simd, block, planes)),
        _ => dispatch!(level, simd => transpose::<_, 8>(simd, block, planes)),
    }
}

/// Goes from samples to planes in one pass, 32 samples at a time.
#[inline(always)]
fn transpose<S: Simd, const SIZE: usize>(simd: S, block: &[u8; BLOCK], planes: &mut [u8; BLOCK]) {
    let (vectors, words) = (block.as_chunks::<LANES>().0, planes.as_chunks_mut::<4>().0);
    let groups = BLOCK / LANES / SIZE;
    for group in 0..groups {
        let mut bytes = [i8x32::splat(simd, 0); SIZE];
        for (n, vector) in bytes.iter_mut().enumerate() {
            *vector = u8x32::load_array_ref(simd, &vectors[group * SIZE + n]).bitcast();
        }
        // After these rounds of evens before odds, vector n has byte n of each sample.
        for _ in 0..SIZE.ilog2() {
            let mixed = bytes;
            for n in 0..SIZE / 2 {
                (bytes[n], bytes[SIZE / 2 + n]) = mixed[2 * n].deinterleave(mixed[2 * n + 1]);
            }
        }
        for (n, mut vector) in bytes.into_iter().enumerate() {
            for bit in (0..8).rev() {
                let signs = vector.simd_lt(0).to_bitmask() as u32;
                words[(8 * n + bit) * groups + group] = signs.to_le_bytes();
                vector += vector;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bit_is_in_its_plane_with_and_without_wide_vectors() {
        let noise = (0..BLOCK as u32).map(|n| (n.wrapping_mul(0x9e37_79b9) >> 13) as u8);
        let (noise, mut planes) = (noise.collect::<Vec<_>>(), [0; BLOCK]);
        let bit = |bytes: &[u8], at: usize| bytes[at / 8] >> (at % 8) & 1;
        for level in [Level::new(), Level::baseline()] {
            for (size, count) in [(1, 8192), (2, 4096), (4, 2048), (8, 1024), (2, 8), (4, 1000)] {
                shuffle_short(level, &noise[..size * count], size, &mut planes);
                for at in 0..8 * size * count {
                    let (sample, plane) = (at / (8 * size), at % (8 * size));
                    assert_eq!(bit(&planes, plane * count + sample), bit(&noise, at), "{size}");
                }
            }
        }
    }
}
