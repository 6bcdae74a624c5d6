//! Random traffic, registrations and releases, against a plain model.

use std::mem;

use clop_abi::control::Filter;
use clop_abi::layout::{Ending, Geometry};
use clop_abi::reader::Next;
use clop_abi::ring::Reason;
use fastrand::Rng;
use nanet_engine::counters::{self, Counts};
use nanet_engine::rdma::Shortage;

use super::application::Application;
use crate::rig::{CHANNELS, ClopSpec, Rig};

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
        let spec = ClopSpec {
            geometry: Geometry {
                buffers: random.usize(1..5),
                size: random.choice([1, 100, 4096, 9000]).unwrap(),
                max_records: random.usize(1..9),
                align: random.choice([1, 1, 8, 256]).unwrap(),
            },
            timeout: random.choice([0, 250_000, 2_000_000, u64::MAX]).unwrap(),
            filter: Filter {
                channels: (0..CHANNELS).filter(|_| random.bool()).collect(),
                tap: random.u8(..4) == 0,
                raw: false,
                ..Filter::default()
            },
            details: self.present.len() % 2 == 1,
        };
        self.present.push(Application::register(&mut self.rig, spec));
    }

    fn deregister(&mut self, position: usize) {
        let mut application = self.present.remove(position);
        self.rig.engine.router.remove(self.now, application.id).unwrap();
        let unread: u64 = application.ready.iter().map(|(_, event)| u64::from(event.records)).sum();
        *application.outcomes.entry("delivered".into()).or_default() -= unread;
        counters::add(&mut application.outcomes, "unread", unread);
        let unclosed = mem::take(&mut application.filling).rows.len();
        counters::add(&mut application.outcomes, "abandoned", unclosed as u64);
        self.gone.push(application);
    }

    fn pass_time(&mut self) {
        let before = self.now;
        self.now += self.random.u64(..1_000_000);
        for application in &mut self.present {
            if let Some(deadline) = application.deadline().filter(|&deadline| deadline <= self.now)
            {
                let closed_at =
                    if self.shortage == Shortage::Wait { deadline.max(before) } else { self.now };
                application.time_out(closed_at, self.shortage);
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
                self.present.iter_mut().filter(|a| a.spec.filter.channels.contains(&channel))
            {
                if application.spec.filter.tap || !mem::replace(&mut is_taken, true) {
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
        let counted = || self.present.iter().chain(&self.gone).filter(|a| !a.spec.filter.tap);
        let total = |name: &str| {
            counted().filter_map(|application| application.outcomes.get(name)).sum::<u64>()
        };
        let records = self.rig.ledger().records;
        assert_eq!((records.emitted, records.delivered), (self.sent, total("delivered")));
        assert_eq!(records.pending, counted().map(|a| a.filling.rows.len() as u64).sum::<u64>());
        for (reason, &count) in &records.dropped {
            assert_eq!(
                count,
                if reason == "unmatched" { self.unmatched } else { total(reason) },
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
                application.reader.peek() == Next::Ended(Ending::Complete),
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
#[allow(clippy::disallowed_macros)] // It prints the seed, which a failed test shows.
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
    let reasons = ["abandoned", "no_buffer", "too_large", "unmatched", "unread"];
    assert_eq!(simulate(Shortage::Drop), reasons);
}

#[test]
fn a_replay_gives_the_same_buffers_however_slowly_they_are_released() {
    assert_eq!(simulate(Shortage::Wait), ["abandoned", "too_large", "unmatched", "unread"]);
}
