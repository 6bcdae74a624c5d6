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
    /// When the neighbour was last sought on the wire, and until when a datagram waits for that.
    probed_at: u64,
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
        let unknown = Entry { answer: None, probed_at: 0, patient_until: 0, answered_at: Some(0) };
        let entry = self.entries.entry(address).or_insert(unknown);

        if let Some(answered_at) = entry.answered_at {
            let probe = entry.answer.is_none() || now - entry.probed_at >= LIFETIME;
            // A failure that nobody has run into for a while may have been mended since.
            let is_stale = probe
                && now - entry.probed_at >= 2 * LIFETIME
                && !matches!(entry.answer, Some(Ok(_)));
            if entry.answer.is_none() || is_stale {
                (entry.answer, entry.patient_until) = (None, now + PATIENCE);
            }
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
