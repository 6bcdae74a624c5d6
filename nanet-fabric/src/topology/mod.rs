//! Hosts, switches, and the cables between them.

mod cable_list;
mod fat_tree;
mod irregular;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub use self::fat_tree::FatTree;
use crate::keys;
use crate::units::{SECOND, Time};

pub const MAX_HOSTS: usize = 2048;
pub const MAX_CABLES: usize = 10_240;
pub const MAX_PORTS: usize = 1024;

/// A host or a switch. The hosts are numbered first.
pub type Node = usize;
/// One direction of a cable. Cable n has the channels 2n and 2n + 1.
pub type Channel = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    /// Bits a second, in each direction.
    pub rate: u64,
    pub delay: Time,
}

impl Cable {
    /// How long `bytes` take to send.
    pub fn time_for(self, bytes: usize) -> Time {
        (bytes as u64 * 8 * SECOND).div_ceil(self.rate)
    }
}

pub struct Network {
    pub names: Vec<String>,
    pub hosts: usize,
    /// The channels that leave each node, in the order of its ports.
    pub ports: Vec<Vec<Channel>>,
    pub fat_tree: Option<FatTree>,
    /// Where each channel leads, and its cable.
    channels: Vec<(Node, Cable)>,
}

/// A network before it is checked: the nodes' names, and the cables between their places.
#[derive(Default)]
struct Wiring {
    names: Vec<String>,
    cables: Vec<(usize, usize, Cable)>,
}

impl Network {
    /// Builds what `--topology` names. `cable` is for those that state no rate or delay.
    pub fn new(topology: &str, cable: Cable, seed: u64) -> Result<Self> {
        let required = |value: Option<usize>, key: &str| {
            value.with_context(|| format!("`{topology}` lacks `{key}`\nhelp: add {key}=N"))
        };
        match keys::name(topology) {
            "switch" => {
                let [ports] = keys::read(topology, ["ports"])?;
                Self::wire(irregular::wiring(1, required(ports, "ports")?, ports, cable, seed)?)
            }
            "fat-tree" => {
                let [ports, levels] = keys::read(topology, ["ports", "levels"])?;
                let tree = FatTree::new(required(ports, "ports")?, required(levels, "levels")?)?;
                Ok(Self { fat_tree: Some(tree), ..Self::wire(tree.wiring(cable))? })
            }
            "irregular" => {
                let [switches, ports, hosts, own_seed] =
                    keys::read(topology, ["switches", "ports", "hosts", "seed"])?;
                let (switches, ports) = (required(switches, "switches")?, ports.unwrap_or(8));
                let seed = own_seed.map_or(seed, |seed| seed as u64);
                Self::wire(irregular::wiring(switches, ports, hosts, cable, seed)?)
            }
            _ => (cable_list::read(Path::new(topology), cable).and_then(Self::wire))
                .with_context(|| format!("cannot use the cable list {topology}")),
        }
    }

    /// A node with one cable becomes a host.
    fn wire(Wiring { names, cables }: Wiring) -> Result<Self> {
        let mut degrees = vec![0; names.len()];
        cables.iter().flat_map(|&(a, b, _)| [a, b]).for_each(|place| degrees[place] += 1);
        let (hosts, switches): (Vec<_>, Vec<_>) = (0..names.len()).partition(|&n| degrees[n] == 1);
        check_size(hosts.len(), cables.len(), degrees.iter().copied().max().unwrap_or(0))?;
        ensure!(
            hosts.len() >= 2 && !switches.is_empty(),
            "it has {} hosts and {} switches\n\
             help: give it two hosts and a switch at least; a host is a node with one cable",
            hosts.len(),
            switches.len()
        );

        let (mut nodes, order) = (vec![0; names.len()], [&hosts[..], &switches].concat());
        (0..).zip(&order).for_each(|(node, &place)| nodes[place] = node);
        let (mut ports, mut channels) = (vec![Vec::new(); names.len()], Vec::new());
        for (a, b, cable) in cables {
            ports[nodes[a]].push(channels.len());
            ports[nodes[b]].push(channels.len() + 1);
            channels.extend([(nodes[b], cable), (nodes[a], cable)]);
        }
        let names = order.iter().map(|&place| names[place].clone()).collect();
        let network = Self { names, hosts: hosts.len(), ports, fat_tree: None, channels };
        network.check_shape().map(|()| network)
    }

    fn check_shape(&self) -> Result<()> {
        let levels = self.tree_from(0).levels;
        if let Some(apart) = levels.iter().position(|&level| level == usize::MAX) {
            bail!(
                "it is in several parts: no cables lead from {:?} to {:?}\n\
                 help: add the cable that joins them, or mend a misspelt name",
                self.names[0],
                self.names[apart]
            );
        }
        for switch in self.switches() {
            let neighbour = self.to(self.ports[switch][0]);
            ensure!(
                self.ports[switch].iter().any(|&channel| self.to(channel) != neighbour),
                "all {} cables of {:?} lead to {:?}, so it is neither a host nor a switch\n\
                 help: list each cable once, in either direction, and give a host only one",
                self.ports[switch].len(),
                self.names[switch],
                self.names[neighbour]
            );
        }
        Ok(())
    }

    pub fn switches(&self) -> Range<Node> {
        self.hosts..self.names.len()
    }

    pub fn channels(&self) -> usize {
        self.channels.len()
    }

    pub fn from(&self, channel: Channel) -> Node {
        self.to(reverse(channel))
    }

    pub fn to(&self, channel: Channel) -> Node {
        self.channels[channel].0
    }

    pub fn cable(&self, channel: Channel) -> Cable {
        self.channels[channel].1
    }

    pub fn is_host(&self, node: Node) -> bool {
        node < self.hosts
    }

    /// The channel from a host to its switch.
    pub fn uplink(&self, host: Node) -> Channel {
        self.ports[host][0]
    }

    pub fn host(&self, name: &str) -> Result<Node> {
        let hosts = &self.names[..self.hosts];
        hosts.iter().position(|own| own == name).with_context(|| {
            format!(
                "there is no host {name:?}\n\
                 help: the {} hosts, the nodes with one cable, go from {:?} to {:?}",
                hosts.len(),
                hosts[0],
                hosts[hosts.len() - 1]
            )
        })
    }

    /// A breadth-first tree. Each node hangs from its lowest port that leads towards the root.
    pub fn tree_from(&self, root: Node) -> Tree {
        let (mut levels, mut queue) =
            (vec![usize::MAX; self.names.len()], VecDeque::from([(root, 0)]));
        while let Some((node, level)) = queue.pop_front() {
            if levels[node] == usize::MAX {
                levels[node] = level;
                queue.extend(self.ports[node].iter().map(|&port| (self.to(port), level + 1)));
            }
        }
        let uplink = |node: Node| {
            self.ports[node].iter().copied().find(|&up| levels[self.to(up)] < levels[node])
        };
        Tree { uplinks: (0..levels.len()).map(uplink).collect(), levels }
    }
}

pub struct Tree {
    /// Each node's distance from the root, or `usize::MAX` if it cannot be reached.
    pub levels: Vec<usize>,
    /// The channel from each node to its parent.
    pub uplinks: Vec<Option<Channel>>,
}

/// The same cable's other direction.
pub fn reverse(channel: Channel) -> Channel {
    channel ^ 1
}

fn check_size(hosts: usize, cables: usize, ports: usize) -> Result<()> {
    for (count, most, what) in [
        (hosts, MAX_HOSTS, "hosts"),
        (cables, MAX_CABLES, "cables"),
        (ports, MAX_PORTS, "ports on a switch"),
    ] {
        ensure!(count <= most, "the network has over {most} {what}\nhelp: model a part of it");
    }
    Ok(())
}
