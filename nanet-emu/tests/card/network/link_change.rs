//! Changes that an administrator makes to an interface while the card runs.

use serde_json::Value;

use crate::harness::{Bench, eventually};

/// A change that can be undone. The wire starts with an MTU of 1500, and two of four queues.
#[derive(Clone, Copy, Debug)]
pub enum LinkChange {
    CardDown,
    DetectorDown,
    /// To `renamed`. The interface goes down meanwhile, as older kernels require.
    Rename,
    Mtu(u32),
    MoreQueues,
}

impl LinkChange {
    /// Gets a wire of four queues ready, before the card starts.
    pub fn prepare(bench: &Bench) {
        Self::MoreQueues.undo(bench);
    }

    pub fn apply(self, bench: &Bench) {
        let (near, far) = (&bench.wire.card.interface, &bench.wire.detector.interface);
        match self {
            Self::CardDown => bench.near(&format!("ip link set {near} down")),
            Self::DetectorDown => bench.far(&format!("ip link set {far} down")),
            Self::Rename => bench.near(&rename(near, "renamed")),
            Self::Mtu(mtu) => {
                bench.near(&format!("ip link set {near} mtu {mtu}"));
                bench.far(&format!("ip link set {far} mtu {mtu}"))
            }
            Self::MoreQueues => {
                bench.near(&format!("ethtool -L {near} rx 4"));
                bench.far(&format!("ethtool -L {far} tx 4"))
            }
        };
    }

    /// Returns once the kernel carries traffic again.
    pub fn undo(self, bench: &Bench) {
        let (near, far) = (&bench.wire.card.interface, &bench.wire.detector.interface);
        match self {
            Self::CardDown => _ = bench.near(&format!("ip link set {near} up")),
            Self::DetectorDown => _ = bench.far(&format!("ip link set {far} up")),
            Self::Rename => _ = bench.near(&rename("renamed", near)),
            Self::Mtu(_) => Self::Mtu(1500).apply(bench),
            Self::MoreQueues => {
                bench.far(&format!("ethtool -L {far} tx 2"));
                bench.near(&format!("ethtool -L {near} rx 2"));
            }
        }
        await_path(bench);
    }
}

/// Waits until the card's end of the wire answers a ping.
pub fn await_path(Bench { lab, wire }: &Bench) {
    let ping = format!("ping -c 1 -W 0.2 {}", wire.card.ipv4);
    eventually("the wire carries a ping", || lab.detector.tool(&ping).ok());
}

/// Takes the card's XDP program off its interface, as only bpftool can.
pub fn detach_program(bench: &Bench) {
    let program = bench.wire.card.query(&bench.lab.card).unwrap().xdp_program;
    let links: Vec<Value> = serde_json::from_str(&bench.near("bpftool --json link show")).unwrap();
    let link = links.iter().find(|link| link["prog_id"] == program).unwrap();
    bench.near(&format!("bpftool link detach id {}", link["id"]));
}

fn rename(old: &str, new: &str) -> String {
    format!("ip link set {old} down; ip link set {old} name {new}; ip link set {new} up")
}
