//! The xdp channels of one interface send through the AF_XDP socket of its first queue.

use std::net::SocketAddr;

use super::neighbours::Neighbours;
use super::resolver::Resolver;
use super::{Egress, Flushed, Unsent};
use crate::host::netlink::Interface;
use crate::ledger::SendLoss;
use crate::link::xdp::xsk::XskTx;
use crate::protocol::build::{ETHERNET_HEADER, Headers};

pub struct XdpEgress {
    socket: XskTx,
    neighbours: Neighbours,
    /// Each port with its channel. A channel sends from its first.
    ports: Vec<(u16, u16)>,
    frame: Vec<u8>,
}

impl XdpEgress {
    /// The resolver must be given a thread.
    pub fn new(socket: XskTx, interface: &Interface, ports: Vec<(u16, u16)>) -> (Self, Resolver) {
        let (neighbours, resolver) = Neighbours::new(interface);
        (Self { socket, neighbours, ports, frame: Vec::with_capacity(1 << 17) }, resolver)
    }
}

impl Egress for XdpEgress {
    fn send(
        &mut self,
        now: u64,
        channel: u16,
        to: SocketAddr,
        payload: &[u8],
    ) -> Result<(), Unsent> {
        let hop = self.neighbours.find(now, to.ip())?;
        let &(port, _) =
            self.ports.iter().find(|&&(_, owner)| owner == channel).ok_or(SendLoss::NoAddress)?;
        let source = SocketAddr::new(hop.source, port);
        Headers { source_mac: hop.source_mac, destination_mac: hop.mac, source, destination: to }
            .build(payload, &mut self.frame);
        if self.frame.len() > self.socket.max_frame().min(ETHERNET_HEADER + hop.mtu as usize) {
            return Err(SendLoss::TooLarge.into());
        }
        if self.socket.queue(&self.frame) { Ok(()) } else { Err(Unsent::Later) }
    }

    fn flush(&mut self) -> Flushed {
        let lost = self.socket.kick();
        Flushed { lost, is_unfinished: self.socket.is_busy() }
    }
}
