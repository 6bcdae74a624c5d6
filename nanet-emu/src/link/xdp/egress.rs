//! A poll thread's channels on one interface send through the AF_XDP socket of its first queue.

use std::net::SocketAddr;

use nanet_ebpf::xsk::XskTx;
use nanet_engine::counters::{SendLoss, State};
use nanet_engine::protocol::build::{ETHERNET_HEADER, Headers};
use nanet_sys::netlink::Interface;

use super::neighbours::Neighbours;
use super::resolver::Resolver;
use crate::error::{Context, Result};
use crate::link::egress::{Egress, Flushed, Unsent};

pub struct XdpEgress {
    socket: XskTx,
    neighbours: Neighbours,
    /// Each port with its channel. A channel sends from its first.
    ports: Vec<(u16, u16)>,
    frame: Vec<u8>,
    is_down: bool,
}

impl XdpEgress {
    /// `interface` is the one that has the addresses and routes. The resolver must be given a thread.
    pub fn new(
        socket: XskTx,
        interface: &Interface,
        ports: Vec<(u16, u16)>,
    ) -> Result<(Self, Resolver)> {
        let (neighbours, queries, answers) = Neighbours::new();
        let resolver = Resolver::open(interface.index, queries, answers);
        let resolver = resolver.cannot("open the sockets for finding next hops")?;
        let frame = Vec::with_capacity(1 << 17);
        Ok((Self { socket, neighbours, ports, frame, is_down: false }, resolver))
    }

    /// Whether retrying is useless until the watcher reports a change.
    fn is_blocked(&self) -> bool {
        self.is_down || self.socket.is_stalled()
    }
}

impl Egress for XdpEgress {
    fn send(&mut self, now: u64, channel: u16, to: SocketAddr, data: &[u8]) -> Result<(), Unsent> {
        if self.is_blocked() {
            return Err(SendLoss::LinkDown.into());
        }
        let hop = self.neighbours.find(now, to.ip())?;
        let &(port, _) =
            self.ports.iter().find(|&&(_, owner)| owner == channel).ok_or(SendLoss::NoAddress)?;
        let source = SocketAddr::new(hop.source, port);
        Headers { source_mac: hop.source_mac, destination_mac: hop.mac, source, destination: to }
            .build(data, &mut self.frame);
        if self.frame.len() > self.socket.max_frame().min(ETHERNET_HEADER + hop.mtu as usize) {
            return Err(SendLoss::TooLarge.into());
        }
        if self.socket.queue(&self.frame) { Ok(()) } else { Err(Unsent::Later) }
    }

    fn flush(&mut self) -> Flushed {
        let lost = self.socket.kick();
        Flushed { lost, is_unfinished: self.socket.is_busy() && !self.is_blocked() }
    }

    fn apply_link_state(&mut self, now: u64, state: State) {
        self.is_down = state >= State::Down;
        self.neighbours.forget(now);
    }

    fn stuck(&self) -> u64 {
        self.socket.unsent()
    }
}
