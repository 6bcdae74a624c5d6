//! Which channels a packet takes.

mod multicast;
mod route;
mod turns;

use std::iter::successors;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashSet;

pub use self::multicast::{Group, Multicast};
pub use self::route::Route;
use self::turns::Turns;
use crate::topology::{Channel, FatTree, Network, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Routing {
    /// On a fat tree, with a LID of each host for each root, so that the source picks the path
    Mlid,
    /// On a fat tree, with one LID for each host
    Slid,
    /// The shortest paths that the tree-turn model leaves
    TreeTurn,
    /// The shortest paths that the L-turn model leaves
    LTurn,
    /// The shortest paths that never go up a tree after they have gone down
    UpDown,
    /// Any shortest path. With flow control, this can deadlock
    Shortest,
}

enum Forwarding {
    MultipleLids(FatTree),
    SingleLid(FatTree),
    Turns(Turns),
}

pub struct Routes<'a> {
    pub network: &'a Network,
    forwarding: Forwarding,
}

impl<'a> Routes<'a> {
    pub fn new(network: &'a Network, routing: Routing) -> Result<Self> {
        let tree = network.fat_tree.context(
            "mlid and slid need --topology fat-tree\nhelp: use tree-turn, l-turn or up-down",
        );
        let forwarding = match routing {
            Routing::Mlid => Forwarding::MultipleLids(tree?),
            Routing::Slid => Forwarding::SingleLid(tree?),
            Routing::TreeTurn => Forwarding::Turns(Turns::tree_turn(network)?),
            Routing::LTurn => Forwarding::Turns(Turns::l_turn(network)?),
            Routing::UpDown => Forwarding::Turns(Turns::up_down(network)?),
            Routing::Shortest => Forwarding::Turns(Turns::unrestricted(network)?),
        };
        Ok(Self { network, forwarding })
    }

    /// What the switches forward by. With the channel that a packet is on, it fixes the rest of
    /// its path.
    fn address(&self, source: Node, destination: Node) -> usize {
        match self.forwarding {
            Forwarding::MultipleLids(tree) => tree.multiple_lid(source, destination),
            Forwarding::SingleLid(_) | Forwarding::Turns(_) => destination,
        }
    }

    /// The channels from one host to another.
    pub fn path(&self, source: Node, destination: Node) -> impl Iterator<Item = Channel> {
        let (network, address) = (self.network, self.address(source, destination));
        successors(Some(network.uplink(source)), move |&channel| {
            let switch = network.to(channel);
            (switch != destination).then(|| match &self.forwarding {
                Forwarding::MultipleLids(tree) | Forwarding::SingleLid(tree) => {
                    network.ports[switch][tree.port(switch, destination, address)]
                }
                Forwarding::Turns(turns) => turns.next(network, channel, destination),
            })
        })
    }

    pub fn unicast(&self, source: Node, destination: Node) -> Route {
        Route::along(self.path(source, destination))
    }

    /// A cycle of the channel dependency graph, in which a channel depends on those that any path
    /// takes next. Without one, unicast packets cannot deadlock.
    pub fn dependency_cycle(&self) -> Option<Vec<Channel>> {
        let (hosts, channels) = (self.network.hosts, self.network.channels());
        let (mut dependencies, mut followed) = (FxHashSet::default(), vec![usize::MAX; channels]);
        for destination in 0..hosts {
            for source in (0..hosts).filter(|&source| source != destination) {
                // No cycle passes through a host, so the first channel is left out.
                let (address, mut last) = (self.address(source, destination), None);
                for channel in self.path(source, destination).skip(1) {
                    dependencies.extend(last.replace(channel as u32).zip(Some(channel as u32)));
                    if std::mem::replace(&mut followed[channel], address) == address {
                        break;
                    }
                }
            }
        }
        let graph = DiGraph::<(), ()>::from_edges(dependencies);
        let component = petgraph::algo::kosaraju_scc(&graph).into_iter().find(|c| c.len() > 1)?;
        // Each channel of a strongly connected component has a successor in it.
        let (members, mut walk) = (FxHashSet::from_iter(&component), vec![component[0]]);
        loop {
            let next = graph.neighbors(*walk.last()?).find(|next| members.contains(next))?;
            if let Some(start) = walk.iter().position(|&earlier| earlier == next) {
                return Some(walk[start..].iter().map(|channel| channel.index()).collect());
            }
            walk.push(next);
        }
    }

    pub fn check_for_deadlock(&self) -> Result<()> {
        let Some(cycle) = self.dependency_cycle() else { return Ok(()) };
        let names = cycle.iter().chain(&cycle[..1]);
        let names: Vec<_> = names.map(|&at| &*self.network.names[self.network.from(at)]).collect();
        bail!(
            "the routes can deadlock: their channels wait for each other in the cycle {}\n\
             help: use tree-turn, l-turn or up-down, or switches that drop",
            names.join(" > ")
        )
    }
}
