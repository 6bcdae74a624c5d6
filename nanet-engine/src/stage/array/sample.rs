//! The option `type`, and the unpacking of samples into the host's own numbers.

use std::str::FromStr;

use clop_abi::format::Dtype;
use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8, u8x16, u8x32, u16x16, u32x8};

use crate::error::{Error, Result};

/// Samples are unpacked in groups of this many.
pub const GROUP: usize = 32;
/// So many bytes may be read beyond the last group.
pub const OVERREAD: usize = 16;

/// A sample as it was sent.
#[derive(Clone, Copy)]
pub struct Sample {
    pub bits: usize,
    pub dtype: Dtype,
    is_signed: bool,
    is_big_endian: bool,
}

impl FromStr for Sample {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.strip_suffix("le").or(text.strip_suffix("be")).unwrap_or(text);
        let (kind, digits) = name.split_at_checked(1).unwrap_or_default();
        let bits = digits.parse().unwrap_or(0);
        let dtype = match (kind, bits) {
            ("u", 1..=8) => Dtype::U8,
            ("i", 1..=8) => Dtype::I8,
            ("u", 9..=16) => Dtype::U16,
            ("i", 9..=16) => Dtype::I16,
            ("u", 17..=32) => Dtype::U32,
            ("i", 17..=32) => Dtype::I32,
            ("u", 64) => Dtype::U64,
            ("i", 64) => Dtype::I64,
            ("f", 32) => Dtype::F32,
            ("f", 64) => Dtype::F64,
            _ => {
                let help = "write u or i with 1 to 32 or 64 bits, or f32 or f64; and then le or be";
                return Err(Error::new(format!("`{text}` is not a sample's type")).help(help));
            }
        };
        if name == text && bits != 8 {
            let error = Error::new(format!("`{text}` has no byte order"));
            return Err(error.help(format!("write {text}le or {text}be")));
        }
        Ok(Self { bits, dtype, is_signed: kind == "i", is_big_endian: text.ends_with("be") })
    }
}

impl Sample {
    /// Whether it was sent as the host has it.
    pub fn is_native(self) -> bool {
        self.bits == 8 || self.bits == 8 * self.dtype.size() && !self.is_big_endian
    }

    /// Fills `out`, which has whole groups.
    #[inline(always)]
    pub fn unpack(self, simd: impl Simd, sent: &[u8], out: &mut [u8]) {
        match (self.bits, self.dtype.size()) {
            (16 | 32 | 64, size) => swap_bytes(simd, size, sent, out),
            (..=8, _) => self.unpack_short::<_, 1>(simd, sent, out),
            (9 | 10 | 12, _) => self.unpack_short::<_, 2>(simd, sent, out),
            // These can reach into a fifth byte.
            (27 | 29..=31, _) => self.unpack_singly(sent, out),
            (_, 2) => self.unpack_long::<_, 2>(simd, sent, out),
            _ => self.unpack_long::<_, 4>(simd, sent, out),
        }
    }

    /// For samples that lie within two bytes. A shuffle gives each a lane, one shift moves it to the
    /// top of that, and another down again with its sign.
    #[inline(always)]
    fn unpack_short<S: Simd, const SIZE: usize>(self, simd: S, sent: &[u8], out: &mut [u8]) {
        let (bits, shuffle) = (self.bits, self.shuffle(simd, 2));
        // AVX2 cannot shift lanes of 16 bits by different amounts, but it can multiply them.
        let to_top = u16x16::from_fn(simd, |lane| 1 << self.shift_to_top(lane, 16));
        let (down, mask) = (16 - bits as u32, u16x16::splat(simd, self.mask() as u16));
        for (group, out) in out.chunks_exact_mut(GROUP * SIZE).enumerate() {
            let (sent, mut halves) = (&sent[4 * group * bits..][..3 * bits + 16], [mask; 2]);
            for (half, lanes) in halves.iter_mut().enumerate() {
                let top = gather(simd, &sent[2 * half * bits..], bits, shuffle)
                    .bitcast::<u16x16<S>>()
                    * to_top;
                *lanes = (top.bitcast::<i16x16<S>>() >> down).bitcast::<u16x16<S>>() & mask;
            }
            if SIZE == 1 {
                halves[0].narrow(halves[1]).store_slice(out);
            } else {
                halves[0].to_bytes().store_slice(&mut out[..32]);
                halves[1].to_bytes().store_slice(&mut out[32..]);
            }
        }
    }

    /// The same, for samples that lie within four bytes.
    #[inline(always)]
    fn unpack_long<S: Simd, const SIZE: usize>(self, simd: S, sent: &[u8], out: &mut [u8]) {
        let (bits, shuffle) = (self.bits, self.shuffle(simd, 4));
        let to_top = u32x8::from_fn(simd, |lane| self.shift_to_top(lane, 32));
        let (down, mask) = (32 - bits as u32, u32x8::splat(simd, self.mask()));
        for (group, out) in out.chunks_exact_mut(16 * SIZE).enumerate() {
            let mut halves = [mask; 2];
            for (half, lanes) in halves.iter_mut().enumerate() {
                let sent = &sent[(2 * group + half) * bits..];
                let top = gather(simd, sent, bits / 2, shuffle).bitcast::<u32x8<S>>() << to_top;
                *lanes = (top.bitcast::<i32x8<S>>() >> down).bitcast::<u32x8<S>>() & mask;
            }
            if SIZE == 2 {
                halves[0].narrow(halves[1]).to_bytes().store_slice(out);
            } else {
                halves[0].to_bytes().store_slice(&mut out[..32]);
                halves[1].to_bytes().store_slice(&mut out[32..]);
            }
        }
    }

    /// For [`gather`]: the bytes of each sample, as a lane of `size` bytes wants them.
    #[inline(always)]
    fn shuffle<S: Simd>(self, simd: S, size: usize) -> u8x32<S> {
        u8x32::from_fn(simd, |at| {
            let byte = if self.is_big_endian { size - 1 - at % size } else { at % size };
            let first_of_half = at / 16 * (16 / size * self.bits / 8);
            (at / size * self.bits / 8 - first_of_half + byte) as u8
        })
    }

    /// How far below the top of its lane of `width` bits the sample with this `number` lies.
    #[inline(always)]
    fn shift_to_top(self, number: usize, width: usize) -> u32 {
        let offset = number * self.bits % 8;
        (if self.is_big_endian { offset } else { width - self.bits - offset }) as u32
    }

    fn unpack_singly(self, sent: &[u8], out: &mut [u8]) {
        for (number, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
            let word =
                *sent[number * self.bits / 8..].first_chunk().expect("there is room to read on");
            let word = if self.is_big_endian {
                i64::from_be_bytes(word)
            } else {
                i64::from_le_bytes(word)
            };
            let top = word << self.shift_to_top(number, 64);
            *out = ((top >> (64 - self.bits)) as u32 & self.mask()).to_le_bytes();
        }
    }

    /// The bits to keep of a sample whose top bit has been extended.
    fn mask(self) -> u32 {
        if self.is_signed { u32::MAX } else { u32::MAX >> (32 - self.bits) }
    }
}

/// A shuffle reaches only 16 bytes, so the second half is loaded on its own, from byte `second` on.
#[inline(always)]
fn gather<S: Simd>(simd: S, sent: &[u8], second: usize, shuffle: u8x32<S>) -> u8x32<S> {
    let [low, high] = [&sent[..16], &sent[second..][..16]];
    u8x16::from_slice(simd, low)
        .combine(u8x16::from_slice(simd, high))
        .swizzle_dyn_within_blocks(shuffle)
}

#[inline(always)]
fn swap_bytes<S: Simd>(simd: S, size: usize, sent: &[u8], out: &mut [u8]) {
    let shuffle = u8x32::from_fn(simd, |at| ((at % 16) ^ (size - 1)) as u8);
    for (sent, out) in sent.chunks_exact(32).zip(out.chunks_exact_mut(32)) {
        u8x32::from_slice(simd, sent).swizzle_dyn_within_blocks(shuffle).store_slice(out);
    }
}
