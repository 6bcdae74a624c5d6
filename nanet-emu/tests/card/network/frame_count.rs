//! Detects leaked AF_XDP frames, by counting how many datagrams a stopped card can queue.

use clop::Ring;
use nanet_engine::counters::Ledger;
use nanet_engine::protocol::build::ETHERNET_HEADER;
use nanet_traffic::pattern::Verifier;

use super::{RawWire, payload, verify_next};
use crate::harness::{Card, ProcessExt};
use crate::packets::ipv4;

const HEADROOM: usize = 256;

/// The configuration of the xdp channel whose frames are counted.
pub struct FrameCount {
    pub port: u16,
    pub queues: usize,
    /// For each queue.
    pub frames: usize,
    pub frame_size: usize,
}

impl FrameCount {
    /// Checks that the kernel can fill each frame, and none twice: while the card is stopped,
    /// exactly as many datagrams find room as there are frames for, and none overwrites another.
    /// The card must have no other traffic. Returns how many datagrams did not fit.
    pub fn check(&self, card: &Card, raw: &RawWire, ring: &mut Ring, size: usize) -> u64 {
        // Enough to fill every queue, however unevenly they are spread.
        let (flows, each) = match self.queues {
            1 => (1, self.frames),
            queues => (64, queues * self.frames / 16),
        };
        let packet = |index: usize| {
            let mut packet = ipv4(self.port, &payload(size, (index / flows) as u64));
            packet[21] = (index % flows) as u8;
            packet
        };
        let pieces = (ETHERNET_HEADER + packet(0).len()).div_ceil(self.frame_size - HEADROOM);
        // The first queue sets an eighth aside for sending.
        let room =
            (self.frames - self.frames / 8) / pieces + (self.queues - 1) * (self.frames / pieces);
        let (sent, room) = ((flows * each) as u64, room as u64);

        // A datagram that lacks a fragment counts when it is given up, which may be at any time.
        let received = |own: &Ledger| own.datagrams.received - own.datagrams.dropped["incomplete"];
        let before = card.ledger();
        // The poll thread answered that request between two batches, so the card holds no frame now.
        card.process.freeze();
        (0..flows * each).for_each(|index| raw.send_past_the_kernel(&packet(index)));
        card.process.thaw();
        let after = card.until("all are accounted for", |ledger| {
            received(ledger) == received(&before) + sent && ledger.balances()
        });
        assert_eq!(after.datagrams.accepted - before.datagrams.accepted, room, "{after}");

        let mut verifier = Verifier::default();
        while verifier.intact < room {
            assert!(verify_next(ring, &mut verifier).records().all(|own| own.len() == size));
        }
        sent - room
    }
}
