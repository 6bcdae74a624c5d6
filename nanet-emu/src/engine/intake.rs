//! The engine's front door: one batch, all at one time.

use arrayvec::ArrayVec;

use super::{BATCH, Engine, Next, PortMap};
use crate::ledger::DatagramLoss;
use crate::protocol::{self, Packet, Udp};
use crate::record::{Meta, Pieces, Record, Sender};

/// Takes in datagrams whose bytes live for `'data`, and gathers them for their stages.
pub struct Intake<'engine, 'data> {
    engine: &'engine mut Engine,
    gathered: ArrayVec<Record<'data>, BATCH>,
    /// The chain that all of `gathered` is for.
    chain: usize,
}

impl<'engine, 'data> Intake<'engine, 'data> {
    #[inline]
    pub(super) fn new(engine: &'engine mut Engine) -> Self {
        Self { engine, gathered: ArrayVec::new(), chain: 0 }
    }

    /// An Ethernet frame that the XDP program picked: its first piece, and any others.
    #[inline(always)]
    pub fn frame(&mut self, ports: &PortMap, head: &'data [u8], tail: &'data [&'data [u8]]) {
        if let Packet::Udp(udp) = protocol::ethernet(head)
            && let Some(channel) = ports.channel(udp.destination_port())
        {
            self.udp(channel, &udp, tail);
        } else {
            self.engine.dropped.add(DatagramLoss::Malformed, 1);
        }
    }

    /// A datagram with its header, as yet unchecked.
    #[inline(always)]
    pub fn udp(&mut self, channel: u16, udp: &Udp<'data>, tail: &'data [&'data [u8]]) {
        let verify = self.engine.verified.contains(channel);
        match udp.payload(tail) {
            None => self.engine.dropped.add(DatagramLoss::Malformed, 1),
            Some(payload) if verify && !udp.checksums_hold(payload) => {
                self.engine.dropped.add(DatagramLoss::BadChecksum, 1);
            }
            Some(payload) => self.payload_to(channel, udp.sender(), || udp.receiver(), payload),
        }
    }

    /// A payload whose headers have been checked.
    #[inline(always)]
    pub fn payload(&mut self, channel: u16, sender: Sender, payload: Pieces<'data>) {
        self.payload_to(channel, sender, Sender::default, payload);
    }

    /// The same, from a link that can tell where it was sent. Only the recorder asks.
    #[inline(always)]
    pub fn payload_to(
        &mut self,
        channel: u16,
        sender: Sender,
        to: impl FnOnce() -> Sender,
        payload: Pieces<'data>,
    ) {
        let Engine { now, inputs, router, .. } = self.engine;
        let input = &mut inputs[usize::from(channel)];
        input.accepted += 1;
        input.bytes += payload.length() as u64;
        let meta = Meta { arrival: *now, sender, channel, missing_before: 0 };
        match input.next {
            // The `pass` stage: the one copy is from the frame into the CLOP.
            Next::Router => router.route(*now, &meta, payload),
            Next::Chain(chain) => self.gather(chain, meta, payload),
            Next::Gate => self.through_gate(meta, to(), payload),
        }
    }

    #[cold]
    #[inline(never)]
    fn through_gate(&mut self, meta: Meta, to: Sender, payload: Pieces<'data>) {
        // What came earlier on other channels goes first.
        self.submit();
        self.engine.admit(meta, to, payload);
    }

    #[inline]
    fn gather(&mut self, chain: usize, meta: Meta, payload: Pieces<'data>) {
        let whole = payload.whole();
        if chain != self.chain || self.gathered.is_full() || whole.is_none() {
            self.submit();
            self.chain = chain;
        }
        if let Some(data) = whole {
            return self.gathered.push(Record::new(data, meta));
        }
        // Stages want their bytes in one piece.
        let Engine { now, chains, router, joined, .. } = self.engine;
        joined.clear();
        payload.append_to(joined);
        chains[chain].process(*now, &[Record::new(joined, meta)], router);
    }

    #[inline]
    pub(super) fn submit(&mut self) {
        if !self.gathered.is_empty() {
            let Engine { now, chains, router, .. } = self.engine;
            chains[self.chain].process(*now, &self.gathered, router);
            self.gathered.clear();
        }
    }
}
