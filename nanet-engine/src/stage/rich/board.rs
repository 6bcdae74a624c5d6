//! Follows a board's 8-bit packet counter, to tell when no earlier packet is outstanding.
//!
//! It only makes events go sooner. Their order comes from the timestamps alone, so a board with a
//! broken counter costs waiting time and no data.

use crate::stage::order::Progress;

/// The most packets that wait behind a gap. Near half the range, early and late look alike.
const MAX_WAITING: usize = 100;

#[derive(Clone, Copy)]
struct Waiting {
    since: u64,
    /// Its last tick, unless it has no events.
    last: Option<u32>,
}

pub struct Board {
    /// The lowest counter value that has not arrived.
    next: u8,
    /// The packets that arrived after that gap, by counter.
    waiting: [Option<Waiting>; 256],
    waiting_count: usize,
    /// A lower bound on the arrival times in `waiting`.
    waiting_since: u64,
    has_started: bool,
    /// The furthest counter that has come, and the last tick before `next`.
    furthest: Option<u8>,
    passed: Option<u32>,
    pub last_seen: Option<u64>,
    pub missing: u64,
}

impl Board {
    pub fn new() -> Self {
        Self {
            next: 0,
            waiting: [None; 256],
            waiting_count: 0,
            waiting_since: 0,
            has_started: false,
            furthest: None,
            passed: None,
            last_seen: None,
            missing: 0,
        }
    }

    /// Returns whether a later packet came first.
    #[inline]
    pub fn receive(&mut self, counter: u8, last: Option<u32>, now: u64) -> bool {
        let is_overtaken =
            self.furthest.is_some_and(|furthest| counter.wrapping_sub(furthest) >= 128);
        if !is_overtaken {
            self.furthest = Some(counter);
        }
        self.last_seen = Some(now);
        if self.waiting_count == 0 {
            self.waiting_since = now;
        }
        let replaced = self.waiting[usize::from(counter)].replace(Waiting { since: now, last });
        self.waiting_count += usize::from(replaced.is_none());
        self.advance();
        if self.waiting_count > MAX_WAITING {
            self.skip_gap(now);
        }
        is_overtaken
    }

    /// Stops waiting for the gaps before the packets that had arrived by `time`.
    #[inline]
    pub fn expire_gaps(&mut self, time: u64) {
        while self.waiting_count > 0 && self.waiting_since <= time {
            self.skip_gap(time);
        }
    }

    #[cold]
    fn skip_gap(&mut self, time: u64) {
        let waiting = (0..=u8::MAX).map(|ahead| self.next.wrapping_add(ahead));
        let waiting = waiting.filter_map(|c| Some((self.waiting[usize::from(c)]?.since, c)));
        let Some((since, oldest)) = waiting.min_by_key(|&(since, _)| since) else { return };
        self.waiting_since = since;
        if since > time {
            return;
        }
        // A counter that seems to have gone back is a repeat or a restart, and no loss.
        let ahead = oldest.wrapping_sub(self.next);
        let (reach, is_loss) = if ahead < 128 { (ahead, self.has_started) } else { (127, false) };
        for back in 1..=reach {
            match self.waiting[usize::from(oldest.wrapping_sub(back))].take() {
                Some(_) => self.waiting_count -= 1,
                None => self.missing += u64::from(is_loss),
            }
        }
        self.next = oldest;
        self.advance();
    }

    fn advance(&mut self) {
        let before = self.next;
        while let Some(Waiting { last, .. }) = self.waiting[usize::from(self.next)].take() {
            self.passed = last.or(self.passed);
            self.next = self.next.wrapping_add(1);
            self.waiting_count -= 1;
            self.has_started = true;
        }
        if self.next != before && self.waiting_count > 0 {
            // The count goes on, so those behind it were repeats or a restart. Left there, they
            // would pass for the next lap's packets, and those in turn would seem to be behind.
            for back in 1..=128 {
                let repeat = self.waiting[usize::from(self.next.wrapping_sub(back))].take();
                self.waiting_count -= usize::from(repeat.is_some());
            }
        }
    }

    pub fn progress(&self) -> Progress {
        if self.waiting_count > 0 { Progress::Until(self.passed) } else { Progress::Latest }
    }
}
