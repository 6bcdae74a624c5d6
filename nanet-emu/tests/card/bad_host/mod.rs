//! Links that go down, change and vanish under a running card.
//! `docs/reference/failures.md` has the rules.

mod descriptors;
mod udp;
mod xdp_changes;
mod xdp_failure;

use nanet_engine::counters::{Ledger, State};

use crate::harness::{Bench, Card, PORT, ProcessExt};
use crate::network::{Answers, Stream};

/// Checked traffic both ways on one channel.
struct Traffic {
    stream: Stream,
    answers: Answers,
}

impl Traffic {
    fn open(card: &Card, channel: u16, bench: &Bench) -> Self {
        let stream = Stream::open(card, channel, bench, PORT);
        let mut traffic = Self { stream, answers: Answers::open(card, channel, bench) };
        traffic.verify(1000);
        traffic
    }

    fn verify(&mut self, size: usize) {
        self.stream.verify(size);
        self.answers.verify(size);
    }
}

/// Waits until channel 0 is in `state`, and both the ledger and the log contain `words`.
fn await_problem(card: &Card, state: State, words: &str) -> Ledger {
    let ledger = card.until(&format!("channel 0 is {state}: {words}"), |ledger| {
        let problem = ledger.channels[0].problem.as_deref().unwrap_or_default();
        ledger.channels[0].state == state && problem.contains(words) && problem.contains("\nhelp: ")
    });
    card.process.await_log(words);
    ledger
}

fn await_up(card: &Card) -> Ledger {
    card.until("channel 0 is up, with nothing left to send", |ledger| {
        let channel = &ledger.channels[0];
        (channel.state, &channel.problem, ledger.transmit.pending) == (State::Up, &None, 0)
    })
}

/// Only `spin` may use the CPU with nothing to do.
fn await_idle(card: &Card) {
    if card.ledger().threads[0].poll != "spin" {
        card.process.await_idle();
    }
}
