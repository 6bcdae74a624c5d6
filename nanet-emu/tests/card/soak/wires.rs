//! The undisturbed channel, and the one with a bad wire.

use fastrand::Rng;

use super::figures::{ANSWERS, BROKEN, MALFORMED, MUTANTS, PASSED_ON};
use super::setup::{Role, Setup};
use crate::network::{Answers, BadWire, Stream};

/// A payload size from the smallest that can be verified to a jumbo frame, weighted to small ones.
fn any_size(random: &mut Rng) -> usize {
    let most = random.choice([200, 1472, 8972]).unwrap();
    random.usize(16..=most)
}

pub struct Good<'a> {
    setup: &'a Setup,
    pub stream: Stream,
}

impl<'a> Good<'a> {
    pub fn open(setup: &'a Setup) -> (Self, Answers) {
        let mut answers = setup.answers(Role::Good);
        // Until the card knows its next hop, it may drop an answer as `unresolved`.
        setup.answers(Role::Good).probe(100);
        answer(setup, &mut answers, &mut Rng::with_seed(0));
        (Self { setup, stream: setup.stream(Role::Good) }, answers)
    }

    pub fn receive(&mut self, random: &mut Rng) {
        let (count, size) = (random.usize(1..=200), any_size(random));
        self.stream.send(count, size);
        self.stream.collect();
        self.setup.figures.verified(count as u64, size);
    }
}

pub fn answer(setup: &Setup, answers: &mut Answers, random: &mut Rng) {
    setup.figures.add(ANSWERS, answers.verify(any_size(random)));
}

/// A round of bad frames, with a broken and a good datagram after every few.
pub fn disturb(setup: &Setup, wire: &mut BadWire, random: &mut Rng) {
    let (figures, size) = (&setup.figures, any_size(random));
    wire.round(|wire| {
        wire.raw.send_all(&wire.bad.broken_datagram());
        wire.good.send(1, size);
    });
    figures.verified(12, size);
    figures.add(BROKEN, 12);
    for (figure, all) in
        [(MUTANTS, wire.accepted), (MALFORMED, wire.malformed), (PASSED_ON, wire.passed_on)]
    {
        figures.add(figure, all - figures.get(figure));
    }
}
