//! A socket's multicast memberships, as the kernel keeps them: one for each group and interface.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use nanet_sys::socket::join_source_group;
use socket2::{InterfaceIndexOrAddress, Socket};

use crate::config::Membership;
use crate::error::{Error, Result, cannot};

/// A group on one interface, with all its sources.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub group: IpAddr,
    /// The interface's name, if the operator gave one.
    pub interface: Option<String>,
    /// Sorted. `None` comes first and stands alone, for any source.
    sources: Vec<Option<IpAddr>>,
    /// The interface's index. The watcher changes it, and the poll thread's clone follows.
    index: Arc<AtomicU32>,
}

impl Subscription {
    /// Joins `memberships`, each on the interface whose index comes with it.
    pub fn join_all(socket: &Socket, memberships: &[(&Membership, u32)]) -> Result<Vec<Self>> {
        let mut sorted = memberships.to_vec();
        sorted.sort_by_key(|&(membership, index)| (membership.group, index, membership.source));
        let runs = sorted.chunk_by(|(a, a_on), (b, b_on)| (a.group, a_on) == (b.group, b_on));
        let all: Vec<_> = runs.map(Self::merge).collect();

        // Linux filters an IPv6 group by the sources of just one of the socket's interfaces.
        if let Some([Self { group, .. }, _]) = all
            .array_windows()
            .find(|[a, b]| a.group.is_ipv6() && a.group == b.group && a.sources != b.sources)
        {
            let error = format!("the IPv6 group {group} has other sources on each interface");
            return Err(Error::new(error).help("name the same sources on each"));
        }
        all.iter().try_for_each(|subscription| subscription.join(socket))?;
        Ok(all)
    }

    /// `run` is not empty, has one group and one interface, and is sorted by source.
    fn merge(run: &[(&Membership, u32)]) -> Self {
        let (first, index) = run[0];
        let mut sources: Vec<_> = run.iter().map(|(membership, _)| membership.source).collect();
        sources.dedup();
        if first.source.is_none() {
            sources.truncate(1);
        }
        let interface = run.iter().find_map(|(membership, _)| membership.interface.clone());
        Self { group: first.group, interface, sources, index: Arc::new(index.into()) }
    }

    pub fn index(&self) -> u32 {
        self.index.load(Ordering::Relaxed)
    }

    /// Joins again, on the interface that replaces one that has gone.
    pub fn move_to(&self, socket: &Socket, index: u32) -> Result<()> {
        // The socket still lists the dead membership, and has room for only a few.
        let old = self.index.swap(index, Ordering::Relaxed);
        let _ = match self.group {
            IpAddr::V4(group) => {
                socket.leave_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(old))
            }
            IpAddr::V6(group) => socket.leave_multicast_v6(&group, old),
        };
        self.join(socket)
    }

    fn join(&self, socket: &Socket) -> Result<()> {
        let index = self.index();
        self.sources.iter().try_for_each(|&source| {
            let joined = match (source, self.group) {
                (Some(source), group) => join_source_group(socket, source, group, index),
                (None, IpAddr::V4(group)) => {
                    socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index))
                }
                (None, IpAddr::V6(group)) => socket.join_multicast_v6(&group, index),
            };
            joined.map_err(|cause| self.explain(source, &cause))
        })
    }

    fn explain(&self, source: Option<IpAddr>, cause: &io::Error) -> Error {
        let membership =
            Membership { group: self.group, source, interface: self.interface.clone() };
        let error = cannot(format!("join the multicast group {membership}"), cause);
        error.help(match cause.raw_os_error() {
            Some(libc::ENOBUFS | libc::ENOMEM) if self.group.is_ipv4() => {
                "join fewer, or raise `sysctl net.ipv4.igmp_max_memberships net.ipv4.igmp_max_msf \
                 net.core.optmem_max`"
            }
            Some(libc::ENOBUFS | libc::ENOMEM) => {
                "join fewer, or raise `sysctl net.ipv6.mld_max_msf net.core.optmem_max`"
            }
            Some(libc::ENODEV) => "name its interface, as in GROUP%eth1, or add a route to it",
            _ => "the channel's address and its interface must both have the group's IP version",
        })
    }
}

/// Whether the socket also gets the groups that only other sockets of the host have joined.
pub fn take_other_groups(socket: &Socket, takes: bool) -> io::Result<()> {
    // An IPv6 socket receives IPv4 too, and Linux's default differs between the two.
    socket.set_multicast_all_v4(takes)?;
    if socket.local_addr()?.is_ipv6() { socket.set_multicast_all_v6(takes) } else { Ok(()) }
}
