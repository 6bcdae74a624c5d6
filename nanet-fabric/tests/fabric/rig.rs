//! What the tests share.

use std::fs;
use std::rc::Rc;

use anyhow::Result;
use nanet_fabric::model::{Delivery, Design, Fabric, PortCounts, Switching};
use nanet_fabric::rng::{Purpose, Rng};
use nanet_fabric::routing::{Route, Routes};
use nanet_fabric::topology::{Cable, Network, Node};
use nanet_fabric::units::Time;

/// A byte takes a nanosecond.
pub const CABLE: Cable = Cable { rate: 8_000_000_000, delay: 50_000 };
pub const WORMHOLE: Design =
    Design { switching: Switching::Wormhole, buffer: 2048, flit: 64, arbitration: 12_000 };
pub const TAIL_DROP: Design = Design { switching: Switching::TailDrop, ..WORMHOLE };

/// Five switches in a circle, with a host each.
pub const RING: &str = "from,to\na,1\nb,2\nc,3\nd,4\ne,5\n1,2\n2,3\n3,4\n4,5\n5,1\n";

pub fn network(topology: &str) -> Network {
    Network::new(topology, CABLE, 1).unwrap()
}

pub fn listed(cables: impl AsRef<[u8]>) -> Result<Network> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, cables).unwrap();
    Network::new(file.path().to_str().unwrap(), CABLE, 1)
}

/// When a packet is sent, its route, and its size.
pub type Sent = (Time, Rc<Route>, usize);
/// When a packet arrived, where, and its place among those sent.
pub type Arrival = (Time, Node, usize);

type Played = (Vec<Arrival>, Vec<PortCounts>);

pub fn play(routes: &Routes<'_>, design: Design, packets: &[Sent]) -> Played {
    try_play(Fabric::new(routes, design, 1).unwrap(), packets).unwrap()
}

pub fn try_play(mut fabric: Fabric<'_, usize>, packets: &[Sent]) -> Result<Played> {
    let mut arrivals = Vec::new();
    let mut receive = |delivery: Delivery<'_, usize>| {
        arrivals.push((delivery.at, delivery.host, *delivery.cargo));
        Ok(())
    };
    for (number, (at, route, bytes)) in packets.iter().enumerate() {
        fabric.advance(*at, &mut receive)?;
        fabric.send(*at, route.clone(), *bytes, number)?;
    }
    let ports = fabric.finish(receive)?;
    Ok((arrivals, ports))
}

/// Packets between random hosts, about half of them to host 0. `timing` gives each its gap and size.
pub fn crowd(
    routes: &Routes<'_>,
    count: usize,
    seed: u64,
    timing: impl Fn(&mut Rng) -> (Time, usize),
) -> Vec<Sent> {
    let (mut rng, hosts, mut now) = (Rng::new(seed, Purpose::Traffic), routes.network.hosts, 0);
    let packet = |_| {
        let (source, (gap, bytes)) = (rng.below(hosts), timing(&mut rng));
        let other = (source + 1 + rng.below(hosts - 1)) % hosts;
        let destination = if source != 0 && rng.below(2) == 0 { 0 } else { other };
        now += gap;
        (now, Rc::new(routes.unicast(source, destination)), bytes)
    };
    (0..count).map(packet).collect()
}
