//! How a link hands the engine one batch of datagrams, which all get the same arrival time.

use arrayvec::ArrayVec;
use clop_abi::window;

use super::{Engine, Next};
use crate::channels::PortMap;
use crate::counters::DatagramLoss;
use crate::protocol::{self, Datagram, Packet, Udp};
use crate::record::{BATCH, Meta, Pieces, Record, Sender};

/// Takes datagrams whose bytes live for `'data`, and passes them on in batches.
pub struct Intake<'engine, 'data> {
    engine: &'engine mut Engine,
    batch: ArrayVec<Record<'data>, BATCH>,
    /// Where the records in `batch` go. It is never the slow path.
    next: Next,
    /// How many bytes have been routed in pieces. Such datagrams bypass `batch`.
    bytes_in_pieces: usize,
    nic_time: u64,
    queue_wait: u32,
}

impl<'engine, 'data> Intake<'engine, 'data> {
    #[inline]
    pub(super) fn new(engine: &'engine mut Engine) -> Self {
        Self {
            engine,
            batch: ArrayVec::new(),
            next: Next::ROUTER,
            bytes_in_pieces: 0,
            nic_time: 0,
            queue_wait: 0,
        }
    }

    /// Gives the NIC's receive timestamp to the datagrams that follow in this batch. Zero, with
    /// which every batch starts, means that there is none.
    #[inline(always)]
    pub fn set_nic_time(&mut self, nanoseconds: u64) {
        self.nic_time = nanoseconds;
    }

    /// Says when the datagrams that follow in this batch entered the link's queue, on the engine's
    /// clock. Zero means that this is not known.
    #[inline(always)]
    pub fn set_queued_at(&mut self, time: u64) {
        let wait = self.engine.now.saturating_sub(time).clamp(1, u32::MAX.into());
        self.queue_wait = if time == 0 { 0 } else { wait as u32 };
    }

    /// Takes an Ethernet frame from the XDP program: its first piece, and any others.
    #[inline(always)]
    pub fn frame(&mut self, ports: &PortMap, head: &'data [u8], tail: &'data [&'data [u8]]) {
        if let Some(Datagram { sender, destination, payload }) = protocol::plain_udp(head)
            && let Some(channel) = ports.channel(destination.port)
            && let Some(input) = self.engine.inputs.get(usize::from(channel))
            && !input.is_verified
            && self.takes(channel)
        {
            self.push(channel, sender, destination, payload);
        } else {
            self.any_frame(ports, head, tail);
        }
    }

    #[inline(never)]
    fn any_frame(&mut self, ports: &PortMap, head: &'data [u8], tail: &'data [&'data [u8]]) {
        if let Packet::Udp(udp) = protocol::ethernet(head)
            && let Some(channel) = ports.channel(udp.destination_port())
        {
            self.udp(channel, &udp, tail);
        } else {
            self.engine.dropped.add(DatagramLoss::Malformed, 1);
        }
    }

    /// Takes a datagram whose length and checksums have not been checked.
    #[inline(always)]
    pub fn udp(&mut self, channel: u16, udp: &Udp<'data>, tail: &'data [&'data [u8]]) {
        let verify = self.engine.inputs[usize::from(channel)].is_verified;
        match udp.payload(tail) {
            None => self.engine.dropped.add(DatagramLoss::Malformed, 1),
            Some(payload) if verify && !udp.has_valid_checksums(payload) => {
                self.engine.dropped.add(DatagramLoss::BadChecksum, 1);
            }
            Some(payload) => self.payload_to(channel, udp.sender(), udp.receiver(), payload),
        }
    }

    /// Takes a payload whose headers have been checked.
    #[inline(always)]
    pub fn payload(&mut self, channel: u16, sender: Sender, payload: Pieces<'data>) {
        self.payload_to(channel, sender, Sender::default(), payload);
    }

    /// [`Self::payload`], from a link that knows the destination.
    #[inline(always)]
    pub fn payload_to(
        &mut self,
        channel: u16,
        sender: Sender,
        destination: Sender,
        payload: Pieces<'data>,
    ) {
        match payload.whole() {
            Some(whole) if self.takes(channel) => self.push(channel, sender, destination, whole),
            _ => self.submit_and_take(channel, sender, destination, payload),
        }
    }

    /// Whether a datagram of this channel can join `batch`.
    #[inline(always)]
    fn takes(&self, channel: u16) -> bool {
        self.engine.inputs[usize::from(channel)].next == self.next && !self.batch.is_full()
    }

    #[inline(always)]
    fn push(&mut self, channel: u16, sender: Sender, destination: Sender, data: &'data [u8]) {
        window::prefetch(data);
        let meta = self.accept(channel, sender, destination, data.len());
        self.batch.push(Record::new(data, meta));
    }

    /// Counts a datagram, and describes it.
    #[inline(always)]
    fn accept(&mut self, channel: u16, sender: Sender, destination: Sender, length: usize) -> Meta {
        let input = &mut self.engine.inputs[usize::from(channel)];
        input.accepted += 1;
        input.bytes += length as u64;
        let (arrival, nic_time, queue_wait) = (self.engine.now, self.nic_time, self.queue_wait);
        Meta { arrival, nic_time, queue_wait, sender, destination, channel, ..Meta::NONE }
    }

    /// Takes a datagram that cannot join `batch`. That goes first, to keep the order of arrival.
    #[inline(never)]
    fn submit_and_take(
        &mut self,
        channel: u16,
        sender: Sender,
        destination: Sender,
        payload: Pieces<'data>,
    ) {
        self.submit();
        let meta = self.accept(channel, sender, destination, payload.length());
        match (self.engine.inputs[usize::from(channel)].next, payload.whole()) {
            (Next::SLOW_PATH, _) => self.engine.receive_on_slow_path(meta, payload),
            (next, None) => self.submit_pieces(next, meta, payload),
            (next, Some(whole)) => {
                self.next = next;
                self.batch.push(Record::new(whole, meta));
            }
        }
    }

    fn submit_pieces(&mut self, next: Next, meta: Meta, payload: Pieces<'data>) {
        let Engine { now, chains, router, joined, mirror, .. } = self.engine;
        if let Some(mirror) = mirror {
            mirror.offer(&meta, payload);
        }
        let Some(chain) = chains.get_mut(usize::from(next.0)) else {
            router.route(*now, &[(meta, payload)], self.bytes_in_pieces);
            self.bytes_in_pieces += payload.length();
            return;
        };
        chain.process_pieces(*now, meta, payload, joined, router);
    }

    #[inline(never)]
    pub(super) fn submit(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let Engine { now, chains, router, mirror, .. } = self.engine;
        if let Some(mirror) = mirror {
            mirror.offer_all(&self.batch);
        }
        match chains.get_mut(usize::from(self.next.0)) {
            Some(chain) => chain.process(*now, &self.batch, router),
            // The `pass` stage: the records borrow their frames, so the one copy is into the CLOP.
            None => router.route(*now, &self.batch, 0),
        }
        self.batch.clear();
    }
}
