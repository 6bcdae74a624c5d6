//! The multicast groups that a channel joins, written `[SOURCE@]GROUP[%IFACE]`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use nanet_sys::netlink::no_such_interface;
use nix::net::if_::if_nametoindex;
use serde::Deserialize;

use super::{Config, Spec};
use crate::error::{Error, Result};

const FORM: &str = "write [SOURCE@]GROUP[%IFACE], such as 239.1.2.3 or 10.0.0.9@232.1.2.3%eth1";

/// One group to join. A channel's memberships add up: it gets what any one of them allows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Membership {
    pub group: IpAddr,
    /// The only sender to accept, of the group's IP version. `None` accepts all.
    pub source: Option<IpAddr>,
    /// `None` is the interface of an xdp channel, and for a udp channel that of the group's route.
    pub interface: Option<String>,
}

impl Membership {
    /// Whether a channel can join it. An xdp channel receives on its own interface only.
    fn suits(&self, spec: &Spec) -> bool {
        self.interface.as_deref().zip(spec.interface()).is_none_or(|(named, own)| named == own)
    }

    fn check_interface_exists(&self) -> Result<()> {
        match self.interface.as_deref() {
            Some(name) if if_nametoindex(name).is_err() => {
                Err(no_such_interface(name).within(format!("cannot join {self}")))
            }
            _ => Ok(()),
        }
    }
}

impl Config {
    /// Checks each channel's own groups, and adds those of the command line wherever they suit.
    pub fn add_multicast(&mut self, common: &[Membership]) -> Result<()> {
        // A replay joins nothing, so it also runs on a host that lacks the interfaces.
        if self.is_replay() || self.channels.is_empty() {
            return Ok(());
        }
        for membership in common {
            membership.check_interface_exists()?;
            if !self.channels.iter().any(|channel| membership.suits(&channel.spec)) {
                let error = format!("cannot join {membership}: no channel is on that interface");
                return Err(Error::new(error).help("name the interface of an xdp channel, or none"));
            }
        }
        for (number, channel) in self.channels.iter_mut().enumerate() {
            let (spec, own) = (&channel.spec, &mut channel.multicast);
            if let Some(stray) = own.iter().find(|membership| !membership.suits(spec)) {
                let error = format!("channel {number} is {spec}, so it cannot join {stray}");
                return Err(Error::new(error).help("name the channel's own interface, or none"));
            }
            own.iter().try_for_each(Membership::check_interface_exists)?;
            own.extend(common.iter().filter(|membership| membership.suits(spec)).cloned());
            own.sort_unstable();
            own.dedup();
        }
        Ok(())
    }
}

impl FromStr for Membership {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address = |part: &str| {
            let error = |_| Error::new(format!("`{part}` is not an IP address")).help(FORM);
            part.parse::<IpAddr>().map_err(error)
        };
        // The interface comes off first, since its name may hold an `@`.
        let (addresses, interface) = match text.split_once('%') {
            Some((_, "")) => return Err(Error::new("no interface follows the `%`").help(FORM)),
            Some((addresses, name)) => (addresses, Some(name.into())),
            None => (text, None),
        };
        let (source, group) = match addresses.split_once('@') {
            Some((source, group)) => (Some(address(source)?), address(group)?),
            None => (None, address(addresses)?),
        };
        match source {
            Some(source) if source.is_multicast() || source.is_unspecified() => {
                Err(Error::new(format!("{source} is not the address of a sender")).help(FORM))
            }
            _ if !group.is_multicast() => {
                Err(Error::new(format!("{group} is not a multicast group"))
                    .help("groups lie in 224.0.0.0/4 or ff00::/8"))
            }
            Some(source) if source.is_ipv4() != group.is_ipv4() => {
                Err(Error::new(format!("{source} and {group} are of different IP versions"))
                    .help("give the address from which the sender sends to that group"))
            }
            _ => Ok(Self { group, source, interface }),
        }
    }
}

impl TryFrom<String> for Membership {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.iter().try_for_each(|source| write!(out, "{source}@"))?;
        write!(out, "{}", self.group)?;
        self.interface.iter().try_for_each(|name| write!(out, "%{name}"))
    }
}
