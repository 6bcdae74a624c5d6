//! What can happen under the socket of a udp channel. It stays bound, so nearly all can be undone.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::Socket;

use super::{Look, Reading, Sensor, find, gone};
use crate::error::Error;
use crate::host::netlink::Netlink;
use crate::ledger::State;
use crate::link::udp;

pub struct UdpSensor {
    socket: Socket,
    address: SocketAddr,
    /// Whether an interface has ever listed the address. None lists 127.0.0.2.
    was_listed: bool,
    /// Each multicast group, and the interface on which it was joined.
    groups: Vec<(IpAddr, Option<u32>)>,
}

impl UdpSensor {
    pub fn new(socket: Socket, address: SocketAddr, groups: &[IpAddr]) -> Self {
        let groups = groups.iter().map(|&group| (group, None)).collect();
        Self { socket, address, was_listed: false, groups }
    }

    fn read_address(&mut self, look: &mut Look<'_>) -> io::Result<Reading> {
        let own = self.address.ip().to_canonical();
        if own.is_unspecified() {
            return Ok(Reading::default());
        }
        // A link-local address ties the socket to one interface for good.
        if let SocketAddr::V6(address) = self.address
            && address.scope_id() != 0
            && find(look.netlink, address.scope_id())?.is_none()
        {
            return Ok(gone(&format!("the interface of {}", address.ip())));
        }
        let holders = look.holders(own)?;
        self.was_listed |= !holders.is_empty();
        Ok(match holders.iter().max_by_key(|holder| holder.is_running) {
            Some(holder) => Reading::of(holder),
            None if self.was_listed => {
                let problem = format!("{own} is no longer this host's, so nothing will arrive");
                Reading::troubled(State::Down, Error::new(problem).help("`ip address add` it"))
            }
            None => Reading::default(),
        })
    }

    /// A membership ends with its interface, so the group is joined again where its route leads.
    fn read_group(&mut self, netlink: &mut Netlink, place: usize) -> io::Result<Reading> {
        let (group, joined_on) = &mut self.groups[place];
        let routed = netlink.route(*group, 0).map(|route| route.interface);
        *joined_on = joined_on.or(routed);
        let Some(index) = joined_on else { return Ok(Reading::default()) };
        if find(netlink, *index)?.is_none()
            && let Some(routed) = routed
            && udp::rejoin(&self.socket, *group, *index, routed).is_ok()
        {
            *index = routed;
        }
        Ok(find(netlink, *index)?.as_ref().map(Reading::of).unwrap_or_else(|| {
            let problem = Error::new(format!("the interface of the group {group} has gone"));
            Reading::troubled(State::Down, problem.help("`ip route add` a route to the group"))
        }))
    }
}

impl Sensor for UdpSensor {
    fn read(&mut self, look: &mut Look<'_>) -> io::Result<Reading> {
        let mut worst = self.read_address(look)?;
        for place in 0..self.groups.len() {
            let reading = self.read_group(look.netlink, place)?;
            if reading.state > worst.state {
                worst = reading;
            }
        }
        Ok(worst)
    }
}
