//! A source in the model. It keeps all that it has sent in this run, and works the rest out from that.

use super::model::Record;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Standing {
    #[default]
    Unheard,
    Awaited,
    /// The stream has gone on without it.
    Away,
    SendsStrays,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    InOrder,
    /// Parked, as the rest of what has just gone out. That says nothing of its source.
    JustLate,
    /// Parked, as a number that `reorder` has just given up on. It is no part of the history.
    FillsGap,
    /// Parked, as a late copy. That says nothing of its source.
    Copy,
    /// Parked, as the others have gone on.
    Behind,
    /// Parked, as its source has gone back.
    Fell,
}

#[derive(Default)]
pub struct Source {
    pub standing: Standing,
    pub heard: Option<u64>,
    /// When it last broke a grace of silence.
    pub woke: u64,
    /// The highest key of its run before.
    former: Option<i64>,
    /// The key that may follow its last whose patience ran out, and when that was.
    pub overdue: Option<(i64, u64)>,
    /// Whether it has been in order in an earlier run.
    pub is_known: bool,
    /// Its lag, once that has made strays while the others went on.
    pub trails_by: Option<u64>,
    /// Its late copies since it was last in order, each with whether it came after a pause.
    pub row: Vec<(Record, bool)>,
    pub history: Vec<(Record, Fate)>,
}

impl Source {
    pub fn in_order(&self) -> Vec<Record> {
        self.history.iter().filter(|(_, fate)| *fate == Fate::InOrder).map(|own| own.0).collect()
    }

    pub fn latest(&self) -> Option<i64> {
        self.in_order().last().map(|record| record.key)
    }

    /// The highest key that two records in a row have reached, which one wild key cannot move.
    pub fn reached(&self) -> Option<i64> {
        self.in_order().windows(2).map(|pair| pair[0].key.min(pair[1].key)).max()
    }

    /// The lowest key that it has been at during the last grace. It moves four times in a grace.
    pub fn mark(&self, now: u64, grace: u64) -> Option<i64> {
        let (records, tick) = (self.in_order(), now - now % (grace / 4));
        let first = records.iter().rposition(|record| record.at + grace < tick)?;
        records[first..].iter().map(|record| record.key).min()
    }

    pub fn is_sending(&self, since: u64) -> bool {
        self.heard > Some(since) && self.parked_since().is_none() && self.latest().is_some()
    }

    /// Whether it is below `key`, or its first record after `time` had not passed that.
    pub fn is_below(&self, key: i64, time: u64) -> bool {
        let records = self.in_order();
        let next = records.iter().position(|record| record.at > time);
        let was_below = |next: usize| {
            let has_risen = next == 0 || records[next - 1].key < records[next].key;
            records[next].key - i64::from(has_risen) < key
        };
        self.latest() < Some(key) || next.is_some_and(was_below)
    }

    /// The record that already has this one's key and slot.
    pub fn twin_of(&self, record: Record) -> Option<Record> {
        let placed =
            self.history.iter().filter(|own| matches!(own.1, Fate::InOrder | Fate::JustLate));
        placed.map(|own| own.0).rfind(|own| (own.key, own.slot) == (record.key, record.slot))
    }

    /// What it has sent since it was last in order.
    fn out_of_order(&self) -> &[(Record, Fate)] {
        self.history.rsplit(|&(_, fate)| fate == Fate::InOrder).next().unwrap()
    }

    /// Whether the copies in a row are its first record and more, most of its run, or more than
    /// eight after a pause and of the run's first half.
    pub fn repeats_run(&mut self, copy: Record, has_paused: bool) -> bool {
        if self.is_first(&copy) && has_paused {
            self.row.clear();
        }
        self.row.push((copy, has_paused));
        let run = self.in_order();
        let lowest = run.iter().map(|record| record.key).min();
        let is_early =
            lowest.zip(self.latest()).is_some_and(|(low, high)| 2 * copy.key <= low + high);
        self.row.iter().any(|own| self.is_first(&own.0)) && self.row.len() > 1
            || 2 * self.row.len() > run.len()
            || self.row.len() > 8 && self.row.iter().any(|own| own.1) && is_early
    }

    fn is_first(&self, copy: &Record) -> bool {
        self.in_order().first().is_some_and(|first| first.serial == copy.serial)
    }

    /// Whether its first record is among the copies in a row, and it is not yet parked.
    pub fn reopens(&self) -> bool {
        self.row.iter().any(|own| self.is_first(&own.0)) && self.parked_since().is_none()
    }

    /// If so, it falls.
    pub fn reopen(&mut self) {
        if self.reopens() {
            self.park_copies(Fate::Fell);
        }
    }

    /// It has been parked since the first of the copies in a row.
    pub fn park_copies(&mut self, new: Fate) {
        for (record, fate) in &mut self.history {
            if *fate == Fate::Copy && self.row.iter().any(|own| own.0 == *record) {
                *fate = new;
            }
        }
    }

    fn first_parked(&self) -> Option<Record> {
        let is_parked = |own: &&(Record, Fate)| matches!(own.1, Fate::Behind | Fate::Fell);
        self.out_of_order().iter().find(is_parked).map(|own| own.0)
    }

    pub fn parked_since(&self) -> Option<u64> {
        self.first_parked().map(|record| record.at)
    }

    /// Its keys since it fell.
    pub fn fall(&self) -> Vec<i64> {
        let fallen = self.out_of_order().iter().filter(|(_, fate)| *fate == Fate::Fell);
        fallen.map(|(record, _)| record.key).collect()
    }

    /// Whether a step to `key` is longer than its whole fall, and than what is left of the way back.
    pub fn leaps_back_to(&self, key: i64) -> bool {
        let fall = self.fall();
        let span = fall.iter().max().unwrap() - fall.iter().min().unwrap();
        let leap = (key - fall.last().unwrap()).abs();
        self.latest().is_some_and(|latest| leap > span.max((key - latest).abs()))
    }

    /// In `reorder`, the least key that can belong to its run: none lower than any so far, once it is
    /// where its last run ended.
    pub fn counts_from(&self) -> Option<i64> {
        let records = self.in_order();
        let has_ended = records.len() > 1 && self.latest() == self.former;
        Some(records.iter().map(|record| record.key).min()? - if has_ended { 0 } else { 1 << 16 })
    }

    pub fn start_run(&mut self) {
        self.former = self.in_order().iter().map(|record| record.key).max();
        self.is_known |= self.former.is_some();
        (self.history, self.row) = Default::default();
    }

    /// Forgets all, but since when it has been parked.
    pub fn start_afresh(&mut self) {
        let first = self.first_parked().map(|record| (record, Fate::Behind));
        self.start_run();
        self.history.extend(first);
    }
}
