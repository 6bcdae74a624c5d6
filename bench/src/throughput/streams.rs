//! The zero-loss rate of each receiver, and the CPU that it takes.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use nanet_traffic::{Generator, Outcome};

use super::peers::{Link, Peer, Program, Running, Setting};
use super::receivers::Kind;
use super::search::{Reading, Subject, zero_loss};
use crate::plan::Plan;
use crate::report::Throughput;
use crate::testbed::Offload::Gro;
use crate::testbed::Testbed;

pub const CARD: Peer = Peer::card("nanet-emu", Link::Xdp, &[]);
pub const RECVMMSG: Peer = Peer::own("recvmmsg", Kind::Recvmmsg);
pub const PEERS: [Peer; 8] = [
    Peer::own("af_xdp-drop", Kind::XdpDrop),
    Peer::own("af_xdp-memcpy", Kind::XdpCopy),
    CARD,
    Peer::new("dpdk", Program::Dpdk),
    Peer::new("spead2", Program::Spead2),
    Peer::new("spead2-gro", Program::Spead2).with(Gro),
    RECVMMSG,
    Peer::own("recvmmsg-gro", Kind::RecvmmsgGro).with(Gro),
];

pub fn run(testbed: &Testbed, plan: &Plan) -> Result<Vec<Throughput>> {
    let peers = PEERS.into_iter().filter(|peer| !(plan.quick && peer.offload == Gro));
    let cases = cases(peers, testbed, plan);
    let rounds = plan.interleave("throughput", cases, label, |&(size, peer)| {
        zero_loss(&mut peer.start(testbed, size, Setting::DEFAULT, &plan.python)?, plan.quick)
    })?;
    let row = |((size, peer), rounds): ((_, Peer), _)| Throughput::new(peer.name, size, rounds);
    Ok(rounds.into_iter().map(row).collect())
}

/// Each size with each of `peers` that takes it, and can run.
pub fn cases(
    peers: impl Iterator<Item = Peer>,
    testbed: &Testbed,
    plan: &Plan,
) -> Vec<(usize, Peer)> {
    let peers = Vec::from_iter(peers.filter(|peer| peer.is_at_hand(testbed, plan)));
    let sizes = plan.sizes().iter().filter(|size| [64, 1472, 8972].contains(size));
    let cases = sizes.flat_map(|&size| peers.iter().map(move |&peer| (size, peer)));
    // DPDK's af_xdp driver takes no frames in several pieces.
    cases.filter(|&(size, peer)| peer.program != Program::Dpdk || size <= 1472).collect()
}

pub fn label(&(size, peer): &(usize, Peer)) -> String {
    format!("{} at {size} bytes", peer.name)
}

impl Subject for Running<'_> {
    fn send(&mut self, rate: Option<u64>, duration: Duration) -> Result<Outcome> {
        let (testbed, payload) = (self.testbed, self.payload());
        let generator = Generator::new(testbed.target(self.size), self.size, 1 << 32);
        let generator = Generator { rate, duration, ..generator };
        testbed.as_sender(|| Ok(generator.run_with(&AtomicBool::new(false), &*payload)?))
    }

    fn read(&mut self) -> Result<Reading> {
        Running::read(self)
    }
}
