//! Parking: a record waits in order if it fits there, and is otherwise set aside.

use super::duplicates::{self, Novelty};
use super::key::LOWEST;
use super::state::{Core, Order};
use super::track::{Fall, Presence, Track};
use super::{Context, Group, Id, Keyed, Part, Position, Progress, Wrap};

impl Order {
    /// Gives a part its position, and makes it wait, parks it or drops it.
    #[inline(always)]
    pub fn place<K: Keyed>(&mut self, id: Id, core: &mut Core<K>, cx: &mut Context<'_, '_>) {
        let (index, time) = (cx.store[id].source(), cx.store[id].since);
        if !core.sources.all[index].is_awaited() {
            self.hear_again(index, time, core);
        }
        let (part, track, rules) =
            (&mut cx.store[id], &mut core.sources.all[index].track, &core.rules);
        let has_paused = time.saturating_sub(track.heard) >= rules.grace;
        let is_waking = has_paused || track.count < 2;
        let span = if K::HAS_SPANS { part.span.into() } else { 0 };
        let last = match is_waking {
            true => self.unwrap_after_silence(part.position + span, track, rules.wrap),
            false => rules.wrap.near(track.level, part.position + span),
        };
        (part.position, track.heard, self.heard) = (last - span, time, time);
        // While the card is stalled, what a source has sent may still be in a receive queue.
        track.tick(time.min(self.alarm), rules);

        let novelty = match K::GROUP {
            Group::Open => Novelty::New(0),
            _ => duplicates::novelty(track, part, rules, &mut core.seen),
        };
        // One bad key at the start of a packet is no step back, unless the source has paused.
        let steps_back = K::HAS_SPANS && is_waking && part.position < track.latest;
        let at = if steps_back { part.position } else { last };
        let own_floor = match rules.is_ordered {
            _ if K::HAS_SPANS && part.is_overtaken => LOWEST,
            true if steps_back => track.latest,
            true => track.level,
            false => track.level.min(track.mark),
        };
        let fits = matches!(novelty, Novelty::New(_))
            && at >= own_floor
            && at >= self.run.floor + Position::from(K::GROUP != Group::Open);
        let is_plain =
            fits && track.behind_since.is_none() && !(is_waking && self.tally.fallen > 0);
        if !is_plain && !self.judge(id, Signs { novelty, at, fits, has_paused }, core, cx) {
            return;
        }

        let (part, track) = (&cx.store[id], &mut core.sources.all[index].track);
        if let (Novelty::New(count), false) = (novelty, K::GROUP == Group::Open) {
            duplicates::remember_part(track, part, count, &core.rules, &mut core.seen);
        }
        if !(K::HAS_SPANS && part.is_overtaken && last < track.latest) {
            track.go_to(last);
        }
        if track.is_awaited() {
            (self.run.head, self.run.went_on) = (last, time);
        }
        self.run.began = self.run.began.min(time);
        if core.rules.is_ordered {
            self.note_watermark(index, core);
        }
        if is_waking {
            self.run.census = None;
        }
        self.enqueue(id, core, cx);
    }

    #[cold]
    fn hear_again<K>(&mut self, index: usize, time: u64, core: &mut Core<K>) {
        match core.sources.all[index].track.presence {
            Presence::Away => self.change(index, core, |track| track.presence = Presence::Awaited),
            _ => self.astray_until = time.saturating_add(core.rules.patience),
        }
    }

    /// A key is near its own source, or near where the stream has gone on to, if that is nearer.
    #[inline(never)]
    fn unwrap_after_silence(&self, key: i128, track: &Track, wrap: Wrap) -> Position {
        let (floor, head) = (self.run.floor, self.run.head);
        let own = [track.level, floor, head, track.latest].into_iter().find(|&at| at > LOWEST);
        let own = own.unwrap_or_else(|| wrap.key(key));
        let anchors = [own].into_iter().chain([floor, head].into_iter().filter(|&at| at > own));
        let nearest = anchors.min_by_key(|&anchor| (wrap.near(anchor, key) - anchor).abs());
        wrap.near(nearest.unwrap_or(own), key)
    }

    /// Decides on a part that does not plainly fit. Returns true if it is to wait in order.
    #[cold]
    fn judge<K: Keyed>(
        &mut self,
        id: Id,
        signs: Signs,
        core: &mut Core<K>,
        cx: &mut Context<'_, '_>,
    ) -> bool {
        let (part, Signs { novelty, fits, has_paused, .. }) = (&cx.store[id], signs);
        let (index, source) = (part.source(), &core.sources.all[part.source()]);
        let track = &source.track;
        let is_extra = K::GROUP == Group::Event
            && !K::HAS_SPANS
            && novelty == Novelty::Repeat
            && (part.position == track.latest && !has_paused)
            && (track.behind_since.is_none() && source.lag.pending.is_none());
        if novelty == Novelty::Duplicate || is_extra {
            cx.output.discard(if is_extra { "extra_parts" } else { "duplicate" }, 1);
            self.free(id, core, cx);
            return false;
        }
        // A source that began below the floor has nothing to catch up with, unless another went on.
        let is_alone =
            track.count == 0 && track.behind_since.is_some_and(|since| self.run.went_on <= since);
        let is_fallen = match &track.fall {
            Some(fall) => !(fits && fall.is_over::<K>(part, track)),
            None => fits && (has_paused || track.count == 0) && self.falls_along(part, core),
        };
        if fits && !is_alone && !is_fallen {
            self.change(index, core, |track| (track.behind_since, track.fall) = (None, None));
            return true;
        }
        let falls =
            is_fallen || novelty == Novelty::Repeat || signs.at < track.level.max(track.latest);
        self.park(id, falls, signs, core, cx);
        false
    }

    /// When all that were sending have fallen, a source that wakes near their keys falls with them.
    fn falls_along<K>(&self, part: &Part, core: &Core<K>) -> bool {
        let (all, grace) = (&core.sources.all, core.rules.grace);
        let fallen = &all[self.run.fallen].track;
        let (Some(fall), Some(since)) = (fallen.fall, fallen.behind_since) else { return false };
        let is_sending = |track: &Track| {
            track.is_awaited()
                && track.behind_since.is_none()
                && track.heard > since.saturating_sub(grace)
        };
        (fallen.is_awaited()
            && fallen.count > 0
            && part.since > self.run.began.saturating_add(grace))
            && (part.position - fall.latest).abs() <= (part.position - fallen.latest).abs()
            && !self
                .members(&core.sources)
                .any(|at| at != part.source() && is_sending(&all[at].track))
    }

    fn park<K: Keyed>(
        &mut self,
        id: Id,
        falls: bool,
        signs: Signs,
        core: &mut Core<K>,
        cx: &mut Context<'_, '_>,
    ) {
        let (part, rules) = (&cx.store[id], &core.rules);
        let (index, time, position) = (part.source(), part.since, part.position);
        self.measure_parked(part, &core.log, &mut core.sources.all[index].lag);
        let source = &mut core.sources.all[index];
        let fall = falls.then(|| {
            let mut fall = Fall::after(source.track.fall, part, signs.has_paused);
            fall.is_sure = fall.count > source.track.count.max(1)
                || rules.is_ordered && fall.count > 1 && source.progress == Progress::Latest
                || fall.is_after_pause && fall.count > rules.window as u64;
            fall
        });
        if falls || position != self.run.floor || !self.run.is_firm {
            if source.track.behind_since.is_none() && source.is_awaited() {
                self.run.parked_at = time;
            }
            if falls && source.track.count > 0 {
                self.run.fallen = index;
            }
            self.change(index, core, |track| {
                (track.fall, track.behind_since) = (fall, track.behind_since.or(Some(time)));
            });
        } else if let Novelty::New(count) = signs.novelty {
            // The rest of what has just gone out is only late.
            duplicates::remember_part(&mut source.track, part, count, rules, &mut core.seen);
        }

        // The parts of a frame stay together, in case they make a stray.
        cx.store[id].node = None;
        if K::GROUP == Group::Frame {
            let node =
                core.sources.all[index].parked.entry(position, None, &mut cx.store.held.nodes);
            cx.store.link(node, id);
        }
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

impl Fall {
    fn after(earlier: Option<Self>, part: &Part, is_after_pause: bool) -> Self {
        let (lowest, latest) = (part.position, part.last());
        let first =
            Self { latest, lowest, highest: latest, count: 0, is_after_pause, is_sure: false };
        let fall = earlier.unwrap_or(first);
        let (lowest, highest) = (fall.lowest.min(lowest), fall.highest.max(latest));
        Self { latest, lowest, highest, count: fall.count + 1, ..fall }
    }

    /// Whether the source has leapt back: by more than the span of the fall, and more than its
    /// remaining distance from where it was.
    fn is_over<K: Keyed>(&self, part: &Part, track: &Track) -> bool {
        let [leap, remaining] =
            [self.latest, track.latest].map(|from| (part.position - from).abs());
        (remaining > 0 || K::GROUP != Group::Open)
            && leap > remaining.max(self.highest - self.lowest)
    }
}
