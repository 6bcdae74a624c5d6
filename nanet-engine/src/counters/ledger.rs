//! The ledger and its sums. Its JSON form is a contract: fields are only ever added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::channel::{Channel, Link};
use super::loss::{CAUSED_UPSTREAM, DatagramLoss};
use super::stage::Stage;
use super::tally::{Counts, add, total};

/// All of the card's counters. Each poll thread adds its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The card's release.
    pub version: String,
    pub datagrams: Datagrams,
    pub records: Records,
    pub transmit: Transmit,
    /// Lost before the card could see it, as far as the host knows. Outside the sums.
    pub upstream: Counts,
    pub channels: Vec<Channel>,
    pub stages: Vec<Stage>,
    pub clops: Vec<Clop>,
    pub threads: Vec<Thread>,
    pub faults: Vec<Faults>,
    pub recording: Option<Recording>,
}

/// From the wire to the stages: `received + injected = accepted + dropped`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Datagrams {
    pub received: u64,
    pub injected: u64,
    pub accepted: u64,
    pub dropped: Counts,
}

/// From the stages to the applications: `emitted = delivered + pending + dropped`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub emitted: u64,
    pub delivered: u64,
    pub pending: u64,
    pub dropped: Counts,
    /// Of those `unmatched`, the ones on a channel that an application was reading.
    pub left_out: u64,
    /// The length of the longest that was `too_large`.
    pub too_large_bytes: usize,
    #[serde(skip)]
    pub absences: Absences,
}

/// When records found no application, which tells a hole in a run from what follows its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absences {
    /// Whether records were lost on a channel before any application had read it.
    pub has_unread_channel: bool,
    /// When a record was first lost because its application had left.
    pub first_stranded: Option<u64>,
    /// Whether an application has registered since.
    pub has_successor: bool,
    /// When the latest buffer that a departed application took had closed.
    pub last_taken: u64,
}

impl Absences {
    pub(crate) fn note_stranded(&mut self, now: u64) {
        self.first_stranded.get_or_insert(now);
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.has_unread_channel |= other.has_unread_channel;
        self.has_successor |= other.has_successor;
        self.first_stranded = self.first_stranded.into_iter().chain(other.first_stranded).min();
        self.last_taken = self.last_taken.max(other.last_taken);
    }

    /// Whether no application came, or read anything, after what the applications left behind.
    pub fn are_at_the_end(&self) -> bool {
        !self.has_successor && self.first_stranded.is_none_or(|first| first >= self.last_taken)
    }
}

/// From the applications to the wire: `queued = sent + pending + dropped`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transmit {
    pub queued: u64,
    pub sent: u64,
    pub pending: u64,
    pub dropped: Counts,
}

/// One registered CLOP: `matched = delivered + pending + dropped`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clop {
    pub id: u32,
    pub pid: u32,
    pub channels: Vec<u16>,
    /// A tap's records are copies, outside the card's sums.
    pub tap: bool,
    pub buffers: usize,
    pub size: usize,
    pub matched: u64,
    pub delivered: u64,
    pub pending: u64,
    pub dropped: Counts,
    /// Buffers closed, and the bytes in them.
    pub events: u64,
    pub bytes: u64,
    /// Buffers that have closed, and that the application has not released.
    pub occupied: usize,
    pub latency_ns: Latency,
}

/// From the arrival of a buffer's first record to its closing, over all of a CLOP's buffers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
    pub sum: u64,
    /// How many buffers took at most each of some fixed times.
    pub at_most: BTreeMap<u64, u64>,
}

/// The faults that were injected on one channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    pub channel: u16,
    pub seed: u64,
    pub dropped: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupted: u64,
    pub delayed: u64,
    /// Datagrams that count as accepted, but that a fault is still holding back.
    pub held: u64,
}

impl Faults {
    pub fn by_kind(&self) -> [(&'static str, u64); 5] {
        [
            ("dropped", self.dropped),
            ("duplicated", self.duplicated),
            ("reordered", self.reordered),
            ("corrupted", self.corrupted),
            ("delayed", self.delayed),
        ]
    }
}

/// From the links to the file of `--record`: `offered = written + pending + dropped`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    pub offered: u64,
    pub written: u64,
    pub pending: u64,
    pub dropped: Counts,
    /// Why the recording has stopped, if it has.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub cpu: usize,
    pub poll: String,
    pub channels: Vec<u16>,
    /// Time spent processing live batches, without the time spent polling for them.
    pub busy_ns: u64,
    /// Translations whose page was in the thread's TLB, and those that read a page table.
    pub tlb_hits: u64,
    pub tlb_misses: u64,
}

impl Ledger {
    /// Counts datagrams that reached a channel.
    pub fn add_received(&mut self, channel: u16, count: u64) {
        self.datagrams.received += count;
        self.channels[usize::from(channel)].received += count;
    }

    /// Counts datagrams that were lost before the engine saw them.
    pub fn add_dropped(&mut self, loss: DatagramLoss, count: u64) {
        add(&mut self.datagrams.dropped, loss.into(), count);
    }

    pub fn dropped(&self, loss: DatagramLoss) -> u64 {
        self.datagrams.dropped.get::<str>(loss.into()).copied().unwrap_or(0)
    }

    /// Adds the datagrams that `other` has as received, and as dropped.
    pub fn add_arrivals(&mut self, other: &Self) {
        self.datagrams.received += other.datagrams.received;
        for (own, other) in self.channels.iter_mut().zip(&other.channels) {
            own.received += other.received;
            own.overruns += other.overruns;
            own.by_kernel += other.by_kernel;
        }
        for (name, &count) in &other.datagrams.dropped {
            add(&mut self.datagrams.dropped, name, count);
        }
    }

    /// Whether the sums of [`Datagrams`] and [`Records`] hold. Under traffic the first is off by
    /// what is still in the kernel's rings.
    pub fn balances(&self) -> bool {
        let Self { datagrams, records, .. } = self;
        datagrams.received + datagrams.injected == datagrams.accepted + total(&datagrams.dropped)
            && records.emitted == records.delivered + records.pending + total(&records.dropped)
    }

    /// Whether its channels run on the host's clock.
    pub fn is_live(&self) -> bool {
        self.channels.iter().any(|channel| channel.link != Link::Pcap)
    }

    /// Each counter of what the card has dropped, in either direction or from a recording, and of
    /// the upstream losses that it caused. What taps lost is not included.
    pub fn drops(&self) -> impl Iterator<Item = (Part<'_>, &str, u64)> {
        let stages = self.stages.iter().map(|own| (Part::Stage(&own.name), &own.dropped));
        [(Part::Upstream, &self.upstream), (Part::Datagrams, &self.datagrams.dropped)]
            .into_iter()
            .chain(stages)
            .chain([(Part::Records, &self.records.dropped)])
            .chain([(Part::Transmit, &self.transmit.dropped)])
            .chain(self.recording.iter().map(|own| (Part::Recording, &own.dropped)))
            .flat_map(|(part, own)| own.iter().map(move |(name, &count)| (part, &**name, count)))
            .filter(|(part, name, _)| *part != Part::Upstream || CAUSED_UPSTREAM.contains(name))
    }

    /// The sum of [`Self::drops`].
    pub fn lost(&self) -> u64 {
        self.drops().map(|(_, _, count)| count).sum()
    }

    /// [`Self::lost`] by the part of the card, without the duplicates, whose data was delivered.
    pub fn losses(&self) -> [(&'static str, u64); 6] {
        let of = |part| self.drops().filter(|own| own.0 == part).map(|own| own.2).sum();
        [
            ("upstream", of(Part::Upstream)),
            ("datagrams", of(Part::Datagrams)),
            ("stages", self.stages.iter().map(Stage::lost).sum()),
            ("records", of(Part::Records)),
            ("transmit", of(Part::Transmit)),
            ("recording", of(Part::Recording)),
        ]
    }
}

/// Where something was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Upstream,
    Datagrams,
    Stage(&'a str),
    Records,
    Transmit,
    Recording,
}
