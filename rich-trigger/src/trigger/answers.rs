//! The trigger's results for one buffer's events.

use clop::{Detail, Event, Row};
use na62::mtp::Primitive;

use crate::find::{Found, Ring};

/// What a primitive's id says. The experiment's own meaning of the id is not public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub rings: u8,
    /// The first ring's radius in mm, or 0 without one.
    pub radius: u8,
}

impl Verdict {
    /// Keeps the id's top byte from being zero.
    const MARK: u8 = 0x80;

    pub fn of(rings: &[Ring]) -> Self {
        let radius = rings.first().map_or(0, |ring| ring.radius.round() as u8);
        Self { rings: rings.len() as u8, radius }
    }

    pub fn id(self) -> u16 {
        u16::from_be_bytes([Self::MARK | self.rings, self.radius])
    }
}

pub struct Answer {
    pub primitive: Primitive,
    pub origin: Origin,
}

/// The times of a record before its buffer closed, in nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub struct Origin {
    /// In the link's queue, if the card measures that.
    pub queueing: Option<u64>,
    /// From its first fragment's arrival until its buffer closed.
    pub filling: u64,
}

/// One buffer's answers, counts and times. A worker reuses it, to avoid allocating.
#[derive(Default)]
pub struct Answers {
    pub list: Vec<Answer>,
    /// One for each record.
    pub origins: Vec<Origin>,
    /// Records that are not whole M2EGP events.
    pub malformed: u64,
    pub unknown_hits: u64,
    /// On the card's clock, which under replay is the capture's.
    pub closed_at: u64,
    pub taken_at: u64,
    pub computed_at: u64,
}

impl Answers {
    pub(super) fn start(&mut self, event: &Event, rows: &[Row], details: Option<&[Detail]>) {
        (self.taken_at, self.closed_at) = (clop::now(), event.closed_at);
        (self.malformed, self.unknown_hits) = (0, 0);
        self.list.clear();
        self.origins.clear();
        let mut waits = details.unwrap_or_default().iter().map(Detail::queue_wait);
        self.origins.extend(rows.iter().map(|row| Origin {
            queueing: waits.next().flatten().map(|wait| wait.as_nanos() as u64),
            filling: event.closed_at.saturating_sub(row.arrival()),
        }));
    }

    /// `None` stands for the rest of a record that is malformed.
    pub(super) fn push(&mut self, record: usize, found: Option<Found>) {
        let Some(found) = &found else { return self.malformed += 1 };
        self.unknown_hits += found.unknown_hits as u64;
        let primitive = Primitive { id: Verdict::of(&found.rings).id(), time: found.time };
        self.list.push(Answer { primitive, origin: self.origins[record] });
    }
}
