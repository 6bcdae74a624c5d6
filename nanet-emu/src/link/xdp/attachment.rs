//! The program on one interface, and its part of the ledger.
//!
//! Poll threads never come here: each call is a few system calls.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clop::binding::lock;
use nanet_ebpf::{Counters, Steering};
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{self, DatagramLoss, Ledger};

use super::claims::Claims;
use super::nic_drops::NicDrops;
use super::queue::Findings;
use crate::error::{Context, Result};
use crate::link::parts::Diversion;

/// How long after steering ends another core may still be in the program, with a frame that is
/// counted but not yet in its ring.
const IN_FLIGHT: Duration = Duration::from_millis(10);
/// How long a datagram that was left to the kernel may take to be read, before it counts as lost.
const BY_KERNEL: Duration = Duration::from_millis(500);

/// The card's XDP program on each of its interfaces. Dropping it detaches the programs.
pub struct Attachments(Mutex<Vec<Attachment>>);

pub struct Attachment {
    pub(super) name: String,
    pub(super) claims: Claims,
    pub(super) steering: Steering,
    /// The descriptors that keep the program attached, and the interface promiscuous.
    pub(super) handles: Vec<OwnedFd>,
    /// The index of the interface to which its side sockets are bound.
    pub(super) upper: u32,
    pub(super) nic_drops: NicDrops,
    pub(super) findings: Arc<Findings>,
    /// What the sockets have dropped beyond the program's count, which leaves fragments out.
    pub(super) dropped_fragments: u64,
    /// Redirects to sockets that the kernel had unbound, which it counts nowhere.
    pub(super) stranded: u64,
    /// The program's counts when the side sockets were shut.
    pub(super) passed_until_stop: Option<Passed>,
    /// The same counts at two earlier times, the later with its time.
    pub(super) passed_earlier: (Passed, Passed, Instant),
}

/// Datagrams that the program has left to the kernel, for the side sockets, by [`PASSED_KINDS`].
type Passed = [u64; 4];
const PASSED_KINDS: [&str; 4] =
    [counters::OVERSIZE, counters::FRAGMENTED, counters::ADDED_QUEUE, counters::BUNDLED];

impl Attachments {
    /// Starts taking the ports' traffic on each interface.
    pub fn steer(mut attachments: Vec<Attachment>) -> Result<Self> {
        for Attachment { name, claims, steering, nic_drops, .. } in &mut attachments {
            nic_drops.update(&steering.maps, 0, false);
            claims.steer(&mut steering.maps, true).cannot(format!("steer the ports of {name}"))?;
        }
        Ok(Self(Mutex::new(attachments)))
    }

    /// Runs `work` on the interface that has just these channels, and says whether there is one.
    fn with(&self, channels: ChannelSet, work: impl FnOnce(&mut Attachment)) -> bool {
        lock(&self.0).iter_mut().find(|own| own.claims.channels() == channels).map(work).is_some()
    }
}

impl Diversion for Attachments {
    fn prepare_to_stop(&self) {
        lock(&self.0).iter_mut().for_each(Attachment::close_passed);
    }

    /// The programs stay attached, since a zero-copy driver sends the last answers only with one.
    fn stop(&self) {
        let mut attachments = lock(&self.0);
        for Attachment { claims, steering, .. } in attachments.iter_mut() {
            // It cannot fail: the same entries were written at the start.
            let _ = claims.steer(&mut steering.maps, false);
        }
        if !attachments.is_empty() {
            std::thread::sleep(IN_FLIGHT);
        }
    }

    /// Otherwise the program would follow the interface into another namespace.
    fn detach(&self, channels: ChannelSet) {
        if self.with(channels, |attachment| attachment.handles.clear()) {
            std::thread::sleep(IN_FLIGHT);
        }
    }

    fn settle(&self, channels: ChannelSet, seen: u64) {
        self.with(channels, |attachment| {
            let redirects: u64 = attachment.counters().map(|(_, own)| own.redirects).sum();
            attachment.stranded = redirects.saturating_sub(seen);
        });
    }

    fn report(&self, ledger: &mut Ledger) {
        let by_sockets =
            ledger.dropped(DatagramLoss::NoFrame) + ledger.dropped(DatagramLoss::RingFull);
        // The ports of one bridge share their side sockets.
        let mut by_upper = BTreeMap::<u32, (Passed, u64)>::new();
        for attachment in lock(&self.0).iter_mut() {
            let (passed, arrived) = by_upper.entry(attachment.upper).or_default();
            *passed = sum(*passed, attachment.passed_and_due());
            let (mut redirects, mut unclaimed) = (0, 0);
            for (channel, counters) in attachment.counters() {
                let entry = &mut ledger.channels[usize::from(channel)];
                entry.foreign = counters.foreign;
                *arrived += entry.by_kernel;
                redirects += counters.redirects;
                unclaimed += counters.unclaimed;
                ledger.add_received(channel, counters.redirects);
            }
            let Attachment { steering, nic_drops, findings, dropped_fragments, .. } = attachment;
            // Datagrams that are still in a ring hide as many, until they are taken.
            let excess = findings.redirects_seen.load(Relaxed).saturating_sub(redirects);
            *dropped_fragments = excess.max(*dropped_fragments);
            ledger.datagrams.received += unclaimed + *dropped_fragments;
            ledger.add_dropped(DatagramLoss::UnclaimedQueue, unclaimed);

            let has_overrun = findings.overrun.swap(false, Relaxed);
            nic_drops.update(&steering.maps, by_sockets + unclaimed, has_overrun);
            for (name, count) in [
                (counters::NIC_OVERRUN, nic_drops.account.overrun),
                (counters::OVERSIZE, nic_drops.account.oversize),
                (counters::NIC_DROPPED, nic_drops.account.dropped),
            ] {
                counters::add(&mut ledger.upstream, name, count);
            }
            ledger.add_dropped(DatagramLoss::LinkFailed, attachment.stranded);
        }
        for (passed, arrived) in by_upper.into_values() {
            // A socket cannot tell the kinds apart, so where there are several only the sum is sure.
            let mut missing = passed.iter().sum::<u64>().saturating_sub(arrived);
            for (name, passed) in PASSED_KINDS.into_iter().zip(passed) {
                counters::add(&mut ledger.upstream, name, missing.min(passed));
                missing -= missing.min(passed);
            }
        }
    }
}

impl Attachment {
    fn counters(&self) -> impl Iterator<Item = (u16, Counters)> {
        let of = |channel| (channel, self.steering.maps.counters(channel).unwrap_or_default());
        self.claims.channels().iter().map(of)
    }

    fn passed(&self) -> Passed {
        let of = |own: Counters| [own.oversize, own.fragmented, own.unserved, own.bundled];
        self.counters().map(|(_, own)| of(own)).fold(Passed::default(), sum)
    }

    /// What has been passed on, less what may still be on its way to the card.
    fn passed_and_due(&mut self) -> Passed {
        let (_, later, time) = self.passed_earlier;
        if time.elapsed() >= BY_KERNEL {
            self.passed_earlier = (later, self.passed(), Instant::now());
        }
        self.passed_until_stop.unwrap_or(self.passed_earlier.0)
    }

    /// What is passed on from now meets a shut socket, and is no loss of this run's.
    fn close_passed(&mut self) {
        self.passed_until_stop = self.passed_until_stop.or(Some(self.passed()));
    }
}

fn sum(one: Passed, other: Passed) -> Passed {
    std::array::from_fn(|kind| one[kind] + other[kind])
}
