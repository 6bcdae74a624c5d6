//! Tells a packet that one host has captured twice from one that was sent twice.
//!
//! `tcpdump -i any` saves a packet at each interface that it crosses: a bond and its member, both
//! ends of a veth, the way in and the way out. A packet passes each such place once. So the same
//! packet at a new place is a copy, and at the same place it is a true duplicate.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use arrayvec::ArrayVec;

/// How long a packet may take to cross the host, and how many others may come meanwhile.
const MAX_AGE_NS: u64 = 100_000_000;
const MAX_RECENT: usize = 1024;
const MAX_PLACES: usize = 8;

/// Where a packet was captured: a digest of its interface and its direction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place(u64);

impl Place {
    pub fn new(what_tells_it: impl Hash) -> Self {
        Self(digest(what_tells_it))
    }
}

#[derive(Default)]
pub struct CopyFilter {
    /// The digests of the recent packets, oldest first. They are apart for a quick search.
    digests: VecDeque<u64>,
    /// When each was first seen, and at which places so far.
    sightings: VecDeque<(u64, ArrayVec<Place, MAX_PLACES>)>,
}

impl CopyFilter {
    /// `contents` is what does not change on a packet's way through the host.
    pub fn is_copy(&mut self, time: u64, place: Option<Place>, contents: impl Hash) -> bool {
        let Some(place) = place else { return false };
        while let Some((first_seen, _)) = self.sightings.front()
            && (time.saturating_sub(*first_seen) > MAX_AGE_NS || self.digests.len() > MAX_RECENT)
        {
            self.digests.pop_front();
            self.sightings.pop_front();
        }
        let digest = digest(contents);
        let original = (self.digests.iter().zip(&mut self.sightings))
            .find(|(own, (_, places))| **own == digest && !places.contains(&place));
        if let Some((_, (_, places))) = original {
            // At places beyond the last that fits, every sighting is a copy.
            let _ = places.try_push(place);
            return true;
        }
        self.digests.push_back(digest);
        self.sightings.push_back((time, ArrayVec::from_iter([place])));
        false
    }
}

/// The same on every run, as a replay must be.
fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
