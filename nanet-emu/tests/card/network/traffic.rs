//! Good traffic in both directions, of which every byte is checked and nothing may be lost.

use std::iter;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use clop::{Buffer, ClopConfig, Ring, TransmitConfig, Transmitter};
use nanet_traffic::pattern::{self, Verifier};

use crate::harness::{Bench, Card, TIMEOUT, eventually, next};

/// Enough to reach every queue of a small interface.
const FLOWS: u64 = 64;

pub fn payload(size: usize, sequence: u64) -> Vec<u8> {
    let mut payload = vec![0; size];
    pattern::write(&mut payload, sequence, clop::now());
    payload
}

/// A CLOP with a buffer for each datagram that can be under way.
pub fn ring_for_bursts(channel: u16) -> ClopConfig {
    ClopConfig::new(1024, 16 << 10).timeout(Duration::from_micros(200)).channel(channel)
}

/// The next buffer, whose records must be intact, and follow the earlier ones without a gap.
pub fn verify_next(ring: &mut Ring, verifier: &mut Verifier) -> Buffer {
    let buffer = next(ring);
    for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
        verifier.check(row.sender(), record);
    }
    let Verifier { corrupt, missing, out_of_order, .. } = *verifier;
    assert_eq!([corrupt, missing, out_of_order], [0; 3], "{verifier}");
    buffer
}

/// From the detector to an application.
pub struct Stream {
    pub ring: Ring,
    flows: Vec<UdpSocket>,
    to: SocketAddr,
    sent: u64,
    verifier: Verifier,
}

impl Stream {
    /// Its CLOP takes only what this sender's address sends to `channel`.
    pub fn open(card: &Card, channel: u16, bench: &Bench, port: u16) -> Self {
        let (source, to) = (bench.wire.detector.ipv4.into(), (bench.wire.card.ipv4, port).into());
        // Unconnected, so that no ICMP error from an outage comes back at a later send.
        let flow = |_| UdpSocket::bind((source, 0)).unwrap();
        let flows = bench.on_detector(|| (0..FLOWS).map(flow).collect());
        let ring = card.register(ring_for_bursts(channel).sender_address(source));
        Self { ring, flows, to, sent: 0, verifier: Verifier::default() }
    }

    /// Sends without waiting. The card must have room for them all.
    pub fn send(&mut self, count: usize, size: usize) {
        for _ in 0..count {
            let flow = &self.flows[(self.sent % FLOWS) as usize];
            flow.send_to(&payload(size, self.sent / FLOWS), self.to).unwrap();
            self.sent += 1;
        }
    }

    /// Waits for all that was sent, which must be intact and in order.
    pub fn collect(&mut self) {
        while self.verifier.intact < self.sent {
            verify_next(&mut self.ring, &mut self.verifier);
        }
    }

    /// Sends one datagram on each flow, verifies their arrival, and says how many.
    pub fn verify(&mut self, size: usize) -> u64 {
        self.send(FLOWS as usize, size);
        self.collect();
        FLOWS
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }
}

/// From an application back to the detector.
pub struct Answers {
    transmitter: Transmitter,
    socket: UdpSocket,
    sent: u64,
}

impl Answers {
    pub fn open(card: &Card, channel: u16, bench: &Bench) -> Self {
        let socket = bench.on_detector(|| UdpSocket::bind((bench.wire.detector.ipv4, 0))).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let config = TransmitConfig::new(channel).max_payload(9000);
        Self { transmitter: card.open().transmitter(config).unwrap(), socket, sent: 0 }
    }

    /// Sends answers one by one, verifies each, and says how many. There are more than the card has
    /// transmit frames, so a frame that is not recycled shows.
    pub fn verify(&mut self, size: usize) -> u64 {
        const COUNT: u64 = 300;
        let (to, mut room) = (self.socket.local_addr().unwrap(), [0; 9000]);
        for _ in 0..COUNT {
            let payload = payload(size, self.sent);
            self.transmitter.send(to, &payload).unwrap();
            self.sent += 1;
            let length = self.socket.recv(&mut room).expect("an answer was lost");
            assert!(room[..length] == payload, "answer {} was damaged", self.sent);
        }
        COUNT
    }

    /// Sends answers until one arrives. Others may arrive later, so [`Self::verify`] must not be
    /// used afterwards.
    pub fn probe(&mut self, size: usize) {
        let (to, mut room) = (self.socket.local_addr().unwrap(), [0; 9000]);
        let payload = payload(size, 0);
        self.socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        eventually("an answer gets through", || {
            self.transmitter.send(to, &payload).unwrap();
            self.flush();
            iter::from_fn(|| self.socket.recv(&mut room).ok().map(|got| room[..got] == payload))
                .find(|&is_ours| is_ours)
        });
    }

    /// Queues answers that nobody listens for.
    pub fn send_unverified(&mut self, count: usize, size: usize) {
        let to = SocketAddr::new(self.socket.local_addr().unwrap().ip(), 9);
        (0..count).for_each(|_| self.transmitter.send(to, &vec![0; size]).unwrap());
    }

    /// Waits until the card has taken all that is queued.
    pub fn flush(&mut self) {
        assert!(self.transmitter.flush(TIMEOUT).unwrap(), "the send queue is stuck");
    }
}
