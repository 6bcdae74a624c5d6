//! How the senders of fragments have used their IP ids lately.

use std::hash::{BuildHasher, Hash};
use std::mem;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Key;

/// An id is remembered for at least half this many datagrams, and forgotten before a counter of
/// 16 bits comes back to it.
const GENERATION: usize = 7000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdUse {
    /// Nothing has come from this sender before.
    Unknown,
    /// Its earlier datagrams had other ids.
    Fresh,
    Repeated {
        had_right_checksum: bool,
    },
}

/// Two generations, the newer first. Each maps the hash of a key to whether a checksum was right
/// under it. The hash of a key's addresses stands for its sender.
#[derive(Default)]
pub struct History([FxHashMap<u64, bool>; 2]);

impl History {
    /// One that never allocates.
    pub fn with_room() -> Self {
        Self([(); 2].map(|()| FxHashMap::with_capacity_and_hasher(GENERATION, FxBuildHasher)))
    }

    pub fn id_use(&self, key: Key) -> IdUse {
        match (self.get(key), self.get(key.0)) {
            (Some(had_right_checksum), _) => IdUse::Repeated { had_right_checksum },
            (None, Some(_)) => IdUse::Fresh,
            (None, None) => IdUse::Unknown,
        }
    }

    /// Notes that a datagram has ended, joined or not.
    pub fn note(&mut self, key: Key, has_right_checksum: bool) {
        let has_had = has_right_checksum || self.get(key) == Some(true);
        let [newer, older] = &mut self.0;
        if newer.len() + 2 > GENERATION {
            mem::swap(newer, older);
            newer.clear();
        }
        newer.insert(FxBuildHasher.hash_one(key), has_had);
        newer.insert(FxBuildHasher.hash_one(key.0), false);
    }

    fn get(&self, key: impl Hash) -> Option<bool> {
        let hash = FxBuildHasher.hash_one(key);
        self.0.iter().find_map(|generation| generation.get(&hash).copied())
    }
}
