//! The map from hit ids to the positions of the photomultiplier tubes.

mod number;
mod table;

use std::path::Path;

use anyhow::{Context, Result};
use na62::{BOARDS, CHANNELS_PER_BOARD, m2egp};

use crate::find::{Algorithm, Found, Hit, Hits};

/// Hit ids are below this.
pub const IDS: usize = BOARDS * CHANNELS_PER_BOARD as usize;
const LARGEST_FILE: u64 = 16 << 20;

/// The tubes' positions by hit id, with both disks overlaid.
#[derive(Clone, Debug, PartialEq)]
pub struct TubeMap(Box<[Option<Hit>]>);

/// An event's hits, and how many of its ids were unknown or repeated.
#[derive(Debug, Default)]
pub struct Located {
    pub hits: Hits,
    pub unknown: usize,
    pub repeated: usize,
}

impl TubeMap {
    /// The simulator's lattice, which is not the real detector's map.
    pub fn generated() -> Self {
        let positions = (0..IDS as u16).map(na62::sim::tube_position);
        Self(positions.map(|position| position.map(|[x, y]| Hit { x, y })).collect())
    }

    /// Reads a table with the columns `channel`, `x_mm` and `y_mm`.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            Self::parse(&nanet_table::load(path, LARGEST_FILE)?.with_context(|| {
                format!("it is over 16 MiB\nhelp: a map is a text table of at most {IDS} rows")
            })?)
        };
        read().with_context(|| format!("cannot read the map {}", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        table::positions(&nanet_table::decode(bytes)).map(Self)
    }

    /// The longer side of the box that holds all tubes, in mm.
    pub fn span(&self) -> f32 {
        let along = |axis: fn(&Hit) -> f32| {
            let places = || self.0.iter().flatten().map(axis);
            places().fold(f32::MIN, f32::max) - places().fold(f32::MAX, f32::min)
        };
        along(|tube| tube.x).max(along(|tube| tube.y))
    }

    /// The position of each id, rising from 0.
    pub fn positions(&self) -> &[Option<Hit>] {
        &self.0
    }

    /// Finds an event's rings on this core.
    pub fn search(&self, algorithm: Algorithm, event: m2egp::Event<'_>) -> Found {
        let Located { hits, unknown, .. } = &self.locate(event.hits());
        Found { time: event.time(), unknown_hits: *unknown, rings: algorithm.rings(hits) }
    }

    /// Looks up the ids of one M2EGP event. A tube counts once, however often it is named.
    pub fn locate(&self, ids: impl Iterator<Item = u16>) -> Located {
        let (mut located, mut seen) = (Located::default(), [0_u64; IDS / 64]);
        for id in ids.take(located.hits.capacity()).map(usize::from) {
            match self.0.get(id).copied().flatten() {
                None => located.unknown += 1,
                Some(_) if seen[id / 64] >> (id % 64) & 1 == 1 => located.repeated += 1,
                Some(hit) => {
                    seen[id / 64] |= 1 << (id % 64);
                    located.hits.push(hit);
                }
            }
        }
        located
    }
}
