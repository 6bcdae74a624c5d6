//! The private wire that the card and its peers take turns on.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;
use nanet_sys::cpu;
use nanet_sys::thread::on_own_thread;
use nanet_testbed::network::{Lab, Wire};

use crate::process::{Card, Cpus};

pub const PORT: u16 = 58913;
/// The largest payload on the ordinary wire.
const ORDINARY_PAYLOAD: usize = 1472;

#[derive(Clone, Copy, PartialEq)]
pub enum Offload {
    Default,
    /// The receiving interface merges datagrams.
    Gro,
    /// The sender finishes its checksums, which on veth it otherwise leaves to an offload.
    NoChecksums,
}

pub struct Testbed {
    pub cpus: Cpus,
    lab: Lab,
    ordinary: Wire,
    jumbo: Wire,
}

impl Testbed {
    pub fn new(cpus: Cpus) -> Result<Self> {
        let mut lab = Lab::new()?;
        // Some peers take every frame, so the wire must carry nothing but ours: no NDP, and no ARP.
        let _ = lab.detector.run(|| fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1"));
        let (ordinary, jumbo) = (lab.wire(1, 1500)?, lab.wire(1, 9000)?);
        for Wire { card, detector } in [&ordinary, &jumbo] {
            let ends = [(&lab.card, card), (&lab.detector, detector)];
            for [(here, end), (there, peer)] in [ends, [ends[1], ends[0]]] {
                let mac = end.query(here)?.mac.map(|byte| format!("{byte:02x}")).join(":");
                let (address, device) = (end.ipv4, &peer.interface);
                there.tool(&format!(
                    "ip neigh add {address} lladdr {mac} dev {device} nud permanent"
                ))?;
            }
            let far = &detector.interface;
            // Otherwise veth would pass whole GSO packets to a socket, which no real wire does.
            lab.detector.tool(&format!("ethtool -K {far} tx-udp-segmentation off"))?;
        }
        Ok(Self { cpus, lab, ordinary, jumbo })
    }

    /// The receiving interface for payloads of `size`.
    pub fn interface(&self, size: usize) -> &str {
        &self.wire(size).card.interface
    }

    pub fn target(&self, size: usize) -> SocketAddr {
        (self.wire(size).card.ipv4, PORT).into()
    }

    /// Departs from the wire's default offloads, or returns to them.
    pub fn set_offload(&self, size: usize, offload: Offload, departs: bool) -> Result<()> {
        let (on, off) = if departs { ("on", "off") } else { ("off", "on") };
        let (near, far) = (self.interface(size), &self.wire(size).detector.interface);
        match offload {
            Offload::Default => return Ok(()),
            Offload::Gro => {
                self.lab.card.tool(&format!("ethtool -K {near} gro {on}"))?;
                // With TSO on at the far end, veth skips the path on which it merges.
                self.lab.detector.tool(&format!("ethtool -K {far} tso {off}"))?
            }
            Offload::NoChecksums => {
                self.lab.detector.tool(&format!("ethtool -K {far} tx {off}"))?
            }
        };
        Ok(())
    }

    /// Removes an XDP program that its process has left behind.
    pub fn detach_program(&self, size: usize) -> Result<()> {
        let line = format!("ip link set {} xdp off", self.interface(size));
        Ok(self.lab.card.tool(&line).map(drop)?)
    }

    /// Does `work` on the sender's side of the wire, and on its core.
    pub fn as_sender<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        pinned(self.cpus.sender, || self.lab.detector.enter().map(|()| work())?)
    }

    /// Does `work` on the receiver's side, and on its core. A process that it starts stays there.
    pub fn as_receiver<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.receiving(self.cpus.receiver, work)
    }

    /// The same, on any core.
    pub fn receiving<T: Send>(
        &self,
        cpu: usize,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        pinned(cpu, || self.lab.card.enter().map(|()| work())?)
    }

    /// A card on the ordinary wire. It polls on the receiver's core, and does all else on `cpu`.
    pub fn card(&self, cpu: usize, options: &[&str]) -> Result<Card> {
        let channel = format!("xdp:{}:{PORT}", self.ordinary.card.interface);
        self.receiving(cpu, || Card::start(&channel, options, self.cpus))
    }

    fn wire(&self, size: usize) -> &Wire {
        if size <= ORDINARY_PAYLOAD { &self.ordinary } else { &self.jumbo }
    }
}

/// Does `work` on a thread of its own, on one core. A process that it starts stays there.
pub fn pinned<T: Send>(cpu: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_own_thread(|| cpu::pin(cpu).map(|()| work())?)
}
