//! The state of a udp channel. Its socket stays bound, so it recovers from nearly every outage.

use std::io;
use std::net::SocketAddr;

use nanet_engine::counters::State;
use nanet_sys::netlink::Netlink;
use socket2::Socket;

use super::multicast::Subscription;
use crate::error::Error;
use crate::link::health::{HostView, LinkMonitor, Reading, find, gone};

pub struct UdpMonitor {
    socket: Socket,
    address: SocketAddr,
    /// Whether an interface has ever listed the address. None lists 127.0.0.2.
    was_listed: bool,
    /// Each multicast group, and whether its membership has ended with its interface.
    groups: Vec<(Subscription, bool)>,
}

impl UdpMonitor {
    pub fn new(socket: Socket, address: SocketAddr, groups: &[Subscription]) -> Self {
        let groups = groups.iter().map(|group| (group.clone(), false)).collect();
        Self { socket, address, was_listed: false, groups }
    }

    fn read_address(&mut self, host: &mut HostView<'_>) -> io::Result<Reading> {
        let own = self.address.ip().to_canonical();
        if own.is_unspecified() {
            return Ok(Reading::default());
        }
        // A link-local address ties the socket to one interface for good.
        if let SocketAddr::V6(address) = self.address
            && address.scope_id() != 0
            && find(host.netlink, address.scope_id())?.is_none()
        {
            return Ok(gone(&format!("the interface of {}", address.ip())));
        }
        let holders = host.interfaces_with(own)?;
        self.was_listed |= !holders.is_empty();
        Ok(match holders.iter().max_by_key(|holder| holder.is_running) {
            Some(holder) => Reading::of(holder),
            None if self.was_listed => {
                let problem = format!("{own} is no longer this host's, so nothing will arrive");
                Reading::with_problem(State::Down, Error::new(problem).help("`ip address add` it"))
            }
            None => Reading::default(),
        })
    }

    /// A membership ends with its interface. The group is then joined again on the next interface
    /// of that name or, if none was named, where its route leads.
    fn read_group(&mut self, netlink: &mut Netlink, place: usize) -> io::Result<Reading> {
        let (joined, has_ended) = &mut self.groups[place];
        // An interface that returns from another namespace has its old index, but no groups.
        if !*has_ended && let Some(interface) = find(netlink, joined.index())? {
            return Ok(Reading::of(&interface));
        }
        *has_ended = true;
        let successor = match &joined.interface {
            Some(name) => netlink.interface(name).ok(),
            None => (netlink.route(joined.group, 0))
                .and_then(|route| netlink.interface_at(route.interface).ok()),
        };
        let Some(successor) = successor else {
            let problem = format!("the interface of the group {} has gone", joined.group);
            let remedy = match &joined.interface {
                Some(name) => format!("bring {name} back, and the card joins the group again"),
                None => "`ip route add` a route to the group".into(),
            };
            return Ok(Reading::with_problem(State::Down, Error::new(problem).help(remedy)));
        };
        if let Err(problem) = joined.move_to(&self.socket, successor.index) {
            return Ok(Reading::with_problem(State::Down, problem));
        }
        *has_ended = false;
        Ok(Reading::of(&successor))
    }
}

impl LinkMonitor for UdpMonitor {
    fn read(&mut self, host: &mut HostView<'_>) -> io::Result<Reading> {
        let mut worst = self.read_address(host)?;
        for place in 0..self.groups.len() {
            let reading = self.read_group(host.netlink, place)?;
            if reading.state > worst.state {
                worst = reading;
            }
        }
        Ok(worst)
    }
}
