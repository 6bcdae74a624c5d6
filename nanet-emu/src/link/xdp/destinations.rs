//! Which addresses and groups the channels of an interface take: what their sockets would get.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use log::{info, warn};
use nanet_sys::netlink::{Address, Interface};

use super::claims::Claims;
use super::mode::shell_word;
use crate::link::health::HostView;

/// Keeps the program's maps in step with the host.
pub struct Destinations {
    maps: nanet_ebpf::Destinations,
    claims: Claims,
    /// What the maps have of the host's addresses.
    addresses: BTreeSet<IpAddr>,
    /// Whether the port has no IPv4 address. Nothing then tells the detector's traffic from any other.
    is_bare: bool,
    /// What the log has said.
    was_bare: bool,
    named: BTreeSet<IpAddr>,
}

impl Destinations {
    pub fn new(mut maps: nanet_ebpf::Destinations, claims: &Claims) -> io::Result<Self> {
        for (channel, membership) in claims.memberships() {
            maps.join(channel, membership.group, membership.source)?;
        }
        let (claims, addresses, named) = (claims.clone(), BTreeSet::new(), BTreeSet::new());
        Ok(Self { maps, claims, addresses, is_bare: false, was_bare: false, named })
    }

    /// Gives the program the host's present addresses. Until it has one, and beyond the 4,096 that
    /// it has room for, the kernel takes those datagrams to the side socket.
    pub fn follow(&mut self, port: &Interface, host: &mut HostView<'_>) -> io::Result<()> {
        let mut addresses = BTreeSet::from([Ipv4Addr::BROADCAST.into()]);
        let mut holders = BTreeSet::new();
        // The kernel refuses a loopback address from the wire.
        let is_reachable =
            |listed: &&Address| !listed.own.is_loopback() || listed.interface == port.index;
        for listed in host.addresses()?.iter().filter(is_reachable) {
            addresses.extend(listed.broadcasts().chain([listed.own]));
            holders.extend(listed.own.is_ipv4().then_some(listed.interface));
        }
        self.is_bare = !holders.contains(&port.index)
            && with_uppers(port.index, &host.netlink.interfaces()?).is_disjoint(&holders);

        for &gone in self.addresses.difference(&addresses) {
            self.maps.remove_address(gone)?;
        }
        addresses
            .retain(|&own| self.addresses.contains(&own) || self.maps.add_address(own).is_ok());
        self.addresses = addresses;
        let promiscuous = self.claims.select(|channel| channel.promiscuous);
        let (any_address, any_group) = match self.is_bare {
            true => (self.claims.channels(), self.claims.select(|own| own.multicast.is_empty())),
            false => Default::default(),
        };
        self.maps
            .set_wildcards((any_address | promiscuous).bits(), (any_group | promiscuous).bits())
    }

    /// Logs what is new: a port that has become bare or ceased to be, and each foreign destination.
    pub fn log_news(&mut self, port: &str) {
        match (std::mem::replace(&mut self.was_bare, self.is_bare), self.is_bare) {
            (false, true) => info!("{port} has no IPv4 address, so its channels take any address"),
            (true, false) => {
                info!("{port} has an IPv4 address now, so its channels take only the host's")
            }
            _ => {}
        }
        for (address, channels) in self.maps.foreigners() {
            if self.addresses.contains(&address) || !self.named.insert(address) {
                continue;
            }
            let channel = channels.trailing_zeros();
            let (cause, remedy) = match address.is_multicast() {
                true => (
                    "it has not joined that group, or not for their sender",
                    format!("--multicast {address}"),
                ),
                false => (
                    "that is no address of this host",
                    format!("ip address add {address} dev {}", shell_word(port)),
                ),
            };
            warn!(
                "channel {channel} leaves datagrams for {address} to the kernel: {cause}\n\
                 help: if they are the detector's, use `{remedy}` or `--promiscuous`"
            );
        }
    }
}

/// A port, and all that is stacked on it as a master or a VLAN.
fn with_uppers(port: u32, interfaces: &[Interface]) -> BTreeSet<u32> {
    let (mut found, mut unvisited) = (BTreeSet::from([port]), vec![port]);
    while let Some(lower) = unvisited.pop() {
        let masters =
            interfaces.iter().filter(|own| own.index == lower).filter_map(|own| own.master);
        let vlans = interfaces.iter().filter(|own| own.vlan_of == Some(lower)).map(|own| own.index);
        unvisited.extend(masters.chain(vlans).filter(|&upper| found.insert(upper)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_on_a_vlan_of_a_bond_is_above_the_bonds_member_and_another_member_is_not() {
        let stack = [
            (1, Some(3), None),
            (2, Some(3), None),
            (3, None, None),
            (4, Some(5), Some(3)),
            (5, None, None),
            (6, None, Some(2)),
        ];
        let interfaces = stack.map(|(index, master, vlan_of)| Interface {
            index,
            master,
            vlan_of,
            ..Interface::default()
        });
        assert_eq!(with_uppers(1, &interfaces), [1, 3, 4, 5].into());
    }
}
