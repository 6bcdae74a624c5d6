//! The option `type`, and the unpacking of samples into the host's own numbers.

use std::str::FromStr;

use clop_abi::format::Dtype;
use fearless_simd::prelude::*;
use fearless_simd::{i32x8, u8x16, u8x32, u32x8};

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
            // These can reach into a fifth byte.
            (27 | 29..=31, _) => self.unpack_singly(sent, out),
            (_, 1) => self.unpack_groups::<_, 1>(simd, sent, out),
            (_, 2) => self.unpack_groups::<_, 2>(simd, sent, out),
            _ => self.unpack_groups::<_, 4>(simd, sent, out),
        }
    }

    /// Eight samples fill `bits` bytes. A shuffle gives each of them a lane of 32 bits, one shift
    /// moves it to the top of that, and another down again with its sign.
    #[inline(always)]
    fn unpack_groups<S: Simd, const SIZE: usize>(self, simd: S, sent: &[u8], out: &mut [u8]) {
        let Self { bits, is_big_endian, .. } = self;
        // A shuffle reaches only 16 bytes, so the upper four lanes are loaded on their own.
        let upper = 4 * bits / 8;
        let shuffle = u8x32::from_fn(simd, |at| {
            let (lane, byte) = (at / 4, if is_big_endian { 3 - at % 4 } else { at % 4 });
            (lane * bits / 8 - lane / 4 * upper + byte) as u8
        });
        let to_top = u32x8::from_fn(simd, |lane| {
            let offset = lane * bits % 8;
            (if is_big_endian { offset } else { 32 - bits - offset }) as u32
        });
        let (down, mask) = (32 - bits as u32, u32x8::splat(simd, self.mask()));

        for (group, out) in out.chunks_exact_mut(GROUP * SIZE).enumerate() {
            let mut lanes = [mask; GROUP / 8];
            for (eighth, lanes) in lanes.iter_mut().enumerate() {
                let sent = &sent[(4 * group + eighth) * bits..][..upper + 16];
                let low = u8x16::from_slice(simd, &sent[..16]);
                let both = low.combine(u8x16::from_slice(simd, &sent[upper..]));
                let top = both.swizzle_dyn_within_blocks(shuffle).bitcast::<u32x8<S>>() << to_top;
                *lanes = (top.bitcast::<i32x8<S>>() >> down).bitcast::<u32x8<S>>() & mask;
            }
            let [a, b, c, d] = lanes;
            if SIZE == 1 {
                a.narrow(b).narrow(c.narrow(d)).store_slice(out);
            } else if SIZE == 2 {
                a.narrow(b).to_bytes().store_slice(&mut out[..32]);
                c.narrow(d).to_bytes().store_slice(&mut out[32..]);
            } else {
                for (lanes, out) in lanes.into_iter().zip(out.chunks_exact_mut(32)) {
                    lanes.to_bytes().store_slice(out);
                }
            }
        }
    }

    fn unpack_singly(self, sent: &[u8], out: &mut [u8]) {
        for (number, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
            let (byte, offset) = (number * self.bits / 8, number * self.bits % 8);
            let word = *sent[byte..].first_chunk().expect("there is room to read on");
            let top = match self.is_big_endian {
                true => i64::from_be_bytes(word) << offset,
                false => i64::from_le_bytes(word) << (64 - self.bits - offset),
            };
            *out = ((top >> (64 - self.bits)) as u32 & self.mask()).to_le_bytes();
        }
    }

    /// The bits to keep of a sample whose top bit has been extended.
    fn mask(self) -> u32 {
        if self.is_signed { u32::MAX } else { u32::MAX >> (32 - self.bits) }
    }
}

#[inline(always)]
fn swap_bytes<S: Simd>(simd: S, size: usize, sent: &[u8], out: &mut [u8]) {
    let shuffle = u8x32::from_fn(simd, |at| ((at % 16) ^ (size - 1)) as u8);
    for (sent, out) in sent.chunks_exact(32).zip(out.chunks_exact_mut(32)) {
        u8x32::from_slice(simd, sent).swizzle_dyn_within_blocks(shuffle).store_slice(out);
    }
}
