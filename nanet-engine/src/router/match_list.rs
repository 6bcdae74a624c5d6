//! Decides which registration gets a record: the earliest that matches.
//!
//! Entries that compare the same fields form a group, and a group is one hash table. A search
//! costs one look-up for each group, however many entries there are.

use clop_abi::control::Filter;
use rustc_hash::FxHashMap;

use crate::channels::ChannelSet;
use crate::record::{Bytes, Meta, Pieces, Sender};

/// Which bits of which fields an entry compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Mask {
    address: u128,
    port: u16,
    offset: usize,
    bits: u64,
}

/// The fields of a record or an entry, with the bits outside its mask set to zero.
type Key = (u64, u64, u64, u16);

#[derive(Clone, Copy, Debug)]
struct Entry {
    position: usize,
    channels: ChannelSet,
}

#[derive(Debug)]
struct Group {
    mask: Mask,
    /// The position of its earliest entry.
    first: usize,
    entries: FxHashMap<Key, Vec<Entry>>,
}

#[derive(Debug)]
pub struct MatchList {
    /// For each channel, the earliest entry that takes everything. Most lists have only these.
    catch_all: [usize; ChannelSet::CAPACITY],
    /// Sorted by their earliest entries.
    groups: Vec<Group>,
    taps: Vec<Group>,
    /// For each entry, the channels of which it can get records, and not just copies.
    takes_from: Vec<ChannelSet>,
}

const NO_ENTRY: usize = usize::MAX;

impl MatchList {
    /// Builds the list from entries in order of registration. An entry is known by its position.
    pub fn new<'a>(entries: impl IntoIterator<Item = (&'a Filter, ChannelSet)>) -> Self {
        let (groups, taps, takes_from) = Default::default();
        let mut list = Self { catch_all: [NO_ENTRY; _], groups, taps, takes_from };
        for (position, (filter, channels)) in entries.into_iter().enumerate() {
            let (mask, key) = Mask::of(filter);
            let is_open = |&channel: &u16| list.catch_all[usize::from(channel)] == NO_ENTRY;
            let open = channels.iter().filter(is_open).filter(|_| !filter.tap).collect();
            list.takes_from.push(open);
            if channels.is_empty() {
                continue;
            }
            if mask == Mask::default() && !filter.tap {
                for channel in channels.iter() {
                    let earliest = &mut list.catch_all[usize::from(channel)];
                    *earliest = position.min(*earliest);
                }
                continue;
            }
            let groups = if filter.tap { &mut list.taps } else { &mut list.groups };
            let group = groups.iter().position(|group| group.mask == mask).unwrap_or_else(|| {
                groups.push(Group { mask, first: position, entries: FxHashMap::default() });
                groups.len() - 1
            });
            groups[group].entries.entry(key).or_default().push(Entry { position, channels });
        }
        list
    }

    /// The earliest entry that matches, taps aside.
    #[inline(always)]
    pub fn first(&self, meta: &Meta, data: Pieces<'_>) -> Option<usize> {
        let mut best = self.catch_all_of(meta);
        for group in &self.groups {
            if group.first > best {
                break;
            }
            best = best.min(group.matches(meta, data).next().unwrap_or(NO_ENTRY));
        }
        (best != NO_ENTRY).then_some(best)
    }

    /// The entry that takes all these records, if their channels alone show that there is one.
    #[inline(always)]
    pub fn sole_taker<'a>(&self, mut metas: impl Iterator<Item = &'a Meta>) -> Option<usize> {
        let taker = self.catch_all_of(metas.next()?);
        let is_earliest = self.groups.first().is_none_or(|group| group.first > taker);
        (is_earliest && metas.all(|meta| self.catch_all_of(meta) == taker))
            .then_some(taker)
            .filter(|&taker| taker != NO_ENTRY)
    }

    /// The entry that takes every record of these channels.
    pub fn sole_taker_of(&self, channels: ChannelSet) -> Option<usize> {
        let is_own = |own: &ChannelSet| own.overlaps(channels);
        let first = self.takes_from.iter().position(is_own)?;
        let takes_all = channels.iter().all(|own| self.catch_all[usize::from(own)] == first);
        takes_all.then_some(first)
    }

    #[inline(always)]
    fn catch_all_of(&self, meta: &Meta) -> usize {
        self.catch_all[usize::from(meta.channel) % ChannelSet::CAPACITY]
    }

    #[inline]
    pub fn takes_from(&self, position: usize) -> ChannelSet {
        self.takes_from[position]
    }

    #[inline(always)]
    pub fn has_taps(&self) -> bool {
        !self.taps.is_empty()
    }

    /// Every tap that matches.
    pub fn taps(&self, meta: &Meta, data: Pieces<'_>) -> impl Iterator<Item = usize> {
        self.taps.iter().flat_map(move |group| group.matches(meta, data))
    }
}

impl Group {
    #[inline(always)]
    fn matches(&self, meta: &Meta, data: Pieces<'_>) -> impl Iterator<Item = usize> + use<'_> {
        let key = self.mask.read(data).map(|bits| self.mask.key(meta.sender, bits));
        let entries = key.and_then(|key| self.entries.get(&key)).map_or(&[][..], Vec::as_slice);
        let channel = meta.channel;
        entries
            .iter()
            .filter(move |entry| entry.channels.contains(channel))
            .map(|entry| entry.position)
    }
}

impl Mask {
    fn of(filter: &Filter) -> (Self, Key) {
        let pattern = filter.pattern.filter(|pattern| pattern.ignore != u64::MAX);
        let mask = Self {
            address: filter.address.map_or(0, |_| u128::MAX),
            port: filter.port.map_or(0, |_| u16::MAX),
            offset: pattern.map_or(0, |pattern| pattern.offset as usize),
            bits: pattern.map_or(0, |pattern| !pattern.ignore),
        };
        let address = filter.address.unwrap_or([0; 16].into());
        let sender = std::net::SocketAddr::new(address, filter.port.unwrap_or(0));
        (mask, mask.key(sender.into(), pattern.map_or(0, |pattern| pattern.bits)))
    }

    #[inline(always)]
    fn key(&self, sender: Sender, bits: u64) -> Key {
        let address = u128::from_ne_bytes(sender.to_parts().0) & self.address;
        (address as u64, (address >> 64) as u64, bits & self.bits, sender.port & self.port)
    }

    /// The record's eight bytes at the offset, or `None` if it ends before a bit that is compared.
    #[inline(always)]
    fn read(&self, data: Pieces<'_>) -> Option<u64> {
        let present = data.length().saturating_sub(self.offset).min(8);
        let absent = u64::MAX.unbounded_shr(8 * present as u32);
        (self.bits & absent == 0).then(|| u64::from_be_bytes(data.word(self.offset)))
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use clop_abi::control::Pattern;
    use fastrand::Rng;

    use super::*;

    /// Few values for each field, so that entries overlap and records match.
    fn sender(random: &mut Rng) -> SocketAddr {
        let address = random.choice(["10.0.0.1", "10.0.0.2", "fd00::1"]).unwrap();
        SocketAddr::new(address.parse().unwrap(), random.u16(..2))
    }

    fn filter(random: &mut Rng) -> Filter {
        let sender = sender(random);
        let pattern = Pattern {
            offset: random.u32(..4),
            bits: random.u64(..) & 0x0101_0101_0101_0101,
            ignore: random.choice([0, !0, !0 >> 8, !0 >> 16, !1, !0 << 16]).unwrap(),
        };
        Filter {
            channels: (0..3).filter(|_| random.bool()).collect(),
            address: random.bool().then_some(sender.ip()),
            port: random.bool().then_some(sender.port()),
            pattern: random.bool().then_some(pattern),
            tap: random.u8(..4) == 0,
            raw: false,
        }
    }

    fn plainly_matches(filter: &Filter, meta: &Meta, data: &[u8]) -> bool {
        let sender = SocketAddr::from(meta.sender);
        let holds = |Pattern { offset, bits, ignore }| {
            (0..8).all(|byte| {
                let (wanted, compared) = (bits.to_be_bytes()[byte], !ignore.to_be_bytes()[byte]);
                let found = data.get(offset as usize + byte);
                compared == 0 || found.is_some_and(|found| (found ^ wanted) & compared == 0)
            })
        };
        filter.channels.contains(&meta.channel)
            && filter.address.is_none_or(|address| address == sender.ip())
            && filter.port.is_none_or(|port| port == sender.port())
            && filter.pattern.is_none_or(holds)
    }

    #[test]
    fn it_answers_as_a_linear_walk_does() {
        let mut random = Rng::with_seed(7);
        for _ in 0..500 {
            let filters: Vec<_> = (0..random.usize(..24)).map(|_| filter(&mut random)).collect();
            let entries = filters.iter().map(|f| (f, f.channels.iter().copied().collect()));
            let list = MatchList::new(entries);
            for _ in 0..100 {
                let sender = sender(&mut random).into();
                let meta = Meta { sender, channel: random.u16(..3), ..Meta::default() };
                let data: Vec<u8> = (0..random.usize(..14)).map(|_| random.u8(..2)).collect();
                let (head, tail) = data.split_at(random.usize(..=data.len()));
                let tail = [tail];
                let pieces = Pieces::new(head, &tail, data.len()).unwrap();

                let matching =
                    (0..filters.len()).filter(|&at| plainly_matches(&filters[at], &meta, &data));
                let (taps, takers): (Vec<_>, Vec<_>) = matching.partition(|&at| filters[at].tap);
                for data in [pieces, data[..].into()] {
                    assert_eq!(list.first(&meta, data), takers.first().copied());
                    let sole = list.sole_taker([&meta].into_iter());
                    assert!(sole.is_none() || sole == takers.first().copied());
                    let mut found: Vec<_> = list.taps(&meta, data).collect();
                    found.sort();
                    assert_eq!(found, taps);
                }
            }
        }
    }
}
