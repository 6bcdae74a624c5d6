//! Opens and starts the xdp channels of all interfaces.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use nanet_engine::counters::Channel;

use super::attachment::Attachments;
use super::setup::Prepared;
use crate::config::{Config, Membership, ThreadPlan};
use crate::error::Result;
use crate::link::parts::Parts;
use crate::link::udp::{self, SocketQueue};

/// 10GBASE-T takes some ten seconds to come back from a reset.
const CARRIER_TIMEOUT: Duration = Duration::from_secs(15);

/// The xdp channels, which have passed every check and take no traffic yet.
pub struct XdpLink {
    interfaces: Vec<Prepared>,
    side_sockets: Vec<SocketQueue>,
}

impl XdpLink {
    pub fn open(config: &Config, plans: &[ThreadPlan], entries: &mut [Channel]) -> Result<Self> {
        let prepare = |name: &String| Prepared::new(config, plans, name);
        let interfaces = config.interfaces().iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let side_sockets = open_side_sockets(config, &interfaces, entries)?;
        Ok(Self { interfaces, side_sockets })
    }

    /// Attaches to the interfaces, and adds the link's parts. The wait for carriers ends on `stop`.
    pub fn start(
        self,
        config: &Config,
        entries: &mut [Channel],
        stop: &AtomicBool,
        parts: &mut Parts,
    ) -> Result<()> {
        parts.queues.extend(self.side_sockets.into_iter().map(|socket| Box::new(socket) as _));
        // All are attached before any is waited for, so that the NICs reset at the same time.
        let attached = self.interfaces.into_iter().map(|prepared| prepared.attach(config));
        let attached = attached.collect::<Result<Vec<_>>>()?;
        let (start, mut attachments) = (Instant::now(), Vec::new());
        let timeout = config.carrier_timeout.unwrap_or(CARRIER_TIMEOUT);
        for mut interface in attached {
            interface.describe(entries);
            interface.await_carrier(start, timeout, stop);
            attachments.push(interface.into_parts(parts)?);
        }
        parts.diversions.push(Box::new(Attachments::steer(attachments)?));
        Ok(())
    }
}

/// A port can be bound only once on an interface, or on the bridge that it is part of. So the
/// first channel that has the port gets its side socket, with the groups of all that have it.
fn open_side_sockets(
    config: &Config,
    interfaces: &[Prepared],
    entries: &mut [Channel],
) -> Result<Vec<SocketQueue>> {
    let mut wanted = BTreeMap::<_, (u16, _, Vec<Membership>, bool)>::new();
    for (number, channel) in config.numbered() {
        let is_its_own = |own: &&Prepared| channel.spec.interface() == Some(own.nic.name());
        let Some(Prepared { nic, .. }) = interfaces.iter().find(is_its_own) else { continue };
        for port in channel.spec.ports() {
            let socket = wanted.entry((nic.upper.index, port));
            let (_, _, groups, is_promiscuous) =
                socket.or_insert((number, &nic.upper, Vec::new(), false));
            *is_promiscuous |= channel.promiscuous;
            groups.extend(channel.multicast.iter().cloned());
        }
    }
    let mut sockets = Vec::new();
    for ((_, port), (channel, interface, groups, is_promiscuous)) in wanted {
        let socket = SocketQueue::beside_xdp(channel, interface, port, &groups, is_promiscuous)?;
        if config.queue_times {
            socket.measure_waits()?;
        }
        udp::note_buffer_size(&mut entries[usize::from(channel)], &socket);
        sockets.push(socket);
    }
    Ok(sockets)
}
