//! The datagrams of some channels, in the order of their capture.

use std::cmp::Reverse;
use std::mem;
use std::path::{Path, PathBuf};
use std::time::Duration;

use log::warn;
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{Loss, Unreadable};
use nanet_engine::protocol::{KeptUdp, Udp};
use nanet_sys::error::{Error, Result};
use rustc_hash::FxHashMap;

use super::clock::{MAX_LAG_NS, Mended, TimedFile};
use super::excerpt::Excerpt;
use super::file::Stop;
use super::filter::{LeftOut, PortFilter, Selection};
use super::sequence::Sequence;

/// A capture, read one datagram ahead.
#[derive(Default)]
pub struct Capture {
    path: PathBuf,
    /// Whether it is read to be sent, and is no channel of a card.
    is_to_send: bool,
    /// Either all of these name an interface, or none does.
    selections: Vec<Selection>,
    /// Those of them whose datagrams it gives, and those that have had one.
    channels: ChannelSet,
    fed: ChannelSet,
    /// By the interface that their channels name.
    filters: FxHashMap<Option<u32>, PortFilter>,
    /// By channel.
    left_out: Vec<LeftOut>,
    /// The same outside the excerpt, where nothing is a loss.
    ignored: Vec<LeftOut>,
    /// How far beyond the excerpt's end the reading has come, if it has.
    overshoot: Option<u64>,
    sequence: Sequence,
    /// `None` once the last file has been read to its end.
    file: Option<TimedFile>,
    /// That of the next packet to be read.
    position: Position,
    /// Where an earlier reader was when it handed over. That one warns of the file's flaws.
    handed_over_at: Option<Position>,
    next: KeptUdp,
    /// Set while `next` is yet to be taken.
    found: Option<Found>,
    /// The latest time that [`Self::peek`] gave.
    now: u64,
    /// How many of the file's times were strays or steps.
    mended: u64,
}

/// Which part of a set a packet is in, and how many come before it there.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    part: usize,
    packet: u64,
}

/// When and where in the file a datagram is, and whose.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub time: u64,
    pub position: Position,
    pub channels: ChannelSet,
}

impl Capture {
    pub fn open(channel: u16, path: &Path, ports: &[u16]) -> Result<Self> {
        Self::open_part(channel, path, ports, Excerpt::default())
    }

    fn open_part(channel: u16, path: &Path, ports: &[u16], excerpt: Excerpt) -> Result<Self> {
        let selection = Selection { channel, only: None, ports: ports.into() };
        Ok(Self::unassigned(path, Sequence::new(path, excerpt))?.assign(vec![selection]))
    }

    /// A capture that is read to be sent, and is no channel of a card.
    pub fn to_send(path: &Path, ports: &[u16]) -> Result<Self> {
        Self::part_to_send(path, ports, Excerpt::default())
    }

    pub fn part_to_send(path: &Path, ports: &[u16], excerpt: Excerpt) -> Result<Self> {
        Ok(Self { is_to_send: true, ..Self::open_part(0, path, ports, excerpt)? })
    }

    /// Keeps to one interface of a pcapng file.
    #[must_use]
    pub fn only(mut self, interface: Option<u32>) -> Self {
        let mut selections = mem::take(&mut self.selections);
        selections.iter_mut().for_each(|own| own.only = interface);
        self.assign(selections)
    }

    /// An open file that is read for no channel yet.
    pub(super) fn unassigned(path: &Path, mut sequence: Sequence) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            left_out: vec![LeftOut::default(); ChannelSet::CAPACITY],
            ignored: vec![LeftOut::default(); ChannelSet::CAPACITY],
            file: sequence.open_next()?.map(TimedFile::new),
            position: Position { part: sequence.passed, packet: 0 },
            sequence,
            ..Self::default()
        })
    }

    pub(super) fn assign(mut self, selections: Vec<Selection>) -> Self {
        let mut filters = FxHashMap::<_, PortFilter>::default();
        selections.iter().for_each(|own| filters.entry(own.only).or_default().add(own));
        if let Some(file) = &mut self.file {
            file.clock.keeps_interfaces_apart = !filters.contains_key(&None);
        }
        let channels = selections.iter().map(|own| own.channel).collect();
        Self { selections, channels, filters, ..self }
    }

    /// Makes `spare`, of the same file, go on from here for `channels`. It reads from the start and
    /// for all selections, so that it joins, mends and counts exactly as this one would have.
    pub(super) fn hand_over(&mut self, channels: ChannelSet, spare: Self) -> Self {
        channels.iter().for_each(|channel| self.channels.remove(channel));
        let handed_over_at = self.handed_over_at.max(Some(self.position));
        Self { channels, handed_over_at, ..spare.assign(self.selections.clone()) }
    }

    pub(super) fn channels(&self) -> ChannelSet {
        self.channels
    }

    pub(super) fn has_ended(&self) -> bool {
        self.file.is_none()
    }

    /// The time of the next datagram, or `None` at the end. It never goes back.
    pub fn peek(&mut self) -> Result<Option<u64>> {
        let Some(found) = self.find()? else { return Ok(None) };
        self.now = self.now.max(found.time);
        Ok(Some(self.now))
    }

    /// The next datagram, whose time may be before the last one's.
    pub(super) fn find(&mut self) -> Result<Option<Found>> {
        while let (None, Some(file)) = (self.found, &mut self.file) {
            let picks_interfaces = file.clock.keeps_interfaces_apart;
            let outcome = file.read(|packet, mended| {
                let position = self.position;
                self.position.packet += 1;
                if let (Some(mended), None) = (mended, self.handed_over_at) {
                    if self.mended == 0 {
                        warn_of_time(&self.sequence.current, position.packet, mended);
                    }
                    self.mended += 1;
                }
                let excerpt = &mut self.sequence.excerpt;
                let origin = *excerpt.origin.get_or_insert(packet.time);
                let times = excerpt.times(origin);
                self.overshoot = self.overshoot.max(packet.time.checked_sub(times.end));
                // A packet before the excerpt may hold a fragment of its first datagram.
                let is_inside = times.contains(&packet.time);
                let left_out = if is_inside { &mut self.left_out } else { &mut self.ignored };
                let filter = self.filters.get_mut(&picks_interfaces.then_some(packet.interface));
                let extracted = filter.and_then(|own| own.extract(&packet, left_out));
                let Some((udp, takers)) = extracted.filter(|_| is_inside) else { return };
                self.fed = self.fed | takers;
                if takers.overlaps(self.channels) && Some(position) >= self.handed_over_at {
                    self.next.keep(&udp);
                    let channels = takers & self.channels;
                    self.found = Some(Found { time: packet.time, position, channels });
                }
            });
            // Another interface may lag, so the excerpt's end is not yet the last of its packets.
            match (outcome, self.overshoot) {
                (Err(_), Some(_)) | (_, Some(MAX_LAG_NS..)) => self.finish(Stop::End)?,
                (outcome, _) => outcome.or_else(|stop| self.finish(stop))?,
            }
        }
        Ok(self.found)
    }

    /// Takes the datagram that [`Self::peek`] found.
    pub fn take(&mut self) -> Option<Udp<'_>> {
        self.found.take().map(|_| self.next.udp())
    }

    /// Whether a time has been changed, as a stray or after a step.
    pub fn has_mended_times(&self) -> bool {
        self.mended > 0
    }

    /// How many datagrams were cut, malformed or incomplete.
    pub fn unusable(&self) -> u64 {
        self.channels.iter().map(|channel| self.left_out(channel).dropped.total()).sum()
    }

    pub(super) fn left_out(&self, channel: u16) -> LeftOut {
        self.left_out[usize::from(channel)]
    }

    /// Goes on to the next part of a set, if there is one.
    fn finish(&mut self, stop: Stop) -> Result<()> {
        let next = match self.overshoot {
            None => self.explain(stop).and_then(|()| self.sequence.open_next()),
            Some(_) => Ok(None),
        };
        let outcome = match (next, &mut self.file) {
            (Ok(Some(next)), Some(file)) => {
                file.continue_in(next);
                self.position = Position { part: self.sequence.passed, packet: 0 };
                return Ok(());
            }
            (outcome, _) => outcome,
        };
        self.file = None;
        let left_out =
            if self.overshoot.is_none() { &mut self.left_out } else { &mut self.ignored };
        self.filters.values_mut().for_each(|own| own.finish(left_out));
        if self.handed_over_at.is_none() {
            self.warn_of_flaws();
        }
        outcome?;
        let name = self.path.display();
        for &Selection { channel, only, .. } in &self.selections {
            if self.channels.contains(channel) && !self.fed.contains(channel) {
                let purpose =
                    if self.is_to_send { "sending".into() } else { format!("channel {channel}") };
                warn!("{name} had nothing for {purpose}\nhelp: {}", self.other_ports(only));
            }
        }
        Ok(())
    }

    fn warn_of_flaws(&self) {
        let name = self.path.display();
        for (&kind, &(count, first)) in self.filters.values().flat_map(|own| &own.unreadable) {
            let what = match kind {
                Unreadable::UnknownLinkType => format!("link type {first}"),
                Unreadable::UnknownEtherType => format!("EtherType {first:#06x}"),
                Unreadable::UnknownIpProtocol => format!("IP protocol {first}"),
                Unreadable::UnknownTunnel => format!("a tunnel of type {first:#06x}"),
                Unreadable::BadHeader => "a bad header".into(),
            };
            let advice = Unreadable::advice(kind.into()).unwrap_or_default();
            warn!("{count} packets of {name} cannot be read; the first has {what}\nhelp: {advice}");
        }
        if self.mended > 1 {
            warn!("the clock of {name} jumped {} times in all", self.mended);
        }
    }

    fn explain(&mut self, stop: Stop) -> Result<()> {
        let name = self.sequence.current.display();
        if let Stop::CutOff(1..) = stop {
            self.filters.values().for_each(|own| own.count_cut_off(&mut self.left_out));
        }
        match stop {
            Stop::Damaged(cause) => {
                return Err(Error::new(format!("the capture {name} is damaged: {cause}"))
                    .help("all before that was replayed; pcapfix may recover the rest"));
            }
            Stop::CutOff(_) if self.handed_over_at.is_some() => {}
            Stop::CutOff(0) => warn!("{name} lacks the end of its compressed stream"),
            Stop::CutOff(bytes) => {
                warn!("{name} ends in mid-packet; the last {bytes} bytes are left out");
            }
            Stop::End => {}
        }
        Ok(())
    }

    fn other_ports(&self, only: Option<u32>) -> String {
        const SHOWN: usize = 12;
        if self.sequence.excerpt.times(0) != (0..u64::MAX) {
            return "check its ports, and that --from and --until lie within it".into();
        }
        let mut ports = Vec::from_iter(self.filters.get(&only).iter().flat_map(|own| &own.ports));
        ports.sort_by_key(|&(port, count)| (Reverse(count), port));
        let shown =
            ports.iter().take(SHOWN).map(|(port, count)| format!("{port} ({count} datagrams)"));
        let list = shown.collect::<Vec<_>>().join(", ");
        match ports.len() {
            0 if only.is_some() => "the interface after its @ has no whole UDP datagram".into(),
            0 => "it holds no whole UDP datagram for any port".into(),
            1..=SHOWN => format!("its UDP ports are {list}"),
            all => format!("the busiest of its {all} UDP ports are {list}"),
        }
    }
}

fn warn_of_time(path: &Path, position: u64, mended: Mended) {
    let (what, nanoseconds) = match mended {
        Mended::Stray(by) => ("is out of line", by),
        Mended::StepBack(by) => ("steps back", by),
    };
    // Wireshark counts from 1.
    let (name, number, by) = (path.display(), position + 1, Duration::from_nanos(nanoseconds));
    warn!(
        "the clock of {name} {what} by {by:.3?} at packet {number}; the replay keeps its pace\n\
         help: if the packets are only out of order, sort them with `reordercap`"
    );
}
