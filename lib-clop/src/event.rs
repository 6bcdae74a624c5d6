//! What the card says of a buffer and its records, wherever the bytes are.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use clop_abi::reader::Held;
use clop_abi::{layout, ring};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The closing of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Which of the ring's CLOPs the buffer belongs to, counted from 0. Only a ring from
    /// [`Device::register`](crate::Device::register) can have several.
    pub clop: usize,
    /// Counts this CLOP's buffers from 0, without gaps.
    pub sequence: u64,
    /// The sequence number modulo the buffer count.
    pub index: usize,
    /// Where the buffer starts, in this process or on its GPU.
    pub address: usize,
    /// Bytes written, up to the end of the last record.
    pub bytes: usize,
    /// Records written: at least one.
    pub records: usize,
    /// Why it closed.
    pub reason: Reason,
    /// When the first record arrived.
    pub first_arrival: u64,
    /// When the last record arrived.
    pub last_arrival: u64,
    /// When the buffer closed.
    pub closed_at: u64,
    /// Records lost to this CLOP since the previous event.
    pub lost: u64,
    /// How many of its records a stage passed on without a place in the order.
    pub strays: usize,
    /// At how many of its records a stage found that the keys restart.
    pub restarts: usize,
}

impl Event {
    #[inline]
    pub(crate) fn of(held: &Held, clop: usize, address: usize) -> Self {
        let (cursor, event) = (held.cursor(), held.event());
        Self {
            clop,
            sequence: cursor.sequence(),
            index: cursor.index() as usize,
            address,
            bytes: event.bytes as usize,
            records: event.records as usize,
            reason: match event.reason {
                ring::Reason::Full => Reason::Full,
                ring::Reason::Timeout => Reason::Timeout,
                ring::Reason::Flush => Reason::Flush,
            },
            first_arrival: event.first_arrival,
            last_arrival: event.last_arrival,
            closed_at: event.closed_at,
            lost: event.lost,
            strays: event.strays as usize,
            restarts: event.restarts as usize,
        }
    }
}

/// Why a buffer closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It had no room left, none for the next record, or a full side table.
    Full,
    /// The timeout passed, counted from its first write.
    Timeout,
    /// The stream ended, or the card stopped.
    Flush,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Full => "full",
            Self::Timeout => "timeout",
            Self::Flush => "flush",
        })
    }
}

/// What is known about one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Row(layout::Row);

impl Row {
    /// Where the record starts in [`Buffer::data`](crate::Buffer::data).
    #[inline]
    pub fn offset(&self) -> usize {
        self.0.offset as usize
    }

    /// Its length in bytes, which may be zero.
    #[inline]
    pub fn length(&self) -> usize {
        self.0.length as usize
    }

    /// The channel that it came in on.
    #[inline]
    pub fn channel(&self) -> u16 {
        self.0.channel
    }

    /// Who sent it.
    #[inline]
    pub fn sender(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.0.address).to_canonical(), self.0.port)
    }

    /// When the card took it from the link.
    #[inline]
    pub fn arrival(&self) -> u64 {
        self.0.arrival
    }

    /// The size of a gap that a stage saw just before it, or zero.
    #[inline]
    pub fn missing_before(&self) -> u32 {
        self.0.missing_before
    }
}

/// What is known about one record beyond its [`Row`]. Later releases may add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Detail(layout::Detail);

impl Detail {
    #[inline]
    pub(crate) fn table_of(held: &Held) -> Option<&[Self]> {
        Some(zerocopy::transmute_ref!(held.details()?))
    }

    /// When the NIC received it, in nanoseconds on the NIC's own clock, if the driver says.
    #[inline]
    pub fn nic_time(&self) -> Option<u64> {
        Some(self.0.nic_time).filter(|&time| time != 0)
    }

    /// How long it waited in the link's queue before its [arrival](Row::arrival), up to 4.29 s.
    /// The card measures this only with `--queue-times`.
    #[inline]
    pub fn queue_wait(&self) -> Option<Duration> {
        (self.0.queue_wait != 0).then(|| Duration::from_nanos(self.0.queue_wait.into()))
    }

    /// The address and port that its datagram was sent to, if the card knows them.
    #[inline]
    pub fn destination(&self) -> Option<SocketAddr> {
        let address = Ipv6Addr::from(self.0.destination_address).to_canonical();
        let port = self.0.destination_port;
        (port != 0).then(|| SocketAddr::new(address, port))
    }

    /// Whether a stage found that the keys restart at this record.
    #[inline]
    pub fn starts_run(&self) -> bool {
        self.0.starts_run != 0
    }

    /// Whether a stage found no place for it in the order, and passed it on alone.
    #[inline]
    pub fn is_stray(&self) -> bool {
        self.0.is_stray != 0
    }
}
