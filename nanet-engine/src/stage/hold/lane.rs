//! One source's records: their positions, their duplicates, and the signs that it has restarted.
//!
//! A record that shows a restart gets a position in the next run. That is no verdict: it waits
//! there like any other, and the stage decides when its hold ends.

use std::collections::VecDeque;

use clop_abi::window;
use rapidhash::v3::rapidhash_v3;

use super::key::{Position, Wrap, in_run, run_of};
use super::ring::Place;
use super::{Id, Item, Queue, Store};

/// What it means when a source sends one key twice. With the same bytes it is a duplicate, unless
/// the repeats are `Kept`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    Kept,
    /// Any number of different records may share a key.
    Shared,
    /// This many may. More, once the source has moved on, show a restart.
    Parts(usize),
    /// One for each slot may, and another shows a restart.
    Slots,
    /// The key is an event number, so a repeat shows a restart.
    Event,
    /// The key counts the source's own records, so any key that has gone by shows a restart.
    Counter,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub wrap: Wrap,
    pub hold: u64,
    pub repeats: Repeats,
    /// How many records a lane remembers after they have gone out.
    pub history: usize,
}

/// What a record says about its place in the order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    /// Its key, or its last one if it holds several.
    pub key: i128,
    /// How far its first key is before that.
    pub span: u32,
    pub slot: u32,
    /// Its number in the order of sending, if that is known and the keys rise in it.
    pub sequence: Option<u64>,
    pub hash: u64,
    pub tag: u8,
}

impl Claim {
    #[inline]
    pub fn new(key: i128, data: &[u8]) -> Self {
        Self { key, hash: rapidhash_v3(data), ..Self::default() }
    }
}

/// Where a source's keys have been in one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Track {
    pub first: Position,
    /// The highest position that two records in a row have reached, which no one bad key can move.
    pub level: Position,
    pub latest: Position,
    pub count: u64,
}

impl Track {
    fn at(position: Position) -> Self {
        Self { first: position, level: position, latest: position, count: 0 }
    }
}

/// A record that has gone out.
#[derive(Debug)]
struct Past {
    order: (Position, u32),
    hash: u64,
    time: u64,
}

enum Fit {
    InRun,
    Restart,
    Refused(&'static str),
}

#[derive(Debug, Default)]
pub struct Lane {
    pub queue: Queue,
    /// Records below the floor, from a source that had not reached it.
    pub behind: Queue,
    pub track: Track,
    /// The run before `track`, for as long as the source may turn out to be still in it.
    pub previous: Option<Track>,
    sequence: Option<u64>,
    /// No record that it holds or remembers, nor its latest, is above this.
    ceiling: Position,
    /// When the source last sent a record.
    pub heard_at: u64,
    history: VecDeque<Past>,
}

impl Lane {
    /// Gives a record its position, if that plainly is a free one in this run, as it nearly always is.
    #[inline(always)]
    pub fn advance(
        &mut self,
        claim: &Claim,
        floor: Position,
        rules: &Rules,
        now: u64,
    ) -> Option<Position> {
        let (Track { level, latest, count, .. }, wrap) = (self.track, rules.wrap);
        let position = wrap.near(level, claim.key);
        let first = position - Position::from(claim.span);
        let is_nearest =
            |old: &Track| wrap.distance(old.latest, claim.key) > (position - latest).abs();
        if first < floor
            || count == 0
            || first <= self.ceiling && !self.is_next_hole((position, claim.slot), floor, rules)
            || !self.previous.as_ref().is_none_or(is_nearest)
        {
            return None;
        }
        let track = &mut self.track;
        (track.level, track.latest, track.count) =
            (level.max(latest.min(position)), position, count + 1);
        (self.ceiling, self.sequence, self.heard_at) =
            (self.ceiling.max(position), claim.sequence, now);
        Some(position)
    }

    /// Whether a record is the one that a counter's queue waits for, or a frame's next slot.
    #[inline(always)]
    fn is_next_hole(
        &self,
        (position, slot): (Position, u32),
        floor: Position,
        rules: &Rules,
    ) -> bool {
        let is_hole = match rules.repeats {
            Repeats::Counter => {
                let is_before_all = self.queue.front().is_some_and(|head| position < head.last);
                is_before_all && position == floor && position >= self.track.first
            }
            Repeats::Slots => {
                let is_after_all = |back: &Item| back.last == position && back.slot < slot;
                position == self.track.latest && self.queue.back().is_some_and(is_after_all)
            }
            _ => false,
        };
        is_hole && self.history.back().is_none_or(|past| past.order.0 < position)
    }

    /// Gives any record its position, or the reason to drop it. With a `guide`, the lane forgets
    /// where it was, and goes to the position nearest to that.
    pub fn place(
        &mut self,
        claim: &Claim,
        guide: Option<Position>,
        floor: Position,
        rules: &Rules,
        now: u64,
    ) -> Result<Position, &'static str> {
        let (wrap, key) = (rules.wrap, claim.key);
        let (mut track, mut previous) = (self.track, self.previous);
        // Sparse keys near the end of the old run would pass for its stragglers.
        previous.take_if(|old| {
            rules.repeats != Repeats::Counter
                && track.count >= 4
                && wrap.distance(old.latest, wrap.key(track.latest)) < track.latest - track.first
        });
        let fit = |track: &Track| self.fit(track, claim, floor, rules, now);
        if let Some(guide) = guide {
            (track, previous) = (Track::at(wrap.near(guide, key)), None);
        } else if let Some(old) = previous {
            // The slots of a frame share its key, so one bad slot is as near to both runs.
            let bias = i128::from(rules.repeats == Repeats::Slots && track.count == 1);
            if wrap.distance(old.latest, key) < wrap.distance(track.latest, key) + bias {
                match fit(&old) {
                    Fit::InRun if wrap.near(old.level, key) >= floor => {
                        (track, previous) = (old, None);
                    }
                    // With the new run's own key, it fills no hole that the old run has left.
                    Fit::Refused(reason)
                        if reason == "duplicate" || wrap.distance(track.latest, key) > 0 =>
                    {
                        return Err(reason);
                    }
                    _ => {}
                }
            }
        }
        let mut outcome = fit(&track);
        if let (Fit::Restart, None) = (&outcome, guide) {
            (previous, track) = (Some(track), Track::at(in_run(run_of(track.level) + 1, key)));
            outcome = fit(&track);
        }
        if let Fit::Refused(reason) = outcome {
            return Err(reason);
        }

        let position = wrap.near(track.level, key);
        self.heard_at = now;
        // A record that was overtaken on its way does not show where the source is.
        if claim.sequence >= self.sequence || position >= self.track.latest || guide.is_some() {
            track.level = track.level.max(track.latest.min(position));
            (track.latest, track.count) = (position, track.count + 1);
            (self.track, self.previous, self.sequence) = (track, previous, claim.sequence);
        }
        let tops = [self.queue.back(), self.behind.back()].map(|item| Some(item?.last));
        let tops = tops.into_iter().flatten().chain(self.history.back().map(|past| past.order.0));
        self.ceiling = tops.fold(position.max(self.track.latest), Position::max);
        Ok(position)
    }

    #[inline]
    fn fit(&self, track: &Track, claim: &Claim, floor: Position, rules: &Rules, now: u64) -> Fit {
        let last = rules.wrap.near(track.level, claim.key);
        let (first, order) = (last - Position::from(claim.span), (last, claim.slot));
        let queue = if last < floor { &self.behind } else { &self.queue };
        let past = |order| match self.history.back() {
            Some(newest) if newest.order < order => self.history.range(..0),
            _ => self.history.range(self.history.partition_point(|p| p.order < order)..),
        };
        // Bounded, since a broken source may send any number of records under one key.
        let held_twins = || queue.starting_at(order).take(64).take_while(|i| i.order() == order);
        let past_twins = || past(order).take(64).take_while(|past| past.order == order);
        if rules.repeats != Repeats::Kept
            && (held_twins().any(|item| item.hash == claim.hash)
                || past_twins().any(|p| p.hash == claim.hash && now - p.time <= rules.hold))
        {
            return Fit::Refused("duplicate");
        }

        // After a pause, the same key is another event.
        let is_same_key =
            track.count > 0 && last == track.latest && now - self.heard_at <= rules.hold;
        let is_taken = match rules.repeats {
            Repeats::Kept | Repeats::Shared => false,
            Repeats::Parts(parts) => {
                let is_full = queue.starting_at((last, 0)).nth(parts - 1).map(|i| i.last)
                    == Some(last)
                    || past((last, 0)).nth(parts - 1).is_some_and(|past| past.order.0 == last);
                if is_same_key && is_full {
                    return Fit::Refused("extra_parts");
                }
                is_full
            }
            Repeats::Slots => held_twins().count() + past_twins().count() > 0,
            Repeats::Event | Repeats::Counter => {
                queue.starting_at((first, 0)).next().is_some_and(|item| item.first() <= last)
            }
        };
        let key_at = |position| rules.wrap.key(position);
        let has_parts = matches!(rules.repeats, Repeats::Parts(_) | Repeats::Slots);
        if has_parts && is_same_key && !is_taken && last < floor {
            return Fit::Refused("late");
        }
        // One bad key at the start of a packet is no step back.
        let is_back = if track.count > 1 { last } else { first } <= track.level;
        let falls = claim.sequence > self.sequence && first < track.latest && is_back;
        let has_gone_by = first < floor && (is_back || rules.repeats == Repeats::Counter);
        // Without this, a run that lost its first key would take the next run's, and so on for ever.
        let has_come_round = rules.repeats == Repeats::Counter
            && last < track.first
            && self.previous.is_some_and(|old| key_at(track.latest) >= key_at(old.level));
        if is_taken || falls || has_gone_by || has_come_round { Fit::Restart } else { Fit::InRun }
    }

    /// Queues a stored record.
    #[inline(always)]
    pub fn insert(&mut self, source: usize, item: Item, floor: Position, store: &mut Store<'_>) {
        self.ceiling = self.ceiling.max(item.last);
        store.set_place(
            item.id,
            Place { position: item.last, slot: item.slot, source: source as u32 },
        );
        if item.last < floor { &mut self.behind } else { &mut self.queue }.insert(item);
    }

    /// Takes the first record in the queue, to let it out in order.
    #[inline(always)]
    pub fn pop(&mut self, rules: &Rules, now: u64) -> Option<Item> {
        let item = self.queue.pop_front()?;
        self.remember(item.order(), item.hash, rules, now);
        Some(item)
    }

    #[inline(always)]
    pub fn remember(&mut self, order: (Position, u32), hash: u64, rules: &Rules, time: u64) {
        while self.history.len() >= rules.history
            && self.history.pop_front_if(|past| past.order.0 != order.0).is_some()
        {}
        if self.history.len() == self.history.capacity() {
            self.history.reserve(rules.history.saturating_sub(self.history.len()));
        }
        self.history.push_back(Past { order, hash, time });
        // It will soon be overwritten, and the processor cannot follow many sources' histories.
        self.history.get(2).into_iter().for_each(window::prefetch_to_write);
    }

    pub fn forget_history(&mut self) {
        self.history.clear();
    }

    /// Whether the lane remembers going past a position without having had it.
    pub fn has_skipped(&self, position: Position) -> bool {
        let found = self.history.binary_search_by_key(&position, |past| past.order.0);
        found.is_err_and(|at| (1..self.history.len()).contains(&at))
    }

    /// Takes out a record that has no place in the order.
    pub fn remove(&mut self, id: Id, store: &Store<'_>) -> Option<Item> {
        let Place { position, slot, .. } = store.place(id);
        let order = (position, slot);
        if self.track.level >= order.0 {
            self.track.level = self.track.level.min(self.track.latest);
        }
        self.queue.remove(order, id).or_else(|| self.behind.remove(order, id))
    }

    /// Whether a source that sends in order can no longer precede its first queued record.
    #[inline]
    pub fn has_passed_head(&self, jump: i128) -> bool {
        self.queue.front().is_some_and(|head| head.first() <= self.passed(jump))
    }

    /// How far a source that sends in order has come. One record does not suffice to show a
    /// restart, or a leap of more than `jump`.
    #[inline]
    pub fn passed(&self, jump: i128) -> Position {
        match self.previous {
            Some(old) if self.track.count == 1 => old.latest,
            _ if self.track.latest - self.track.level > jump => self.track.level,
            _ => self.track.latest,
        }
    }
}

impl Item {
    #[inline]
    pub fn new(id: Id, last: Position, &Claim { span, slot, hash, tag, .. }: &Claim) -> Self {
        Self { id, last, span, slot, hash, cursor: 0, tag }
    }
}
