//! The zero-loss rate of each receiver, and the CPU that it takes.

use anyhow::Result;
use itertools::iproduct;

use super::peers::{Link, Peer, Program, Setting};
use super::receivers::Kind;
use super::search::zero_loss;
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
    let sizes = plan.sizes().iter().copied().filter(|size| [64, 1472, 8972].contains(size));
    // DPDK's af_xdp driver takes no frames in several pieces.
    let is_taken = |&(size, peer): &(_, Peer)| peer.program != Program::Dpdk || size <= 1472;
    iproduct!(sizes, peers).filter(is_taken).collect()
}

pub fn label(&(size, peer): &(usize, Peer)) -> String {
    format!("{} at {size} bytes", peer.name)
}
