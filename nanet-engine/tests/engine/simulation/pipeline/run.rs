//! One run of fixed traffic through faults and stages, to three applications, at a chosen pace.

use std::collections::VecDeque;

use clop_abi::control::Filter;
use clop_abi::layout::{Ending, Row};
use clop_abi::reader::{Held, Next, Reader};
use clop_abi::ring::Event;
use fastrand::Rng;
use nanet_engine::counters::Ledger;
use nanet_engine::impair::{Impairments, Injector};
use nanet_engine::rdma::Shortage;
use nanet_engine::record::Pieces;
use nanet_engine::units::NEVER;

use super::message::Message;
use crate::rig::{ClopSpec, Rig, records};

/// Registered in this order: one that wants a single sender, one that takes the rest, and a tap.
pub const APPLICATIONS: usize = 3;
pub const TAP: usize = 2;
pub const PICKED_PORT: u16 = 101;

pub struct Datagram {
    pub at: u64,
    pub message: Message,
    pub data: Vec<u8>,
}

/// What decides the output.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub sent: &'a [Datagram],
    /// Channels and their faults.
    pub faults: &'a [(u16, String)],
    pub stages: &'a [String],
}

/// What must not change the output.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub shortage: Shortage,
    /// Datagrams of one instant come in batches of up to this many.
    pub batch: usize,
    /// Each application's ring, and its chance in 256 of a piece of work after a batch.
    pub applications: [(usize, u8); APPLICATIONS],
}

#[derive(Debug, PartialEq)]
pub struct Buffer {
    pub event: Event,
    pub records: Vec<(Row, Vec<u8>)>,
}

impl Buffer {
    fn of(held: &Held) -> Self {
        let records = held.rows().iter().copied().zip(records(held)).collect();
        Self { event: *held.event(), records }
    }
}

pub struct Outcome {
    pub buffers: [Vec<Buffer>; APPLICATIONS],
    pub ledger: Ledger,
    /// How often a replay had to wait for a buffer.
    pub stalls: u64,
}

impl Outcome {
    pub fn records(&self, application: usize) -> impl Iterator<Item = &(Row, Vec<u8>)> {
        self.buffers[application].iter().flat_map(|buffer| &buffer.records)
    }
}

struct Application {
    reader: Reader,
    work_chance: u8,
    held: VecDeque<Held>,
    done: Vec<Buffer>,
}

impl Application {
    /// Takes a buffer, or else gives one back. It is read on release, to check that it stayed intact.
    fn work(&mut self) -> bool {
        if let Some(buffer) = self.reader.take() {
            self.held.push_back(buffer);
        } else if let Some(buffer) = self.held.pop_front() {
            self.done.push(Buffer::of(&buffer));
        } else {
            return false;
        }
        true
    }
}

struct Run {
    rig: Rig,
    random: Rng,
    applications: [Application; APPLICATIONS],
    received: u64,
    stalls: u64,
}

pub fn run(setup: Setup<'_>, pace: Pace, seed: u64) -> Outcome {
    let mut run = Run::new(setup, pace, seed);
    for mut instant in setup.sent.chunk_by(|a, b| a.at == b.at) {
        while let [Datagram { at, .. }, ..] = instant {
            run.go_to(*at, pace.shortage);
            let count = run.random.usize(1..=pace.batch).min(instant.len());
            run.receive(instant.split_off(..count).unwrap());
            for application in &mut run.applications {
                while run.random.u8(..) < application.work_chance && application.work() {}
            }
        }
    }
    while run.rig.engine.held_until() != NEVER {
        run.go_to(run.rig.engine.held_until(), pace.shortage);
    }
    run.finish()
}

impl Run {
    fn new(Setup { faults, stages, .. }: Setup<'_>, pace: Pace, seed: u64) -> Self {
        let stages: Vec<_> = stages.iter().map(String::as_str).collect();
        let mut rig = Rig::with_stages(pace.shortage, &stages);
        // A live stage that waits for a slow ring sees another stream. `absence.rs` tests that.
        rig.engine.router.set_patient(pace.shortage == Shortage::Wait);
        let injector =
            |(channel, text): &(u16, String)| Injector::new(*channel, text.parse().unwrap());
        rig.engine.impair(Impairments::new(None, faults.iter().map(injector).collect()));
        let applications = std::array::from_fn(|index| {
            let (buffers, work_chance) = pace.applications[index];
            let mut spec =
                ClopSpec { timeout: 7_000_000, ..ClopSpec::new(buffers, 2048 << (index % 2)) };
            let port = (index == 0).then_some(PICKED_PORT);
            spec.filter = Filter { port, tap: index == TAP, ..spec.filter };
            (spec.geometry.max_records, spec.geometry.align) = (40, 1 << (2 * index));
            let (_, reader) = rig.register(&spec);
            Application { reader, work_chance, held: VecDeque::new(), done: Vec::new() }
        });
        Self { rig, random: Rng::with_seed(seed), applications, received: 0, stalls: 0 }
    }

    fn go_to(&mut self, time: u64, shortage: Shortage) {
        match shortage {
            Shortage::Drop => self.rig.engine.advance(time),
            Shortage::Wait => self.wait_until(|rig| rig.engine.replay_to(time)),
        }
    }

    fn wait_until(&mut self, mut goes_on: impl FnMut(&mut Rig) -> bool) {
        while !goes_on(&mut self.rig) {
            self.stalls += 1;
            if self.stalls.is_multiple_of(16) {
                self.ledger();
            }
            let first = self.random.usize(..APPLICATIONS);
            let mut in_turn = (first..first + APPLICATIONS).map(|index| index % APPLICATIONS);
            assert!(in_turn.any(|index| self.applications[index].work()), "waiting for nothing");
        }
    }

    /// Some come in two pieces, as jumbo frames do.
    fn receive(&mut self, batch: &[Datagram]) {
        let divide = |Datagram { data, .. }: &Datagram| match self.random.u8(..8) {
            0 => self.random.usize(..=data.len()),
            _ => data.len(),
        };
        let cuts: Vec<_> = batch.iter().map(divide).collect();
        let tails: Vec<_> = batch.iter().zip(&cuts).map(|(own, &cut)| [&own.data[cut..]]).collect();
        self.rig.engine.receive(|intake| {
            for ((Datagram { message, data, .. }, &cut), tail) in
                batch.iter().zip(&cuts).zip(&tails)
            {
                let pieces = Pieces::new(&data[..cut], tail, data.len()).unwrap();
                intake.payload(message.source, message.sender().into(), pieces);
            }
        });
        self.received += batch.len() as u64;
        if self.random.usize(..64) < batch.len() {
            self.ledger();
        }
    }

    /// Checks both sums, and that nothing slips between one part of the engine and the next.
    fn ledger(&self) -> Ledger {
        let ledger = self.rig.balanced_ledger(self.received);
        let held: u64 = ledger.faults.iter().map(|faults| faults.held).sum();
        let mut flowing = ledger.datagrams.accepted - held;
        for stage in &ledger.stages {
            assert_eq!(stage.received, flowing, "{ledger}");
            flowing = stage.emitted;
        }
        assert_eq!([ledger.records.emitted, ledger.clops[TAP].matched], [flowing; 2], "{ledger}");
        ledger
    }

    fn finish(mut self) -> Outcome {
        self.wait_until(|rig| rig.engine.flush_stages());
        self.rig.engine.end(Ending::Complete);
        let ledger = self.ledger();
        assert!(ledger.records.pending == 0 && ledger.stages.iter().all(|stage| stage.held == 0));
        let buffers = self.applications.map(|mut application| {
            while application.work() {}
            assert!(application.reader.peek() == Next::Ended(Ending::Complete));
            application.done
        });
        Outcome { buffers, ledger, stalls: self.stalls }
    }
}
