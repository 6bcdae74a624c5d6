//! A payload that the receiver can verify, byte for byte.
//!
//! | Bytes | Field, big-endian |
//! |---|---|
//! | 0-7 | sequence number, from 0 for each sender |
//! | 8-15 | `CLOCK_MONOTONIC` when it was sent, in nanoseconds |
//! | 16- | noise that follows from both |
//!
//! A shorter payload is the start of this.

use std::fmt;
use std::net::SocketAddr;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

const HEADER: usize = 16;
const STARTS: usize = 4096;

/// Payloads are windows on this, so that making and checking one runs at the speed of memcpy.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..(STARTS + usize::from(u16::MAX)) as u64).map(|index| mix(index) as u8).collect()
});

pub fn write(payload: &mut [u8], sequence: u64, sent_at: u64) {
    let header = (u128::from(sequence) << 64 | u128::from(sent_at)).to_be_bytes();
    let (head, body) = payload.split_at_mut(payload.len().min(HEADER));
    head.copy_from_slice(&header[..head.len()]);
    body.copy_from_slice(&noise(sequence, sent_at)[..body.len()]);
}

/// The sequence number and sending time, if the payload is long enough to hold them.
#[inline]
pub fn header(payload: &[u8]) -> Option<(u64, u64)> {
    let header = u128::from_be_bytes(*payload.first_chunk()?);
    Some(((header >> 64) as u64, header as u64))
}

fn noise(sequence: u64, sent_at: u64) -> &'static [u8] {
    &NOISE[mix(mix(sequence) ^ sent_at) as usize % STARTS..]
}

/// Makes every bit of the result depend on every bit of `value`.
pub(crate) fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x5555_5555_5555_5555) * 0x9e37_79b9_7f4a_7c15;
    let folded = u128::from((product >> 64) as u64 ^ product as u64) * 0x9e37_79b9_7f4a_7c15;
    (folded >> 64) as u64 ^ folded as u64
}

/// Checks payloads, and the order of each sender's.
#[derive(Debug, Default)]
pub struct Verifier {
    expected: FxHashMap<SocketAddr, u64>,
    pub intact: u64,
    /// Damaged, not the generator's, or too short to tell.
    pub corrupt: u64,
    /// Sequence numbers that were skipped.
    pub missing: u64,
    pub out_of_order: u64,
}

impl Verifier {
    /// Returns when the payload was sent, if it is intact.
    pub fn check(&mut self, sender: SocketAddr, payload: &[u8]) -> Option<u64> {
        let intact = |&(sequence, sent_at): &(u64, u64)| {
            noise(sequence, sent_at).starts_with(&payload[HEADER..])
        };
        let Some((sequence, sent_at)) = header(payload).filter(intact) else {
            self.corrupt += 1;
            return None;
        };
        self.intact += 1;
        let expected = self.expected.entry(sender).or_default();
        match sequence.checked_sub(*expected) {
            Some(skipped) => {
                self.missing = self.missing.saturating_add(skipped);
                *expected = sequence.saturating_add(1);
            }
            None => self.out_of_order += 1,
        }
        Some(sent_at)
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { intact, corrupt, missing, out_of_order, .. } = self;
        write!(
            out,
            "{intact} intact, {corrupt} corrupt, {missing} missing, {out_of_order} out of order"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDER: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn payload(sequence: u64) -> [u8; 64] {
        let mut payload = [0; 64];
        write(&mut payload, sequence, 777);
        payload
    }

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        let mut verifier = Verifier::default();
        for byte in 0..64 {
            let mut damaged = payload(5);
            damaged[byte] ^= 4;
            assert_eq!(verifier.check(SENDER, &damaged), None, "byte {byte}");
        }
        assert_eq!(verifier.check(SENDER, &payload(5)), Some(777));
    }

    #[test]
    fn gaps_and_disorder_are_counted() {
        let mut verifier = Verifier::default();
        for sequence in [0, 1, 4, 3, 5] {
            verifier.check(SENDER, &payload(sequence));
        }
        assert_eq!(verifier.to_string(), "5 intact, 0 corrupt, 2 missing, 1 out of order");
    }
}
