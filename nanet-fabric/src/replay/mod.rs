//! Sends a capture's datagrams through the model. The card's own reader and writer do the files, so
//! both see the same datagrams in one.

mod placement;
mod receivers;

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, ensure};
use nanet_capture::Capture;
use nanet_engine::units::{show_duration, show_size};
use nanet_output::Policy;

pub use self::placement::Placement;
use self::receivers::Receivers;
pub use self::receivers::{Datagram, Received, check_apart};
use crate::model::{Fabric, PortCounts};
use crate::topology::Network;
use crate::units::{NANOSECOND, Time};

/// In nanoseconds. The model's clock has room for twice that.
const LONGEST_CAPTURE: u64 = 100 * 86_400 * 1_000_000_000;

pub struct Replay<'a> {
    pub network: &'a Network,
    pub input: &'a Path,
    /// The destination ports to take. None means all.
    pub ports: &'a [u16],
    pub output: Option<&'a str>,
    pub policy: Policy,
    /// The most bytes of packets that may be under way.
    pub backlog: usize,
}

#[derive(Default)]
pub struct Outcome {
    pub sent: u64,
    /// Datagrams of the capture that were cut off or damaged.
    pub unusable: u64,
    /// Datagrams with an earlier time than one before them, which were sent at that one's.
    pub out_of_time: u64,
    /// From the first packet's sending to the last one's sending or arrival.
    pub duration: Time,
    /// By host.
    pub senders: Vec<Option<SocketAddr>>,
    pub receivers: Vec<Option<Received>>,
    /// By channel.
    pub ports: Vec<PortCounts>,
}

impl Replay<'_> {
    /// `progress` is told the size of each payload.
    pub fn run(
        &self,
        mut fabric: Fabric<'_, Datagram>,
        mut placement: Placement<'_>,
        mut progress: impl FnMut(usize),
    ) -> Result<Outcome> {
        let mut capture = Capture::to_send(self.input, self.ports)?;
        let epoch = capture.peek()?.unwrap_or(0);
        let mut receivers = Receivers::new(self, epoch)?;
        let (mut outcome, mut clock, mut now) = (Outcome::default(), epoch, 0);
        while let Some((time, udp)) = capture.peek()?.zip(capture.take()) {
            let Some(payload) = udp.payload(&[]).and_then(|pieces| pieces.whole()) else {
                outcome.unusable += 1;
                continue;
            };
            outcome.sent += 1;
            outcome.out_of_time += u64::from(time < clock);
            clock = clock.max(time);
            ensure!(
                clock - epoch <= LONGEST_CAPTURE,
                "datagram {} comes over 100 days after the first\nhelp: split the capture with editcap",
                outcome.sent
            );
            now = (clock - epoch) * NANOSECOND;
            fabric.advance(now, |delivery| receivers.receive(delivery))?;

            let (from, to) = (SocketAddr::from(udp.sender()), udp.destination());
            let (datagram, route) =
                (Datagram { from, to, payload: payload.into() }, placement.route(from, to)?);
            fabric.send(now, route, bytes_on_wire(to, payload.len()), datagram)?;
            ensure!(
                fabric.backlog() <= self.backlog,
                "after {}, over {} of packets are waiting: the senders offer more than the network carries\n\
                 help: lower their rate or raise --rate; if it is only a burst, raise --backlog",
                show_duration(clock - epoch),
                show_size(self.backlog)
            );
            progress(payload.len());
        }
        let ports = fabric.finish(|delivery| receivers.receive(delivery))?;
        receivers.finish()?;
        Ok(Outcome {
            unusable: outcome.unusable + capture.unusable(),
            duration: now.max(receivers.last_arrival),
            senders: placement.senders,
            receivers: receivers.hosts,
            ports,
            ..outcome
        })
    }
}

/// One Ethernet frame, with its preamble, check sequence and gap.
fn bytes_on_wire(to: SocketAddr, payload: usize) -> usize {
    let headers = if to.is_ipv4() { 14 + 20 + 8 } else { 14 + 40 + 8 };
    (headers + payload).max(60) + 8 + 4 + 12
}
