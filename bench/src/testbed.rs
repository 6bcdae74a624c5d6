//! The private wire that the card and its peers take turns on.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use nanet_sys::cpu;
use nanet_sys::thread::on_own_thread;
use nanet_testbed::namespace::Namespace;
use nanet_testbed::network::{End, Lab, Wire};

use crate::process::Card;

pub const PORT: u16 = 58913;
/// The largest payload on the ordinary wire.
const ORDINARY_PAYLOAD: usize = 1472;

/// One core for each side of the wire.
#[derive(Clone, Copy)]
pub struct Cpus {
    pub sender: usize,
    pub receiver: usize,
}

impl Cpus {
    pub fn pick() -> Result<Self> {
        match cpu::allowed()?[..] {
            [.., sender, receiver] => Ok(Self { sender, receiver }),
            _ => bail!("the benchmarks need two CPUs\nhelp: widen this process's affinity"),
        }
    }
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
            add_neighbour((&lab.card, card), (&lab.detector, detector))?;
            add_neighbour((&lab.detector, detector), (&lab.card, card))?;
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

    /// Turns GRO on or off at the receiving interface.
    pub fn set_gro(&self, size: usize, on: bool) -> Result<()> {
        let line =
            format!("ethtool -K {} gro {}", self.interface(size), if on { "on" } else { "off" });
        // With TSO on at the far end, veth skips the path on which it merges.
        let far = format!(
            "ethtool -K {} tso {}",
            self.wire(size).detector.interface,
            if on { "off" } else { "on" }
        );
        Ok(self.lab.card.tool(&line).and_then(|_| self.lab.detector.tool(&far)).map(drop)?)
    }

    /// Turns checksum offload on or off at the sending interface. Off, the kernel finishes them.
    pub fn set_checksum_offload(&self, size: usize, on: bool) -> Result<()> {
        let (far, state) = (&self.wire(size).detector.interface, if on { "on" } else { "off" });
        Ok(self.lab.detector.tool(&format!("ethtool -K {far} tx {state}")).map(drop)?)
    }

    /// Removes an XDP program that its process has left behind.
    pub fn detach_program(&self, size: usize) -> Result<()> {
        Ok(self
            .lab
            .card
            .tool(&format!("ip link set {} xdp off", self.interface(size)))
            .map(drop)?)
    }

    /// Does `work` on the sender's side of the wire, and on its core.
    pub fn as_sender<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        inside(&self.lab.detector, self.cpus.sender, work)
    }

    /// Does `work` on the receiver's side, and on its core. A process that it starts stays there.
    pub fn as_receiver<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        inside(&self.lab.card, self.cpus.receiver, work)
    }

    /// Does `work` on the receiver's side, but on the sender's core.
    pub fn beside_receiver<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        inside(&self.lab.card, self.cpus.sender, work)
    }

    pub fn card(&self, size: usize, poll: &str) -> Result<Card> {
        let channel = format!("xdp:{}:{PORT}", self.interface(size));
        self.as_receiver(|| Card::start(&channel, &["--poll", poll], self.cpus.receiver))
    }

    /// A card that has only its poll thread on the receiver's core.
    pub fn card_apart(&self, size: usize, poll: &str) -> Result<Card> {
        let channel = format!("xdp:{}:{PORT}", self.interface(size));
        self.beside_receiver(|| Card::start(&channel, &["--poll", poll], self.cpus.receiver))
    }

    pub fn granted_mode(&self) -> Result<String> {
        Ok(self.card(0, "block")?.ledger()?.channels.pop().context("no channel")?.mode)
    }

    fn wire(&self, size: usize) -> &Wire {
        if size <= ORDINARY_PAYLOAD { &self.ordinary } else { &self.jumbo }
    }
}

/// Adds a permanent neighbour entry for one end of a wire to the namespace of the other.
fn add_neighbour(
    (namespace, end): (&Namespace, &End),
    (peer_namespace, peer): (&Namespace, &End),
) -> Result<()> {
    let mac = end.query(namespace)?.mac.map(|byte| format!("{byte:02x}")).join(":");
    let (address, device) = (end.ipv4, &peer.interface);
    peer_namespace
        .tool(&format!("ip neigh add {address} lladdr {mac} dev {device} nud permanent"))?;
    Ok(())
}

fn inside<T: Send>(
    namespace: &Namespace,
    cpu: usize,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    pinned(cpu, || namespace.enter().map_err(Into::into).and_then(|()| work()))
}

/// Does `work` on a thread of its own, on one core. A process that it starts stays there.
pub fn pinned<T: Send>(cpu: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_own_thread(|| cpu::pin(cpu).map_err(Into::into).and_then(|()| work()))
}
