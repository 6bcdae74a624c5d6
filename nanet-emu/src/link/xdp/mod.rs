//! The xdp link: the steering program on an interface, and an AF_XDP socket on each of its queues.

pub(crate) mod memory;
mod setup;
pub mod xsk;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nanet_ebpf::Steering;

use self::xsk::Xsk;
use super::Queue;
use crate::engine::{ChannelSet, Engine, PortMap};
use crate::error::{Context, Result};
use crate::host::netlink::Interface;
use crate::ledger::{self, DatagramLoss, Ledger};

/// The program on one interface, for all the channels there.
pub struct Attachment {
    steering: Steering,
    interface: Interface,
    /// Each port, with its channel.
    ports: Vec<(u16, u16)>,
    mode: &'static str,
    queues: usize,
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

    pub fn detach(&mut self) {
        self.steering.detach();
    }

    /// The side sockets must have reported first.
    pub fn report(&self, ledger: &mut Ledger) {
        for channel in self.channels().iter() {
            let by_kernel = ledger.channels[usize::from(channel)].received;
            let unjoined = self.steering.fragmented(channel).unwrap_or(0).saturating_sub(by_kernel);
            ledger::add(&mut ledger.upstream, "fragmented", unjoined);
            ledger.add_received(channel, self.steering.redirects(channel).unwrap_or(0));
        }
    }
}

/// One receive queue of an interface.
pub struct XskQueue {
    socket: Xsk,
    ports: Arc<PortMap>,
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

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn is_counted_on_entry(&self) -> bool {
        true
    }

    fn report(&mut self, ledger: &mut Ledger) {
        if let Ok(drops) = self.socket.drops() {
            ledger.add_dropped(DatagramLoss::RingFull, drops.ring_full);
            ledger.add_dropped(DatagramLoss::NoFrame, drops.no_frame);
        }
    }
}
