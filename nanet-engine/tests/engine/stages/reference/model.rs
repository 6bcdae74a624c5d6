//! The manual's rules of order as a plain program. It keeps every record and searches them all, and
//! knows nothing of memory, batches, wrapping keys, `ordered` or senders that change their port.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use super::source::{Fate, Source, Standing};
use crate::rig::play::MS;

/// That of `reorder`. No traffic here fills it.
pub const WINDOW: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub source: usize,
    pub key: i64,
    pub slot: u8,
    /// Stands for its bytes: only a copy has the same.
    pub serial: u32,
    pub at: u64,
}

/// What makes a key complete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Complete {
    /// As in `sort`, where any number of records may share a key, and none is a duplicate.
    OneSource,
    EverySource,
    Slots(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub grace: u64,
    pub patience: u64,
    /// With `hold`, the patience counts from a key's first record, and not from its latest.
    pub has_hold: bool,
    pub complete: Complete,
}

#[derive(Debug, PartialEq)]
pub struct Release {
    pub at: u64,
    pub serials: Vec<u32>,
    pub starts_run: bool,
    pub missing_before: u32,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub in_order: Vec<Release>,
    pub strays: Vec<u32>,
    pub dropped: BTreeMap<String, u64>,
}

/// What a restart forgets.
#[derive(Default)]
struct Run {
    /// The last key that went out, and whether only a minority had reached it.
    floor: Option<i64>,
    is_floor_doubtful: bool,
    /// The highest key whose patience has run out.
    overdue: Option<i64>,
    /// When its first record came in order, and the latest of an awaited source.
    began: Option<u64>,
    went_on: Option<u64>,
    /// The keys that were last found missing.
    gap: Range<i64>,
}

struct Model {
    rules: Rules,
    now: u64,
    sources: Vec<Source>,
    inbox: VecDeque<Record>,
    /// In order of arrival, each with whether it is parked.
    held: Vec<(Record, bool)>,
    /// Those that came after the grace and within the patience of their originals.
    copies: Vec<Record>,
    run: Run,
    /// A source of strays may come back until then.
    strays_until: u64,
    verdict: Verdict,
}

/// Plays the records, and then lets every wait run out.
pub fn run(rules: Rules, records: &[Record]) -> Verdict {
    let sources = records.iter().map(|record| record.source + 1).max().unwrap();
    let mut model = Model {
        rules,
        now: 0,
        sources: (0..sources).map(|_| Source::default()).collect(),
        inbox: VecDeque::new(),
        held: Vec::new(),
        copies: Vec::new(),
        run: Run::default(),
        strays_until: 0,
        verdict: Verdict::default(),
    };
    let waits = [0, rules.grace, rules.patience];
    let ends = records.iter().flat_map(|record| waits.map(|wait| record.at + wait));
    let last = records.last().unwrap().at + rules.patience + 2 * rules.grace;
    let moments = BTreeSet::from_iter(ends.chain((0..last).step_by(rules.grace as usize / 4)));
    let mut records = records.iter().peekable();
    for now in moments {
        model.now = now;
        model.settle();
        while let Some(&record) = records.next_if(|record| record.at == now) {
            model.inbox.push_back(record);
            model.settle();
        }
    }
    assert!(model.held.is_empty());
    model.verdict.strays.sort_unstable();
    model.verdict
}

impl Model {
    fn settle(&mut self) {
        while self.take() || self.progress() || self.restart_if_agreed(self.now) || self.end_wait()
        {
        }
    }

    /// Duplicates: the next record is dropped, or else it is held.
    fn take(&mut self) -> bool {
        let Some(record) = self.inbox.pop_front() else { return false };
        let (Rules { grace, patience, complete, .. }, at) = (self.rules, record.at);
        let has_fall = self.awaited().any(|(_, source)| !source.fall().is_empty());
        let source = &mut self.sources[record.source];
        let has_paused = source.heard.replace(at).is_none_or(|heard| heard + grace <= at);
        match source.standing {
            Standing::SendsStrays => self.strays_until = at + patience,
            _ => source.standing = Standing::Awaited,
        }
        let twin = source.twin_of(record).filter(|_| complete != Complete::OneSource);
        let is_current = source.latest() == Some(record.key) && source.parked_since().is_none();
        let age = twin.filter(|twin| twin.serial == record.serial).map(|twin| at - twin.at);
        if age.is_some_and(|age| age < grace) {
            self.drop("duplicate");
        } else if age.is_some_and(|age| age < patience) {
            let falls = source.repeats_run(record, has_paused) || has_fall;
            self.copies.push(record);
            self.hold(record, if falls { Fate::Fell } else { Fate::Copy }, has_paused);
        } else if twin.is_some() && complete == Complete::EverySource && is_current && !has_paused {
            self.drop("extra_parts");
        } else {
            self.hold(record, self.fate_of(record, twin.is_some()), has_paused);
        }
        true
    }

    /// Parking.
    fn fate_of(&self, record: Record, is_repeat: bool) -> Fate {
        let (source, key) = (&self.sources[record.source], Some(record.key));
        let shares_keys = self.rules.complete == Complete::OneSource;
        let is_new = source.latest().is_none();
        let fits = !is_repeat
            && (key > self.run.floor || key == self.run.floor && shares_keys)
            && (self.rules.complete != Complete::Slots(1) || key >= source.counts_from())
            && key >= source.reached().min(source.mark(record.at, self.rules.grace));
        let is_fallen = !source.fall().is_empty()
            && (!fits
                || !source.leaps_back_to(record.key)
                || shares_keys && key == source.latest());
        // One that began below the floor can only catch up with a stream that has gone on since.
        let is_alone =
            is_new && source.parked_since().is_some_and(|at| self.run.went_on <= Some(at));
        if fits && !is_fallen && !is_alone {
            Fate::InOrder
        } else if self.rules.complete == Complete::Slots(1)
            && self.run.gap.contains(&record.key)
            && source.fall().is_empty()
            && key < source.reached()
        {
            Fate::FillsGap
        } else if is_fallen || is_repeat || key < source.reached().max(source.latest()) {
            Fate::Fell
        } else if key == self.run.floor && !self.run.is_floor_doubtful {
            Fate::JustLate
        } else {
            Fate::Behind
        }
    }

    fn hold(&mut self, record: Record, fate: Fate, has_paused: bool) {
        let source = &mut self.sources[record.source];
        let (is_new, had_fallen) = (source.latest().is_none(), !source.fall().is_empty());
        match fate {
            Fate::InOrder => source.row.clear(),
            Fate::Fell if !has_paused || self.copies.contains(&record) || source.reopens() => {
                source.park_copies(Fate::Behind)
            }
            _ => {}
        }
        match fate {
            Fate::FillsGap => self.run.gap = 0..0,
            _ => source.history.push((record, fate)),
        }
        self.held.push((record, fate != Fate::InOrder));
        if fate == Fate::InOrder && source.standing == Standing::Awaited {
            self.run.went_on = Some(record.at);
        }
        if fate == Fate::InOrder && (has_paused || is_new) {
            source.woke = record.at;
            self.run.began.get_or_insert(record.at);
            self.bring_along();
        } else if fate == Fate::Fell && !is_new && !had_fallen {
            self.bring_along();
        }
        if !matches!(fate, Fate::InOrder | Fate::Copy) {
            self.restart_if_agreed(record.at);
        }
    }

    /// When all that were sending have fallen, those that have just woken near their keys fall too.
    fn bring_along(&mut self) {
        let fallen = self.awaited().map(|(_, source)| source).filter(|own| !own.fall().is_empty());
        let fallen = Vec::from_iter(fallen);
        let Some(first) = fallen.iter().min_by_key(|source| source.parked_since()) else { return };
        let (Some(old), new) = (first.latest(), *first.fall().last().unwrap()) else { return };
        let since = first.parked_since().unwrap().saturating_sub(self.rules.grace);
        let others = Vec::from_iter(self.awaited().filter(|(_, own)| own.is_sending(since)));
        let follows = |(_, own): &(usize, &Source)| {
            let key = own.latest().unwrap();
            own.woke > since.max(self.run.began.unwrap() + self.rules.grace)
                && (key - new).abs() <= (key - old).abs()
        };
        if others.len() > fallen.len() || !others.iter().all(follows) {
            return;
        }
        for index in Vec::from_iter(others.iter().map(|&(index, _)| index)) {
            let source = &mut self.sources[index];
            source.history =
                vec![(Record { at: source.woke, ..source.in_order().pop().unwrap() }, Fate::Fell)];
            let own = self
                .held
                .iter_mut()
                .filter(|(own, _)| own.source == index && own.at >= source.woke);
            own.for_each(|(_, is_parked)| *is_parked = true);
        }
    }

    /// Progress: the earliest key goes out when nothing more can come for it, or before it.
    fn progress(&mut self) -> bool {
        let Some(key) = self.waiting().map(|record| record.key).min() else { return false };
        let records = Vec::from_iter(self.waiting().filter(|record| record.key == key));
        let sources = BTreeSet::from_iter(records.iter().map(|record| record.source));
        let is_fresh = self.now < records[0].at + self.rules.grace;
        let is_full = self.rules.complete == Complete::Slots(records.len());
        let (is_complete, has_step) = match self.rules.complete {
            Complete::OneSource => (sources.len() == 1 || !is_fresh, false),
            Complete::EverySource => (self.awaited().all(|own| sources.contains(&own.0)), true),
            Complete::Slots(_) => (is_full, true),
        };
        let marks = self.awaited().map(|(_, source)| source.mark(self.now, self.rules.grace));
        let is_passed = marks.min().flatten() >= Some(key + i64::from(!is_complete))
            && (is_full || !self.verdict.in_order.is_empty());
        let is_next = is_complete && has_step && self.run.floor == Some(key - 1);
        let is_anyone_away = self.now < self.strays_until
            || self.sources.iter().any(|source| source.standing == Standing::Away);
        let may_wake = is_anyone_away && !is_full && is_fresh;

        let is_overdue = Some(key) <= self.run.overdue;
        let goes = is_overdue || (is_next || is_passed) && !may_wake;
        if goes {
            self.run.is_floor_doubtful &= is_overdue;
            self.release(key);
        }
        goes
    }

    /// Ends the oldest wait for which the patience is over.
    fn end_wait(&mut self) -> bool {
        let is_due = |&&(record, is_parked): &&(Record, bool)| {
            let latest = || self.waiting().filter(|own| own.key == record.key).last().unwrap();
            let has_waited = |record: Record| record.at + self.rules.patience <= self.now;
            has_waited(record) && (is_parked || self.rules.has_hold || latest() == record)
        };
        match self.held.iter().find(is_due) {
            Some(&(record, true)) => self.judge_parked(record),
            Some(&(record, false)) => self.lose_patience(record),
            None => return false,
        }
        true
    }

    /// Patience: the key goes alone if half of the sources are still below it, and else in order.
    fn lose_patience(&mut self, Record { source, key, at, .. }: Record) {
        let Rules { grace, patience, .. } = self.rules;
        let is_disowned = self.sources[source].latest() < Some(key);
        let since = at + if is_disowned { grace.min(patience / 2) } else { patience / 2 };
        let mut voters = BTreeSet::from_iter(
            (0..self.sources.len()).filter(|&n| self.sources[n].is_sending(since)),
        );
        let is_quiet = voters.is_empty();
        // One that has only just come to the key counts as below it, if any still is.
        let below = |time| voters.iter().filter(|&&n| self.sources[n].is_below(key, time)).count();
        let below = if below(self.now) > 0 { below(self.now - grace / 2) } else { 0 };
        voters.extend(self.waiting().filter(|own| own.key == key).map(|own| own.source));
        if self.stays_ahead(source, key) || 2 * below >= voters.len() || self.is_beyond_window(key)
        {
            // What other sources have only just sent keeps its place.
            let lately = self.now - grace / 2;
            let is_stray =
                |own: Record| own.key == key && (own.source == source || own.at <= lately);
            let strays = self.remove(|record, is_parked| !is_parked && is_stray(record));
            return self.release_strays(strays);
        }
        self.stop_awaiting(|source| !is_quiet && source.latest() < Some(key));
        let reached = self.awaited().filter(|(_, source)| source.latest() >= Some(key)).count();
        (self.run.overdue, self.run.is_floor_doubtful) =
            (Some(key), 2 * reached <= self.awaited().count());
    }

    /// Whether half of the sources have sent a key after this one's patience for it had run out.
    fn stays_ahead(&mut self, source: usize, key: i64) -> bool {
        let next = key + i64::from(self.rules.complete != Complete::OneSource);
        let Some((next, then)) = self.sources[source].overdue.replace((next, self.now)) else {
            return false;
        };
        let lags = |(_, own): &(usize, &Source)| own.is_sending(then) && own.latest() < Some(next);
        let voters = self.awaited().filter(|&(n, _)| n != source).count() + 1;
        self.sources.len() > 1 && next <= key && 2 * self.awaited().filter(lags).count() >= voters
    }

    /// Restart: all awaited sources are parked for the grace or for good, or half below a doubtful floor.
    fn restart_if_agreed(&mut self, now: u64) -> bool {
        let all = |test: &dyn Fn(&Source) -> bool| self.awaited().all(|(_, source)| test(source));
        let parked = self.awaited().filter(|(_, source)| source.parked_since().is_some()).count();
        let is_agreed = parked > 0
            && (all(&|own| own.parked_since().is_some_and(|at| at + self.rules.grace <= now))
                || all(&|own| own.fall().len() > own.in_order().len().max(1))
                || self.run.is_floor_doubtful && 2 * parked >= self.awaited().count());
        if is_agreed {
            self.restart();
        }
        is_agreed
    }

    /// Restart, if most are parked for the patience. Else it is a duplicate, late, or a stray.
    fn judge_parked(&mut self, record: Record) {
        let (own, Rules { grace, patience, .. }) = (&self.sources[record.source], self.rules);
        if own.reopens() && own.row[0].0.at <= record.at {
            return self.sources.iter_mut().for_each(Source::reopen);
        }
        // One that only lags is compared with all that were heard in the last second.
        let lags = own.fall().is_empty()
            && (own.latest().is_some() || own.is_known || own.parked_since() < self.run.went_on);
        let since =
            record.at.saturating_sub(grace.max(if lags { 1000 * MS - patience } else { 0 }));
        let heard = self.sources.iter().filter(|source| source.heard >= Some(since));
        let is_parked = |source: &&Source| source.parked_since().is_some();
        let others = self.awaited().filter(|(_, source)| !is_parked(source)).count();
        let went_on = self.run.went_on.unwrap_or(0);
        let trails = own.trails_by.is_some_and(|lag| record.at <= went_on + lag + grace);
        let is_copy = self.mere_copies().contains(&record);
        if 2 * heard.clone().filter(is_parked).count() > heard.count()
            && (!lags || self.sources.iter().filter(is_parked).count() >= others + trails as usize)
            && !is_copy
        {
            self.stop_awaiting(|source| source.heard < Some(record.at));
            return self.restart();
        }
        // The parts of a frame stay together.
        let (is_frame, copies) = (self.makes_frames() && !is_copy, self.mere_copies());
        let records = self.remove(|own, is_parked| {
            let is_of_frame = is_frame && (own.source, own.key) == (record.source, record.key);
            is_parked && (own == record || is_of_frame && !copies.contains(&own))
        });
        if is_copy {
            self.drop("duplicate");
        } else if self.sources[record.source].parked_since().is_some() {
            if went_on > record.at + patience / 2 {
                let all = self.sources.iter().flat_map(Source::in_order);
                let first = all.filter(|own| own.key == record.key).map(|own| own.at).min();
                self.sources[record.source].trails_by =
                    first.map(|at| record.at.saturating_sub(at));
            }
            self.sources[record.source].start_afresh();
            self.release_strays(records);
        } else {
            records.iter().for_each(|_| self.drop("late"));
        }
    }

    fn restart(&mut self) {
        while let Some(key) = self.waiting().map(|record| record.key).min() {
            if self.is_beyond_window(key) {
                let strays = self.remove(|record, is_parked| !is_parked && record.key == key);
                self.verdict.strays.extend(strays.iter().map(|record| record.serial));
            } else {
                self.release(key);
            }
        }
        self.sources.iter_mut().for_each(Source::reopen);
        let copies = self.mere_copies();
        self.remove(|own, _| copies.contains(&own)).iter().for_each(|_| self.drop("duplicate"));
        let has_fall = self.awaited().any(|(_, source)| !source.fall().is_empty());
        for source in &mut self.sources {
            source.overdue.take_if(|_| has_fall || !self.run.is_floor_doubtful);
            source.trails_by = None;
            source.start_run();
        }
        (self.run, self.copies) = Default::default();
        self.held.drain(..).rev().for_each(|(record, _)| self.inbox.push_front(record));
    }

    fn release(&mut self, key: i64) {
        let mut records = self.remove(|record, is_parked| !is_parked && record.key == key);
        for record in &records {
            if self.sources[record.source].standing == Standing::SendsStrays {
                self.sources[record.source].standing = Standing::Away;
            }
        }
        let (floor, is_sort) =
            (self.run.floor.replace(key), self.rules.complete == Complete::OneSource);
        let missing_before = floor.filter(|_| !is_sort).map_or(0, |floor| key - floor - 1) as u32;
        if missing_before > 0 {
            self.run.gap = key - i64::from(missing_before)..key;
        }
        let mut starts_run = floor.is_none() && !self.verdict.in_order.is_empty();
        // `sort` emits a key's records one by one, by source.
        records.sort_by_key(|record| record.source);
        for own in records.chunks(if is_sort { 1 } else { usize::MAX }) {
            let mut serials = Vec::from_iter(own.iter().map(|record| record.serial));
            serials.sort_unstable();
            let (at, starts_run) = (self.now, mem::take(&mut starts_run));
            self.verdict.in_order.push(Release { at, serials, starts_run, missing_before });
        }
    }

    fn release_strays(&mut self, records: Vec<Record>) {
        let heard = self.sources.iter().filter_map(|source| source.heard).max();
        self.strays_until = heard.unwrap() + self.rules.patience;
        let mut slots = BTreeSet::new();
        for record in records {
            self.sources[record.source].standing = Standing::SendsStrays;
            match slots.insert(record.slot) || !self.makes_frames() {
                true => self.verdict.strays.push(record.serial),
                false => self.drop("duplicate"),
            }
        }
    }

    fn drop(&mut self, reason: &str) {
        *self.verdict.dropped.entry(reason.into()).or_default() += 1;
    }

    fn remove(&mut self, mut test: impl FnMut(Record, bool) -> bool) -> Vec<Record> {
        self.held.extract_if(.., |own| test(own.0, own.1)).map(|(record, _)| record).collect()
    }

    fn stop_awaiting(&mut self, test: impl Fn(&Source) -> bool) {
        let awaited = self.sources.iter_mut().filter(|own| own.standing == Standing::Awaited);
        awaited.filter(|source| test(source)).for_each(|source| source.standing = Standing::Away);
    }

    /// Those that are of no run that their source has begun since.
    fn mere_copies(&self) -> Vec<Record> {
        let since = |own: &Record| self.sources[own.source].parked_since();
        self.copies.iter().copied().filter(|own| since(own).is_none_or(|at| at > own.at)).collect()
    }

    fn is_beyond_window(&self, key: i64) -> bool {
        self.rules.complete == Complete::Slots(1)
            && self.sources[0].latest().is_some_and(|latest| key > latest + WINDOW)
    }

    fn makes_frames(&self) -> bool {
        matches!(self.rules.complete, Complete::Slots(2..))
    }

    fn waiting(&self) -> impl Iterator<Item = Record> {
        self.held.iter().filter(|(_, is_parked)| !is_parked).map(|&(record, _)| record)
    }

    fn awaited(&self) -> impl Iterator<Item = (usize, &Source)> {
        self.sources.iter().enumerate().filter(|(_, source)| source.standing == Standing::Awaited)
    }
}
