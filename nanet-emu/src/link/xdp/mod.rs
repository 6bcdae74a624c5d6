//! The xdp link: the steering program on an interface, and an AF_XDP socket on each of its queues.

pub(crate) mod memory;
mod setup;
pub mod xsk;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nanet_ebpf::Steering;

pub(super) use self::setup::Opened;
use self::xsk::Xsk;
use super::Queue;
use crate::engine::{ChannelSet, Engine, PortMap};
use crate::error::{Context, Result};
use crate::host::netlink::Interface;
use crate::ledger::{self, DatagramLoss, Ledger};

/// How long after the program comes off another core may still be in it, with a frame that is
/// counted but not yet in its ring.
pub const IN_FLIGHT: Duration = Duration::from_millis(10);

/// The program on one interface, for all the channels there.
pub struct Attachment {
    steering: Steering,
    interface: Interface,
    /// Each port, with its channel.
    ports: Vec<(u16, u16)>,
    mode: &'static str,
    queues: usize,
    /// Redirects to sockets that the kernel had unbound, which it counts nowhere.
    stranded: u64,
}

impl Attachment {
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// What the kernel granted.
    pub fn mode(&self) -> &'static str {
        self.mode
    }

    /// Each port, with its channel.
    pub fn ports(&self) -> &[(u16, u16)] {
        &self.ports
    }

    pub fn channels(&self) -> ChannelSet {
        self.ports.iter().map(|&(_, channel)| channel).collect()
    }

    pub fn queues(&self) -> usize {
        self.queues
    }

    /// Starts taking the ports' traffic.
    pub fn steer(&mut self) -> Result<()> {
        let steered =
            self.ports.iter().try_for_each(|&(port, channel)| self.steering.steer(port, channel));
        steered.cannot(format!("steer the ports of {}", self.interface.name))
    }

    /// Hands over what keeps the program attached.
    pub fn take_hook(&mut self) -> Option<OwnedFd> {
        self.steering.take_hook()
    }

    /// Closes the account of an interface that has gone, given all that its queues have `seen`.
    pub fn write_off(&mut self, seen: u64) {
        let redirects = self.channels().iter().flat_map(|channel| self.steering.redirects(channel));
        self.stranded = redirects.sum::<u64>().saturating_sub(seen);
    }

    /// The side sockets must have reported first.
    pub fn report(&self, ledger: &mut Ledger) {
        for channel in self.channels().iter() {
            let by_kernel = ledger.channels[usize::from(channel)].received;
            let fragmented = self.steering.fragmented(channel).unwrap_or(0);
            let passed_on = fragmented + self.steering.unserved(channel).unwrap_or(0);
            // A socket cannot tell the two kinds apart, so where there are both only the sum is sure.
            let missing = passed_on.saturating_sub(by_kernel);
            ledger::add(&mut ledger.upstream, "fragmented", missing.min(fragmented));
            ledger::add(&mut ledger.upstream, "added_queue", missing.saturating_sub(fragmented));
            ledger.add_received(channel, self.steering.redirects(channel).unwrap_or(0));
        }
        ledger.add_dropped(DatagramLoss::LinkFailed, self.stranded);
    }
}

/// One receive queue of an interface.
pub struct XskQueue {
    socket: Xsk,
    ports: Arc<PortMap>,
    channels: ChannelSet,
}

impl Queue for XskQueue {
    fn serve(&mut self, engine: &mut Engine) -> bool {
        let ports = &*self.ports;
        self.socket.receive(|packets| {
            packets.prefetch();
            engine.tick(clop::now());
            engine
                .receive(|intake| packets.for_each(|(head, tail)| intake.frame(ports, head, tail)));
        })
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

    fn redirects_seen(&self) -> u64 {
        self.socket.packets()
            + self.socket.drops().map_or(0, |drops| drops.ring_full + drops.no_frame)
    }

    fn report(&mut self, ledger: &mut Ledger) {
        if let Ok(drops) = self.socket.drops() {
            ledger.add_dropped(DatagramLoss::RingFull, drops.ring_full);
            ledger.add_dropped(DatagramLoss::NoFrame, drops.no_frame);
        }
    }
}
