//! Three ways to reach a group of hosts.

use std::iter::successors;

use clap::ValueEnum;

use super::{Route, Routes};
use crate::topology::{Channel, Network, Node, Tree, reverse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Multicast {
    /// Switches copy the packet along the unicast paths from its source to the members
    Cyclic,
    /// Switches copy the packet along one spanning tree, whatever its source
    Tree,
    /// The source sends a copy to each member
    Unicast,
}

pub struct Group {
    pub members: Vec<Node>,
    scheme: Multicast,
    /// The spanning tree, for the scheme that has one.
    tree: Option<Tree>,
}

impl Group {
    pub fn new(network: &Network, members: Vec<Node>, scheme: Multicast) -> Self {
        // The root is the first of the switches whose furthest member is nearest.
        let tree = (scheme == Multicast::Tree).then(|| {
            let mut furthest = vec![0; network.names.len()];
            for &member in &members {
                let levels = network.tree_from(member).levels;
                furthest.iter_mut().zip(levels).for_each(|(most, own)| *most = own.max(*most));
            }
            let root = network.switches().min_by_key(|&switch| furthest[switch]);
            network.tree_from(root.unwrap_or(network.hosts))
        });
        Self { members, scheme, tree }
    }

    /// The route to every member but `source` itself.
    pub fn route(&self, routes: &Routes<'_>, source: Node) -> Route {
        let path = |&member: &Node| match &self.tree {
            Some(tree) => path_in(tree, routes.network, source, member),
            None => routes.path(source, member).collect(),
        };
        let paths = self.members.iter().filter(|&&member| member != source).map(path).collect();
        Route::over(paths, self.scheme != Multicast::Unicast)
    }
}

/// Up to the hosts' nearest common ancestor, and down from there.
fn path_in(tree: &Tree, network: &Network, source: Node, destination: Node) -> Vec<Channel> {
    let [mut up, mut down] = [source, destination].map(|host| {
        Vec::from_iter(successors(tree.uplinks[host], |&up| tree.uplinks[network.to(up)]))
    });
    while up.pop_if(|last| Some(&*last) == down.last()).is_some() {
        down.pop();
    }
    up.into_iter().chain(down.into_iter().rev().map(reverse)).collect()
}
