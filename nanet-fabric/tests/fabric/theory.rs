//! What can be worked out on paper.

use std::collections::BTreeSet;
use std::rc::Rc;

use nanet_fabric::model::{Design, Fabric};
use nanet_fabric::routing::{Group, Multicast, Routes, Routing};
use nanet_fabric::sweep::{Pattern, Trial};

use crate::rig::{CABLE, RING, Sent, TAIL_DROP, WORMHOLE, crowd, listed, network, play, try_play};

const NS: u64 = 1000;

fn arrival_times(routes: &Routes<'_>, design: Design, packets: &[Sent]) -> Vec<u64> {
    play(routes, design, packets).0.iter().map(|&(at, ..)| at).collect()
}

#[test]
fn an_idle_path_takes_what_its_formula_says() {
    let network = network("fat-tree:ports=4,levels=3");
    let routes = Routes::new(&network, Routing::Mlid).unwrap();
    for (destination, switches) in [(1, 1), (2, 3), (15, 5)] {
        for bytes in [20, 64, 84, 1090, 9000] {
            let packet = [(0, Rc::new(routes.unicast(0, destination)), bytes as usize)];
            let common = bytes * NS + (switches + 1) * CABLE.delay + switches * 12 * NS;
            let roomy = Design { buffer: 9000, ..TAIL_DROP };
            for (design, stored) in [(WORMHOLE, bytes.min(64)), (roomy, bytes)] {
                assert_eq!(
                    arrival_times(&routes, design, &packet),
                    [common + switches * stored * NS]
                );
            }
        }
    }
}

#[test]
fn the_slowest_cable_sets_the_pace() {
    let network = listed("from,to,rate,delay\na,s,8G,0\ns,t,1G,0\nt,b,8G,0").unwrap();
    let routes = Routes::new(&network, Routing::UpDown).unwrap();
    let packet = [(0, Rc::new(routes.unicast(0, 1)), 6400)];
    // The first flit in, an arbitration, all flits over the slow cable, and the last one out.
    assert_eq!(arrival_times(&routes, WORMHOLE, &packet), [(64 + 12 + 8 * 6400 + 64) * NS]);
}

fn trial(design: Design, load: f64) -> Trial {
    let (pattern, multicast) = (Pattern::Uniform, Multicast::Cyclic);
    Trial { design, pattern, multicast, size: 256, packets: 150_000, load, seed: 1 }
}

/// Karol, Hluchyj and Morgan's limit for many ports is 2 - sqrt(2), or 0.586.
#[test]
fn one_fifo_at_each_of_64_inputs_saturates_near_59_percent() {
    let network = network("switch:ports=64");
    let routes = Routes::new(&network, Routing::UpDown).unwrap();
    let throughput =
        |load| trial(Design { arbitration: 0, ..WORMHOLE }, load).run(&routes).unwrap().throughput;
    let (below, above) = (throughput(0.5), throughput(1.0));
    assert!((0.49..0.51).contains(&below) && (0.58..0.60).contains(&above), "{below} {above}");
}

/// A source is an M/D/1 queue, whose mean wait is load / (2 - 2 load) of a packet's time.
#[test]
fn waits_are_those_of_queueing_theory() {
    let network = network("switch:ports=2");
    let routes = Routes::new(&network, Routing::UpDown).unwrap();
    let wait = trial(TAIL_DROP, 0.6).run(&routes).unwrap().latency_ns - (2.0 * 306.0 + 12.0);
    assert!((wait / 256.0 - 0.75).abs() < 0.03, "{wait}");
}

#[test]
fn a_burst_loses_what_does_not_fit_the_buffer() {
    let network = network("switch:ports=65");
    let routes = Routes::new(&network, Routing::UpDown).unwrap();
    let burst: Vec<_> = (0..64).map(|board| (0, Rc::new(routes.unicast(board, 64)), 100)).collect();
    let survivors = |seed| {
        let (arrivals, ports) =
            try_play(Fabric::new(&routes, TAIL_DROP, seed).unwrap(), &burst).unwrap();
        assert_eq!((arrivals.len(), ports[network.uplink(64) ^ 1].dropped), (20, 44));
        arrivals
    };
    assert_ne!(survivors(1), survivors(2));
}

#[test]
fn an_arbiter_serves_its_inputs_in_turn() {
    let network = network("switch:ports=4");
    let routes = Routes::new(&network, Routing::UpDown).unwrap();
    let packets: Vec<_> = (0..30).map(|n| (0, Rc::new(routes.unicast(n / 10, 3)), 200)).collect();
    let (arrivals, _) = play(&routes, WORMHOLE, &packets);
    for three in arrivals.windows(3) {
        assert_eq!(BTreeSet::from_iter(three.iter().map(|&(.., number)| number / 10)).len(), 3);
        assert_eq!(three[1].0 - three[0].0, (200 + 12) * NS);
    }
}

#[test]
fn flow_control_loses_nothing_and_tail_drop_counts_what_it_loses() {
    let mixed = "from,to,rate,delay\na,s,1G,1us\nb,s,40G,0\nc,t,,\nd,t,25G,200ns\ns,t,10G,5ns\n";
    for (network, routing) in [
        (network("fat-tree:ports=4,levels=3"), Routing::Mlid),
        (network("irregular:switches=12,ports=5,hosts=24"), Routing::TreeTurn),
        (network("irregular:switches=12,ports=5,hosts=24"), Routing::LTurn),
        (listed(mixed).unwrap(), Routing::UpDown),
    ] {
        let routes = Routes::new(&network, routing).unwrap();
        let packets =
            crowd(&routes, 3000, 7, |rng| (rng.below(99_999) as u64, 84 + rng.below(3000)));
        for design in [WORMHOLE, TAIL_DROP] {
            let (arrivals, ports) = play(&routes, design, &packets);
            let dropped: u64 = ports.iter().map(|port| port.dropped).sum();
            let distinct = BTreeSet::from_iter(arrivals.iter().map(|&(.., number)| number)).len();
            assert_eq!((distinct, distinct as u64 + dropped), (arrivals.len(), 3000));
            assert_eq!(dropped == 0, design.switching == WORMHOLE.switching);
            assert!(arrivals.is_sorted());
            let in_switches =
                (0..ports.len()).filter(|&c| dropped == 0 || !network.is_host(network.from(c)));
            let peak = in_switches.map(|channel| ports[channel].peak_buffer).max().unwrap();
            assert!((1900..=2048).contains(&peak), "{peak}");
        }
    }
}

#[test]
fn each_member_gets_each_multicast_packet_once_or_it_is_counted() {
    for (topology, routing) in [
        ("fat-tree:ports=4,levels=3", Routing::Mlid),
        ("irregular:switches=8,ports=5,hosts=16", Routing::LTurn),
    ] {
        let network = network(topology);
        let routes = Routes::new(&network, routing).unwrap();
        for scheme in [Multicast::Cyclic, Multicast::Tree, Multicast::Unicast] {
            let group = Group::new(&network, (0..16).step_by(2).collect(), scheme);
            let packet = |n: usize| {
                (n as u64 * NS, Rc::new(group.route(&routes, n % 16)), 84 + n * 37 % 800)
            };
            let packets: Vec<_> = (0..160).map(packet).collect();
            let all = (0..160).flat_map(|n| group.members.iter().map(move |&host| (host, n)));
            let expected: BTreeSet<_> = all.filter(|&(host, n)| host != n % 16).collect();
            for design in [WORMHOLE, TAIL_DROP] {
                let (arrivals, ports) = play(&routes, design, &packets);
                let got: BTreeSet<_> = arrivals.iter().map(|&(_, host, n)| (host, n)).collect();
                let dropped = ports.iter().map(|port| port.dropped as usize).sum::<usize>();
                assert!(got.is_subset(&expected) && got.len() == arrivals.len());
                assert_eq!(got.len() + dropped, expected.len());
                assert_eq!(dropped == 0, design.switching == WORMHOLE.switching);
            }
        }
    }
}

#[test]
fn routes_with_a_cycle_are_refused_and_do_deadlock() {
    let network = listed(RING).unwrap();
    let outcome = |routing| {
        let routes = Routes::new(&network, routing).unwrap();
        let packets: Vec<_> =
            (0..5).map(|n| (0, Rc::new(routes.unicast(n, (n + 2) % 5)), 9000)).collect();
        let played = try_play(Fabric::unchecked(&routes, WORMHOLE, 1).unwrap(), &packets);
        let is_accepted = Fabric::<()>::new(&routes, WORMHOLE, 1).is_ok();
        (is_accepted, played.ok().map(|(arrivals, _)| arrivals.len()))
    };
    assert_eq!(outcome(Routing::Shortest), (false, None));
    for routing in [Routing::UpDown, Routing::LTurn, Routing::TreeTurn] {
        assert_eq!(outcome(routing), (true, Some(5)));
    }
}
