//! Sending UDP through the card.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clop_abi::control::Request;
use clop_abi::doorbell::Doorbell;
use clop_abi::send_queue::{Producer, Rejected, Shape};

use crate::connection::Connection;
use crate::journal::{self, Kind};
use crate::{Error, stamp};

/// How often a wait for the card looks at the queue.
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// Describes a send queue. Checked when the [`Transmitter`] is made.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransmitConfig {
    channel: u16,
    shape: Shape,
}

impl TransmitConfig {
    /// A queue that sends from this channel's own address and port.
    pub fn new(channel: u16) -> Self {
        Self { channel, shape: Shape { slots: 1024, max_payload: 1472 } }
    }

    /// How many datagrams can wait. The default is 1024.
    pub fn slots(mut self, slots: usize) -> Self {
        self.shape.slots = slots;
        self
    }

    /// The largest payload. The default is 1472 bytes, which fits an IPv4 packet of MTU 1500.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.shape.max_payload = bytes;
        self
    }
}

/// What has become of a transmitter's datagrams. The rest of `queued` are still waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransmitTotals {
    /// Taken by [`Transmitter::send`].
    pub queued: u64,
    /// Handed to the link.
    pub sent: u64,
    /// Dropped by the card. `nanet-emu stats` gives the reasons.
    pub dropped: u64,
}

/// What the card did with one datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// When the card handed it to the link or dropped it, by [`now`](crate::now), also under replay.
    pub time: u64,
    /// Whether the card dropped it.
    pub was_dropped: bool,
}

/// Sends UDP through the card. It goes on working after the stream has ended.
///
/// Dropping it waits up to a second for what is still queued.
#[derive(Debug)]
pub struct Transmitter {
    queue: Producer,
    doorbell: Doorbell,
    id: u32,
    is_live: bool,
    is_card_gone: bool,
    connection: Arc<Connection>,
}

impl Transmitter {
    pub(crate) fn open(
        connection: &Arc<Connection>,
        config: TransmitConfig,
        is_live: bool,
    ) -> Result<Self, Error> {
        let TransmitConfig { channel, shape } = config;
        let request = Request::Transmit { channel, shape };
        let map = |memory, doorbell| Ok(((Producer::map(memory, shape)?, doorbell), 0));
        let ((queue, doorbell), id) = connection.exchange(|socket| socket.attach(&request, map))?;
        Ok(Self {
            queue,
            doorbell,
            id,
            is_live,
            is_card_gone: false,
            connection: Arc::clone(connection),
        })
    }

    /// Queues one datagram. On a live card it never blocks, and makes a system call only to wake a
    /// sleeping card, or to tell [`Error::QueueFull`] from a dead one. Under replay it waits for room.
    #[inline]
    pub fn send(&mut self, to: SocketAddr, payload: &[u8]) -> Result<(), Error> {
        self.connection.check_process()?;
        journal::mark(Kind::Answered);
        let stamp = (!self.is_live).then(stamp::next);
        let mut outcome = self.queue.push(to, payload, stamp);
        while outcome == Err(Rejected::Full) && !self.is_live {
            self.check_card()?;
            thread::sleep(POLL_INTERVAL);
            outcome = self.queue.push(to, payload, stamp);
        }
        match outcome {
            Ok(must_ring) => {
                self.is_card_gone |= must_ring && !self.doorbell.ring();
                if self.is_card_gone { Err(Error::CardGone) } else { Ok(()) }
            }
            Err(Rejected::Full) => self.check_card().and(Err(Error::QueueFull)),
            Err(Rejected::TooLarge(limit)) => Err(Error::Refused(format!(
                "a payload of {} bytes is over this transmitter's {limit}\nhelp: raise its max_payload",
                payload.len()
            ))),
        }
    }

    /// Waits until the card has sent or dropped all that is queued. False if `timeout` came first.
    pub fn flush(&mut self, timeout: Duration) -> Result<bool, Error> {
        self.connection.check_process()?;
        let start = Instant::now();
        loop {
            let [queued, done, _] = self.queue.counts();
            if done >= queued {
                return Ok(true);
            }
            self.check_card()?;
            if start.elapsed() >= timeout {
                return Ok(false);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The totals so far.
    pub fn totals(&self) -> TransmitTotals {
        let [queued, done, dropped] = self.queue.counts();
        TransmitTotals { queued, sent: done - dropped, dropped }
    }

    /// What became of a datagram. They are numbered from 0, in the order in which they were queued.
    ///
    /// `None` while it waits, and again once as many later ones have been queued as there are slots.
    pub fn receipt(&self, number: u64) -> Option<Receipt> {
        let receipt = self.queue.receipt(number)?;
        Some(Receipt { time: receipt.time, was_dropped: receipt.was_dropped })
    }

    fn check_card(&self) -> Result<(), Error> {
        if self.doorbell.clear() { Ok(()) } else { Err(Error::CardGone) }
    }
}

impl Drop for Transmitter {
    fn drop(&mut self) {
        // The card counts whatever is still queued after this as abandoned.
        let _ = self.flush(Duration::from_secs(1));
        self.connection.deregister(self.id);
    }
}
