//! A private network: the card's namespace, the detector's, and veth pairs between them.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use nanet_sys::namespace::{Namespace, add_veth};
use nanet_sys::netlink::{Interface, Netlink};

use crate::wait;

/// One end of a veth pair.
#[derive(Clone, Debug)]
pub struct End {
    /// `card0`, `detector0`, `card1` and so on.
    pub interface: String,
    /// In 198.18.0.0/15, which is reserved for benchmarks.
    pub ipv4: Ipv4Addr,
    /// In 2001:2::/48, which is too.
    pub ipv6: Ipv6Addr,
}

impl End {
    /// The kernel's current view of this end, which is in `namespace`.
    pub fn query(&self, namespace: &Namespace) -> Result<Interface> {
        Ok(namespace.run(|| Netlink::open()?.interface(&self.interface))??)
    }
}

/// A veth pair between the namespaces of a [`Lab`].
#[derive(Clone, Debug)]
pub struct Wire {
    /// The end in the card's namespace.
    pub card: End,
    /// The end in the detector's namespace.
    pub detector: End,
}

/// Two namespaces with no route out. Making them needs root.
pub struct Lab {
    /// Where the card runs.
    pub card: Namespace,
    /// Where its traffic comes from.
    pub detector: Namespace,
    wires: u8,
}

impl Lab {
    /// The namespaces, with no wire yet.
    pub fn new() -> Result<Self> {
        let (card, detector) = (Namespace::new()?, Namespace::new()?);
        for namespace in [&card, &detector] {
            // Duplicate address detection keeps a link-local address from use for up to 2 s, and
            // neighbour discovery may give up meanwhile. A host without IPv6 lacks the file.
            let _ = namespace.run(|| fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0"));
        }
        Ok(Self { card, detector, wires: 0 })
    }

    /// Adds a veth pair, in a subnet of its own.
    pub fn wire(&mut self, queues: u32, mtu: u32) -> Result<Wire> {
        let number = self.wires;
        self.wires += 1;
        let end = |name: &str, host: u8| End {
            interface: format!("{name}{number}"),
            ipv4: Ipv4Addr::new(198, 18, number, host),
            ipv6: Ipv6Addr::new(0x2001, 2, 0, number.into(), 0, 0, 0, host.into()),
        };
        let wire = Wire { card: end("card", 1), detector: end("detector", 2) };

        let ends = [(&self.card, &wire.card), (&self.detector, &wire.detector)];
        let options = format!("mtu {mtu} numrxqueues {queues} numtxqueues {queues}");
        add_veth(ends.map(|(namespace, end)| (namespace, &*end.interface, end.ipv4)), &options)?;
        for (namespace, End { interface, ipv6, .. }) in ends {
            // This fails on a host without IPv6, which matters only to the tests that use it.
            if namespace.tool(&format!("ip address add {ipv6}/64 dev {interface} nodad")).is_ok() {
                // The kernel finishes in the background, with a local route for each address.
                let routes = format!("ip -6 route show table local type local dev {interface}");
                wait::until("a veth's own and link-local IPv6 addresses", || {
                    Ok(namespace.tool(&routes)?.lines().count() == 2)
                })?;
            }
        }
        Ok(wire)
    }
}
