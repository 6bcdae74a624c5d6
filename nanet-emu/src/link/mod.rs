//! Where datagrams come from: AF_XDP, kernel sockets, or capture files.

pub(crate) mod health;
pub mod pcap;
mod udp;
pub mod xdp;

use std::os::fd::BorrowedFd;

use self::health::Sensor;
use self::udp::SocketQueue;
pub(crate) use self::udp::{RECEIVE_BUFFER, SMALL_BUFFER};
use self::xdp::{Attachment, Opened};
use crate::config::{Config, Spec};
use crate::engine::{ChannelSet, Engine};
use crate::error::Result;
use crate::ledger::{self, Ledger};
use crate::transmit::{Egress, Resolver, XdpEgress};

/// One queue that a poll thread serves.
pub trait Queue: Send {
    /// Moves at most one batch, without blocking. False if nothing was waiting.
    fn serve(&mut self, engine: &mut Engine) -> bool;

    /// Whose traffic it carries.
    fn channels(&self) -> ChannelSet;

    /// Readable when something is waiting.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Makes the next `serve` look, even if the queue is one that is seldom looked at.
    fn alert(&mut self) {}

    /// Starts or stops letting traffic in, unless the XDP program decides that. What it holds stays.
    fn admit(&mut self, _is_open: bool) {}

    /// Whether what waits in it is in the ledger already, so that a stopping card must take it all.
    fn is_counted_on_entry(&self) -> bool {
        false
    }

    /// How many of the XDP program's redirects have come out of it, or were dropped on the way in.
    fn redirects_seen(&self) -> u64 {
        0
    }

    /// Adds what only it knows.
    fn report(&mut self, ledger: &mut Ledger);
}

/// The live links of one poll thread.
#[derive(Default)]
pub struct Links {
    pub attachments: Vec<Attachment>,
    pub queues: Vec<Box<dyn Queue>>,
    pub exits: Vec<(ChannelSet, Box<dyn Egress>)>,
    pub resolvers: Vec<Resolver>,
    pub sensors: Vec<(ChannelSet, Box<dyn Sensor>)>,
}

impl Links {
    /// Opens the links of `channels`, and notes in `entries` what the kernel granted.
    pub fn open(
        config: &Config,
        channels: ChannelSet,
        entries: &mut [ledger::Channel],
    ) -> Result<Self> {
        let mut links = Self::default();
        for (number, channel) in config.numbered().filter(|(number, _)| channels.contains(*number))
        {
            let entry = &mut entries[usize::from(number)];
            match &channel.spec {
                Spec::Xdp { interface, ports } => {
                    let attachment = links.attach(config, interface)?;
                    (entry.mode, entry.queues) = (attachment.mode().into(), attachment.queues());
                    let interface = attachment.interface().clone();
                    for &port in ports {
                        let side =
                            SocketQueue::beside_xdp(number, &interface, port, &channel.multicast)?;
                        links.queues.push(Box::new(side));
                    }
                }
                &Spec::Udp { address } => {
                    let queue = SocketQueue::bind(number, address, &channel.multicast)?;
                    entry.spec =
                        Spec::Udp { address: queue.address().unwrap_or(address) }.to_string();
                    (entry.mode, entry.queues) = ("socket".into(), 1);
                    links.exits.push((queue.channels(), Box::new(queue.egress()?)));
                    links.sensors.push((queue.channels(), Box::new(queue.sensor(address)?)));
                    links.queues.push(Box::new(queue));
                }
                Spec::Pcap { .. } => {}
            }
        }
        // Only now that every port is ours: a card that fails to start takes nobody's traffic.
        links.attachments.iter_mut().try_for_each(Attachment::steer)?;
        // And only then the sockets, or a flow's first datagrams would go by one, and be overtaken.
        links.queues.iter_mut().for_each(|queue| queue.admit(true));
        Ok(links)
    }

    fn attach(&mut self, config: &Config, interface: &str) -> Result<&Attachment> {
        let known = self.attachments.iter().position(|known| known.interface().name == interface);
        if known.is_none() {
            let Opened { attachment, queues, sender, sensor } =
                Attachment::open(config, interface)?;
            if let Some(sender) = sender {
                let (egress, resolver) =
                    XdpEgress::new(sender, attachment.interface(), attachment.ports().into())?;
                self.exits.push((attachment.channels(), Box::new(egress)));
                self.resolvers.push(resolver);
            }
            self.sensors.push((attachment.channels(), Box::new(sensor)));
            self.attachments.push(attachment);
            self.queues.extend(queues.into_iter().map(|queue| Box::new(queue) as Box<dyn Queue>));
        }
        Ok(&self.attachments[known.unwrap_or(self.attachments.len() - 1)])
    }
}
