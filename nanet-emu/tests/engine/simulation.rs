//! Random traffic, registrations and releases, against a plain model.

use std::collections::VecDeque;
use std::mem;

use clop_abi::control::Filter;
use clop_abi::layout::{Ending, Geometry};
use clop_abi::reader::{Held, Next, Reader};
use clop_abi::ring::{Event, Reason};
use fastrand::Rng;
use nanet_emu::engine::Shortage;
use nanet_emu::ledger::{self, Counts};

use crate::rig::{CHANNELS, Rig, Wish};

/// A buffer as the model expects it. A row is offset, length, channel and arrival.
#[derive(Clone, Debug, Default, PartialEq)]
struct Content {
    data: Vec<u8>,
    rows: Vec<(usize, usize, u16, u64)>,
}

impl Content {
    fn of(buffer: &Held) -> Self {
        let rows = buffer.rows().iter();
        let rows =
            rows.map(|row| (row.offset as usize, row.length as usize, row.channel, row.arrival));
        Self { data: buffer.data().into(), rows: rows.collect() }
    }
}

/// One application, and what the design says of its CLOP.
struct Application {
    id: u32,
    wish: Wish,
    reader: Reader,
    held: Vec<(Held, Content)>,
    filling: Content,
    ready: VecDeque<(Content, Event)>,
    /// The sequence numbers of the buffers that are ready or held.
    busy: Vec<u64>,
    closed: u64,
    lost: u64,
    /// What became of its records, by the ledger's names.
    fates: Counts,
}

impl Application {
    fn deadline(&self) -> Option<u64> {
        self.filling.rows.first().map(|first| first.3.saturating_add(self.wish.timeout))
    }

    fn close(&mut self, now: u64, reason: Reason) {
        let content = mem::take(&mut self.filling);
        let (Some(first), Some(last)) = (content.rows.first(), content.rows.last()) else { return };
        let event = Event {
            bytes: content.data.len() as u32,
            records: content.rows.len() as u32,
            reason,
            first_arrival: first.3,
            last_arrival: last.3,
            closed_at: now,
            lost: mem::take(&mut self.lost),
        };
        ledger::add(&mut self.fates, "delivered", event.records.into());
        self.ready.push_back((content, event));
        self.busy.push(self.closed);
        self.closed += 1;
    }

    fn offer(&mut self, now: u64, channel: u16, record: &[u8], shortage: Shortage) {
        let Geometry { buffers, size, max_records, align } = self.wish.geometry;
        if record.len() > size {
            return self.lose("too_large");
        }
        if self.filling.data.len().next_multiple_of(align) + record.len() > size {
            self.close(now, Reason::Full);
        }
        // A replay behaves as if every buffer were released in time.
        let index = |sequence: u64| sequence % buffers as u64;
        if shortage == Shortage::Drop
            && self.busy.iter().any(|&busy| index(busy) == index(self.closed))
        {
            return self.lose("no_buffer");
        }
        let offset = self.filling.data.len().next_multiple_of(align);
        self.filling.data.resize(offset, 0);
        self.filling.data.extend(record);
        self.filling.rows.push((offset, record.len(), channel, now));
        if self.filling.data.len().next_multiple_of(align) >= size
            || self.filling.rows.len() == max_records
        {
            self.close(now, Reason::Full);
        }
    }

    fn lose(&mut self, reason: &str) {
        self.lost += 1;
        ledger::add(&mut self.fates, reason, 1);
    }

    fn take(&mut self) -> bool {
        let Some(buffer) = self.reader.take() else { return false };
        let (content, event) = self.ready.pop_front().expect("a buffer that the model has not");
        assert_eq!((&Content::of(&buffer), buffer.event()), (&content, &event));
        self.held.push((buffer, content));
        true
    }

    fn release(&mut self, random: &mut Rng) {
        if !self.held.is_empty() {
            let (buffer, content) = self.held.swap_remove(random.usize(..self.held.len()));
            assert_eq!(Content::of(&buffer), content, "a held buffer changed");
            self.busy.retain(|&sequence| sequence != buffer.cursor().sequence());
        }
    }
}

struct World {
    random: Rng,
    shortage: Shortage,
    rig: Rig,
    now: u64,
    present: Vec<Application>,
    gone: Vec<Application>,
    sent: u64,
    unmatched: u64,
}

impl World {
    fn step(&mut self) {
        let someone = self.random.usize(..self.present.len().max(1));
        match (self.random.u8(..100), self.present.get_mut(someone)) {
            (0..2, _) => self.register(),
            (2, Some(_)) => self.deregister(someone),
            (3..25, Some(application)) => drop(application.take()),
            (25..47, Some(application)) => application.release(&mut self.random),
            (47..60, _) => self.pass_time(),
            _ => self.send(),
        }
        self.settle();
        self.check_ledger();
    }

    fn register(&mut self) {
        let random = &mut self.random;
        let wish = Wish {
            geometry: Geometry {
                buffers: random.usize(1..5),
                size: random.choice([1, 100, 4096, 9000]).unwrap(),
                max_records: random.usize(1..9),
                align: random.choice([1, 1, 8, 256]).unwrap(),
            },
            timeout: random.choice([0, 50, 400, u64::MAX]).unwrap(),
            filter: Filter {
                channels: (0..CHANNELS).filter(|_| random.bool()).collect(),
                tap: random.u8(..4) == 0,
                ..Filter::default()
            },
        };
        let (id, reader) = self.rig.register(&wish);
        let (held, filling, ready, busy, closed, lost, fates) = Default::default();
        self.present.push(Application {
            id,
            wish,
            reader,
            held,
            filling,
            ready,
            busy,
            closed,
            lost,
            fates,
        });
    }

    fn deregister(&mut self, position: usize) {
        let mut application = self.present.remove(position);
        self.rig.engine.router.remove(application.id).unwrap();
        let unclosed = mem::take(&mut application.filling).rows.len();
        ledger::add(&mut application.fates, "abandoned", unclosed as u64);
        self.gone.push(application);
    }

    fn pass_time(&mut self) {
        let before = self.now;
        self.now += self.random.u64(..200);
        for application in &mut self.present {
            if let Some(deadline) = application.deadline().filter(|&deadline| deadline <= self.now)
            {
                let closed_at =
                    if self.shortage == Shortage::Wait { deadline.max(before) } else { self.now };
                application.close(closed_at, Reason::Timeout);
            }
        }
        match self.shortage {
            Shortage::Drop => self.rig.engine.advance(self.now),
            Shortage::Wait => assert!(self.rig.engine.replay_to(self.now)),
        }
    }

    fn send(&mut self) {
        // Mostly one channel, so that a CLOP gets runs of records.
        let (usual, count) =
            (self.random.u16(..CHANNELS), self.random.choice([1, 2, 5, 12]).unwrap());
        let datagram = |_| {
            let channel =
                if self.random.u8(..4) == 0 { self.random.u16(..CHANNELS) } else { usual };
            let longest = self.random.choice([2, 120, 5000]).unwrap();
            let mut record = vec![0; self.random.usize(..longest)];
            self.random.fill(&mut record);
            (channel, record)
        };
        let batch: Vec<_> = (0..count).map(datagram).collect();
        self.rig.send_batch(batch.iter().map(|(channel, record)| (*channel, &record[..])));

        for (channel, record) in batch {
            self.sent += 1;

            let mut is_taken = false;
            for application in
                self.present.iter_mut().filter(|a| a.wish.filter.channels.contains(&channel))
            {
                if application.wish.filter.tap || !mem::replace(&mut is_taken, true) {
                    application.offer(self.now, channel, &record, self.shortage);
                }
            }
            self.unmatched += u64::from(!is_taken);
        }
    }

    /// Has the applications work, at their own pace, until a waiting replay can go on.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            if self.rig.engine.resume() {
                return;
            }
            let someone = self.random.usize(..self.present.len());
            self.present[someone].take();
            self.present[someone].release(&mut self.random);
        }
        panic!("the replay never went on");
    }

    fn check_ledger(&self) {
        let counted = || self.present.iter().chain(&self.gone).filter(|a| !a.wish.filter.tap);
        let fate = |name: &str| {
            counted().filter_map(|application| application.fates.get(name)).sum::<u64>()
        };
        let records = self.rig.ledger().records;
        assert_eq!((records.emitted, records.delivered), (self.sent, fate("delivered")));
        assert_eq!(records.pending, counted().map(|a| a.filling.rows.len() as u64).sum::<u64>());
        for (reason, &count) in &records.dropped {
            assert_eq!(
                count,
                if reason == "unmatched" { self.unmatched } else { fate(reason) },
                "{reason}"
            );
        }
        assert_eq!(
            self.sent,
            records.delivered + records.pending + records.dropped.values().sum::<u64>()
        );
    }

    fn finish(mut self) -> Counts {
        self.rig.engine.end(Ending::Complete);
        self.present.iter_mut().for_each(|application| application.close(self.now, Reason::Flush));
        self.check_ledger();
        let present = self.present.len();
        for (position, application) in self.present.iter_mut().chain(&mut self.gone).enumerate() {
            while application.take() {}
            assert!(application.ready.is_empty(), "a buffer never came");
            assert_eq!(
                application.reader.look() == Next::Ended(Ending::Complete),
                position < present
            );
            while !application.held.is_empty() {
                application.release(&mut self.random);
            }
        }
        self.rig.ledger().records.dropped
    }
}

/// Runs many worlds, and returns the reasons for loss that occurred.
fn simulate(shortage: Shortage) -> Vec<String> {
    let mut reasons = Vec::new();
    for seed in 0..60 {
        println!("seed {seed}");
        let (random, rig) = (Rng::with_seed(seed), Rig::new(shortage));
        let mut world = World {
            random,
            shortage,
            rig,
            now: 0,
            present: vec![],
            gone: vec![],
            sent: 0,
            unmatched: 0,
        };
        (0..800).for_each(|_| world.step());
        reasons.extend(
            world.finish().into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name),
        );
    }
    reasons.sort();
    reasons.dedup();
    reasons
}

#[test]
fn live_each_record_is_delivered_once_or_counted_once() {
    assert_eq!(simulate(Shortage::Drop), ["abandoned", "no_buffer", "too_large", "unmatched"]);
}

#[test]
fn a_replay_gives_the_same_buffers_however_slowly_they_are_released() {
    assert_eq!(simulate(Shortage::Wait), ["abandoned", "too_large", "unmatched"]);
}
