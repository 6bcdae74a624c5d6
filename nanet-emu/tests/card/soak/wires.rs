//! The undisturbed channel, and the one with a bad wire.

use clop::Ring;
use fastrand::Rng;

use super::figures::{ANSWERS, BROKEN, MALFORMED, MUTANTS, PASSED_ON};
use super::site::{PORT, Role, Site};
use crate::harness::take;
use crate::mischief::{Answers, BadFrames, Fate, RawWire, Stream};

/// Any that can be verified and fits a jumbo frame, and as often a small one.
fn any_size(random: &mut Rng) -> usize {
    let most = random.choice([200, 1472, 8972]).unwrap();
    random.usize(16..=most)
}

pub struct Good<'a> {
    site: &'a Site,
    pub stream: Stream,
}

impl<'a> Good<'a> {
    pub fn open(site: &'a Site) -> (Self, Answers) {
        let mut answers = site.answers(Role::Good);
        // Until the card knows its next hop, it may drop an answer as `unresolved`.
        site.answers(Role::Good).probe(100);
        answer(site, &mut answers, &mut Rng::with_seed(0));
        (Self { site, stream: site.stream(Role::Good) }, answers)
    }

    pub fn receive(&mut self, random: &mut Rng) {
        let (count, size) = (random.usize(1..=200), any_size(random));
        self.stream.send(count, size);
        self.stream.collect();
        self.site.figures.verified(count as u64, size);
    }
}

pub fn answer(site: &Site, answers: &mut Answers, random: &mut Rng) {
    let before = answers.sent();
    answers.prove(any_size(random));
    site.figures.add(ANSWERS, answers.sent() - before);
}

pub struct BadWire<'a> {
    site: &'a Site,
    good: Stream,
    /// Gets whatever else is accepted.
    rest: Ring,
    raw: RawWire,
    bad: BadFrames,
}

impl<'a> BadWire<'a> {
    pub fn open(site: &'a Site, seed: u64) -> Self {
        let role = Role::BadWire;
        let (good, rest) = (site.stream(role), site.ring(role, false));
        let bad = BadFrames::new(&site.bench.lab, site.wire(role), PORT, seed);
        Self { site, good, rest, raw: site.raw_wire(role), bad }
    }

    /// Few enough frames to find room whenever the card gets to run.
    pub fn round(&mut self, random: &mut Rng) {
        let (figures, size, mut expected) = (&self.site.figures, any_size(random), Vec::new());
        for _ in 0..12 {
            for _ in 0..5 {
                let frame = self.bad.any();
                self.raw.send(&frame);
                match Fate::of(&frame, PORT) {
                    Fate::Accepted(payload) => expected.push(payload),
                    Fate::Malformed => figures.add(MALFORMED, 1),
                    Fate::PassedOn => figures.add(PASSED_ON, 1),
                }
            }
            self.bad.broken_datagram().iter().for_each(|frame| self.raw.send(frame));
            figures.add(BROKEN, 1);
            self.good.send(1, size);
        }
        self.good.collect();
        figures.verified(12, size);
        assert!(take(&mut self.rest, expected.len()) == expected, "a mutant came out changed");
        figures.add(MUTANTS, expected.len() as u64);
    }

    pub fn accepted(&self) -> u64 {
        self.good.sent() + self.site.figures.get(MUTANTS)
    }
}
