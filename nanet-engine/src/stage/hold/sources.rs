//! The sources of a stage: what tells them apart, and the table of them.

use clop_abi::merged::NO_CHANNEL;
use rustc_hash::FxHashMap;

use super::Lane;
use crate::error::Result;
use crate::field::Expression;
use crate::stage::{Meta, Options, Output, Record, Sender};

const MAX_SOURCES: usize = 4096;

/// What tells one source from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Flow,
    Sender,
    Channel,
    FiveTuple,
    /// The source id and sub-id in a MEP's header.
    MepHeader,
    /// The board number in an MGP's header.
    MgpHeader,
}

/// Identifies a source. The fields that do not tell sources apart are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub channel: u16,
    pub sender: Sender,
    pub destination: Sender,
    /// The value of `stream`, or a board's number.
    pub stream: u64,
}

#[derive(Debug, Default)]
pub struct Source<T> {
    pub origin: Origin,
    pub lane: Lane,
    /// The channel, sender and destination of its latest record.
    pub latest: Origin,
    pub received: u64,
    /// Its records that had no place in the order, whether they were delivered or dropped.
    pub displaced: u64,
    /// The source that sent next after it, the last time.
    follower: Option<u16>,
    pub(super) repeats_across_destinations: bool,
    /// The stage's own state for it.
    pub state: T,
}

impl<T> Source<T> {
    /// Counts a well-formed record. `repeats` says whether it has the key of the one before.
    #[inline(always)]
    pub fn count(&mut self, meta: &Meta, repeats: bool) {
        if repeats && self.received > 0 && meta.destination != self.latest.destination {
            self.repeats_across_destinations = true;
        }
        let Origin { channel, sender, destination, .. } = &mut self.latest;
        (*channel, *sender, *destination) = (meta.channel, meta.sender, meta.destination);
        self.received += 1;
    }
}

pub struct Sources<T> {
    pub all: Vec<Source<T>>,
    /// Indices in `all` by origin, so that the output does not depend on which source sent first.
    pub ranked: Vec<usize>,
    pub by: By,
    pub stream: Option<Expression>,
    pub limit: usize,
    index: FxHashMap<Origin, usize>,
    /// The source that sent last.
    latest: usize,
    /// The entries that are kept for sources that have yet to send.
    unheard: Vec<usize>,
    /// The entry last considered for eviction. Once the table is full, each is tried in turn.
    eviction_cursor: usize,
    hold: u64,
}

impl<T: Default> Sources<T> {
    pub fn new(by: By, hold: u64) -> Self {
        let (all, ranked, index, unheard) = Default::default();
        let (stream, limit, latest, eviction_cursor) = (None, MAX_SOURCES, 0, 0);
        Self { all, ranked, by, stream, limit, index, latest, unheard, eviction_cursor, hold }
    }

    /// Reads the `by` and `stream` keys.
    pub fn read(options: &mut Options, hold: u64) -> Result<Self> {
        let names = [
            ("flow", By::Flow),
            ("sender", By::Sender),
            ("channel", By::Channel),
            ("5-tuple", By::FiveTuple),
        ];
        let by = options.choice("by", names)?;
        Ok(Self { stream: options.expression("stream")?, ..Self::new(by, hold) })
    }

    /// Keeps an entry for the first new source on `channel`, or on any if that is [`NO_CHANNEL`].
    pub fn expect(&mut self, channel: u16) {
        let origin = Origin { channel, ..Origin::default() };
        self.unheard.push(self.all.len());
        self.ranked.push(self.all.len());
        self.all.push(Source { origin, latest: origin, ..Source::default() });
    }

    /// How many records each source remembers after they have gone out. Among many, it is fewer.
    #[inline]
    pub fn history(&self) -> usize {
        match self.all.len() {
            ..=256 => 1024,
            count => 1 << 18 >> count.next_power_of_two().ilog2(),
        }
    }

    /// The origin of a record, or `None` if it is too short for `stream`.
    #[inline(always)]
    pub fn origin(&self, &Record { data, meta }: &Record<'_>) -> Option<Origin> {
        let stream = if let Some(stream) = &self.stream { stream.evaluate(data)? } else { 0 };
        let mut origin = Origin { stream: stream as u64, ..Origin::default() };
        if self.by != By::Sender {
            origin.channel = meta.channel;
        }
        if self.by != By::Channel {
            origin.sender = meta.sender;
        }
        if self.by == By::FiveTuple {
            origin.destination = meta.destination;
        }
        Some(origin)
    }

    /// The index of a source, which is added if it is new. If there is no room, counts the loss.
    #[inline(always)]
    pub fn find(&mut self, origin: Origin, output: &mut Output<'_>) -> Option<usize> {
        // Sources tend to send in runs or in turns, so the last order spares most look-ups.
        let guess = self.all.get(self.latest).and_then(|source| source.follower).map(usize::from);
        self.latest = match guess {
            Some(at) if self.all[at].origin == origin => at,
            _ => self.look_up(origin, output)?,
        };
        Some(self.latest)
    }

    #[inline(never)]
    fn look_up(&mut self, origin: Origin, output: &mut Output<'_>) -> Option<usize> {
        let found = self.index.get(&origin).copied().or_else(|| self.add(origin, output.now()));
        match found {
            Some(at) => self.all[self.latest].follower = Some(at as u16),
            None => output.discard("too_many_sources", 1),
        }
        found
    }

    #[cold]
    pub fn add(&mut self, origin: Origin, now: u64) -> Option<usize> {
        let fits =
            |&at: &usize| [origin.channel, NO_CHANNEL].contains(&self.all[at].origin.channel);
        let mut state = T::default();
        let at = if let Some(kept) = self.unheard.iter().rposition(fits) {
            // The events that went out before its first record lacked this source too.
            state = std::mem::take(&mut self.all[self.unheard[kept]].state);
            self.unheard.remove(kept)
        } else if self.all.len() < self.limit {
            self.all.push(Source::default());
            self.all.len() - 1
        } else {
            self.eviction_cursor = (self.eviction_cursor + 1) % self.all.len();
            let Source { origin, lane, received, .. } = &self.all[self.eviction_cursor];
            let is_idle = lane.queue.is_empty() && lane.behind.is_empty() && *received > 0;
            (is_idle && now - lane.heard_at >= self.hold).then(|| self.index.remove(origin))??
        };
        self.ranked.retain(|&other| other != at);
        self.all[at] = Source { origin, state, ..Source::default() };
        let rank = self.ranked.partition_point(|&other| self.all[other].origin < origin);
        self.ranked.insert(rank, at);
        self.index.insert(origin, at);
        Some(at)
    }
}
