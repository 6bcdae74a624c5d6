//! The checks at the end of the soak.

use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use nanet_engine::counters::{Counts, Ledger, State, Transmit};

use super::figures::{ANSWERS, BROKEN, Figures, MALFORMED};
use super::monitor::metrics_page;
use super::setup::{Role, Setup};
use crate::capabilities::assert_no_capabilities;
use crate::harness::eventually;
use crate::network::RawWire;
use crate::usage::Usage;

/// The allocator keeps some of what was freed, and the C library some stacks of ended threads.
const SPARE_KIB: usize = 4096;
const SPARE_MAPPINGS: usize = 64;
/// Tables and buffers keep the size of their busiest moment.
const SPARE_ALLOCATED_KIB: usize = 256;

/// The card's resource usage, while only the long-lived clients are there.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    seconds: u64,
    usage: Usage,
    mappings: usize,
    allocated_kib: usize,
}

impl Checkpoint {
    pub fn early(setup: &Setup, permanent_clients: usize, start: Instant) -> Self {
        Usage::with_clients(&setup.card, permanent_clients);
        let allocated_kib = allocated_kib(setup);
        // Between two parts, the recording has no descriptor.
        let usage = eventually("the descriptors are steady", || {
            let [usage, again] = [(); 2].map(|()| Usage::of(&setup.card));
            (usage.descriptors == again.descriptors).then_some(usage)
        });
        Self::new(setup, usage, allocated_kib, start)
    }

    /// Takes a later checkpoint. Fails unless the usage returns to the level of this one.
    pub fn late(&self, setup: &Setup, start: Instant) -> Self {
        eventually("memory and mappings return to their early level", || {
            let usage = self.usage.await_return(&setup.card);
            let late = Self::new(setup, usage, allocated_kib(setup), start);
            println!("late:  {late}");
            let has_returned = late.usage.heap_kib <= self.usage.heap_kib + SPARE_KIB
                && late.allocated_kib <= self.allocated_kib + SPARE_ALLOCATED_KIB
                && late.mappings <= self.mappings + SPARE_MAPPINGS;
            has_returned.then_some(late)
        })
    }

    fn new(setup: &Setup, usage: Usage, allocated_kib: usize, start: Instant) -> Self {
        let maps = fs::read_to_string(format!("/proc/{}/maps", setup.card.process.id())).unwrap();
        let (seconds, mappings) = (start.elapsed().as_secs(), maps.lines().count());
        Self { seconds, usage, mappings, allocated_kib }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, mappings, usage, allocated_kib } = self;
        let Usage { heap_kib, descriptors, threads, rings } = usage;
        write!(
            out,
            "{heap_kib} KiB resident, {allocated_kib} KiB allocated, {descriptors} descriptors, \
             {threads} threads, {mappings} mappings, of which {rings} rings, at {seconds} s"
        )
    }
}

/// The card keeps its latest metrics page, which may list a bad client's hundreds of CLOPs. So that
/// is replaced first, once it has expired.
fn allocated_kib(setup: &Setup) -> usize {
    thread::sleep(Duration::from_millis(100));
    metrics_page(setup);
    setup.heap.settled()
}

fn total(counts: &Counts) -> u64 {
    counts.values().sum()
}

/// Each channel has accepted what it was `sent`, and each drop is one that the soak caused.
pub fn explain_losses(setup: &Setup, sent: &[(Role, u64)]) -> Ledger {
    // The card waits a second for missing fragments, and two readings for what the kernel has.
    for _ in 0..2 {
        setup.ledger();
        thread::sleep(Duration::from_millis(600));
    }
    let ledger = eventually("the ledger balances", || {
        Some(setup.ledger()).filter(|ledger| ledger.balances() && ledger.transmit.pending == 0)
    });
    for &(role, sent) in sent {
        let channel = &ledger.channels[role as usize];
        let state = if matches!(role, Role::Deleted) { State::Failed } else { State::Up };
        assert_eq!((channel.accepted, channel.state), (sent, state), "{role:?}: {ledger}");
    }

    // Only the bad clients send without waiting, or leave records lying.
    let bad_clients = &ledger.channels[Role::BadClients as usize];
    for (reason, &count) in &ledger.datagrams.dropped {
        let caused = match reason.as_str() {
            "malformed" => setup.figures.get(MALFORMED),
            "incomplete" => count.min(setup.figures.get(BROKEN)),
            "fault_drop" => ledger.faults[0].dropped,
            "socket_full" => bad_clients.received - bad_clients.accepted,
            _ => 0,
        };
        assert_eq!(count, caused, "{reason}: {ledger}");
    }
    assert!(total(&ledger.records.dropped) <= bad_clients.accepted, "{ledger}");
    assert_eq!(ledger.records.dropped["translation_fault"], 0);
    assert!(ledger.clops.iter().all(|clop| total(&clop.dropped) == 0), "{ledger}");
    let broken = ledger.upstream["fragmented"] + ledger.datagrams.dropped["incomplete"];
    assert!(broken >= setup.figures.get(BROKEN), "{ledger}");

    let recording = ledger.recording.as_ref().unwrap();
    assert_eq!((&recording.error, recording.dropped["write_failed"]), (&None, 0), "{ledger}");

    let Transmit { queued, sent, dropped, .. } = &ledger.transmit;
    assert_eq!(*queued, sent + total(dropped), "{ledger}");
    assert!(*sent >= setup.figures.get(ANSWERS), "{ledger}");
    ledger
}

/// Checks that the channel has leaked no frame. Returns how many datagrams the check dropped.
pub fn count_frames(setup: &Setup, role: Role) -> u64 {
    let raw = RawWire::open(setup.bench(role));
    setup.frame_count(role).check(&setup.card, &raw, &mut setup.ring(role, true), 100)
}

/// Stops the card. Since the ledger `before`, it may have dropped only the `overflow` of
/// [`count_frames`].
pub fn stop(setup: Setup, before: &Ledger, overflow: u64) -> Figures {
    let Setup { mut card, figures, .. } = setup;
    assert_no_capabilities(&card.process.threads());
    let exit = card.terminate();
    assert_eq!(exit.stderr.lines().find(|line| line.contains("panicked")), None);
    exit.failed_with(&format!("channel {} has failed", Role::Deleted as u16));
    let dropped = card.final_ledger().datagrams.dropped;
    assert_eq!(total(&dropped), total(&before.datagrams.dropped) + overflow);
    println!("\nthe ledger, before the frames were counted:\n{before}");
    figures
}
