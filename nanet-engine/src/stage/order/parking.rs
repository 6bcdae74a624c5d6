//! Parking: a record waits in order if it fits there, and is otherwise set aside.

use std::iter;

use super::duplicates::{self, Novelty};
use super::key::LOWEST;
use super::state::{Core, Order};
use super::track::{Fall, Presence, Track};
use super::{Context, Group, Id, Keyed, Part, Position, Progress};

impl Order {
    /// The short way to [`Self::place`] a part that plainly comes after its source's last, as
    /// nearly all do. Returns whether it does, and is to be enqueued.
    #[inline(always)]
    pub fn follow<K: Keyed>(&mut self, part: &mut Part, core: &mut Core<K>) -> bool {
        let (track, rules) = (&mut core.sources.all[part.source()].track, &core.rules);
        let position = rules.wrap.near(track.latest, part.position);
        let span = if K::HAS_SPANS { part.span.into() } else { 0 };
        let follows = (position >= track.latest && position > self.run.floor)
            && (track.count > 1 && position + span - track.level <= rules.wrap.range >> 2)
            && part.since - track.heard < rules.grace
            && (track.is_awaited() && track.behind_since.is_none())
            && !(K::HAS_SPANS && self.tally.fallen > 0)
            && !(K::GROUP == Group::Slice && part.is_aside)
            && (!self.run.is_ending && self.backlog.is_none())
            && (K::GROUP == Group::Open || duplicates::is_above_all(track, position, part, rules));
        if follows {
            (part.position, track.heard, self.heard) = (position, part.since, part.since);
            track.tick(part.since.min(self.alarm), rules);
            self.accept(part, 0, core);
        }
        follows
    }

    /// Moves a source on to a part that is to wait in order, and is its key's `count`th from 0.
    #[inline(always)]
    fn accept<K: Keyed>(&mut self, part: &Part, count: u32, core: &mut Core<K>) {
        let last = if K::HAS_SPANS { part.last() } else { part.position };
        let track = &mut core.sources.all[part.source()].track;
        if K::GROUP != Group::Open {
            duplicates::remember_part(track, part, count, &core.rules, &mut core.seen);
        }
        if K::HAS_SPANS {
            track.packet = [part.position, last];
        }
        let steps_down = last < track.latest;
        if !(K::HAS_SPANS && part.is_overtaken && steps_down) {
            track.go_to(last, &core.rules);
        }
        if track.is_awaited() {
            (self.run.head, self.run.went_on) = (last, part.since);
        }
        if core.rules.is_ordered || steps_down && last < self.watermark {
            self.note_moved(part.source(), core);
        }
    }

    /// Gives a part its position, and makes it wait, parks it or drops it.
    #[inline(never)]
    pub fn place<K: Keyed>(&mut self, id: Id, core: &mut Core<K>, cx: &mut Context) {
        let (index, time) = (cx.store[id].source(), cx.store[id].since);
        if !core.sources.all[index].is_awaited() {
            self.hear_again(index, time, core);
        }
        let (part, track, rules) = (&mut cx.store[id], &core.sources.all[index].track, &core.rules);
        let silence = time.saturating_sub(track.heard);
        let has_paused = silence >= rules.grace;
        let is_waking = has_paused || track.count < 2;
        let span = if K::HAS_SPANS { part.span.into() } else { 0 };
        let has_leapt = track.latest - track.level > rules.wrap.range >> 2;
        let last = match is_waking || has_leapt {
            true => self.unwrap_anew(part.position + span, index, core),
            false => rules.wrap.near(track.level, part.position + span),
        };
        part.position = last - span;
        if K::GROUP == Group::Slice && part.is_aside {
            return self.place_aside(id, core, cx);
        }
        let track = &mut core.sources.all[index].track;
        (track.heard, self.heard) = (time, time);
        // While the card is stalled, what a source has sent may still be in a receive queue.
        track.tick(time.min(self.alarm), rules);

        let novelty = match K::GROUP {
            Group::Open => Novelty::New(0),
            // This spares the look-up at the start of a run.
            _ if last < track.level.min(self.run.floor)
                && track.fall.map_or(silence >= rules.patience, |fall| fall.is_after_pause) =>
            {
                Novelty::Repeat
            }
            _ => duplicates::novelty(track, part, rules, &mut core.seen),
        };
        part.is_copy = novelty == Novelty::Copy;
        // One bad key at the start of a packet is no step back, unless the source has paused.
        let steps_back = K::HAS_SPANS && is_waking && part.position < track.latest;
        let lies_back =
            K::HAS_SPANS && rules.has_rare_keys && !part.is_overtaken && last <= track.latest;
        let at = if steps_back || lies_back { part.position } else { last };
        let own_floor = match rules.is_ordered {
            _ if K::HAS_SPANS && part.is_overtaken => LOWEST,
            true if steps_back => track.latest,
            true => track.level,
            false if K::GROUP == Group::Single => track.level.min(track.mark).max(track.start()),
            false => track.level.min(track.mark),
        };
        let fits = matches!(novelty, Novelty::New(_))
            && at >= own_floor
            && at >= K::GROUP.next_after(self.run.floor);
        let is_plain = fits && track.behind_since.is_none();
        if !is_plain && !self.judge(id, Signs { novelty, at, fits, has_paused }, core, cx) {
            return;
        }

        let track = &mut core.sources.all[index].track;
        let is_first = track.count == 0;
        if is_first {
            track.first = cx.store[id].hash;
        }
        track.lowest = track.lowest.min(last);
        self.accept(&cx.store[id], if let Novelty::New(count) = novelty { count } else { 0 }, core);
        self.enqueue(id, core, cx);
        if has_paused || is_first {
            self.wake(index, id, core, cx);
        }
        self.align(id, core, cx);
    }

    /// Places a part without moving its source, or making it fall.
    fn place_aside<K: Keyed>(&mut self, id: Id, core: &mut Core<K>, cx: &mut Context) {
        let (part, rules) = (&mut cx.store[id], &core.rules);
        let track = &mut core.sources.all[part.source()].track;
        let is_of_next_run = track.behind_since.is_some() && part.position < track.level;
        let novelty = duplicates::novelty(track, part, rules, &mut core.seen);
        part.is_copy = novelty == Novelty::Copy;
        match novelty {
            Novelty::Duplicate => self.discard(id, "duplicate", core, cx),
            Novelty::New(_) if part.position >= self.run.floor && !is_of_next_run => {
                duplicates::remember_part(track, part, 0, rules, &mut core.seen);
                self.enqueue(id, core, cx);
            }
            _ => core.set_aside(id, cx),
        }
    }

    /// Notes that a source has broken a silence with this part.
    #[inline(never)]
    fn wake<K: Keyed>(&mut self, index: usize, id: Id, core: &mut Core<K>, cx: &mut Context) {
        let track = &mut core.sources.all[index].track;
        (track.woke, self.run.woke_at) = (track.heard, track.heard);
        self.run.began = self.run.began.min(track.heard);
        self.run.census.take_if(|census| track.latest < census.sending);
        if self.tally.fallen > 0 && self.only.is_none() {
            self.bring_along(id, core, cx);
        }
    }

    #[cold]
    fn hear_again<K>(&mut self, index: usize, time: u64, core: &mut Core<K>) {
        match core.sources.all[index].track.presence {
            Presence::Away => self.change(index, core, |track| track.presence = Presence::Awaited),
            _ => self.astray_until = time.saturating_add(core.rules.patience),
        }
    }

    /// After a silence or a leap, a key is near its own source, or near where the stream has gone on
    /// to if that is nearer. A new source's is near any of a few others, since one may be wild.
    #[inline(never)]
    fn unwrap_anew<K>(&self, key: i128, index: usize, core: &Core<K>) -> Position {
        let (all, wrap) = (&core.sources.all, core.rules.wrap);
        let Track { level, latest, .. } = all[index].track;
        let others = self.members(&core.sources).take(if level == LOWEST { 4 } else { 0 });
        let ahead = [latest, self.run.floor, self.run.head].into_iter().filter(|&at| at > level);
        let anchors = iter::once(level).chain(ahead).chain(others.map(|at| all[at].track.latest));
        let anchors = anchors.filter(|&at| at > LOWEST);
        let nearest = anchors.min_by_key(|&anchor| (wrap.near(anchor, key) - anchor).abs());
        nearest.map_or(wrap.key(key), |anchor| wrap.near(anchor, key))
    }

    /// Decides on a part that does not plainly fit. Returns true if it is to wait in order.
    #[cold]
    fn judge<K: Keyed>(
        &mut self,
        id: Id,
        signs: Signs,
        core: &mut Core<K>,
        cx: &mut Context,
    ) -> bool {
        let (part, Signs { novelty, fits, has_paused, .. }) = (&cx.store[id], signs);
        let (index, source) = (part.source(), &mut core.sources.all[part.source()]);
        if part.is_copy
            && !source.track.repeats_run(part, has_paused, &core.rules)
            && self.tally.fallen == 0
            && !(has_paused
                && duplicates::comes_each_lap(&source.track, part, &core.rules, &mut core.seen))
        {
            core.set_aside(id, cx);
            return false;
        }
        let track = &source.track;
        let is_extra = K::GROUP == Group::Event
            && !K::HAS_SPANS
            && novelty == Novelty::Repeat
            && (part.position == track.latest && !has_paused)
            && (track.behind_since.is_none() && source.lag.pending.is_none());
        if novelty == Novelty::Duplicate || is_extra {
            self.discard(id, if is_extra { "extra_parts" } else { "duplicate" }, core, cx);
            return false;
        }
        // A source that began below the floor has nothing to catch up with, unless another went on.
        let is_alone =
            track.count == 0 && track.behind_since.is_some_and(|since| self.run.went_on <= since);
        // With rare keys a run may be a few leaps, but then one source does not fall alone.
        let may_return =
            fits && !(core.rules.has_rare_keys && self.tally.fallen > 1 && !part.is_overtaken);
        let is_fallen = track.fall.is_some_and(|fall| {
            !(may_return && fall.is_over(part.position, track, K::GROUP == Group::Open))
        });
        if fits && !is_alone && !is_fallen {
            core.sources.all[index].lag.has_restarted = false;
            self.change(index, core, |track| (track.behind_since, track.fall) = (None, None));
            return true;
        }
        let is_new = matches!(novelty, Novelty::New(_));
        let falls = is_fallen || !is_new || signs.at < track.level.max(track.latest);
        self.park(id, falls, signs, core, cx);
        false
    }

    fn park<K: Keyed>(
        &mut self,
        id: Id,
        falls: bool,
        signs: Signs,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        let (part, rules) = (&cx.store[id], &core.rules);
        let (index, time, position) = (part.source(), part.since, part.position);
        self.measure_parked(part, &core.log, &mut core.sources.all[index].lag);
        let source = &mut core.sources.all[index];
        source.track.packet = [position, part.last()];
        let fall = falls.then(|| {
            let mut fall = source.track.fall.unwrap_or(Fall::at(position, signs.has_paused));
            fall.add(position, part.last());
            fall.is_sure = fall.count > source.track.count.max(1)
                || rules.is_ordered && fall.count > 1 && source.progress == Progress::Latest
                || fall.is_after_pause && fall.count > rules.window as u64;
            fall
        });
        let is_new_fall = falls && source.track.fall.is_none() && source.track.count > 0;
        // One record of the last gap, or the rest of what has just gone out, is only late.
        let fills_gap = K::GROUP == Group::Single
            && is_new_fall
            && position < source.track.level
            && self.run.gap.contains(&position);
        if fills_gap {
            self.run.gap = 0..0;
        } else if falls || position != self.run.floor || !self.run.is_firm {
            if source.track.behind_since.is_none() && source.is_awaited() {
                self.run.parked_at = time;
            }
            if is_new_fall && self.tally.fallen == 0 {
                self.run.fallen = index;
            }
            // The copies just before a record that falls are of the same run.
            let copies = source.track.copying_since().filter(|_| part.is_copy || !signs.has_paused);
            let since = copies.or(source.track.reopening_since()).filter(|_| falls).unwrap_or(time);
            self.change(index, core, |track| {
                (track.fall, track.behind_since) = (fall, track.behind_since.or(Some(since)));
            });
        } else if let Novelty::New(count) = signs.novelty {
            duplicates::remember_part(&mut source.track, part, count, rules, &mut core.seen);
        }

        core.set_aside(id, cx);
        if is_new_fall && self.only.is_none() {
            self.bring_along(id, core, cx);
        }
        self.align(id, core, cx);
        self.restart_if_due(time, &core.rules);
    }
}

/// What is known of a part that is being placed.
#[derive(Clone, Copy)]
struct Signs {
    novelty: Novelty,
    /// The position by which it is judged.
    at: Position,
    /// Whether it is new, and neither below the floor nor below its own source.
    fits: bool,
    has_paused: bool,
}
