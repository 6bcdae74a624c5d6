//! The maps that say which addresses and groups the channels take. A set of channels is a bit mask.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData};

use crate::error::root_cause;
use crate::maps::take;

/// `struct address` of `steer.c`.
type Address = [u8; 16];

/// What the program does not find here, it leaves to the kernel as foreign.
pub struct Destinations {
    addresses: HashMap<MapData, Address, u8>,
    groups: HashMap<MapData, [Address; 2], u64>,
    wildcards: Array<MapData, u64>,
    foreigners: HashMap<MapData, Address, u64>,
}

impl Destinations {
    pub(crate) fn take(object: &mut Ebpf) -> io::Result<Self> {
        Ok(Self {
            addresses: take(object, "addresses")?,
            groups: take(object, "groups")?,
            wildcards: take(object, "wildcards")?,
            foreigners: take(object, "foreigners")?,
        })
    }

    /// Lets every channel have an address of the host.
    pub fn add_address(&mut self, address: IpAddr) -> io::Result<()> {
        self.addresses.insert(mapped(address), 0, 0).map_err(root_cause)
    }

    /// Undoes [`Self::add_address`].
    pub fn remove_address(&mut self, address: IpAddr) -> io::Result<()> {
        self.addresses.remove(&mapped(address)).map_err(root_cause)
    }

    /// Lets `channel` have a multicast group from a source, or from any.
    pub fn join(&mut self, channel: u16, group: IpAddr, source: Option<IpAddr>) -> io::Result<()> {
        let key = [mapped(group), source.map(mapped).unwrap_or_default()];
        let others = self.groups.get(&key, 0).unwrap_or(0);
        self.groups.insert(key, others | 1 << channel, 0).map_err(root_cause)
    }

    /// Says which channels take any address that is no group, and which take any group.
    pub fn set_wildcards(&mut self, any_address: u64, any_group: u64) -> io::Result<()> {
        self.wildcards.set(0, any_address, 0).map_err(root_cause)?;
        self.wildcards.set(1, any_group, 0).map_err(root_cause)
    }

    /// The first 16 foreign destinations, each with the channels of the port that it came for.
    pub fn foreigners(&self) -> impl Iterator<Item = (IpAddr, u64)> {
        let entries = self.foreigners.iter().map_while(Result::ok);
        entries.map(|(address, channels)| (Ipv6Addr::from(address).to_canonical(), channels))
    }
}

fn mapped(address: IpAddr) -> Address {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}
