//! Sets of channels, and the channel of a port.

use std::ops::{BitAnd, BitOr, Not};
use std::{fmt, iter};

/// A set of the card's channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelSet(u64);

impl ChannelSet {
    /// The most channels that a card can have.
    pub const CAPACITY: usize = 64;

    #[inline]
    pub fn contains(self, channel: u16) -> bool {
        self.0.unbounded_shr(channel.into()) & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The set as a bit mask: bit N is channel N.
    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn is_within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub fn insert(&mut self, channel: u16) {
        self.0 |= 1_u64.unbounded_shl(channel.into());
    }

    #[inline]
    pub fn remove(&mut self, channel: u16) {
        self.0 &= !1_u64.unbounded_shl(channel.into());
    }

    /// The lowest channel.
    #[inline]
    pub fn first(self) -> Option<u16> {
        (self.0 != 0).then(|| self.0.trailing_zeros() as u16)
    }

    pub fn iter(mut self) -> impl Iterator<Item = u16> {
        iter::from_fn(move || self.first().inspect(|&channel| self.remove(channel)))
    }
}

impl BitOr for ChannelSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for ChannelSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for ChannelSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl FromIterator<u16> for ChannelSet {
    fn from_iter<I: IntoIterator<Item = u16>>(channels: I) -> Self {
        Self(channels.into_iter().fold(0, |set, channel| set | 1_u64.unbounded_shl(channel.into())))
    }
}

impl fmt::Display for ChannelSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// The channel for each destination port of one interface or capture.
#[derive(Debug)]
pub struct PortMap(Box<[u8; 1 << 16]>);

impl PortMap {
    const NO_CHANNEL: u8 = u8::MAX;

    pub fn new(ports: impl IntoIterator<Item = (u16, u16)>) -> Self {
        let mut map = Box::new([Self::NO_CHANNEL; 1 << 16]);
        ports.into_iter().for_each(|(port, channel)| map[usize::from(port)] = channel as u8);
        Self(map)
    }

    #[inline]
    pub fn channel(&self, port: u16) -> Option<u16> {
        let channel = self.0[usize::from(port)];
        (channel != Self::NO_CHANNEL).then_some(channel.into())
    }
}
