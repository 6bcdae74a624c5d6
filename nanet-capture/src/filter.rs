//! Picks the channels' datagrams out of a capture's packets, and counts those that are unusable.

use std::collections::BTreeMap;
use std::hash::Hash;

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{DatagramLoss, Tally, Unreadable};
use nanet_engine::protocol::reassembly::{Abandoned, Flaw, Reassembly};
use nanet_engine::protocol::{Fragment, Udp};
use rustc_hash::FxHashMap;

use super::copies::CopyFilter;
use super::file::Packet;
use super::layers::{Content, Layer, Skip, Unwrapper};

/// What a channel takes from its file.
#[derive(Clone)]
pub struct Selection {
    pub channel: u16,
    /// The one interface to take packets from.
    pub only: Option<u32>,
    /// Empty for all ports.
    pub ports: Vec<u16>,
}

/// The packets that gave a channel no datagram, and may have been meant for it.
#[derive(Clone, Copy, Default)]
pub struct LeftOut {
    pub dropped: Tally<DatagramLoss>,
    /// Of the channels that see the same packets, only the first counts these.
    pub unreadable: Tally<Unreadable>,
    /// Parts of datagrams that may be losses, or only [repeats](Flaw::Repeated).
    pub repeated: u64,
    pub copies: u64,
}

/// Which channels take each port.
#[derive(Default)]
struct Takers {
    all: ChannelSet,
    of_any_port: ChannelSet,
    by_port: FxHashMap<u16, ChannelSet>,
}

impl Takers {
    fn of(&self, port: u16) -> ChannelSet {
        self.by_port.get(&port).map_or(self.of_any_port, |&named| named | self.of_any_port)
    }
}

/// Counts a packet that is left out, for the channels that would have taken it.
struct Counter<'a> {
    takers: &'a Takers,
    /// By channel.
    left_out: &'a mut [LeftOut],
}

impl Counter<'_> {
    /// An unknown port may have been any channel's, so it counts for each.
    fn count(&mut self, port: Option<u16>, add: impl Fn(&mut LeftOut)) {
        let channels = port.map_or(self.takers.all, |port| self.takers.of(port));
        channels.iter().for_each(|channel| add(&mut self.left_out[usize::from(channel)]));
    }

    fn lose(&mut self, port: Option<u16>, loss: DatagramLoss) {
        self.count(port, |own| own.dropped.add(loss, 1));
    }

    /// Counts a copy, and gives nothing in its place.
    fn copy<T>(&mut self, port: Option<u16>) -> Option<T> {
        self.count(port, |own| own.copies += 1);
        None
    }

    fn abandon(&mut self, Abandoned { port, flaw }: Abandoned) {
        match flaw {
            Flaw::Incomplete => self.lose(port, DatagramLoss::Incomplete),
            Flaw::Cut => self.lose(port, DatagramLoss::Truncated),
            Flaw::Inconsistent => self.lose(port, DatagramLoss::Malformed),
            Flaw::Repeated => self.count(port, |own| own.repeated += 1),
        }
    }
}

/// For channels that see the same packets: all of a file's, or those of one interface.
#[derive(Default)]
pub struct PortFilter {
    takers: Takers,
    copies: CopyFilter,
    /// For a tunnel's own packets, whose contents may be fragments again.
    tunnels: Reassembly,
    datagrams: Reassembly,
    /// How many datagrams each port has had, whether or not a channel takes it.
    pub ports: FxHashMap<u16, u64>,
    /// For each kind of unreadable packet, how many there were and the number that stopped the first.
    pub unreadable: BTreeMap<Unreadable, (u64, u32)>,
}

impl PortFilter {
    pub fn add(&mut self, &Selection { channel, ref ports, .. }: &Selection) {
        let Takers { all, of_any_port, by_port, .. } = &mut self.takers;
        all.insert(channel);
        if ports.is_empty() {
            of_any_port.insert(channel);
        }
        ports.iter().for_each(|&port| by_port.entry(port).or_default().insert(channel));
    }

    /// The datagram that `packet` holds or completes, and the channels that take it.
    pub fn extract<'a>(
        &'a mut self,
        packet: &Packet<'a>,
        left_out: &mut [LeftOut],
    ) -> Option<(Udp<'a>, ChannelSet)> {
        let Self { takers, copies, tunnels, datagrams, ports, unreadable } = self;
        let (time, mut unwrapper) = (packet.time, Unwrapper::new(packet));
        let mut content = unwrapper.content(Layer::Link(packet.link_type), packet.data);
        let place = unwrapper.place;
        let mut counter = Counter { takers, left_out };
        if let Ok(Content::TunnelFragment(piece)) = &content {
            if copies.is_copy(time, place, identity(piece)) {
                return counter.copy(None);
            }
            let whole = tunnels.join(time, piece, |lost| counter.abandon(lost))?;
            content = unwrapper.content(Layer::IpProtocol(piece.protocol), whole);
        }

        let mut count = |counter: Counter<'_>, kind, number| {
            counter.left_out[usize::from(counter.takers.all.first()?)].unreadable.add(kind, 1);
            unreadable.entry(kind).or_insert((0, number)).0 += 1;
            None
        };
        let (ipv4_id, udp) = match content {
            Ok(Content::Udp(udp)) => (udp.ipv4_id(), udp),
            Ok(Content::Fragment(piece)) => {
                if copies.is_copy(time, place, identity(&piece)) {
                    return counter.copy(None);
                }
                let ipv4_id = piece.addresses.is_ipv4.then_some(piece.id as u16);
                (ipv4_id, datagrams.add(time, &piece, |lost| counter.abandon(lost))?)
            }
            Ok(Content::TunnelFragment(piece)) => {
                return count(counter, Unreadable::UnknownIpProtocol, piece.protocol.into());
            }
            Err(Skip::NotUdp) => return None,
            Err(Skip::Unreadable(kind, number)) => return count(counter, kind, number),
            Err(Skip::Short) if !unwrapper.is_cut => {
                return count(counter, Unreadable::BadHeader, 0);
            }
            Err(Skip::Short) => {
                counter.lose(None, DatagramLoss::Truncated);
                return None;
            }
        };
        let port = udp.destination_port();
        *ports.entry(port).or_default() += 1;
        let channels = takers.of(port);
        if channels.is_empty() {
            return None;
        }
        let payload = udp.payload(&[]).and_then(|payload| payload.whole());
        // A joined datagram is judged again, since the host may have fragmented or joined it.
        if copies.is_copy(time, place, (udp.sender(), udp.receiver(), ipv4_id, payload)) {
            return counter.copy(Some(port));
        }
        if unwrapper.is_cut && payload.is_none() {
            counter.lose(Some(port), DatagramLoss::Truncated);
            return None;
        }
        Some((udp, channels))
    }

    /// Counts a packet in the middle of which a file ends.
    pub fn count_cut_off(&self, left_out: &mut [LeftOut]) {
        Counter { takers: &self.takers, left_out }.lose(None, DatagramLoss::CutOff);
    }

    /// Counts the datagrams that still lack a fragment.
    pub fn finish(&mut self, left_out: &mut [LeftOut]) {
        let mut counter = Counter { takers: &self.takers, left_out };
        self.tunnels.finish(|lost| counter.abandon(lost));
        self.datagrams.finish(|lost| counter.abandon(lost));
    }
}

fn identity(piece: &Fragment<'_>) -> impl Hash {
    (piece.addresses, piece.protocol, piece.id, piece.offset, piece.data)
}
