//! The channel whose host keeps changing, and the one whose interface is deleted.

use std::thread;
use std::time::{Duration, Instant};

use clop::Error;
use nanet_engine::counters::State;

use super::figures::{ANSWERS, DELETIONS, HOST_FAULTS};
use super::setup::{Role, Setup};
use crate::harness::TIMEOUT;
use crate::network::{Answers, LinkChange, Stream, await_path};

pub const LINK_CHANGES: [LinkChange; 6] = [
    LinkChange::CardDown,
    LinkChange::Mtu(9000),
    LinkChange::DetectorDown,
    LinkChange::MoreQueues,
    LinkChange::Mtu(1280),
    LinkChange::Rename,
];

fn verify(setup: &Setup, stream: &mut Stream, size: usize) {
    setup.figures.verified(stream.verify(size), size);
}

pub struct BadHost<'a> {
    setup: &'a Setup,
    pub stream: Stream,
    answers: Answers,
    /// Sends what may be lost: during an outage, and until the card has caught up with a change.
    unverified: Answers,
}

impl<'a> BadHost<'a> {
    const ROLE: Role = Role::BadHost;

    pub fn open(setup: &'a Setup) -> Self {
        let [answers, unverified] = [Self::ROLE; 2].map(|role| setup.answers(role));
        Self { setup, stream: setup.stream(Self::ROLE), answers, unverified }
    }

    pub fn round(&mut self, round: usize) {
        let (setup, change) = (self.setup, LINK_CHANGES[round % LINK_CHANGES.len()]);
        let bench = setup.bench(Self::ROLE);
        let outages = setup.channel(Self::ROLE).outages;
        change.apply(bench);
        match change {
            LinkChange::CardDown | LinkChange::DetectorDown => {
                self.unverified.send_unverified(100, 1000);
                self.await_state(State::Down);
                self.unverified.flush();
            }
            LinkChange::Mtu(mtu) => {
                verify(setup, &mut self.stream, mtu as usize - 28);
                self.unverified.probe(mtu as usize - 28);
            }
            LinkChange::MoreQueues => {
                self.await_state(State::Degraded);
                await_path(bench);
                verify(setup, &mut self.stream, 1000);
            }
            LinkChange::Rename => {
                setup.await_channel(Self::ROLE, "was down", |own| own.outages > outages)
            }
        }
        change.undo(bench);
        self.await_state(State::Up);
        verify(setup, &mut self.stream, 1000);
        self.unverified.probe(1000);
        setup.figures.add(ANSWERS, self.answers.verify(1000));
        setup.figures.add(HOST_FAULTS, 1);
    }

    fn await_state(&self, state: State) {
        self.setup.await_channel(Self::ROLE, &format!("is {state}"), |own| own.state == state);
    }
}

pub struct Deleted<'a> {
    setup: &'a Setup,
    pub stream: Stream,
    answers: Answers,
}

impl<'a> Deleted<'a> {
    pub fn open(setup: &'a Setup) -> Self {
        Self { setup, stream: setup.stream(Role::Deleted), answers: setup.answers(Role::Deleted) }
    }

    /// Carries traffic until `end`, and then deletes the interface. The application must get all
    /// that had arrived, and then `LinkFailed`.
    pub fn delete_at(&mut self, end: Instant) {
        let Self { setup, stream, answers } = self;
        answers.probe(1000);
        while Instant::now() < end {
            verify(setup, stream, 1000);
            thread::sleep(Duration::from_millis(10));
        }
        stream.send(100, 1000);
        answers.send_unverified(100, 1000);
        let bench = setup.bench(Role::Deleted);
        bench.near(&format!("ip link delete {}", bench.wire.card.interface));
        stream.collect();
        setup.figures.verified(100, 1000);
        let outcome = stream.ring.wait_for(TIMEOUT);
        assert!(matches!(outcome, Err(Error::LinkFailed(_))), "{outcome:?}");
        answers.flush();
        setup.figures.add(DELETIONS, 1);
    }
}
