//! Losses before the XDP hook and the sockets, as far as the host counts them.

use std::fs::File;
use std::io::{self, Seek};

use nanet_engine::counters::{self, Counts};
use nanet_sys::netlink::{Interface, Netlink};

pub struct Upstream {
    netlink: Netlink,
    /// As last seen, so that the counts of one that has gone still stand.
    interfaces: Vec<Interface>,
    /// Kept open, so that they stay those of the card's namespace.
    ipv4: Option<File>,
    ipv6: Option<File>,
    at_start: Counts,
}

impl Upstream {
    pub fn watch(names: &[String]) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/thread-self/net/{name}")).ok();
        let (ipv4, ipv6) = (open("snmp"), open("snmp6"));
        let mut netlink = Netlink::open()?;
        let interfaces = names.iter().filter_map(|name| netlink.interface(name).ok()).collect();
        let mut upstream = Self { netlink, interfaces, ipv4, ipv6, at_start: Counts::new() };
        upstream.at_start = upstream.since_start();
        Ok(upstream)
    }

    pub fn since_start(&mut self) -> Counts {
        let mut counts = Counts::new();
        // An interface's `rx_dropped` is left to the xdp link, which knows what it repeats.
        for interface in &mut self.interfaces {
            if let Ok(latest) = self.netlink.interface_at(interface.index) {
                *interface = latest;
            }
            counters::add(&mut counts, "nic_errors", interface.rx.errors);
            counters::add(&mut counts, counters::NIC_MISSED, interface.rx.missed);
        }
        let [ipv4, ipv6] =
            [&mut self.ipv4, &mut self.ipv6].map(|file| reread(file).unwrap_or_default());
        for (name, protocol, counter) in [
            ("reassembly_failures", "Ip", "ReasmFails"),
            ("checksum_errors", "Udp", "InCsumErrors"),
        ] {
            let both = [ipv4_count(&ipv4, protocol, counter), ipv6_count(&ipv6, protocol, counter)];
            counters::add(&mut counts, name, both.into_iter().flatten().sum());
        }
        for (name, count) in &mut counts {
            *count = count.saturating_sub(self.at_start.get(name).copied().unwrap_or(0));
        }
        counts
    }
}

fn reread(file: &mut Option<File>) -> Option<String> {
    let file = file.as_mut()?;
    file.rewind().and_then(|()| io::read_to_string(file)).ok()
}

/// Each protocol has a line of names, and then a line of values.
fn ipv4_count(snmp: &str, protocol: &str, counter: &str) -> Option<u64> {
    let values = snmp.lines().filter_map(|line| line.strip_prefix(protocol)?.strip_prefix(':'));
    let mut lines = values.map(str::split_whitespace);
    lines.next()?.zip(lines.next()?).find(|(name, _)| *name == counter)?.1.parse().ok()
}

/// A name and a value on each line.
fn ipv6_count(snmp: &str, protocol: &str, counter: &str) -> Option<u64> {
    let name = format!("{protocol}6{counter}");
    snmp.lines().find_map(|line| line.strip_prefix(&name))?.trim().parse().ok()
}
