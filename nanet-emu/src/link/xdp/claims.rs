//! What the channels of one interface take: ports, queues and multicast groups.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use nanet_ebpf::Maps;
use nanet_engine::channels::{ChannelSet, PortMap};

use crate::config::{Channel, Config, Membership, ThreadPlan};

#[derive(Clone)]
pub struct Claims {
    channels: Vec<(u16, Channel)>,
    /// The same channels, by poll thread.
    threads: Vec<ChannelSet>,
}

impl Claims {
    pub fn on(interface: &str, config: &Config, plans: &[ThreadPlan]) -> Self {
        let own =
            config.numbered().filter(|(_, channel)| channel.spec.interface() == Some(interface));
        let all: ChannelSet = own.clone().map(|(number, _)| number).collect();
        let threads = plans.iter().filter(|plan| plan.channels.overlaps(all));
        Self {
            channels: own.map(|(number, channel)| (number, channel.clone())).collect(),
            threads: threads.map(|plan| plan.channels & all).collect(),
        }
    }

    pub fn channels(&self) -> ChannelSet {
        self.select(|_| true)
    }

    /// The channels that take a queue. They are all on one thread.
    pub fn channels_of(&self, queue: u32) -> ChannelSet {
        self.select(|channel| channel.spec.takes_queue(queue))
    }

    /// Those of `queues` that some channel takes.
    pub fn taken(&self, queues: impl Iterator<Item = u32>) -> Vec<u32> {
        queues.filter(|&queue| !self.channels_of(queue).is_empty()).collect()
    }

    /// The queues that channels ask for by number.
    pub fn named_queues(&self) -> BTreeSet<u32> {
        self.channels.iter().flat_map(|(_, channel)| channel.spec.queues()).copied().collect()
    }

    /// The channels that send through `queue`: all those of a thread use the thread's first queue.
    pub fn senders_on(&self, queue: u32) -> Option<ChannelSet> {
        let thread = self.threads.iter().find(|own| own.overlaps(self.channels_of(queue)))?;
        (0..queue).all(|lower| !thread.overlaps(self.channels_of(lower))).then_some(*thread)
    }

    /// Each port of `channels` with its channel, in the order written.
    pub fn ports_of(&self, channels: ChannelSet) -> Vec<(u16, u16)> {
        let own = self.channels.iter().filter(|(number, _)| channels.contains(*number));
        own.flat_map(|(number, channel)| {
            channel.spec.ports().into_iter().map(|port| (port, *number))
        })
        .collect()
    }

    pub fn port_map(&self, channels: ChannelSet) -> PortMap {
        PortMap::new(self.ports_of(channels))
    }

    pub fn wants_promiscuous(&self) -> bool {
        self.channels.iter().any(|(_, channel)| channel.promiscuous)
    }

    /// Each group that a channel names, with the channel.
    pub fn memberships(&self) -> impl Iterator<Item = (u16, &Membership)> {
        let all = self.channels.iter();
        all.flat_map(|(number, channel)| channel.multicast.iter().map(|own| (*number, own)))
    }

    /// Has the program take the ports' traffic, or leave it to the kernel again.
    pub fn steer(&self, maps: &mut Maps, is_on: bool) -> io::Result<()> {
        let mut ports = BTreeMap::<u16, u64>::new();
        for (port, channel) in self.ports_of(self.channels()) {
            *ports.entry(port).or_default() |= u64::from(is_on) << channel;
        }
        ports.into_iter().try_for_each(|(port, channels)| maps.set_port(port, channels))
    }

    pub fn select(&self, is_wanted: impl Fn(&Channel) -> bool) -> ChannelSet {
        let wanted = self.channels.iter().filter(|(_, channel)| is_wanted(channel));
        wanted.map(|(number, _)| *number).collect()
    }
}
