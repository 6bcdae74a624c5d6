//! The wormhole model schedules many flits at once, and sends no signals. Here it must agree with a
//! plain model, which moves one flit in each clock, and sends stop and go back along the cable.

use std::collections::{HashMap, VecDeque};

use nanet_fabric::model::{Design, first_rank};
use nanet_fabric::routing::{Routes, Routing};
use nanet_fabric::topology::{Cable, Channel, Network};

use crate::rig::{Arrival, CABLE, Sent, WORMHOLE, crowd, play};

const FLIT: usize = 64;
const CLOCK: u64 = 64_000;

#[derive(Clone, Copy)]
struct Flit {
    packet: usize,
    hop: usize,
    is_tail: bool,
}

#[derive(Clone, Default)]
struct Link {
    /// At a host, all that it has to send.
    source: VecDeque<Flit>,
    /// The granted input, and the clock in which arbitration ends.
    grant: Option<(Channel, usize)>,
    wire: VecDeque<(usize, Flit)>,
    buffer: VecDeque<Flit>,
    says_stop: bool,
    /// What the receiver said in each clock.
    signals: Vec<bool>,
}

/// `delay` and `arbitration` are in clocks, and `high` in bytes.
fn clocked(
    network: &Network,
    packets: &[Sent],
    [delay, arbitration, high]: [usize; 3],
) -> Vec<Arrival> {
    let mut links = vec![Link::default(); network.channels()];
    let (mut ranks, mut arrivals) = (HashMap::new(), Vec::new());
    for clock in 0.. {
        if arrivals.len() == packets.len() {
            break;
        }
        let now = clock as u64 * CLOCK;
        for (packet, (_, route, bytes)) in packets.iter().enumerate().filter(|(_, p)| p.0 == now) {
            let flits =
                (0..bytes / FLIT).rev().map(|left| Flit { packet, hop: 0, is_tail: left == 0 });
            links[route.channel(0)].source.extend(flits);
        }
        for (channel, link) in links.iter_mut().enumerate() {
            let to = network.to(channel);
            match link.wire.pop_front_if(|&mut (at, _)| at == clock).map(|(_, flit)| flit) {
                Some(flit) if network.is_host(to) => {
                    arrivals.extend(flit.is_tail.then_some((now, to, flit.packet)));
                }
                arrived => link.buffer.extend(arrived),
            }
            link.says_stop |= link.buffer.len() * FLIT > high;
        }
        for output in 0..links.len() {
            let inputs = network.ports[network.from(output)].iter().map(|port| port ^ 1);
            let wants = |flit: &Flit| packets[flit.packet].1.channel(flit.hop + 1) == output;
            let asking = inputs.filter(|&input| links[input].buffer.front().is_some_and(wants));
            let rank = |&input: &Channel| {
                (ranks.get(&(input, output)).copied(), first_rank(1, input, output))
            };
            if let (None, Some(input)) = (links[output].grant, asking.min_by_key(rank)) {
                links[output].grant = Some((input, clock + arbitration));
                ranks.insert((input, output), clock);
            }
        }
        for output in 0..links.len() {
            if clock.checked_sub(delay).is_some_and(|then| links[output].signals[then]) {
                continue;
            }
            let flit = match links[output].grant {
                Some((input, from)) if from <= clock => {
                    links[input].buffer.pop_front().map(|flit| Flit { hop: flit.hop + 1, ..flit })
                }
                _ => links[output].source.pop_front(),
            };
            links[output].grant.take_if(|_| flit.is_some_and(|flit| flit.is_tail));
            links[output].wire.extend(flit.map(|flit| (clock + 1 + delay, flit)));
        }
        for link in &mut links {
            link.says_stop &= link.buffer.len() * FLIT >= high / 2;
            link.signals.push(link.says_stop);
        }
    }
    arrivals.sort_unstable();
    arrivals
}

#[test]
fn every_packet_arrives_when_it_does_in_a_clocked_model() {
    for seed in 0..24 {
        let (topology, routing) = [
            ("switch:ports=5", Routing::UpDown),
            ("fat-tree:ports=4,levels=3", Routing::Mlid),
            ("irregular:switches=7,ports=5,hosts=14", Routing::TreeTurn),
        ][seed % 3];
        let (delay, arbitration, high) = (1 + seed % 4, seed / 2 % 4, (2 + seed) * FLIT);
        let cable = Cable { delay: delay as u64 * CLOCK, ..CABLE };
        let network = Network::new(topology, cable, seed as u64).unwrap();
        let routes = Routes::new(&network, routing).unwrap();
        let packets = crowd(&routes, 200, seed as u64, |rng| {
            (rng.below(2 + seed) as u64 * CLOCK, (1 + rng.below(20)) * FLIT)
        });

        let buffer = high + (2 * delay + 2) * FLIT;
        let design = Design { buffer, arbitration: arbitration as u64 * CLOCK, ..WORMHOLE };
        let expected = clocked(&network, &packets, [delay, arbitration, high]);
        assert_eq!(play(&routes, design, &packets).0, expected, "seed {seed}");
    }
}
