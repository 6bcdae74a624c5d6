//! Counts of what the soak has done.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// An index into [`NAMES`].
#[derive(Clone, Copy)]
pub struct Figure(usize);

pub const DATAGRAMS: Figure = Figure(0);
pub const BYTES: Figure = Figure(1);
pub const UDP_DATAGRAMS: Figure = Figure(2);
pub const ANSWERS: Figure = Figure(3);
pub const MUTANTS: Figure = Figure(4);
pub const MALFORMED: Figure = Figure(5);
pub const PASSED_ON: Figure = Figure(6);
pub const BROKEN: Figure = Figure(7);
pub const INJECTED: Figure = Figure(8);
pub const BAD_CLIENTS: Figure = Figure(9);
pub const REGISTRATIONS: Figure = Figure(10);
pub const HOST_FAULTS: Figure = Figure(11);
pub const DELETIONS: Figure = Figure(12);
pub const STARTS: Figure = Figure(13);
pub const READINGS: Figure = Figure(14);
pub const FRAMES: Figure = Figure(15);
pub const HOLES: Figure = Figure(16);
pub const FILTERED: Figure = Figure(17);
pub const PARTS: Figure = Figure(18);
pub const RECORDED: Figure = Figure(19);
pub const HANDOVERS: Figure = Figure(20);
pub const STORED: Figure = Figure(21);

const NAMES: [&str; 22] = [
    "datagrams verified, over xdp",
    "bytes in them",
    "datagrams verified, over udp",
    "answers verified",
    "bad frames delivered, and verified",
    "bad frames counted as malformed",
    "bad frames left to the kernel",
    "datagrams with a fragment missing",
    "faults injected",
    "bad clients",
    "registrations",
    "host faults",
    "interfaces deleted",
    "other cards started and stopped",
    "readings of ledger and metrics",
    "assembled frames verified",
    "holes in them",
    "heartbeats filtered",
    "parts recorded",
    "recorded datagrams verified",
    "handovers between writers",
    "samples and hits verified in their files",
];

#[derive(Default)]
pub struct Figures([AtomicU64; NAMES.len()]);

impl Figures {
    pub fn add(&self, figure: Figure, count: u64) {
        self.0[figure.0].fetch_add(count, Relaxed);
    }

    pub fn get(&self, figure: Figure) -> u64 {
        self.0[figure.0].load(Relaxed)
    }

    pub fn verified(&self, count: u64, size: usize) {
        self.add(DATAGRAMS, count);
        self.add(BYTES, count * size as u64);
    }

    pub fn progress(&self) -> String {
        let frames: u64 = [MUTANTS, MALFORMED, PASSED_ON].map(|own| self.get(own)).iter().sum();
        let [datagrams, clients, rings, faults, starts] =
            [DATAGRAMS, BAD_CLIENTS, REGISTRATIONS, HOST_FAULTS, STARTS].map(|own| self.get(own));
        format!(
            "{datagrams} verified, {frames} bad frames, {clients} bad clients, \
             {rings} registrations, {faults} host faults, {starts} starts"
        )
    }

    pub fn assert_none_is_zero(&self) {
        for (name, count) in NAMES.iter().zip(&self.0) {
            assert!(count.load(Relaxed) > 0, "there were no {name}");
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = NAMES.iter().zip(&self.0);
        rows.try_for_each(|(name, count)| writeln!(out, "{:>15}  {name}", count.load(Relaxed)))
    }
}
