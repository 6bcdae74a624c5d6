//! One receive queue of an interface, as a poll thread serves it.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use nanet_ebpf::xsk::Xsk;
use nanet_engine::channels::{ChannelSet, PortMap};
use nanet_engine::counters::{DatagramLoss, Ledger};
use nanet_engine::engine::Engine;
use nanet_engine::record::BATCH;
use nanet_engine::units::NEVER;

use super::fragments::Fragments;
use super::overruns::Overruns;
use crate::link::queue::Queue;

pub struct XskQueue {
    pub(super) socket: Xsk,
    pub(super) ports: Arc<PortMap>,
    pub(super) channels: ChannelSet,
    /// Whether the program puts the NIC's timestamp before each frame.
    pub(super) is_stamped: bool,
    /// Whether it puts the time of queueing there too.
    pub(super) is_timed: bool,
    /// `None` in copy mode, where the socket itself counts what it has no frame for.
    pub(super) overruns: Option<Overruns>,
    pub(super) fragments: Box<Fragments>,
    pub(super) findings: Arc<Findings>,
    /// Its share of [`Findings::redirects_seen`].
    pub(super) reported: u64,
}

/// What the queues of an interface tell the threads that may block and log.
#[derive(Default)]
pub struct Findings {
    /// Set at each overrun. `NicDrops` clears it, and then blames the NIC's drops on the card.
    pub overrun: AtomicBool,
    /// These two are what a queue's first batch has shown.
    pub cannot_busy_poll: AtomicBool,
    pub lacks_queue_times: AtomicBool,
    /// The sum of [`Queue::redirects_seen`], at the latest reports.
    pub redirects_seen: AtomicU64,
}

impl Queue for XskQueue {
    fn serve(&mut self, engine: &mut Engine) -> bool {
        let Self { socket, ports, fragments, findings, .. } = self;
        let (is_stamped, is_timed, is_first) =
            (self.is_stamped, self.is_timed, socket.packets() == 0);
        let pieces = socket.receive(|mut packets| {
            packets.prefetch();
            let now = clop::now();
            engine.tick(now);
            if is_first && is_timed && packets.next_stamps()[usize::from(is_stamped)] == 0 {
                findings.lacks_queue_times.store(true, Relaxed);
            }
            engine.receive(|intake| {
                loop {
                    if is_stamped {
                        intake.set_nic_time(packets.next_stamps()[0]);
                    }
                    if is_timed {
                        intake.set_queued_at(packets.next_stamps()[usize::from(is_stamped)]);
                    }
                    let Some((head, tail)) = packets.next() else { break };
                    if !intake.frame(ports, head, tail) {
                        fragments.add(now, ports, head, tail, intake);
                    }
                }
            });
        });
        if is_first && pieces > 0 && socket.busy_polls_in_vain() {
            findings.cannot_busy_poll.store(true, Relaxed);
        }
        let is_full = pieces > BATCH / 2;
        if let Some(overruns) = self.overruns.as_mut().filter(|own| is_full || own.is_behind) {
            let waiting = socket.waiting() + pieces as u32;
            if overruns.after_batch(is_full, waiting, || Some(socket.drops().ok()?.empty_attempts))
            {
                findings.overrun.store(true, Relaxed);
            }
        }
        pieces > 0
    }

    fn channels(&self) -> ChannelSet {
        self.channels
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn is_counted_on_entry(&self) -> bool {
        true
    }

    fn finish(&mut self) {
        self.fragments.expire(NEVER, &self.ports);
    }

    fn redirects_seen(&self) -> u64 {
        self.socket.packets() - self.fragments.frames
            + self.socket.drops().map_or(0, |drops| drops.ring_full + drops.no_frame)
    }

    fn report(&mut self, ledger: &mut Ledger) {
        let (drops, waiting) = (self.socket.drops().ok(), self.socket.waiting());
        if let Some(drops) = &drops {
            ledger.add_dropped(DatagramLoss::RingFull, drops.ring_full);
            ledger.add_dropped(DatagramLoss::NoFrame, drops.no_frame);
        }
        let seen = self.redirects_seen().max(self.reported);
        self.findings
            .redirects_seen
            .fetch_add(seen - mem::replace(&mut self.reported, seen), Relaxed);
        if waiting == 0 {
            self.fragments.expire(clop::now(), &self.ports);
        }
        self.fragments.report(self.channels, ledger);
        if let Some(overruns) = &mut self.overruns {
            if overruns.look(waiting, || Some(drops?.empty_attempts)) {
                self.findings.overrun.store(true, Relaxed);
            }
            for channel in self.channels.iter() {
                ledger.channels[usize::from(channel)].overruns += overruns.count;
            }
        }
    }
}
