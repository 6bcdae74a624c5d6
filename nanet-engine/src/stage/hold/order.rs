//! One order over several sources, in which no one source's fault costs another its data.
//!
//! The stage takes records from the lanes' queues and lets them out. This decides where each one
//! is queued, whom to wait for, and what becomes of a record when its hold ends.

use std::ops::Range;

use clop_abi::merged::NO_CHANNEL;

use super::key::{in_run, run_of};
use super::lag::{Log, Timing};
use super::vote::{Ballot, Motion, Trail};
use super::{
    By, Claim, Context, Floor, Gap, Id, Item, Lane, Origin, Position, Repeats, Rules, Source,
    Sources, Store, Wrap,
};
use crate::error::Result;
use crate::stage::{Options, Output};

/// What an order knows of one source.
#[derive(Debug, Default)]
pub struct Member {
    /// Events that went out without it.
    pub absent: u64,
    /// Whether its records have been strays since its last one in order.
    pub is_out_of_step: bool,
    /// Whether it has sent a slot that another source had filled.
    pub collides: bool,
    /// Its records of late, which `sources=N` compares.
    activity: usize,
    trail: Trail,
    pub(super) timing: Timing,
}

/// What the stage must do with a record whose hold has ended.
pub enum Verdict {
    /// Let out everything up to this position.
    InOrder(Position),
    /// Let out this record alone. It is no longer queued.
    Stray(Item),
    Dropped,
}

impl Verdict {
    /// Hands a stray to `emit`. Returns the position up to which everything must go out.
    #[inline]
    pub fn limit(self, emit: impl FnOnce(Item)) -> Option<Position> {
        match self {
            Self::InOrder(limit) => return Some(limit),
            Self::Stray(item) => emit(item),
            Self::Dropped => {}
        }
        None
    }
}

pub struct Order {
    pub sources: Sources<Member>,
    pub floor: Floor,
    pub rules: Rules,
    /// Whether each source sends its keys in order.
    pub is_ordered: bool,
    pub jump: i128,
    /// Changes when several lanes have changed: their queues, or whether they are waited for.
    pub generation: u64,
    /// Whether each source is waited for. Those beyond its end are, unless `sources` is stated.
    awaited: Vec<bool>,
    /// The value of `sources`.
    pub(super) stated: Option<usize>,
    /// The source that [`Self::all`] last found not ready.
    blocker: usize,
    activity: usize,
    /// The latest arrival of any record that has gone out in order.
    last_out: u64,
    ballot: Ballot,
    log: Log,
}

impl Order {
    pub fn new(sources: Sources<Member>, wrap: Wrap, repeats: Repeats, hold: u64) -> Self {
        Self {
            sources,
            floor: Floor::default(),
            rules: Rules { wrap, hold, repeats, history: 0 },
            is_ordered: false,
            jump: i128::MAX,
            generation: 0,
            awaited: Vec::new(),
            stated: None,
            blocker: 0,
            activity: 0,
            last_out: 0,
            ballot: Ballot::default(),
            log: Log::default(),
        }
    }

    /// Reads the `sources`, `ordered` and `jump` keys.
    pub fn read(mut self, options: &mut Options) -> Result<Self> {
        let count = options.within("sources", 1..=self.sources.limit)?;
        self.is_ordered = options.get("ordered")?.unwrap_or(false);
        self.jump = options.get::<u64>("jump")?.map_or(i128::MAX, i128::from);
        if let Some(count) = count {
            (self.awaited, self.stated) = (vec![true; count], Some(count));
            (0..count).for_each(|_| self.sources.expect(NO_CHANNEL));
        } else if matches!(self.sources.by, By::Flow | By::Channel | By::FiveTuple) {
            options.channels().for_each(|channel| self.sources.expect(channel));
        }
        Ok(self)
    }

    /// Stores a record and queues it, or counts it as dropped. Returns its source and position.
    #[inline(always)]
    pub fn take(
        &mut self,
        origin: Origin,
        bytes: Range<usize>,
        mut claim: Claim,
        context: &mut Context<'_, '_>,
    ) -> Option<(usize, Position)> {
        let index = self.sources.find(origin, context.output)?;
        claim.sequence = self.is_ordered.then_some(self.sources.all[index].received);
        let id = context.store.put(bytes);
        Some((index, self.offer(index, id, &claim, context)?))
    }

    /// Queues a stored record, or drops it. Returns its position.
    #[inline(always)]
    pub fn offer(
        &mut self,
        index: usize,
        id: Id,
        claim: &Claim,
        context: &mut Context<'_, '_>,
    ) -> Option<Position> {
        let (now, floor, rules) = (context.output.now(), self.floor.next, &self.rules);
        let Source { lane, state, .. } = &mut self.sources.all[index];
        let (before, heard_at) = (lane.track.latest, lane.heard_at);
        let usual =
            if state.is_out_of_step { None } else { lane.advance(claim, floor, rules, now) };
        let position = match usual {
            Some(position) => position,
            None => self.place(index, id, claim, context)?,
        };
        let source = &mut self.sources.all[index];
        if usual.is_some() {
            source.count(context.store.meta(id), position == before);
        }
        let item = Item::new(id, position, claim);
        source.lane.insert(index, item, floor, &mut context.store);
        source.state.trail.note(before, &source.lane, self.rules.hold);
        self.ballot.note(position, heard_at);
        if self.stated.is_some() {
            self.compare_activity(index, now);
        }
        if position < floor {
            self.restart_if_most_are_behind(context);
        } else if item.first() < floor {
            self.count_overdue(index, item.first(), now);
        }
        Some(position)
    }

    /// Gives a position to a record that does not simply follow its source's last, or drops it.
    #[inline(never)]
    fn place(
        &mut self,
        index: usize,
        id: Id,
        claim: &Claim,
        context: &mut Context<'_, '_>,
    ) -> Option<Position> {
        let (now, floor, wrap) = (context.output.now(), self.floor.next, self.rules.wrap);
        let Source { lane: Lane { track, .. }, state, .. } = &self.sources.all[index];
        let is_left_behind =
            wrap.near(track.level, claim.key) < floor - wrap.range / 2 && track.level < floor;
        let is_lost = track.count == 0 || state.is_out_of_step || is_left_behind;
        let (before, guide) = (track.latest, is_lost.then(|| self.nearest(claim.key)));

        let source = &mut self.sources.all[index];
        source.count(context.store.meta(id), wrap.distance(before, claim.key) == 0);
        let placed = source.lane.place(claim, guide, floor, &self.rules, now);
        if placed == Err("late") {
            self.count_overdue(index, before, now);
        }
        placed.map_err(|reason| context.discard(id, reason)).ok()
    }

    /// Where a key belongs whose source has no place of its own: beside the source nearest to it,
    /// in the earliest run that any is in.
    #[cold]
    fn nearest(&self, key: i128) -> Position {
        let in_step = self.sources.all.iter().filter(|source| !source.state.is_out_of_step);
        let tracks = in_step.map(|source| source.lane.track).filter(|track| track.count > 0);
        let places = tracks.filter_map(|track| self.floor.last.max(Some(track.latest)));
        let nearest = places.min_by_key(|&at| (run_of(at), self.rules.wrap.distance(at, key)));
        nearest.or(self.floor.last).unwrap_or(in_run(run_of(self.floor.next), key))
    }

    /// Waits for a source in place of the least busy one, if it is now the busier.
    #[inline(always)]
    fn compare_activity(&mut self, index: usize, now: u64) {
        self.sources.all[index].state.activity += 1;
        self.activity += 1;
        if self.activity >= 64 * self.sources.all.len() || self.awaited.get(index) != Some(&true) {
            self.review_activity(index, now);
        }
    }

    #[cold]
    fn review_activity(&mut self, index: usize, now: u64) {
        let (all, hold) = (&mut self.sources.all, self.rules.hold);
        if self.activity >= 64 * all.len() {
            self.activity = 0;
            all.iter_mut().for_each(|source| source.state.activity /= 2);
        }
        if self.awaited.get(index) != Some(&true) {
            self.awaited.resize(all.len(), false);
            let rate = |&at: &usize| (now - all[at].lane.heard_at <= hold, all[at].state.activity);
            let least = (0..all.len()).filter(|&at| self.awaited[at]).min_by_key(rate);
            if let Some(least) = least.filter(|least| rate(least) < rate(&index)) {
                self.awaited.swap(least, index);
                self.generation += 1;
            }
        }
    }

    #[inline]
    pub fn is_awaited(&self, index: usize) -> bool {
        self.awaited.get(index).copied().unwrap_or(self.stated.is_none())
    }

    pub fn awaited_count(&self) -> usize {
        self.stated.unwrap_or(self.sources.all.len())
    }

    /// Whether the source that [`Self::all`] last found not ready is waited for, and has nothing.
    #[inline(always)]
    pub fn is_blocked(&self) -> bool {
        let blocker = self.sources.all.get(self.blocker);
        blocker.is_some_and(|source| source.lane.queue.is_empty()) && self.is_awaited(self.blocker)
    }

    /// Whether every source that is waited for is `ready`.
    #[inline]
    pub fn all(&mut self, ready: impl Fn(&Lane) -> bool) -> bool {
        let all = &self.sources.all;
        let blocks = |&at: &usize| self.is_awaited(at) && !ready(&all[at].lane);
        let blocker =
            (self.blocker..all.len()).find(blocks).or_else(|| (0..self.blocker).find(blocks));
        self.blocker = blocker.unwrap_or(0);
        blocker.is_none()
    }

    /// Whether the sources send in order, and each has a record waiting that is `complete`, given
    /// how far the source has come. Then no record can precede the earliest.
    #[inline]
    pub fn all_have_passed(&mut self, complete: impl Fn(&Lane, Position) -> bool) -> bool {
        let jump = self.jump;
        self.is_ordered
            && self.all(|lane| lane.has_passed_head(jump) && complete(lane, lane.passed(jump)))
            && self.knows_all_sources()
    }

    #[inline]
    pub fn knows_all_sources(&self) -> bool {
        let is_one_a_channel = || self.sources.by == By::Channel && self.sources.stream.is_none();
        self.floor.last.is_some()
            || self.stated.map_or_else(is_one_a_channel, |_| !self.may_await_an_intruder())
    }

    /// Whether a source with one record, ahead of the rest, may stand in for one that is yet to send.
    #[cold]
    fn may_await_an_intruder(&self) -> bool {
        let earliest = self.earliest();
        let lone = self.sources.all.iter().filter(|source| source.received == 1);
        lone.filter_map(|source| source.lane.queue.front()).any(|i| Some(i.first()) > earliest)
    }

    /// The lowest position that is waiting.
    pub fn earliest(&self) -> Option<Position> {
        self.sources
            .all
            .iter()
            .filter_map(|source| source.lane.queue.front())
            .map(Item::first)
            .min()
    }

    /// Notes that a source's record, which came at `since`, is going out in order.
    #[inline]
    pub fn note_out(&mut self, index: usize, since: u64) {
        let state = &mut self.sources.all[index].state;
        (state.timing.last_out, state.is_out_of_step) = (since, false);
        self.last_out = self.last_out.max(since);
    }

    /// Raises the floor past the records that were [noted](Self::note_out). The earliest of them
    /// came at `since`.
    #[inline(always)]
    pub fn pass(
        &mut self,
        position: Position,
        step: Option<i128>,
        since: u64,
        output: &mut Output<'_>,
    ) -> Gap {
        self.log.add(position, since, self.rules.hold);
        self.rules.history = self.sources.history();
        self.floor.pass(position, step, self.rules.wrap, output)
    }

    /// Measures each source's lag against a record that is going out, and came at `since`.
    #[inline]
    pub fn measure_lags(&mut self, since: u64) {
        if self.last_out <= since {
            return;
        }
        for Source { state: Member { timing, .. }, .. } in &mut self.sources.all {
            timing.lag = timing.lag.max(timing.last_out.saturating_sub(since));
        }
    }

    /// Decides on a record whose hold has ended.
    #[inline]
    pub fn settle(&mut self, id: Id, midpoint: u64, context: &mut Context<'_, '_>) -> Verdict {
        let (index, position) =
            (context.store.place(id).source(), context.store.place(id).position);
        let (since, hold) = (context.store.since(id), self.rules.hold);
        let is_tie = position < self.floor.next && self.restart_if_most_are_behind(context);
        let is_restart = run_of(position) > run_of(self.floor.next);
        let is_suspect = self.sources.all[index].state.is_out_of_step;
        if position >= self.floor.next {
            let since = since.saturating_sub(if is_suspect { hold } else { 0 });
            let motion = Motion { position, since, midpoint, is_restart, is_suspect };
            let heard = self.sources.all.iter().filter(|source| source.lane.track.count > 0);
            let voters = heard.map(|source| (&source.lane, &source.state.trail));
            if self.ballot.is_in_step(motion, voters, hold) {
                if is_restart {
                    self.requeue_those_behind(position, &mut context.store);
                }
                return Verdict::InOrder(position);
            }
        }

        // Nobody waited for the one source, and the other may be right: neither was late.
        let is_excused = !self.is_awaited(index) || is_tie || is_suspect;
        let (floor, last, wrap) = (self.floor.next, self.floor.last, self.rules.wrap);
        let Source { lane, state, displaced, .. } = &mut self.sources.all[index];
        let item = lane.remove(id, &context.store).expect("a held record is in its source's lane");
        let (latest, is_behind) = (lane.track.latest, position < floor);
        let stays = match (is_behind, is_restart) {
            (true, _) => latest < floor,
            (_, true) => run_of(latest) >= run_of(position),
            _ => latest >= position,
        };
        state.is_out_of_step |= stays;
        let in_this_run = wrap.near(floor, wrap.key(item.first()));
        if is_behind || is_restart && !stays {
            self.count_overdue(index, if is_behind { item.first() } else { in_this_run }, since);
        } else {
            *displaced += 1;
            let Timing { lead, probe, .. } = &mut state.timing;
            if let Some((at, since)) = probe.take_if(|&mut (at, _)| at < floor) {
                *lead = self.log.reached(at).unwrap_or(0).saturating_sub(since).max(*lead);
            }
            *probe = probe.or(Some((position, since))).filter(|_| stays && !is_restart);
        }
        let is_wild = last.is_some() && (in_this_run - floor).abs() > self.jump;
        if stays || is_excused || !(is_wild || is_behind || is_restart) {
            return Verdict::Stray(item);
        }
        context.discard(id, if is_wild { "wild" } else { "late" });
        Verdict::Dropped
    }

    /// Counts a record that came at `since`, after the order had gone past its `position`.
    #[cold]
    fn count_overdue(&mut self, index: usize, position: Position, since: u64) {
        let Source { displaced, state: Member { timing, .. }, .. } = &mut self.sources.all[index];
        *displaced += 1;
        timing.lag =
            timing.lag.max(self.log.reached(position).map_or(0, |at| since.saturating_sub(at)));
    }

    /// Forgets the floor if most of the live sources are below it, and have never been up to it.
    /// Returns whether exactly half are.
    #[cold]
    fn restart_if_most_are_behind(&mut self, context: &mut Context<'_, '_>) -> bool {
        let live_since = context.output.now().saturating_sub(self.rules.hold.saturating_mul(2));
        let lanes = || self.sources.all.iter().map(|source| &source.lane);
        let live =
            lanes().filter(|lane| lane.track.count > 0 && lane.heard_at >= live_since).count();
        let behind = lanes().filter(|lane| !lane.behind.is_empty()).count();
        if 2 * behind > live {
            for index in 0..self.sources.all.len() {
                // A source that brings the key that has just gone out was not waited for enough.
                let lane = &mut self.sources.all[index].lane;
                lane.forget_history();
                if let Some(item) = lane.behind.back().filter(|i| Some(i.last) == self.floor.last) {
                    let (position, since) = (item.last, context.store.since(item.id));
                    self.count_overdue(index, position, since);
                }
            }
            let guide = self.floor.forget();
            self.log.clear();
            self.requeue_those_behind(guide, &mut context.store);
        }
        2 * behind == live
    }

    /// Moves the records that are below the floor into the order, in the run of `guide`.
    fn requeue_those_behind(&mut self, guide: Position, store: &mut Store<'_>) {
        self.generation += 1;
        for (index, Source { lane, state, .. }) in self.sources.all.iter_mut().enumerate() {
            while let Some(mut item) = lane.behind.pop_front() {
                state.is_out_of_step = false;
                if run_of(item.last) != run_of(guide) {
                    item.last = self.rules.wrap.near(guide, self.rules.wrap.key(item.last));
                    state.is_out_of_step = true;
                }
                lane.insert(index, item, Position::MIN, store);
            }
        }
    }
}
