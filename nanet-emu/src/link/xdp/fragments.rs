//! The IP fragments that the program redirects to one queue.

use nanet_engine::channels::{ChannelSet, PortMap};
use nanet_engine::counters::{DatagramLoss, Ledger, Tally};
use nanet_engine::engine::Intake;
use nanet_engine::protocol::reassembly::{Abandoned, Flaw, Reassembly};
use nanet_engine::protocol::{self, Packet};

/// An IP packet with its Ethernet header and tags.
const LONGEST_FRAME: usize = (64 << 10) + 64;

pub struct Fragments {
    reassembly: Reassembly,
    /// Where a jumbo frame's pieces are put together.
    frame: Vec<u8>,
    /// How many frames it has taken.
    pub frames: u64,
    counts: Counts,
}

/// A fragmented datagram is received once it has been joined, or given up.
struct Counts {
    /// By channel.
    received: [u64; ChannelSet::CAPACITY],
    dropped: Tally<DatagramLoss>,
    /// For a datagram whose port is not known.
    first_channel: u16,
}

impl Fragments {
    pub fn new(channels: ChannelSet) -> Self {
        let (received, dropped) = ([0; ChannelSet::CAPACITY], Tally::default());
        Self {
            reassembly: Reassembly::for_live_link(),
            frame: Vec::with_capacity(LONGEST_FRAME),
            frames: 0,
            counts: Counts { received, dropped, first_channel: channels.first().unwrap_or(0) },
        }
    }

    /// Takes a frame that holds a fragment, and passes on the datagram that it completes.
    #[inline(never)]
    pub fn add(
        &mut self,
        now: u64,
        ports: &PortMap,
        head: &[u8],
        tail: &[&[u8]],
        intake: &mut Intake<'_, '_>,
    ) {
        let Self { reassembly, frame, frames, counts } = self;
        *frames += 1;
        let frame = match tail {
            [] => head,
            _ => {
                frame.clear();
                [head].iter().chain(tail).for_each(|piece| frame.extend_from_slice(piece));
                frame
            }
        };
        let Packet::Fragment(fragment) = protocol::ethernet(frame) else { return };
        // Its datagram then counts as incomplete.
        if intake.verifies(counts.first_channel)
            && !protocol::is_valid_ipv4_header(fragment.ipv4_header)
        {
            return;
        }
        let Some(udp) = reassembly.add(now, &fragment, |lost| counts.abandon(ports, lost)) else {
            return;
        };
        match ports.channel(udp.destination_port()) {
            Some(channel) => {
                counts.received[usize::from(channel)] += 1;
                intake.udp_at_once(channel, &udp);
            }
            None => counts.abandon(ports, Abandoned { port: None, flaw: Flaw::Inconsistent }),
        }
    }

    /// Gives up what has waited too long by `now`. Nothing may be waiting in the queue.
    pub fn expire(&mut self, now: u64, ports: &PortMap) {
        self.reassembly.expire(now, |lost| self.counts.abandon(ports, lost));
    }

    pub fn report(&self, channels: ChannelSet, ledger: &mut Ledger) {
        let Counts { received, dropped, .. } = &self.counts;
        channels.iter().for_each(|own| ledger.add_received(own, received[usize::from(own)]));
        dropped.report(&mut ledger.datagrams.dropped);
    }
}

impl Counts {
    fn abandon(&mut self, ports: &PortMap, Abandoned { port, flaw }: Abandoned) {
        let channel = port.and_then(|port| ports.channel(port)).unwrap_or(self.first_channel);
        self.received[usize::from(channel)] += 1;
        let loss = match flaw {
            Flaw::Incomplete | Flaw::Repeated => DatagramLoss::Incomplete,
            Flaw::Cut | Flaw::Inconsistent => DatagramLoss::Malformed,
        };
        self.dropped.add(loss, 1);
    }
}
