//! The Internet checksum (RFC 1071).
//!
//! The sum is independent of byte order, so all sums here are of words in the machine's own.

use clop_abi::window;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64, u32x16};

use super::{Addresses, UDP, UDP_HEADER, Udp};
use crate::record::Pieces;

const LINE: usize = 64;

/// What a datagram's checksums say of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Right,
    Wrong,
    /// Zero in IPv4, or left unfinished by the sender's offload. Neither says anything.
    Absent,
}

/// A UDP checksum that awaits the sum of its payload.
#[derive(Clone, Copy)]
pub struct HeaderSum(u16);

impl HeaderSum {
    /// `None` if the checksum is unfinished: offload leaves the sum of the pseudo-header there.
    #[inline(always)]
    pub(super) fn new(addresses: &[u8], header: &[u8; UDP_HEADER]) -> Option<Self> {
        let pseudo = pseudo_header_sum(addresses, header);
        (pseudo != u16::from_ne_bytes([header[6], header[7]]))
            .then(|| Self(fold(u64::from(pseudo) + short_sum(header))))
    }

    /// Whether the checksum is right. Meanwhile `next`, the following payload, is fetched.
    #[inline(always)]
    pub fn holds_for(self, simd: impl Simd, payload: &[u8], next: &[u8]) -> bool {
        fold(u64::from(self.0) + long_sum(simd, payload, next)) == u16::MAX
    }

    /// The same, for a payload whose first bytes, an even number, have been summed already.
    #[inline(always)]
    pub fn holds_after(self, sum: u32, rest: &[u8]) -> bool {
        fold(u64::from(self.0) + u64::from(sum) + short_sum(rest)) == u16::MAX
    }
}

impl Udp<'_> {
    /// The verdict of the UDP checksum.
    pub fn checksum(&self, payload: Pieces<'_>) -> Checksum {
        let Addresses { source, destination, is_ipv4 } = self.addresses;
        if self.header.ends_with(&[0, 0]) {
            return if is_ipv4 { Checksum::Absent } else { Checksum::Wrong };
        }
        let addresses = [source, destination].map(u128::to_be_bytes);
        match HeaderSum::new(addresses.as_flattened(), self.header) {
            None => Checksum::Absent,
            Some(sum) if fold(u64::from(sum.0) + pieces_sum(payload)) == u16::MAX => {
                Checksum::Right
            }
            Some(_) => Checksum::Wrong,
        }
    }

    /// Whether neither of its checksums shows damage.
    pub fn has_valid_checksums(&self, payload: Pieces<'_>) -> bool {
        is_valid_ipv4_header(self.ipv4_header) && self.checksum(payload) != Checksum::Wrong
    }
}

/// Whether the header's checksum is right, or zero as offload leaves it. The empty header, which
/// stands for IPv6's, has none.
#[inline(always)]
pub fn is_valid_ipv4_header(header: &[u8]) -> bool {
    short_sum(header).is_multiple_of(u16::MAX.into()) || header.get(10..12) == Some(&[0, 0])
}

/// The checksum for an IPv4 header, from all of its other bytes.
pub(super) fn ipv4_checksum(header: &[u8]) -> [u8; 2] {
    (!fold(short_sum(header))).to_ne_bytes()
}

/// The checksum for a UDP header in which it is still zero. For a damaged payload, a wrong one.
pub(super) fn udp_checksum(
    addresses: &[u8],
    header: &[u8; UDP_HEADER],
    payload: &[u8],
    is_damaged: bool,
) -> [u8; 2] {
    let pseudo = pseudo_header_sum(addresses, header);
    let right = match !fold(u64::from(pseudo) + short_sum(header) + pieces_sum(payload.into())) {
        // On the wire, zero means that there is no checksum.
        0 => u16::MAX,
        sum => sum,
    };
    let wrong = (1..=3).find(|sum| ![right, pseudo].contains(sum));
    wrong.filter(|_| is_damaged).unwrap_or(right).to_ne_bytes()
}

/// The prefix of a mapped IPv4 address sums to zero, so `addresses` may have either form.
#[inline(always)]
fn pseudo_header_sum(addresses: &[u8], header: &[u8; UDP_HEADER]) -> u16 {
    fold(short_sum(addresses) + short_sum(&[0, UDP, header[4], header[5]]))
}

/// The pieces may have any lengths.
fn pieces_sum(payload: Pieces<'_>) -> u64 {
    let (mut total, mut is_odd) = (0, false);
    for piece in payload.iter() {
        let sum = fold(dispatch!(Level::new(), simd => long_sum(simd, piece, &[])));
        total += u64::from(if is_odd { sum.swap_bytes() } else { sum });
        is_odd ^= piece.len() % 2 == 1;
    }
    total
}

/// Sums up to 64 KiB. With each line it asks for one of `next`, so that memory is never idle.
#[inline(always)]
fn long_sum<S: Simd>(simd: S, bytes: &[u8], next: &[u8]) -> u64 {
    let (lines, rest) = bytes.as_chunks::<LINE>();
    let mut ahead = next.chunks(LINE);
    // The sum of whole lanes wraps, but with that of their high halves it gives that of the low.
    let (mut whole, mut high) = (u32x16::splat(simd, 0), u32x16::splat(simd, 0));
    for line in lines {
        if let Some(line) = ahead.next() {
            window::prefetch(line);
        }
        let lanes: u32x16<S> = u8x64::from_slice(simd, line).bitcast();
        (whole, high) = (whole + lanes, high + (lanes >> 16));
    }
    ahead.take(2).for_each(window::prefetch);
    let halves = whole - (high << 16) + high;
    u64::from(halves.as_slice().iter().sum::<u32>()) + short_sum(rest)
}

#[inline(always)]
fn short_sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let last = match *rest {
        [a] => [a, 0, 0, 0],
        [a, b] => [a, b, 0, 0],
        [a, b, c] => [a, b, c, 0],
        _ => [0; 4],
    };
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

/// Adds the carries back in. Only zero gives zero.
#[inline(always)]
fn fold(sum: u64) -> u16 {
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}
