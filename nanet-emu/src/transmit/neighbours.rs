//! A poll thread's cache of next hops. It asks a [`Resolver`], and never waits for the answer.

use std::net::IpAddr;

use crossbeam_channel::{Receiver, Sender};
use rustc_hash::FxHashMap;

use super::Unsent;
use super::resolver::{Answer, Hop, Question, Resolver};
use crate::host::netlink::Interface;
use crate::ledger::SendLoss;

const CAPACITY: usize = 1024;
/// How long the first datagram for an address waits for ARP or NDP. All times are nanoseconds.
const PATIENCE: u64 = 200_000_000;
/// How often the kernel is asked meanwhile.
const RETRY: u64 = 200_000;
/// How long an answer is used before it is checked, in the background.
const LIFETIME: u64 = 1_000_000_000;

struct Entry {
    answer: Option<Result<Hop, SendLoss>>,
    /// When the neighbour was last sought on the wire.
    probed_at: u64,
    /// Never renewed, or a dead host would hold up its queue again and again.
    patient_until: u64,
    /// When the kernel was last asked, unless that is yet to be answered.
    answered_at: Option<u64>,
}

pub struct Neighbours {
    entries: FxHashMap<IpAddr, Entry>,
    questions: Sender<Question>,
    answers: Receiver<Answer>,
}

impl Neighbours {
    pub fn new(interface: &Interface) -> (Self, Resolver) {
        // An entry has at most one question out, so neither channel can fill.
        let (questions, asked) = crossbeam_channel::bounded(CAPACITY);
        let (answered, answers) = crossbeam_channel::bounded(CAPACITY);
        let entries = FxHashMap::with_capacity_and_hasher(CAPACITY, Default::default());
        (Self { entries, questions, answers }, Resolver::new(interface, asked, answered))
    }

    pub fn find(&mut self, now: u64, address: IpAddr) -> Result<Hop, Unsent> {
        for (address, answer) in self.answers.try_iter() {
            self.entries
                .entry(address)
                .and_modify(|entry| (entry.answer, entry.answered_at) = (Some(answer), Some(now)));
        }
        if self.entries.len() == CAPACITY && !self.entries.contains_key(&address) {
            self.entries.retain(|_, entry| entry.answered_at.is_none());
            return Err(Unsent::Later);
        }
        let patient_until = now + PATIENCE;
        let unknown = Entry { answer: None, probed_at: 0, patient_until, answered_at: Some(0) };
        let entry = self.entries.entry(address).or_insert(unknown);

        if let Some(answered_at) = entry.answered_at {
            let probe = entry.answer.is_none() || now - entry.probed_at >= LIFETIME;
            let is_seeking =
                entry.answer == Some(Err(SendLoss::Unresolved)) && now - answered_at >= RETRY;
            if (probe || is_seeking) && self.questions.try_send(Question { address, probe }).is_ok()
            {
                entry.answered_at = None;
                entry.probed_at = if probe { now } else { entry.probed_at };
            }
        }
        match entry.answer.unwrap_or(Err(SendLoss::Unresolved)) {
            Err(SendLoss::Unresolved) if now < entry.patient_until => Err(Unsent::Later),
            answer => Ok(answer?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_datagrams_for_a_dead_host_wait() {
        let (mut neighbours, _unanswering) = Neighbours::new(&Interface::default());
        let mut find = |now| neighbours.find(now, [10, 0, 0, 1].into());
        assert_eq!([find(5), find(PATIENCE)], [Err(Unsent::Later); 2]);
        for now in [5 + PATIENCE, 3 * LIFETIME, 100 * LIFETIME] {
            assert_eq!(find(now), Err(SendLoss::Unresolved.into()));
        }
    }
}
