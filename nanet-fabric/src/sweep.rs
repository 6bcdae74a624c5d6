//! Measures latency and throughput under random traffic.

use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};

use crate::keys;
use crate::model::{Design, Fabric};
use crate::rng::{Purpose, Rng};
use crate::routing::{Group, Multicast, Routes};
use crate::units::{NANOSECOND, SECOND, Time};

/// The share of a trial in which the buffers fill, and nothing is measured.
const WARM_UP: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Uniform,
    /// This share of the other hosts' packets goes to the first host. The rest is uniform.
    Hotspot {
        percent: usize,
    },
    /// Random hosts send to one group of random hosts. Without a number, all do.
    Multicast {
        senders: Option<usize>,
        members: Option<usize>,
    },
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match keys::name(text) {
            "uniform" => keys::read(text, []).map(|[]| Self::Uniform),
            "hotspot" => match keys::read(text, ["percent"])? {
                [Some(percent @ ..=100)] => Ok(Self::Hotspot { percent }),
                _ => bail!("give its share, from 0 to 100, as in hotspot:percent=10"),
            },
            "multicast" => (keys::read(text, ["senders", "members"]))
                .map(|[senders, members]| Self::Multicast { senders, members }),
            _ => bail!("write uniform, hotspot:percent=N or multicast:senders=N,members=N"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub design: Design,
    pub pattern: Pattern,
    pub multicast: Multicast,
    /// Bytes on the wire.
    pub size: usize,
    /// How many packets are offered, counting one for each of its receivers.
    pub packets: u64,
    /// What is offered to the average receiver, as a share of the slowest host's cable.
    pub load: f64,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub load: f64,
    /// What arrives, in the unit of `load`.
    pub throughput: f64,
    /// The mean, with the wait at the source. It is not a number if nothing arrived.
    pub latency_ns: f64,
}

impl Trial {
    /// Sends packets at random moments, each from a random sender, whether the network keeps up or not.
    pub fn run(&self, routes: &Routes<'_>) -> Result<Point> {
        let (network, mut rng) = (routes.network, Rng::new(self.seed, Purpose::Traffic));
        let (hosts, mut receivers, mut to_group) = (network.hosts, network.hosts, Vec::new());
        if let Pattern::Multicast { senders, members } = self.pattern {
            let (senders, members) = (senders.unwrap_or(hosts), members.unwrap_or(hosts));
            ensure!(
                (1..=hosts).contains(&senders) && (2..=hosts).contains(&members),
                "cannot have {senders} senders and {members} members among {hosts} hosts\n\
                 help: give a sender and two members at least, and no more of each than there are hosts"
            );
            let group =
                Group::new(network, rng.permutation(hosts)[..members].into(), self.multicast);
            let senders = &rng.permutation(hosts)[..senders];
            receivers = group.members.iter().filter(|&&member| senders != [member]).count();
            to_group.extend(senders.iter().map(|&sender| Rc::new(group.route(routes, sender))));
        }
        let copies = match to_group.len() {
            0 => 1.0,
            senders => to_group.iter().map(|r| r.receivers() as f64).sum::<f64>() / senders as f64,
        };

        let cables = (0..hosts).map(|host| network.cable(network.uplink(host)));
        let packet_time = cables.map(|cable| cable.time_for(self.size)).max().unwrap_or(0) as f64;
        let interval = packet_time / (self.load * receivers as f64);
        let end = interval * self.packets as f64;
        ensure!(
            end < 1e6 * SECOND as f64,
            "a trial would span over a million seconds\nhelp: lower --packets, or raise the load"
        );

        let mut fabric = Fabric::new(routes, self.design, self.seed)?;
        let (mut now, mut arrived, mut latencies) = (0.0, 0.0, 0.0);
        while now < end {
            now = (now - interval * copies * rng.fraction().ln()).min(end);
            fabric.advance(now as Time, |delivery| {
                if delivery.at as f64 >= WARM_UP * end {
                    arrived += 1.0;
                    latencies += (delivery.at - delivery.sent_at) as f64;
                }
                Ok(())
            })?;
            let source = rng.below(hosts);
            let route = match self.pattern {
                Pattern::Multicast { .. } => to_group[rng.below(to_group.len())].clone(),
                Pattern::Hotspot { percent } if source != 0 && rng.below(100) < percent => {
                    Rc::new(routes.unicast(source, 0))
                }
                _ => Rc::new(routes.unicast(source, (source + 1 + rng.below(hosts - 1)) % hosts)),
            };
            fabric.send(now as Time, route, self.size, ())?;
        }
        let throughput = arrived * packet_time / (receivers as f64 * (1.0 - WARM_UP) * end);
        let latency_ns = latencies / arrived / NANOSECOND as f64;
        Ok(Point { load: self.load, throughput, latency_ns })
    }
}
