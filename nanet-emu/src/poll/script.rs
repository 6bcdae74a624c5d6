//! Runs a test's steps on a poll thread. The clock moves only as they say.

use std::collections::VecDeque;
use std::iter;
use std::time::Duration;

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{Ledger, State};
use nanet_engine::engine::Engine;

use super::replay::await_release;
use super::sleeper::Sleeper;
use super::transmit::Transmit;
use crate::error::{Error, Result};
use crate::link::memory::Datagram;
use crate::link::pcap::ReadAhead;

/// The clock stops here, after 146 years, so that a stage can still add its hold to it.
const END_OF_TIME: u64 = 1 << 62;

pub enum Step {
    /// The times of the steps that follow count from here.
    Begin,
    /// Runs the clock up to this time.
    Advance(u64),
    Datagram(Box<Datagram>),
    /// A capture, with the times of its first datagram and of the one that it has found.
    Capture {
        datagrams: Box<ReadAhead>,
        first: u64,
        next: u64,
    },
    /// These channels, all that have failed, end the streams that read them.
    Fail(ChannelSet),
    End,
}

#[derive(Default)]
pub struct Script {
    /// What is still to do. Steps wait here only while a replay waits for its application.
    steps: VecDeque<Step>,
    /// The clock at the latest [`Step::Begin`].
    origin: u64,
    /// How many datagrams the test has sent, on each channel that has had any.
    received: Vec<u64>,
    /// The captures that have been played, for their counts.
    played: Vec<ReadAhead>,
    failed: ChannelSet,
    /// The damage in a capture, which ends the stream.
    damage: Option<Error>,
}

impl Script {
    pub(super) fn extend(&mut self, steps: Vec<Step>) {
        self.steps.extend(steps);
    }

    /// Does steps until none is left, or one needs a free buffer. Returns the stream's outcome if
    /// that has ended.
    pub(super) fn run(&mut self, engine: &mut Engine) -> Option<Result<()>> {
        while let Some(mut step) = self.steps.pop_front() {
            if !self.attempt(&mut step, engine) {
                self.steps.push_front(step);
                break;
            }
            match step {
                Step::Capture { datagrams, .. } => self.played.push(*datagrams),
                Step::End => return Some(self.damage.take().map_or(Ok(()), Err)),
                _ => {}
            }
        }
        None
    }

    /// [`Self::run`], and then a sleep until there is more to do.
    pub(super) fn poll_once(
        &mut self,
        engine: &mut Engine,
        transmit: &mut Transmit,
        sleeper: &mut Sleeper,
    ) -> Option<Result<()>> {
        let outcome = self.run(engine);
        if outcome.is_none() && self.steps.is_empty() {
            sleeper.sleep(transmit, engine.now(), iter::empty(), Duration::MAX);
        } else if outcome.is_none() {
            await_release(engine, transmit, sleeper);
        }
        outcome
    }

    /// False if the step must be tried again, after a buffer has been released.
    fn attempt(&mut self, step: &mut Step, engine: &mut Engine) -> bool {
        let origin = self.origin;
        let run_to = |engine: &mut Engine, time| {
            engine.replay_to(origin.saturating_add(time).min(END_OF_TIME))
        };
        match step {
            Step::Begin => self.origin = engine.now(),
            Step::Advance(time) => return run_to(engine, *time),
            Step::Datagram(datagram) if run_to(engine, datagram.at) => {
                self.receive(datagram, engine)
            }
            Step::Datagram(_) => return false,
            Step::Capture { datagrams, first, next } => loop {
                if !run_to(engine, next.saturating_sub(*first)) {
                    return false;
                }
                datagrams.deliver(engine);
                match datagrams.find_time() {
                    Ok(Some(time)) => *next = time,
                    Ok(None) => break,
                    Err(damage) => {
                        (self.damage, self.steps) = (Some(damage), [Step::End].into());
                        break;
                    }
                }
            },
            Step::Fail(channels) => {
                self.failed = *channels;
                engine.fail(*channels);
            }
            Step::End => return engine.flush_stages(),
        }
        true
    }

    fn receive(&mut self, datagram: &Datagram, engine: &mut Engine) {
        let &Datagram { ref payload, channel, sender, destination, nic_time, .. } = datagram;
        let index = usize::from(channel);
        self.received.resize(self.received.len().max(index + 1), 0);
        self.received[index] += 1;
        engine.receive(|intake| {
            intake.set_nic_time(nic_time);
            intake.payload_to(channel, sender.into(), destination.into(), payload[..].into());
        });
    }

    pub(super) fn report(&self, ledger: &mut Ledger) {
        (0..).zip(&self.received).for_each(|(channel, &count)| ledger.add_received(channel, count));
        self.played.iter().for_each(|capture| capture.report(ledger));
        for step in &self.steps {
            if let Step::Capture { datagrams, .. } = step {
                datagrams.report(ledger);
            }
        }
        self.failed.iter().for_each(|own| ledger.channels[usize::from(own)].state = State::Failed);
    }
}
