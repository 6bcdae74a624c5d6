//! The queue through which an application sends datagrams.
//!
//! ```text
//! | Header | (SlotHeader, payload) x slots | Stamp x slots |
//! ```
//!
//! When the card is done with a datagram, it writes a [`Receipt`] over the slot's header.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::{io, ptr};

use serde::{Deserialize, Serialize};

use crate::doorbell::WakeupFlag;
use crate::layout::GeometryError;
use crate::memory::Mapping;
use crate::send_cursor::{Counts, SendCursor};

/// The most datagrams that a queue can hold.
pub const MAX_SLOTS: usize = 1 << 16;
/// The largest UDP payload.
pub const MAX_PAYLOAD: usize = 65_507;

/// The dimensions that an application asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    /// How many datagrams can wait.
    pub slots: usize,
    /// The most bytes in each.
    pub max_payload: usize,
}

impl Shape {
    /// Checks the limits, and gives the size of the whole memory.
    pub fn total_bytes(self) -> Result<usize, GeometryError> {
        GeometryError::check("slots in a send queue", self.slots, MAX_SLOTS)?;
        GeometryError::check("bytes in a datagram", self.max_payload, MAX_PAYLOAD)?;
        Ok(self.stamp_at(self.slots))
    }

    fn stamp_at(self, index: usize) -> usize {
        size_of::<Header>() + self.slots * self.stride() + index * size_of::<Stamp>()
    }

    fn stride(self) -> usize {
        (size_of::<SlotHeader>() + self.max_payload).next_multiple_of(64)
    }
}

/// The first bytes of a send queue's memory.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    /// Armed by the card when it goes to sleep.
    pub card_wakeup: WakeupFlag,
    counts: Counts,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct SlotHeader {
    address: [u8; 16],
    port: u16,
    length: u16,
}

/// What makes a replay's answers the same in every run, however far the card has run ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Stamp {
    /// The datagram's place among all that its process has queued.
    pub turn: u64,
    /// When the buffer that it answers closed.
    pub time: u64,
}

/// What the card did with a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// When it gave the datagram to the link or dropped it, on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// Whether it dropped it.
    pub was_dropped: bool,
}

impl SlotHeader {
    /// No datagram is this long. It tells a receipt from a datagram's header.
    const RECEIPT: u16 = u16::MAX;

    fn of(Receipt { time, was_dropped }: Receipt) -> Self {
        let address = u128::from(time).to_le_bytes();
        Self { address, port: was_dropped.into(), length: Self::RECEIPT }
    }

    fn receipt(self) -> Option<Receipt> {
        let time = u128::from_le_bytes(self.address) as u64;
        (self.length == Self::RECEIPT).then_some(Receipt { time, was_dropped: self.port != 0 })
    }
}

/// A queue's memory, as one side has mapped it.
#[derive(Debug)]
struct Memory {
    mapping: Mapping,
    shape: Shape,
}

impl Memory {
    fn map(memfd: impl AsFd, shape: Shape) -> io::Result<Self> {
        let mapping = Mapping::new(memfd.as_fd(), shape.total_bytes().map_err(io::Error::other)?)?;
        Ok(Self { mapping, shape })
    }

    fn header(&self) -> &Header {
        // SAFETY: it lies at the page-aligned start, and is all atomics, for which any bits will do.
        unsafe { &*self.mapping.at(0) }
    }

    /// The slot at `cursor`: its header, and room for `max_payload` bytes.
    fn slot(&self, cursor: &SendCursor) -> (*mut SlotHeader, *mut u8) {
        self.slot_at(cursor.index())
    }

    fn stamp(&self, cursor: &SendCursor) -> *mut Stamp {
        self.mapping.at(self.shape.stamp_at(cursor.index()))
    }

    fn slot_at(&self, index: usize) -> (*mut SlotHeader, *mut u8) {
        let start = size_of::<Header>() + index * self.shape.stride();
        (self.mapping.at(start), self.mapping.at(start + size_of::<SlotHeader>()))
    }
}

/// The application's end.
#[derive(Debug)]
pub struct Producer {
    memory: Memory,
    cursor: SendCursor,
}

/// Why a datagram was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// Every slot is taken.
    Full,
    /// It is larger than a slot, which holds this many bytes.
    TooLarge(usize),
}

impl Producer {
    /// Maps a queue's memory, and faults it in. Fails with `ResourceBusy` if it has had a producer.
    pub fn map(memfd: impl AsFd, shape: Shape) -> io::Result<Self> {
        let memory = Memory::map(memfd, shape)?;
        memory.header().counts.queued.owner.acquire("producer")?;
        memory.mapping.prefault().map(|()| Self { memory, cursor: SendCursor::new(shape.slots) })
    }

    /// Queues a datagram, and says whether the card must be woken.
    #[inline]
    pub fn push(
        &mut self,
        to: SocketAddr,
        payload: &[u8],
        stamp: Option<Stamp>,
    ) -> Result<bool, Rejected> {
        let Self { memory, cursor } = self;
        if payload.len() > memory.shape.max_payload {
            return Err(Rejected::TooLarge(memory.shape.max_payload));
        }
        if !cursor.is_free(&memory.header().counts) {
            return Err(Rejected::Full);
        }
        let address = match to.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let (slot_header, bytes) = memory.slot(cursor);
        // SAFETY: the slot is within the mapping, has room for the payload, and is not the card's.
        unsafe {
            slot_header.write(SlotHeader {
                address,
                port: to.port(),
                length: payload.len() as u16,
            });
            ptr::copy_nonoverlapping(payload.as_ptr(), bytes, payload.len());
            stamp.into_iter().for_each(|stamp| memory.stamp(cursor).write(stamp));
        }
        cursor.publish(&memory.header().counts);
        Ok(memory.header().card_wakeup.take())
    }

    /// The receipt of the datagram with this number, counted from 0: from when the card is done
    /// with it, until its slot is used again.
    pub fn receipt(&self, number: u64) -> Option<Receipt> {
        let ([queued, done, _], slots) = (self.counts(), self.memory.shape.slots as u64);
        (queued.saturating_sub(slots)..done.min(queued)).contains(&number).then_some(())?;
        // SAFETY: the slot is within the mapping, and the card has given it back.
        unsafe { self.memory.slot_at((number % slots) as usize).0.read() }.receipt()
    }

    /// How many datagrams were queued, how many of them the card is done with, and how many of
    /// those it dropped.
    pub fn counts(&self) -> [u64; 3] {
        self.cursor.totals(&self.memory.header().counts)
    }
}

/// The card's end. It validates all that it reads, and works on copies.
#[derive(Debug)]
pub struct Consumer {
    memory: Memory,
    cursor: SendCursor,
    dropped: u64,
}

/// A slot whose length is impossible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Garbled;

impl Consumer {
    /// Maps a queue's memory. Fails with `ResourceBusy` if it has had a consumer.
    pub fn map(memfd: impl AsFd, shape: Shape) -> io::Result<Self> {
        let memory = Memory::map(memfd, shape)?;
        memory.header().counts.done.owner.acquire("consumer")?;
        Ok(Self { memory, cursor: SendCursor::new(shape.slots), dropped: 0 })
    }

    /// Faults every page in.
    pub fn prefault(&self) -> io::Result<()> {
        self.memory.mapping.prefault()
    }

    /// The flag to arm before sleeping.
    pub fn wakeup(&self) -> &WakeupFlag {
        &self.memory.header().card_wakeup
    }

    /// How many datagrams are known to wait. An impossible count is ignored.
    #[inline]
    pub fn waiting(&mut self) -> u64 {
        self.cursor.waiting(&self.memory.header().counts)
    }

    /// The oldest waiting datagram, if there is one.
    #[inline]
    pub fn front(&mut self) -> Option<Front<'_>> {
        (self.waiting() > 0).then_some(Front(self))
    }
}

/// A slot that the application has handed over. It stays in the queue unless it is popped.
#[derive(Debug)]
pub struct Front<'q>(&'q mut Consumer);

impl Front<'_> {
    /// Its stamp, which only the applications of a replay write.
    pub fn stamp(&self) -> Stamp {
        // SAFETY: it is within the mapping, and any bits make a stamp.
        unsafe { self.0.memory.stamp(&self.0.cursor).read_volatile() }
    }

    /// Copies the payload into `room`, and returns it with its destination.
    pub fn read<'a>(
        &self,
        room: &'a mut [u8; MAX_PAYLOAD],
    ) -> Result<(SocketAddr, &'a [u8]), Garbled> {
        let Consumer { memory, cursor, .. } = &*self.0;
        let (slot_header, bytes) = memory.slot(cursor);
        // SAFETY: it is within the mapping, and any bits make a header. Volatile, so that the
        // length which is checked is the length which is used.
        let SlotHeader { address, port, length } = unsafe { slot_header.read_volatile() };
        let payload = room[..memory.shape.max_payload].get_mut(..length.into()).ok_or(Garbled)?;
        // SAFETY: the slot has `max_payload` bytes, and `room` is private memory.
        unsafe { ptr::copy_nonoverlapping(bytes, payload.as_mut_ptr(), payload.len()) };
        Ok((SocketAddr::new(Ipv6Addr::from(address).to_canonical(), port), payload))
    }

    /// Gives the slot back to the application.
    pub fn pop(self, receipt: Receipt) {
        let Consumer { memory, cursor, dropped } = self.0;
        // SAFETY: the slot is within the mapping, and is the card's until the release below.
        unsafe { memory.slot(cursor).0.write_volatile(SlotHeader::of(receipt)) };
        *dropped += u64::from(receipt.was_dropped);
        cursor.release(&memory.header().counts, *dropped);
    }
}

impl Drop for Consumer {
    /// Makes the application's next send ring the doorbell, and so find that the card has gone.
    fn drop(&mut self) {
        self.wakeup().arm();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const SHAPE: Shape = Shape { slots: 3, max_payload: 8 };

    fn pair() -> (Producer, Consumer) {
        let memfd = crate::memory::create(SHAPE.total_bytes().unwrap(), false).unwrap();
        (Producer::map(&memfd, SHAPE).unwrap(), Consumer::map(&memfd, SHAPE).unwrap())
    }

    #[test]
    fn it_behaves_as_a_bounded_deque() {
        let ((mut producer, mut consumer), mut model) = (pair(), VecDeque::new());
        let (mut room, mut receipts) = ([0; MAX_PAYLOAD], Vec::new());
        let stamp = |to: SocketAddr| Stamp { turn: to.port().into(), time: 7 };
        for step in 0..1000_u16 {
            let queued = receipts.len() + model.len();
            for number in queued.saturating_sub(SHAPE.slots + 2)..queued + 2 {
                let expected = receipts.get(number).filter(|_| number + SHAPE.slots >= queued);
                assert_eq!(producer.receipt(number as u64).as_ref(), expected);
            }
            let (to, payload) =
                (SocketAddr::from(([10, 0, 0, 1], step)), vec![step as u8; usize::from(step % 9)]);
            if step % 11 < 6 {
                let expected =
                    if model.len() < SHAPE.slots { Ok(false) } else { Err(Rejected::Full) };
                assert_eq!(producer.push(to, &payload, Some(stamp(to))), expected);
                model.extend(expected.map(|_| (to, payload)));
            } else if let Some((to, payload)) = model.pop_front() {
                let front = consumer.front().unwrap();
                assert_eq!(front.read(&mut room), Ok((to, &payload[..])));
                assert_eq!(front.stamp(), stamp(to));
                let receipt = Receipt { time: step.into(), was_dropped: step % 2 == 0 };
                front.pop(receipt);
                receipts.push(receipt);
            } else {
                assert!(consumer.front().is_none());
            }
        }
    }

    #[test]
    fn an_impossible_count_or_length_is_rejected() {
        let (Producer { memory, mut cursor }, mut consumer) = pair();
        let (counts, mut rogue) = (&memory.header().counts, SendCursor::new(SHAPE.slots));
        (0..=SHAPE.slots).for_each(|_| rogue.publish(counts));
        assert_eq!(consumer.waiting(), 0);

        // SAFETY: the slot is within the mapping.
        unsafe {
            memory.slot(&cursor).0.write(SlotHeader { address: [0; 16], port: 1, length: 9 })
        };
        cursor.publish(counts);
        assert_eq!(consumer.waiting(), 1);
        assert_eq!(consumer.front().unwrap().read(&mut [0; MAX_PAYLOAD]), Err(Garbled));
    }
}
