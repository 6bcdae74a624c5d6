//! The frame of the detector that `gen --format jungfrau` simulates.

use std::sync::LazyLock;

use nanet_traffic::jungfrau;

pub const HEADER: usize = 48;
pub const SLOT: usize = 8192;
pub const SLOTS: u64 = 256;
/// The frames of a backlog. The card's default rings hold them all, and so does a socket's buffer.
pub const BACKLOG: u64 = 20;

/// One frame's datagrams, in the order of their slots.
static DATAGRAMS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut datagrams = Vec::from_iter(jungfrau::frames(1).take(1).flatten());
    datagrams.sort_by_key(|&(_, module, _)| module);
    datagrams.into_iter().map(|(.., payload)| payload).collect()
});

/// Fills `packet` with the end of that datagram. Its first pixels are its `sequence` number, so
/// that what an earlier frame has left in a buffer cannot pass for it.
pub fn write(packet: &mut [u8], sequence: u64) {
    let (datagram, header) = (&DATAGRAMS[(sequence % SLOTS) as usize], packet.len() - SLOT);
    packet.copy_from_slice(&datagram[HEADER - header..]);
    packet[..8].copy_from_slice(&(1 + sequence / SLOTS).to_le_bytes());
    packet[header..][..8].copy_from_slice(&sequence.to_le_bytes());
}

/// Reads every byte, and depends on the order of the slots. `spead2_receiver.py` does the same.
pub fn digest(pixels: &[u8]) -> u64 {
    pixels.chunks(SLOT).fold(0, |digest, slot| {
        let words = slot.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        words.fold(digest.wrapping_mul(31), u64::wrapping_add)
    })
}

/// The digest of the frame that starts with the datagram `first`.
pub fn expected_digest(first: u64) -> u64 {
    let mut pixels = vec![0; SLOTS as usize * SLOT];
    pixels.chunks_mut(SLOT).zip(first..).for_each(|(slot, sequence)| write(slot, sequence));
    digest(&pixels)
}
