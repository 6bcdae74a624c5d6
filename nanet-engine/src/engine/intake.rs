//! How a link hands the engine one batch of datagrams, which all get the same arrival time.

use arrayvec::ArrayVec;
use clop_abi::window;
use fearless_simd::{Simd, dispatch};

use super::{Damaged, Engine, Next};
use crate::channels::PortMap;
use crate::counters::DatagramLoss;
use crate::protocol::{self, HeaderSum, Packet, Udp};
use crate::record::{BATCH, Meta, Pieces, Record, Sender};

/// Takes datagrams whose bytes live for `'data`, and passes them on in batches.
pub struct Intake<'engine, 'data> {
    engine: &'engine mut Engine,
    batch: ArrayVec<Record<'data>, BATCH>,
    /// The checksums in `batch` that are yet to be checked, and their places as bits.
    sums: ArrayVec<HeaderSum, BATCH>,
    summed: u64,
    /// Where the records in `batch` go. It is never the slow path.
    next: Next,
    /// Whether their bytes are to be fetched here.
    prefetches: bool,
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
            sums: ArrayVec::new(),
            summed: 0,
            next: Next::ROUTER,
            prefetches: true,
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

    /// Takes an Ethernet frame from the XDP program: its first piece, and any others. Returns
    /// false for an IP fragment, which the caller must join.
    #[inline(always)]
    pub fn frame(
        &mut self,
        ports: &PortMap,
        head: &'data [u8],
        tail: &'data [&'data [u8]],
    ) -> bool {
        if let Some(datagram) = protocol::plain_udp(head)
            && let Some(channel) = ports.channel(datagram.destination.port)
            && let Some(&input) = self.engine.inputs.get(usize::from(channel))
            && self.takes(channel)
        {
            if input.damaged != Damaged::Unchecked
                && let Some(sum) = datagram.header_sum()
            {
                if input.damaged == Damaged::Marked {
                    return self.any_frame(ports, head, tail);
                }
                self.summed |= 1 << self.batch.len();
                self.sums.push(sum);
            }
            self.push(channel, datagram.sender, datagram.destination, datagram.payload);
            return true;
        }
        self.any_frame(ports, head, tail)
    }

    #[inline(never)]
    fn any_frame(
        &mut self,
        ports: &PortMap,
        head: &'data [u8],
        tail: &'data [&'data [u8]],
    ) -> bool {
        match protocol::ethernet(head) {
            Packet::Udp(udp) if let Some(channel) = ports.channel(udp.destination_port()) => {
                self.udp(channel, &udp, tail);
            }
            Packet::Fragment(_) => return false,
            _ => self.engine.dropped.add(DatagramLoss::Malformed, 1),
        }
        true
    }

    /// Whether a channel drops what has a bad checksum.
    pub fn verifies(&self, channel: u16) -> bool {
        self.engine.inputs[usize::from(channel)].damaged == Damaged::Dropped
    }

    /// Takes a datagram whose length and checksums have not been checked.
    #[inline(always)]
    pub fn udp(&mut self, channel: u16, udp: &Udp<'data>, tail: &'data [&'data [u8]]) {
        let Some(payload) = udp.payload(tail) else {
            return self.engine.dropped.add(DatagramLoss::Malformed, 1);
        };
        match self.engine.inputs[usize::from(channel)].damaged {
            Damaged::Dropped if !udp.has_valid_checksums(payload) => {
                return self.engine.dropped.add(DatagramLoss::BadChecksum, 1);
            }
            Damaged::Marked if !udp.has_valid_checksums(payload) => {
                self.submit();
                self.engine.mirror.iter_mut().for_each(|mirror| mirror.expect_damaged());
            }
            _ => {}
        }
        self.payload_to(channel, udp.sender(), udp.receiver(), payload);
    }

    /// [`Self::udp`], for bytes that do not outlive the call. It keeps its place in the order.
    pub fn udp_at_once(&mut self, channel: u16, udp: &Udp<'_>) {
        self.submit();
        let (nic_time, queue_wait) = (self.nic_time, self.queue_wait);
        self.engine.receive(|alone| {
            (alone.nic_time, alone.queue_wait) = (nic_time, queue_wait);
            alone.udp(channel, udp, &[]);
        });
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
        if self.prefetches {
            window::prefetch(data);
        }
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
                let chain = self.engine.chains.get(usize::from(next.0));
                (self.next, self.prefetches) = (next, chain.is_none_or(|own| !own.prefetches()));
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

    /// Checks the checksums of `batch`, and leaves in it what is intact and has yet to be routed.
    #[inline(never)]
    fn check(&mut self) {
        let bytes = self.batch.iter().map(|record| record.data.len()).sum();
        let Engine { router, mirror, level, .. } = &*self.engine;
        let is_direct =
            self.sums.len() == self.batch.len() && self.next == Next::ROUTER && mirror.is_none();
        if let Some(route) = is_direct.then(|| router.checking_route(&self.batch, bytes)).flatten()
        {
            self.route_and_check(route, bytes);
        } else {
            let mut places = dispatch!(*level, simd => self.find_damaged(simd));
            while let Some(place) = places.checked_ilog2() {
                places ^= 1 << place;
                let record = self.batch.remove(place as usize);
                self.engine.reject(&record);
            }
        }
        self.sums.clear();
        self.summed = 0;
    }

    /// Their places, as bits. Each payload is fetched while the one before is summed.
    #[inline(always)]
    fn find_damaged(&self, simd: impl Simd) -> u64 {
        let payload = |at: u32| self.batch.get(at as usize).map_or(&[][..], |own| own.data);
        let (mut left, mut damaged) = (self.summed, 0);
        for sum in &self.sums {
            let place = left.trailing_zeros();
            left &= left - 1;
            damaged |= u64::from(!sum.holds_for(simd, payload(place), payload(place + 1))) << place;
        }
        damaged
    }

    /// A backlog has left the cache, and a pass of its own over it would cost nearly as much as
    /// the copy. So the copy makes the sums, wherever it can.
    fn route_and_check(&mut self, route: usize, bytes: usize) {
        let (engine, mut place) = (&mut *self.engine, 0);
        loop {
            place +=
                engine.router.route_while_intact(route, &self.batch[place..], &self.sums[place..]);
            let Some(record) = self.batch.get(place) else { return self.batch.clear() };
            if dispatch!(engine.level, simd => self.sums[place].holds_for(simd, record.data, &[])) {
                engine.router.route(engine.now, &self.batch[place..=place], bytes);
            } else {
                engine.reject(record);
            }
            place += 1;
        }
    }

    #[inline(never)]
    pub(super) fn submit(&mut self) {
        if !self.sums.is_empty() {
            self.check();
        }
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

impl Engine {
    /// Counts a datagram that was accepted before its checksum was checked as dropped instead.
    fn reject(&mut self, Record { data, meta }: &Record<'_>) {
        let input = &mut self.inputs[usize::from(meta.channel)];
        input.accepted -= 1;
        input.bytes -= data.len() as u64;
        self.dropped.add(DatagramLoss::BadChecksum, 1);
    }
}
