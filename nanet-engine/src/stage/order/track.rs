//! Where one source has been in the present run.

use super::key::{HIGHEST, LOWEST};
use super::rules::{MAX_WINDOW, TICKS};
use super::{Part, Position, Progress, Rules};

/// So many copies in a row may be an accident of the network.
const FEW_COPIES: u64 = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    Awaited,
    /// The stream has gone on without it. It is awaited once it sends again.
    Away,
    /// It sends strays. It is away once a record of its own has gone out in order.
    #[default]
    Astray,
}

/// The keys that a source has sent since it fell below where it had been.
#[derive(Clone, Copy)]
pub struct Fall {
    pub latest: Position,
    pub lowest: Position,
    pub highest: Position,
    pub count: u64,
    /// Whether it came after a grace of silence.
    pub is_after_pause: bool,
    /// Whether it can no longer be disorder.
    pub is_sure: bool,
}

impl Fall {
    pub fn at(latest: Position, is_after_pause: bool) -> Self {
        Self { latest, lowest: latest, highest: latest, count: 0, is_after_pause, is_sure: false }
    }

    /// Adds a record with the keys from `first` to `last`.
    pub fn add(&mut self, first: Position, last: Position) {
        (self.lowest, self.highest) = (self.lowest.min(first), self.highest.max(last));
        (self.latest, self.count) = (last, self.count + 1);
    }

    /// Whether the source has leapt back: by more than the span of the fall, and more than its
    /// remaining distance from where it was. If `keys_repeat`, a new run may reach that very key.
    pub fn is_over(&self, position: Position, track: &Track, keys_repeat: bool) -> bool {
        let [leap, remaining] = [self.latest, track.latest].map(|from| (position - from).abs());
        (remaining > 0 || !keys_repeat) && leap > remaining.max(self.highest - self.lowest)
    }
}

/// A source's latest row of late copies.
#[derive(Clone, Copy, Default)]
struct Copies {
    since: u64,
    count: u64,
    /// How many records it had sent in order before them.
    after: u64,
    /// Whether one of them is of its first record.
    has_first: bool,
    is_after_pause: bool,
}

pub struct Track {
    /// Tells its records from all others that have been [seen](super::seen).
    pub number: u32,
    pub presence: Presence,
    /// When it last sent a record, and when it last broke a grace of silence.
    pub heard: u64,
    pub woke: u64,
    /// Its records that were not parked, and the position of the latest.
    pub count: u64,
    pub latest: Position,
    /// Whether it has had any before it last started afresh.
    pub is_known: bool,
    /// The highest position that two of them in a row have reached, which no one bad key can move.
    pub level: Position,
    /// The lowest position of this run, and the highest of the run before.
    pub lowest: Position,
    former: Position,
    /// No position and slot above this can be a repeat.
    pub ceiling: (Position, u32),
    /// The hash of its first record.
    pub first: u64,
    copies: Copies,
    /// Since when its records have been parked.
    pub behind_since: Option<u64>,
    /// The first and last key of its latest packet, parked or not.
    pub packet: [Position; 2],
    pub fall: Option<Fall>,
    /// The lowest position that it has been at in the last grace, and in each tick of that.
    pub mark: Position,
    lows: [Position; TICKS + 1],
    end_of_tick: u64,
    /// Samples of how far it had come in the last half of a grace, the latest last.
    trail: [(u64, Position); 5],
}

impl Default for Track {
    fn default() -> Self {
        Self {
            number: 0,
            presence: Presence::default(),
            heard: 0,
            woke: 0,
            lowest: HIGHEST,
            former: LOWEST,
            trail: [(0, LOWEST); 5],
            count: 0,
            latest: LOWEST,
            is_known: false,
            level: LOWEST,
            ceiling: (LOWEST, 0),
            first: 0,
            copies: Copies::default(),
            behind_since: None,
            packet: [LOWEST; 2],
            fall: None,
            mark: LOWEST,
            lows: [LOWEST; TICKS + 1],
            end_of_tick: 0,
        }
    }
}

impl Track {
    #[inline(always)]
    pub fn is_awaited(&self) -> bool {
        self.presence == Presence::Awaited
    }

    /// Whether it has been heard after `time`, and is in order.
    pub fn is_sending(&self, time: u64) -> bool {
        self.heard > time && self.behind_since.is_none() && self.count > 0
    }

    /// Forgets where the source has been.
    pub fn start_afresh(&mut self, number: u32) {
        let Self { presence, heard, ceiling: (former, _), .. } = *self;
        let is_known = self.is_known || self.count > 0;
        *self = Self { number, presence, heard, former, is_known, ..Self::default() };
    }

    /// Notes a late copy. Returns whether those in a row may be a run: they are its first record and
    /// more, or most of its run. More than a few after a pause may be one too, if they are of the
    /// run's first half, or if the key may have gone round.
    pub fn repeats_run(&mut self, copy: &Part, has_paused: bool, rules: &Rules) -> bool {
        let is_first = copy.hash == self.first;
        if self.copying_since().is_none() || is_first && has_paused {
            self.copies = Copies { since: self.heard, after: self.count, ..Copies::default() };
        }
        let row = &mut self.copies;
        row.count += 1;
        row.has_first |= is_first;
        row.is_after_pause |= has_paused;
        let may_be_new = 2 * copy.position <= self.lowest + self.latest || rules.wrap.is_narrow();
        row.has_first && row.count > 1
            || 2 * row.count > self.count
            || row.is_after_pause && row.count > FEW_COPIES && may_be_new
    }

    /// When its row of copies began, unless a record in order has ended that.
    pub fn copying_since(&self) -> Option<u64> {
        (self.copies.count > 0 && self.copies.after == self.count).then_some(self.copies.since)
    }

    /// The same, if the row has its first record, and so may yet open a run.
    pub fn reopening_since(&self) -> Option<u64> {
        self.copying_since().filter(|_| self.copies.has_first && self.behind_since.is_none())
    }

    /// Notes a record that is not parked.
    #[inline(always)]
    pub fn go_to(&mut self, position: Position, rules: &Rules) {
        if position < self.latest {
            self.mark = self.mark.min(position);
            self.lows[TICKS] = self.lows[TICKS].min(position);
            self.level = self.level.max(position);
        } else {
            self.level = self.level.max(self.latest);
        }
        if self.heard.saturating_sub(self.trail[4].0) > rules.grace / 8 {
            self.sample(position);
        }
        (self.latest, self.count) = (position, self.count + 1);
    }

    #[inline(never)]
    fn sample(&mut self, position: Position) {
        self.trail.rotate_left(1);
        // A source that has only just come to a key was still below it until then.
        self.trail[4] = (self.heard, position - Position::from(position > self.latest));
    }

    /// How far it had come when it was first heard after `time`.
    pub fn reached(&self, time: u64) -> Position {
        let sample = self.trail.iter().find(|&&(at, _)| at > time);
        sample.map_or(HIGHEST, |&(_, position)| position).min(self.latest)
    }

    /// How low a counter can still be in this run. Once it is where the last run ended, nothing lower
    /// can come. Else a run that lost its first key would take the next run's, and so on for ever.
    #[inline(always)]
    pub fn start(&self) -> Position {
        match self.count {
            0 => LOWEST,
            2.. if self.latest == self.former => self.lowest,
            _ => self.lowest - MAX_WINDOW,
        }
    }

    /// Brings the mark up to `time`.
    #[inline(always)]
    pub fn tick(&mut self, time: u64, rules: &Rules) {
        if time >= self.end_of_tick {
            self.move_mark(time, rules);
        }
    }

    #[inline(never)]
    fn move_mark(&mut self, time: u64, rules: &Rules) {
        let ticks = ((time - self.end_of_tick) / rules.tick).min(TICKS as u64) as usize + 1;
        self.lows.copy_within(ticks.., 0);
        self.lows[TICKS + 1 - ticks..].fill(self.latest);
        self.mark = self.lows.into_iter().fold(HIGHEST, Position::min);
        self.end_of_tick = rules.end_of_tick(time);
    }

    /// The position below which nothing more is awaited from it.
    #[inline(always)]
    pub fn watermark(&self, progress: Progress, rules: &Rules) -> Position {
        match progress {
            _ if !self.is_awaited() => HIGHEST,
            _ if !rules.is_ordered => self.mark,
            Progress::Latest => self.latest,
            Progress::Until(key) => {
                key.map_or(LOWEST, |key| rules.wrap.near(self.latest, key.into()).min(self.latest))
            }
        }
    }
}

/// How many of an order's sources are in each state.
#[derive(Default)]
pub struct Tally {
    pub awaited: usize,
    pub away: usize,
    pub parked: usize,
    /// These three count only the awaited.
    pub behind: usize,
    pub fallen: usize,
    pub sure: usize,
}

impl Tally {
    /// Counts a source in with 1, and out with -1.
    pub fn add(&mut self, track: &Track, sign: isize) {
        let (is_awaited, is_parked) = (track.is_awaited(), track.behind_since.is_some());
        for (count, applies) in [
            (&mut self.awaited, is_awaited),
            (&mut self.away, track.presence == Presence::Away),
            (&mut self.parked, is_parked),
            (&mut self.behind, is_awaited && is_parked),
            (&mut self.fallen, is_awaited && track.fall.is_some()),
            (&mut self.sure, is_awaited && track.fall.is_some_and(|fall| fall.is_sure)),
        ] {
            *count = count.strict_add_signed(sign * isize::from(applies));
        }
    }
}
