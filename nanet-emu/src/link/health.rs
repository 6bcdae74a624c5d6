//! The state of each live link: up, degraded, down or failed.
//!
//! A socket says nothing when its interface goes down or away: it only falls silent. So the
//! kernel is asked, though never by a poll thread, since it may answer only after a while.

use std::io;
use std::net::IpAddr;

use log::Level;
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{Ledger, State};
use nanet_sys::netlink::{Address, Interface, Netlink};

use crate::error::Error;

/// What one check of a link found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub state: State,
    /// Why the link is not up, and the remedy.
    pub problem: Option<Error>,
    /// The interface that the link depends on, if there is just one.
    pub carrier: Option<Carrier>,
}

/// What matters about a link's interface. Its counters, which change all the time, are left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Carrier {
    index: u32,
    name: String,
    mac: [u8; 6],
    mtu: u32,
    losses: u32,
}

/// Checks one link. It runs on the watcher's thread, and may block.
pub trait LinkMonitor: Send {
    fn read(&mut self, host: &mut HostView<'_>) -> io::Result<Reading>;
}

/// The host as all monitors see it in one round of checks. Its addresses are listed at most once.
pub struct HostView<'a> {
    pub(super) netlink: &'a mut Netlink,
    addresses: Option<Vec<Address>>,
}

impl<'a> HostView<'a> {
    pub fn new(netlink: &'a mut Netlink) -> Self {
        Self { netlink, addresses: None }
    }

    pub(super) fn addresses(&mut self) -> io::Result<&[Address]> {
        Ok(match &mut self.addresses {
            Some(addresses) => addresses,
            unread => unread.insert(self.netlink.addresses()?),
        })
    }

    /// The interfaces that list `address`.
    pub(super) fn interfaces_with(&mut self, address: IpAddr) -> io::Result<Vec<Interface>> {
        let listings = self.addresses()?.iter().filter(|listed| listed.own == address);
        let indices: Vec<_> = listings.map(|listed| listed.interface).collect();
        indices.into_iter().filter_map(|index| find(self.netlink, index).transpose()).collect()
    }
}

/// The latest reading of a link, and its history.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub channels: ChannelSet,
    pub reading: Reading,
    /// How often the link has gone down.
    outages: u64,
}

impl Reading {
    pub(super) fn with_problem(state: State, problem: Error) -> Self {
        Self { state, problem: Some(problem), carrier: None }
    }

    /// The reading of a link which needs nothing but this interface.
    pub(super) fn of(interface: &Interface) -> Self {
        let Interface { index, name, mac, mtu, carrier_losses: losses, .. } = interface.clone();
        let down = |how: &str| Error::new(format!("{name} {how}, so nothing will arrive over it"));
        let problem = match interface {
            Interface { is_running: true, .. } => None,
            Interface { is_up: true, .. } => {
                Some(down("has no carrier").help("check its cable, and the other end"))
            }
            _ => Some(down("is down").help(format!("`ip link set {name} up`"))),
        };
        let state = if problem.is_some() { State::Down } else { State::Up };
        Self { state, problem, carrier: Some(Carrier { index, name, mac, mtu, losses }) }
    }
}

impl Health {
    pub fn new(channels: ChannelSet) -> Self {
        Self { channels, ..Self::default() }
    }

    /// Takes a new reading, and returns the lines to log about the change.
    pub fn update(&mut self, new: Reading) -> Vec<(Level, String)> {
        let (old, link) = (&self.reading, self.name());
        let mut lines = Vec::new();
        let mut outages = u32::from(new.state == State::Down && old.state != State::Down);
        if let (Some(before), Some(Carrier { index, name, mtu, losses, .. })) =
            (&old.carrier, &new.carrier)
            && before.index == *index
        {
            if before.name != *name {
                lines.push((Level::Info, format!("{link}: {} is now called {name}", before.name)));
            }
            if before.mtu != *mtu {
                lines.push((Level::Info, format!("{link}: the MTU of {name} is now {mtu}")));
            }
            // The kernel also counts outages that began and ended between two checks.
            let losses = losses.wrapping_sub(before.losses);
            if losses > outages {
                lines.push((Level::Warn, format!("{link}: {name} was down for a moment")));
                outages = losses;
            }
        }
        match &new.problem {
            problem if *problem == old.problem => {}
            None => lines.push((Level::Info, format!("{link} is up again"))),
            Some(problem) if new.state == State::Failed => {
                lines.push((Level::Error, format!("{link} has failed: {problem}")));
            }
            Some(problem) => {
                lines.push((Level::Warn, format!("{link} is {}: {problem}", new.state)))
            }
        }
        self.outages += u64::from(outages);
        self.reading = new;
        lines
    }

    pub fn has_failed(&self) -> bool {
        self.reading.state == State::Failed
    }

    /// Why the link has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        let problem = self.reading.problem.clone().filter(|_| self.has_failed())?;
        Some(problem.within(self.name()))
    }

    pub fn report(&self, ledger: &mut Ledger) {
        for channel in self.channels.iter() {
            let entry = &mut ledger.channels[usize::from(channel)];
            entry.state = self.reading.state;
            entry.problem = self.reading.problem.as_ref().map(Error::to_string);
            entry.outages = self.outages;
        }
    }

    pub fn name(&self) -> String {
        match self.channels.iter().collect::<Vec<_>>()[..] {
            [channel] => format!("channel {channel}"),
            _ => format!("the link of channels {}", self.channels),
        }
    }
}

/// An interface, or `None` if it has gone.
pub(super) fn find(netlink: &mut Netlink, index: u32) -> io::Result<Option<Interface>> {
    match netlink.interface_at(index) {
        Err(cause) if cause.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        found => found.map(Some),
    }
}

/// The reading of a link that is bound to an interface which has gone.
pub(super) fn gone(name: &str) -> Reading {
    let problem = Error::new(format!("{name} was deleted, or moved to another namespace"));
    Reading::with_problem(
        State::Failed,
        problem.help("start the card again once it is back").transient(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_outage_counts_once_whether_or_not_it_was_seen() {
        let mut health = Health::new([3].into_iter().collect());
        let mut look = |is_running, carrier_losses| {
            let name = "eth1".into();
            let interface = Interface { name, is_running, carrier_losses, ..Interface::default() };
            let lines = health.update(Reading::of(&interface));
            let log: String = lines.iter().map(|(level, line)| format!("{level} {line}")).collect();
            (health.outages, log.lines().next().unwrap_or_default().to_owned())
        };
        assert_eq!(look(true, 7), (0, String::new()));
        let down = "WARN channel 3 is down: eth1 is down, so nothing will arrive over it";
        assert_eq!(look(false, 8), (1, down.into()));
        assert_eq!(look(true, 8), (1, "INFO channel 3 is up again".into()));
        assert_eq!(look(true, 10), (3, "WARN channel 3: eth1 was down for a moment".into()));
        assert_eq!(look(false, 10), (4, down.into()), "not every driver counts them");
    }
}
