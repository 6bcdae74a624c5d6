//! Topologies and routes.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{Itertools, iproduct};
use nanet_fabric::routing::{Group, Multicast, Route, Routes, Routing};
use nanet_fabric::topology::{Channel, Network};

use crate::rig::{RING, listed, network};

const TURN_MODELS: [Routing; 3] = [Routing::TreeTurn, Routing::LTurn, Routing::UpDown];

/// Every pair's path, each checked to lead from the one host to the other.
fn all_paths(routes: &Routes<'_>) -> Vec<Vec<Channel>> {
    let (network, hosts) = (routes.network, 0..routes.network.hosts);
    let path = |(from, to)| {
        let path: Vec<_> = routes.path(from, to).take(network.channels()).collect();
        assert_eq!((network.from(path[0]), network.to(path[path.len() - 1])), (from, to));
        assert!(path.windows(2).all(|turn| network.to(turn[0]) == network.from(turn[1])));
        path
    };
    iproduct!(hosts.clone(), hosts).filter(|(from, to)| from != to).map(path).collect()
}

/// Removes the turns into channels that lead nowhere, until none is left or they form cycles.
fn has_cycle(paths: &[Vec<Channel>]) -> bool {
    let mut turns: BTreeSet<_> =
        paths.iter().flat_map(|p| p.windows(2)).map(|t| (t[0], t[1])).collect();
    loop {
        let (count, waiting) = (turns.len(), BTreeSet::from_iter(turns.iter().map(|turn| turn.0)));
        turns.retain(|turn| waiting.contains(&turn.1));
        if turns.len() == count {
            return count > 0;
        }
    }
}

fn names(network: &Network, path: impl Iterator<Item = Channel>) -> String {
    path.map(|channel| &*network.names[network.to(channel)]).join(" ")
}

#[test]
fn a_fat_tree_has_its_formulas_size_and_shortest_routes_that_load_it_evenly() {
    for (ports, levels) in [(4_usize, 1), (4, 2), (4, 4), (6, 3), (8, 3)] {
        let (network, half) =
            (network(&format!("fat-tree:ports={ports},levels={levels}")), ports / 2);
        assert_eq!(network.hosts, 2 * half.pow(levels));
        assert_eq!(network.switches().len(), (2 * levels as usize - 1) * half.pow(levels - 1));
        assert!(network.switches().all(|switch| network.ports[switch].len() == ports));

        let lengths = |paths: &[Vec<Channel>]| Vec::from_iter(paths.iter().map(Vec::len));
        let shortest = lengths(&all_paths(&Routes::new(&network, Routing::Shortest).unwrap()));
        for routing in [Routing::Mlid, Routing::Slid] {
            let routes = Routes::new(&network, routing).unwrap();
            let paths = all_paths(&routes);
            assert_eq!(lengths(&paths), shortest);
            assert!(!has_cycle(&paths) && routes.dependency_cycle().is_none());
            let mut uses = vec![0; network.channels()];
            paths.iter().flatten().for_each(|&channel| uses[channel] += 1);
            assert_eq!(uses.iter().max(), Some(&(network.hosts - 1)));
        }
    }
}

#[test]
fn mlid_spreads_the_senders_to_one_host_over_all_roots_and_slid_does_not() {
    let network = network("fat-tree:ports=8,levels=3");
    let senders_by_root = |routing| {
        let (routes, mut roots) = (Routes::new(&network, routing).unwrap(), BTreeMap::new());
        for source in 16..128 {
            *roots.entry(network.to(routes.path(source, 5).nth(2).unwrap())).or_insert(0) += 1;
        }
        Vec::from_iter(roots.into_values())
    };
    assert_eq!(senders_by_root(Routing::Mlid), [7; 16]);
    assert_eq!(senders_by_root(Routing::Slid), [112]);
}

#[test]
fn no_turn_model_leaves_a_cycle_and_unrestricted_paths_are_caught() {
    let mut caught = 0;
    for seed in 0..60 {
        let (switches, ports) = (3 + seed % 30, 4 + seed % 5);
        let network = network(&format!(
            "irregular:switches={switches},ports={ports},hosts={switches},seed={seed}"
        ));
        assert!(network.switches().all(|switch| network.ports[switch].len() <= ports));
        for routing in TURN_MODELS {
            let routes = Routes::new(&network, routing).unwrap();
            assert!(!has_cycle(&all_paths(&routes)) && routes.dependency_cycle().is_none());
        }
        let routes = Routes::new(&network, Routing::Shortest).unwrap();
        let (paths, cycle) = (all_paths(&routes), routes.dependency_cycle());
        assert_eq!(cycle.is_some(), has_cycle(&paths), "seed {seed}");
        for (&from, &to) in cycle.as_deref().unwrap_or_default().iter().circular_tuple_windows() {
            assert!(paths.iter().any(|path| path.windows(2).any(|turn| turn == [from, to])));
        }
        caught += usize::from(cycle.is_some());
    }
    assert!(caught > 30, "{caught}");
}

#[test]
fn each_turn_model_prohibits_its_own_turns() {
    let path = |cables: &str, routing, from, to| {
        let network = listed(cables).unwrap();
        let [from, to] = [from, to].map(|name| network.host(name).unwrap());
        names(&network, Routes::new(&network, routing).unwrap().path(from, to))
    };
    // From the root 1, the ring's tree is 1-2-3 and 1-5-4. From 3 to 4 is right, and on to 5 is up.
    assert_eq!(path(RING, Routing::Shortest, "c", "e"), "3 4 5 e");
    for routing in TURN_MODELS {
        assert_eq!(path(RING, routing, "c", "e"), "3 2 1 5 e");
    }
    // Here 2 and 3 hang from the root, and 4 and 5 from 2. From 5 to 4 is left, and on to 3 is right and up.
    let square = "from,to\n1,2\n1,3\n2,4\n3,4\n2,5\n5,4\n3,c\n5,e\n";
    assert_eq!(path(square, Routing::LTurn, "e", "c"), "5 4 3 c");
    assert_eq!(path(square, Routing::UpDown, "e", "c"), "5 4 3 c");
    assert_eq!(path(square, Routing::TreeTurn, "e", "c"), "5 2 1 3 c");
}

#[test]
fn cyclic_multicast_is_the_union_of_the_unicast_paths_and_one_tree_has_one_root() {
    fn channels(route: &Route, hops: Vec<usize>) -> Vec<Channel> {
        let below = |hop| channels(route, route.next_hops(hop).collect());
        hops.into_iter().flat_map(|hop| [vec![route.channel(hop)], below(hop)].concat()).collect()
    }
    let network = network("fat-tree:ports=4,levels=3");
    let (routes, members) = (Routes::new(&network, Routing::Mlid).unwrap(), vec![0, 3, 6, 7, 13]);
    let used = |scheme, source| {
        let route = Group::new(&network, members.clone(), scheme).route(&routes, source);
        channels(&route, route.first_hops().collect()).into_iter().sorted().collect_vec()
    };
    for source in 0..16 {
        let paths =
            members.iter().filter(|&&to| to != source).flat_map(|&to| routes.path(source, to));
        let mut all = paths.sorted().collect_vec();
        assert_eq!(used(Multicast::Unicast, source), all);
        all.dedup();
        assert_eq!(used(Multicast::Cyclic, source), all);
    }
    let roots = |scheme| {
        let names =
            (0..16).flat_map(|source| used(scheme, source)).map(|c| &network.names[network.to(c)]);
        BTreeSet::from_iter(names.filter(|name| name.starts_with("s0."))).len()
    };
    assert_eq!((roots(Multicast::Cyclic), roots(Multicast::Tree)), (4, 1));
}
