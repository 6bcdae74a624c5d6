//! Records, their metadata, and payloads that lie in several pieces.

use std::cmp::Ordering;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The most datagrams that one poll takes from a queue, and that a stage gets in one call.
pub const BATCH: usize = 64;

/// A datagram's payload on its way into a stage, or what a stage has made of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The bytes.
    pub data: &'a [u8],
    /// What the application reads in the side table.
    pub meta: Meta,
}

impl<'a> Record<'a> {
    /// A record that borrows `data`.
    #[inline]
    pub fn new(data: &'a [u8], meta: Meta) -> Self {
        Self { data, meta }
    }
}

/// What the router takes: a [`Record`], or a datagram whose payload is still in pieces.
pub(crate) trait Routable {
    fn meta(&self) -> &Meta;
    fn data(&self) -> Pieces<'_>;
}

impl Routable for Record<'_> {
    #[inline(always)]
    fn meta(&self) -> &Meta {
        &self.meta
    }

    #[inline(always)]
    fn data(&self) -> Pieces<'_> {
        self.data.into()
    }
}

impl Routable for (Meta, Pieces<'_>) {
    fn meta(&self) -> &Meta {
        &self.0
    }

    fn data(&self) -> Pieces<'_> {
        self.1
    }
}

/// Where and when a record came in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
// In the order of a side table's row and then of a detail, so that both are copied in wide words.
#[repr(C)]
pub struct Meta {
    /// The card's time at dequeue, in nanoseconds.
    pub arrival: u64,
    /// The source address and port of its datagram.
    pub sender: Sender,
    /// The channel that it came in on.
    pub channel: u16,
    /// How many keys, such as sequence numbers, a stage found missing just before this record.
    pub missing_before: u32,
    /// The NIC's receive timestamp, in nanoseconds on the NIC's own clock. Zero if it gave none.
    pub nic_time: u64,
    /// The destination address and port of its datagram. Zero where the link cannot tell.
    pub destination: Sender,
    /// Whether a stage found that the keys restart at this record.
    pub starts_run: bool,
    /// Whether a stage found no place for it in the order, and passed it on alone.
    pub is_stray: bool,
    /// Nanoseconds that it waited in the link's queue before `arrival`. Zero if that is not known.
    pub queue_wait: u32,
}

// It is copied with every record, so it is kept to one cache line.
const _: () = assert!(size_of::<Meta>() <= 64);

impl Meta {
    /// The default, as a constant.
    pub(crate) const NONE: Self = {
        let nobody = Sender { address: 0, port: 0 };
        Self {
            arrival: 0,
            nic_time: 0,
            sender: nobody,
            destination: nobody,
            channel: 0,
            missing_before: 0,
            starts_run: false,
            is_stray: false,
            queue_wait: 0,
        }
    };

    /// When it entered the link's queue. If that is not known, its arrival.
    #[inline]
    pub(crate) fn queued_at(&self) -> u64 {
        self.arrival.saturating_sub(self.queue_wait.into())
    }

    /// Takes the earliest [`Self::queued_at`] and the earliest arrival of an event's parts. Their
    /// difference is at most one part's wait, so it fits.
    #[inline]
    pub(crate) fn set_times(&mut self, queued_at: u64, arrival: u64) {
        (self.arrival, self.queue_wait) = (arrival, (arrival - queued_at) as u32);
    }

    /// Takes in another part of the same event.
    #[inline]
    pub(crate) fn join(&mut self, part: &Self) {
        self.set_times(self.queued_at().min(part.queued_at()), self.arrival.min(part.arrival));
        self.nic_time = earlier_nic_time(self.nic_time, part.nic_time);
        self.missing_before = self.missing_before.max(part.missing_before);
    }
}

/// The earlier of two values of [`Meta::nic_time`], or the only one that is a timestamp.
#[inline]
fn earlier_nic_time(a: u64, b: u64) -> u64 {
    // Zero means no timestamp. Subtracting 1 makes it the largest value, which `min` passes over.
    a.wrapping_sub(1).min(b.wrapping_sub(1)).wrapping_add(1)
}

/// An address and port: cheap to copy, compare and hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
// The 16-byte alignment of `u128` would pad this to 32 bytes.
#[repr(C, packed(2))]
pub struct Sender {
    /// IPv6, or IPv4-mapped, in network order. An integer stays in registers, where a byte array
    /// stalls the load that follows its stores.
    address: u128,
    pub(crate) port: u16,
}

/// For the card's own crates.
#[doc(hidden)]
impl Sender {
    /// From an IPv6 or IPv4-mapped address, in network order, and a port.
    #[inline]
    pub fn from_parts(address: [u8; 16], port: u16) -> Self {
        Self { address: u128::from_ne_bytes(address), port }
    }

    #[inline]
    pub fn to_parts(self) -> ([u8; 16], u16) {
        (self.address.to_ne_bytes(), self.port)
    }
}

impl Ord for Sender {
    fn cmp(&self, other: &Self) -> Ordering {
        let [ours, theirs] = [self, other].map(|end| (u128::from_be(end.address), end.port));
        ours.cmp(&theirs)
    }
}

impl PartialOrd for Sender {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<SocketAddr> for Sender {
    #[inline]
    fn from(sender: SocketAddr) -> Self {
        let address = match sender.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self::from_parts(address.octets(), sender.port())
    }
}

impl From<Sender> for SocketAddr {
    fn from(sender: Sender) -> Self {
        let (address, port) = sender.to_parts();
        Self::new(Ipv6Addr::from(address).to_canonical(), port)
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        SocketAddr::from(*self).fmt(formatter)
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Bytes that may lie in several pieces, as a jumbo frame's do.
#[derive(Clone, Copy, Debug)]
pub struct Pieces<'a> {
    head: &'a [u8],
    /// The further pieces. They may hold padding beyond `length`.
    tail: &'a [&'a [u8]],
    length: usize,
}

impl<'a> Pieces<'a> {
    /// The first `length` bytes of `head` and then `tail`, if there are that many.
    #[inline]
    pub fn new(head: &'a [u8], tail: &'a [&'a [u8]], length: usize) -> Option<Self> {
        if let Some(whole) = head.get(..length) {
            return Some(whole.into());
        }
        let available = head.len() + tail.iter().map(|piece| piece.len()).sum::<usize>();
        (length <= available).then_some(Self { head, tail, length })
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// The bytes, if they are in one piece.
    #[inline]
    pub fn whole(&self) -> Option<&'a [u8]> {
        self.tail.is_empty().then_some(self.head)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut left = self.length;
        std::iter::once(self.head).chain(self.tail.iter().copied()).map(move |piece| {
            let piece = &piece[..piece.len().min(left)];
            left -= piece.len();
            piece
        })
    }

    /// Its first `length` bytes, or all if it has fewer.
    #[inline]
    pub(crate) fn first(self, length: usize) -> Self {
        let length = length.min(self.length);
        self.head.get(..length).map_or(Self { length, ..self }, Self::from)
    }

    /// Its bytes from `start` on.
    #[inline]
    pub(crate) fn bytes_from(&self, mut start: usize) -> impl Iterator<Item = &'a u8> + use<'a> {
        self.iter().flat_map(move |piece| {
            let wanted = piece.get(start..).unwrap_or_default();
            start = start.saturating_sub(piece.len());
            wanted
        })
    }

    /// The first piece.
    #[inline]
    pub(crate) fn head(&self) -> &'a [u8] {
        self.head
    }

    /// All but the first `count` bytes, if those are in the first piece.
    #[inline]
    pub(crate) fn after(self, count: usize) -> Option<Self> {
        Some(Self { head: self.head.get(count..)?, length: self.length - count, ..self })
    }

    /// The bytes in one piece. If they are in several, they are joined in `scratch`.
    pub(crate) fn contiguous(self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        self.whole().unwrap_or_else(|| {
            scratch.clear();
            self.append_to(scratch);
            scratch
        })
    }

    /// Fills `target`, which is as long.
    #[inline(always)]
    pub(crate) fn copy_to(&self, mut target: &mut [u8]) {
        for piece in self.iter() {
            let own;
            (own, target) = target.split_at_mut(piece.len());
            own.copy_from_slice(piece);
        }
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        self.iter().for_each(|piece| bytes.extend_from_slice(piece));
    }
}

/// A record's bytes, in one piece or in several.
pub trait Bytes {
    /// How many there are.
    fn length(&self) -> usize;
    /// The eight from `start` on, with zeros for any beyond the end.
    fn word(&self, start: usize) -> [u8; 8];
}

impl Bytes for [u8] {
    #[inline(always)]
    fn length(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn word(&self, start: usize) -> [u8; 8] {
        let rest = self.get(start..).unwrap_or_default();
        rest.first_chunk().copied().unwrap_or_else(|| gather(rest.iter()))
    }
}

impl Bytes for Pieces<'_> {
    #[inline(always)]
    fn length(&self) -> usize {
        self.length
    }

    #[inline(always)]
    fn word(&self, start: usize) -> [u8; 8] {
        let whole = self.head.get(start..).and_then(<[u8]>::first_chunk);
        whole.copied().unwrap_or_else(|| gather(self.bytes_from(start)))
    }
}

#[inline]
fn gather<'a>(bytes: impl Iterator<Item = &'a u8>) -> [u8; 8] {
    bytes.zip(0..8).fold(0, |word, (&byte, at)| word | u64::from(byte) << (8 * at)).to_le_bytes()
}

impl<'a> From<&'a [u8]> for Pieces<'a> {
    #[inline]
    fn from(head: &'a [u8]) -> Self {
        Self { head, tail: &[], length: head.len() }
    }
}
