//! Takes an attached interface apart: its queues go to the poll threads, its modes to the ledger.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use log::{info, warn};
use nanet_engine::counters::{self, QueueMode};
use nanet_engine::units::show_list;
use nanet_sys::netlink::Interface;

use super::attachment::Attachment;
use super::bind::Bound;
use super::egress::XdpEgress;
use super::fragments::Fragments;
use super::mode::Mode;
use super::monitor::{Granted, XdpMonitor};
use super::nic_drops::NicDrops;
use super::overruns::Overruns;
use super::queue::{Findings, XskQueue};
use super::setup::{Attached, Prepared};
use crate::error::{Context, Error, Result};
use crate::link::parts::{Parts, Worker};

/// The mode of a channel whose queues differ.
const MIXED: &str = "native-mixed";

impl Attached {
    /// Notes in the entries of its channels what the kernel granted, and warns of its drawbacks.
    pub fn describe(&self, entries: &mut [counters::Channel]) {
        let Prepared { nic, claims, sockets, reason, .. } = &self.prepared;
        for channel in claims.channels().iter() {
            let own = |bound: &&Bound| claims.channels_of(bound.queue).contains(channel);
            let modes: Vec<_> =
                sockets.iter().filter(own).map(|own| (own.queue, own.mode)).collect();
            let entry = &mut entries[usize::from(channel)];
            entry.queues = modes.len();
            entry.mode = match &modes[..] {
                [(_, first), rest @ ..] if rest.iter().all(|(_, mode)| mode == first) => {
                    first.to_string()
                }
                _ => MIXED.into(),
            };
            let is_fastest = modes.iter().all(|&(_, mode)| mode == Mode::ZeroCopy);
            entry.mode_reason = reason.as_ref().filter(|_| !is_fastest).map(Error::to_string);
            entry.queue_modes = modes
                .iter()
                .map(|&(queue, mode)| QueueMode { queue, mode: mode.to_string() })
                .collect();
        }

        let name = nic.name();
        // Only a mode that was not demanded has a reason.
        match (sockets.iter().any(|bound| bound.mode == Mode::Generic), reason) {
            (true, Some(_)) => {
                warn!(
                    "{name} runs generic XDP, which is slower\nhelp: use a driver with native XDP"
                );
            }
            (true, None) => warn!(
                "{name} runs generic XDP, which is slower, and merges or drops what a \
                 sender on this host has bundled\nhelp: leave --xdp-mode out, or turn \
                 that sender's segmentation offload off"
            ),
            (false, _) => {}
        }
        let unclaimed = (0..self.queues).filter(|&queue| claims.channels_of(queue).is_empty());
        if let list @ [_, ..] = &unclaimed.collect::<Vec<_>>()[..] {
            warn!(
                "no channel takes queue(s) {} of {name}, so datagrams there count as \
                 unclaimed_queue\nhelp: give them a channel, or keep the traffic off them with \
                 `ethtool -N` or `ethtool -X`",
                show_list(list)
            );
        }
    }

    /// Waits until the link is back from the attach, for at most `timeout` after `start`. Without a
    /// carrier the card starts all the same, with the channels down.
    pub fn await_carrier(&mut self, start: Instant, timeout: Duration, stop: &AtomicBool) {
        /// Most links are back by then, so a shorter wait is not logged.
        const QUIET_WAIT: Duration = Duration::from_secs(1);
        let Prepared { nic, netlink, .. } = &mut self.prepared;
        let (name, mut has_remarked) = (nic.name(), false);
        while let Ok(Interface { is_up: true, is_running: false, .. }) =
            netlink.interface_at(self.interface.index)
            && !stop.load(Ordering::Relaxed)
        {
            let timeout_text = humantime::format_duration(timeout);
            if start.elapsed() >= timeout {
                warn!("{name} has no carrier after {timeout_text}, so the card starts without it");
                break;
            }
            if start.elapsed() >= QUIET_WAIT && !std::mem::replace(&mut has_remarked, true) {
                info!("waiting up to {timeout_text} for the carrier of {name}");
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Adds its queues, senders and monitor to `parts`. What is left keeps the program attached.
    pub fn into_parts(self, parts: &mut Parts) -> Result<Attachment> {
        let Self { interface, queues, max_mtu, is_stamped, .. } = self;
        let Prepared { nic, claims, netlink, steering, sockets, .. } = self.prepared;
        let is_timed = steering.is_timed();
        let findings = Arc::new(Findings::default());
        if let Some(Bound { socket, mode, .. }) = sockets.first() {
            let socket = socket.as_fd().try_clone_to_owned().cannot("duplicate a socket")?;
            let is_passed_on = sockets.iter().all(|bound| bound.max_frame.is_some());
            let granted = Granted { queues, max_mtu, mode: *mode, is_passed_on };
            let monitor = XdpMonitor {
                interface: interface.clone(),
                driver: nic.driver.clone(),
                granted,
                socket,
                destinations: self.prepared.destinations,
                findings: Arc::clone(&findings),
                has_warned: [false; 2],
            };
            parts.monitors.push((claims.channels(), Box::new(monitor)));
        }

        let mut port_maps = BTreeMap::new();
        for Bound { queue, socket, sender, mode, ring, .. } in sockets {
            if let Some((sender, channels)) = sender.zip(claims.senders_on(queue)) {
                let (egress, resolver) =
                    XdpEgress::new(sender, &nic.upper, claims.ports_of(channels))?;
                parts.egresses.push((channels, Box::new(egress)));
                parts.workers.push(Worker::new("nanet-resolve", || resolver.run()));
            }
            let channels = claims.channels_of(queue);
            let ports = port_maps.entry(channels.bits());
            let ports = Arc::clone(ports.or_insert_with(|| Arc::new(claims.port_map(channels))));
            let overruns = (mode == Mode::ZeroCopy).then(|| Overruns::new(socket.frames(), ring));
            parts.queues.push(Box::new(XskQueue {
                socket,
                ports,
                channels,
                is_stamped,
                is_timed,
                overruns,
                fragments: Box::new(Fragments::new(channels)),
                findings: Arc::clone(&findings),
                reported: 0,
            }));
        }

        Ok(Attachment {
            nic_drops: NicDrops::new(netlink, &interface, max_mtu),
            findings,
            dropped_fragments: 0,
            name: interface.name,
            claims,
            steering,
            handles: [self.hook].into_iter().chain(self.prepared.promiscuous).collect(),
            upper: nic.upper.index,
            stranded: 0,
            passed_until_stop: None,
            passed_earlier: (Default::default(), Default::default(), Instant::now()),
        })
    }
}
