//! The sources of a stage: what tells them apart, and the table of them.

use std::cmp::Reverse;
use std::mem;

use clop_abi::merged::NO_CHANNEL;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::timing::Lag;
use super::track::{Presence, Track};
use super::tree::Tree;
use super::{Id, Position, Progress, Rules};
use crate::error::Result;
use crate::field::Expression;
use crate::prefault::touch;
use crate::record::Bytes;
use crate::stage::{Meta, Options, Sender};

pub const MAX_SOURCES: usize = 4096;
/// How many of a host's ports are tried, for one that a new port continues.
const PORTS_TO_TRY: usize = 8;

/// What tells one source from another.
#[derive(Clone, Copy)]
pub enum By {
    /// The 5-tuple, but a new port continues one that has fallen silent.
    Default,
    FiveTuple,
    Flow,
    Sender,
    Channel,
    None,
    /// The board that the header names, and what to call it.
    Board(fn(u16) -> String),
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

impl Origin {
    fn without_port(mut self) -> Self {
        self.sender.port = 0;
        self
    }
}

#[derive(Default)]
pub struct Source {
    pub origin: Origin,
    /// The channel and sender of its latest record.
    pub latest: (u16, Sender),
    pub received: u64,
    /// Its records that had no place in the order, whether they were delivered or dropped.
    pub displaced: u64,
    /// The events that went out without it.
    pub absent: u64,
    /// Whether it has sent a slot that another source had filled.
    pub collides: bool,
    /// Its place by origin, and whether it is among the `sources=N`. See [`Sources::rank`].
    pub rank: u16,
    pub is_stated: bool,
    pub(super) track: Track,
    pub(super) progress: Progress,
    pub(super) has_moved: bool,
    /// The key that may follow its last whose wait ran out, and when that was.
    pub(super) overdue: Option<(Position, u64)>,
    pub(super) lag: Lag,
    /// How many of its parts are held, the node that the latest joined, and its parked frames.
    pub(super) held: u32,
    pub(super) finger: Option<Id>,
    pub(super) parked: Tree,
    /// The source that sent next after it, the last time.
    follower: u16,
    /// The next in the circle of those that differ only in their ports.
    sibling: u16,
}

impl Source {
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.track.is_awaited()
    }

    pub fn has_parts(&self) -> bool {
        self.held > 0
    }

    pub fn is_astray(&self) -> bool {
        self.track.presence == Presence::Astray
    }
}

pub struct Sources {
    pub all: Vec<Source>,
    /// Indices in `all` by origin, so that the output does not depend on which source sent first.
    pub ranked: Vec<u16>,
    /// The value of `sources`.
    pub stated: Option<usize>,
    pub(super) by: By,
    pub stream: Option<Expression>,
    pub(super) limit: usize,
    is_ranked: bool,
    /// An origin whose source has since got another stays here until the room is needed.
    index: FxHashMap<Origin, u16>,
    /// For each origin without its port, a place in the circle of its sources.
    hosts: FxHashMap<Origin, u16>,
    /// The source that sent last.
    latest: usize,
    /// The entries that are kept for sources that have yet to send.
    unheard: Vec<usize>,
    /// The entry last considered for eviction. Once the table is full, each is tried in turn.
    eviction_cursor: usize,
}

impl Sources {
    pub fn new(by: By, limit: usize) -> Self {
        // A map that is under half full cleans up after removals without allocating.
        let map = |room| FxHashMap::with_capacity_and_hasher(room, FxBuildHasher);
        Self {
            all: Vec::with_capacity(limit),
            ranked: Vec::with_capacity(limit),
            stated: None,
            by,
            stream: None,
            limit,
            is_ranked: false,
            index: map(3 * limit + 4),
            hosts: map(if matches!(by, By::Default) { 3 * limit + 4 } else { 0 }),
            latest: 0,
            unheard: Vec::new(),
            eviction_cursor: 0,
        }
    }

    /// Reads `by` and `stream`.
    pub fn read(options: &mut Options, limit: usize) -> Result<Self> {
        let names = [
            ("5-tuple", By::FiveTuple),
            ("flow", By::Flow),
            ("sender", By::Sender),
            ("channel", By::Channel),
            ("none", By::None),
        ];
        let by = options.choice("by", names)?;
        let by = if options.has("by") { by } else { By::Default };
        Ok(Self { stream: options.expression("stream")?, ..Self::new(by, limit) })
    }

    pub(super) fn prefault(&mut self) {
        touch(self.all.spare_capacity_mut());
    }

    /// Keeps an entry for the first new source on `channel`, or on any if that is [`NO_CHANNEL`].
    pub(super) fn expect(&mut self, channel: u16) {
        let at = self.push();
        (self.all[at].origin.channel, self.all[at].latest.0) = (channel, channel);
        self.unheard.push(at);
    }

    /// Whether no source can come but those that are expected.
    pub(super) fn are_known(&self) -> bool {
        self.stated.is_some() || matches!(self.by, By::Channel | By::None) && self.stream.is_none()
    }

    /// The origin of a record, or `None` if it is too short for `stream`.
    #[inline(always)]
    pub(super) fn origin(
        &self,
        meta: &Meta,
        data: &(impl Bytes + ?Sized),
        board: Option<u16>,
    ) -> Option<Origin> {
        let mut origin = Origin::default();
        if let Some(board) = board {
            return Some(Origin { stream: board.into(), ..origin });
        }
        if let Some(stream) = &self.stream {
            origin.stream = stream.evaluate(data)? as u64;
        }
        if !matches!(self.by, By::Sender | By::None) {
            origin.channel = meta.channel;
        }
        if !matches!(self.by, By::Channel | By::None) {
            origin.sender = meta.sender;
        }
        if matches!(self.by, By::Default | By::FiveTuple) {
            origin.destination = meta.destination;
        }
        Some(origin)
    }

    /// The index of a source, which is added if it is new and there is room. It may take the place
    /// of one that has been silent since `idle`.
    #[inline(always)]
    pub(super) fn find(&mut self, origin: &Origin, idle: u64) -> Option<usize> {
        // Sources tend to send in runs or in turns, so the last order spares most look-ups.
        let guess = self.all.get(self.latest).map(|source| usize::from(source.follower));
        self.latest = match guess {
            Some(at) if self.all[at].origin == *origin => at,
            _ => self.look_up(*origin, idle)?,
        };
        Some(self.latest)
    }

    #[inline(never)]
    fn look_up(&mut self, origin: Origin, idle: u64) -> Option<usize> {
        let at = match self.index.get(&origin).map(|&at| usize::from(at)) {
            Some(at) if self.all[at].origin == origin => at,
            // A port that sends again is a source of its own.
            known => self.add(origin, known.is_none(), idle)?,
        };
        self.all[self.latest].follower = at as u16;
        Some(at)
    }

    #[cold]
    pub fn add(&mut self, origin: Origin, may_continue: bool, idle: u64) -> Option<usize> {
        let fits =
            |&at: &usize| [origin.channel, NO_CHANNEL].contains(&self.all[at].origin.channel);
        let unheard = self.unheard.iter().rposition(fits).map(|kept| self.unheard.remove(kept));
        let continued = (may_continue && unheard.is_none()).then(|| self.silent_port(origin, idle));
        let at = match continued.flatten() {
            Some(at) => at,
            None => {
                let at = unheard.or_else(|| self.vacancy(idle))?;
                self.join_host(origin, at);
                at
            }
        };
        (self.all[at].origin, self.is_ranked) = (origin, false);
        if self.index.len().max(self.hosts.len()) > 3 * self.limit / 2 {
            let origin_of = |at: &u16| self.all[usize::from(*at)].origin;
            self.index.retain(|origin, at| origin_of(at) == *origin);
            self.hosts.retain(|host, at| origin_of(at).without_port() == *host);
        }
        self.index.insert(origin, at as u16);
        Some(at)
    }

    fn push(&mut self) -> usize {
        self.ranked.push(self.all.len() as u16);
        self.all.push(Source { follower: self.all.len() as u16, ..Source::default() });
        self.all.len() - 1
    }

    fn vacancy(&mut self, idle: u64) -> Option<usize> {
        if self.all.len() < self.limit {
            return Some(self.push());
        }
        self.eviction_cursor = (self.eviction_cursor + 1) % self.all.len();
        let source = &mut self.all[self.eviction_cursor];
        (source.held == 0 && source.received > 0 && source.track.heard < idle).then(|| {
            // Its order has counted the track, and will start it afresh.
            *source = Source { track: mem::take(&mut source.track), ..Source::default() };
            self.eviction_cursor
        })
    }

    /// A source that differs from `origin` only in its port, and has been silent since `idle`.
    fn silent_port(&mut self, origin: Origin, idle: u64) -> Option<usize> {
        let host = origin.without_port();
        let cursor = self.hosts.get_mut(&host)?;
        (0..PORTS_TO_TRY).find_map(|_| {
            let at = self.all[usize::from(*cursor)].sibling;
            let source = &self.all[usize::from(at)];
            // An eviction may have broken the circle.
            *cursor = (source.origin.without_port() == host).then_some(at)?;
            (source.track.heard < idle).then_some(at.into())
        })
    }

    fn join_host(&mut self, origin: Origin, at: usize) {
        if matches!(self.by, By::Default) {
            self.all[at].sibling = at as u16;
            if let Some(other) = self.hosts.insert(origin.without_port(), at as u16) {
                self.all[at].sibling =
                    mem::replace(&mut self.all[usize::from(other)].sibling, at as u16);
            }
        }
    }

    /// Brings `ranked`, and each source's `rank` and `is_stated`, up to date.
    #[inline(always)]
    pub fn rank(&mut self) {
        if !self.is_ranked {
            self.sort();
        }
    }

    #[cold]
    fn sort(&mut self) {
        let Self { all, ranked, stated, .. } = self;
        let stated = stated.unwrap_or(all.len());
        if stated < all.len() {
            // The busiest change, so this is done each time.
            ranked.select_nth_unstable_by_key(stated, |&at| {
                let source = &all[usize::from(at)];
                (Reverse((source.is_awaited(), source.received)), at)
            });
        }
        (ranked.iter().enumerate())
            .for_each(|(n, &at)| all[usize::from(at)].is_stated = n < stated);
        ranked.sort_unstable_by_key(|&at| (all[usize::from(at)].origin, at));
        ranked.iter().zip(0..).for_each(|(&at, rank)| all[usize::from(at)].rank = rank);
        self.is_ranked = stated == all.len();
    }
}

impl Rules {
    /// Reads `ordered` and, unless each source is alone, `sources`.
    pub fn read_sources(&mut self, options: &mut Options, sources: &mut Sources) -> Result<()> {
        self.is_ordered = options.get("ordered")?.unwrap_or(false);
        self.ignore_jump(options);
        if self.is_each {
            return Ok(());
        }
        sources.stated = options.within("sources", 1..=sources.limit)?;
        if let Some(count) = sources.stated {
            (0..count).for_each(|_| sources.expect(NO_CHANNEL));
        } else if matches!(sources.by, By::Default | By::FiveTuple | By::Flow | By::Channel) {
            options.channels().for_each(|channel| sources.expect(channel));
        }
        Ok(())
    }
}
