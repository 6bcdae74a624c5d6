//! Splits one capture among the channels that read it, and gives their datagrams in order of time.
//!
//! The earliest datagram is known only once every channel's next one is. So the file is read until
//! each has one, and what comes meanwhile waits in a queue. A channel may be silent for ever, so when
//! too much is waiting, the channels that have nothing move to a further reader of the same file.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::Path;

use nanet_engine::channels::ChannelSet;
use nanet_engine::protocol::KeptUdp;
use nanet_sys::error::{Error, Result};

use super::capture::{Capture, Position};
use super::excerpt::Excerpt;
use super::filter::{LeftOut, Selection};
use super::order::{Order, Turn};
use super::sequence::Sequence;

/// How many bytes may wait for the first reader. Each further one gets half, down to the least.
const MOST_WAITING: usize = 32 << 20;
const LEAST_WAITING: usize = 1 << 20;

pub enum Step {
    /// With what its channel has left out so far.
    Datagram { turn: Turn, channel: u16, udp: KeptUdp, left_out: LeftOut },
    /// The channel has no further datagram.
    ChannelEnd { channel: u16, left_out: LeftOut },
    /// No channel has. An error is the damage that has ended the file.
    End(Result<()>),
}

pub struct Split {
    readers: Vec<Reader>,
    /// One for each reader that may be needed, since the card may later lack the right to open it.
    spares: Vec<Capture>,
    lanes: [Lane; ChannelSet::CAPACITY],
    /// The channels whose next datagram is not in `order`, and whose end has not been told.
    unknown: ChannelSet,
    order: Order,
    damage: Option<Error>,
}

struct Reader {
    capture: Capture,
    /// How many more bytes may wait in its channels' queues.
    room: isize,
}

/// One channel's part of the file.
#[derive(Default)]
struct Lane {
    reader: usize,
    queue: VecDeque<Waiting>,
    /// The latest time queued, before which no later datagram is due.
    now: u64,
}

struct Waiting {
    time: u64,
    position: Position,
    udp: KeptUdp,
}

impl Waiting {
    fn size(&self) -> isize {
        (size_of::<Self>() + self.udp.capacity()).cast_signed()
    }
}

impl Split {
    pub fn open(path: &Path, selections: &[Selection], excerpt: Excerpt) -> Result<Self> {
        let sequence = Sequence::new(path, excerpt);
        let spares = selections.iter().map(|_| Capture::unassigned(path, sequence.clone()));
        let mut split = Self {
            readers: Vec::new(),
            spares: spares.collect::<Result<_>>()?,
            lanes: std::array::from_fn(|_| Lane::default()),
            unknown: selections.iter().map(|own| own.channel).collect(),
            order: Order::default(),
            damage: None,
        };
        // These two kinds of channel mend the file's times differently.
        let (picky, others): (Vec<_>, _) =
            selections.iter().cloned().partition(|own| own.only.is_some());
        for kind in [picky, others] {
            if !kind.is_empty()
                && let Some(spare) = split.spares.pop()
            {
                split.add_reader(spare.assign(kind));
            }
        }
        Ok(split)
    }

    /// The channels that have not ended. Meant for the start, when that is all of them.
    pub fn channels(&self) -> ChannelSet {
        self.unknown
    }

    /// Where a channel's next datagram was sent, which stands for the card's own address.
    pub fn destination(&mut self, channel: u16) -> Result<SocketAddr> {
        match self.find_next(channel, &mut KeptUdp::default) {
            Some(next) => Ok(next.udp.udp().destination()),
            None => self.damage.clone().map_or(Ok(KeptUdp::default().udp().destination()), Err),
        }
    }

    /// `memory` supplies what a datagram is kept in.
    pub fn step(&mut self, mut memory: impl FnMut() -> KeptUdp) -> Step {
        while let Some(channel) = self.unknown.first() {
            self.unknown.remove(channel);
            match self.find_next(channel, &mut memory) {
                Some(&Waiting { time, position, .. }) => self.order.push(time, position, channel),
                None => return Step::ChannelEnd { channel, left_out: self.left_out(channel) },
            }
        }
        if let Some((turn, channel)) = self.order.pop()
            && let Some(udp) = self.take(channel)
        {
            self.unknown.insert(channel);
            return Step::Datagram { turn, channel, udp, left_out: self.left_out(channel) };
        }
        Step::End(self.damage.take().map_or(Ok(()), Err))
    }

    fn left_out(&self, channel: u16) -> LeftOut {
        self.readers[self.lanes[usize::from(channel)].reader].capture.left_out(channel)
    }

    fn take(&mut self, channel: u16) -> Option<KeptUdp> {
        let Lane { reader, queue, .. } = &mut self.lanes[usize::from(channel)];
        let taken = queue.pop_front()?;
        self.readers[*reader].room += taken.size();
        // Otherwise every queue would keep the memory of its longest burst.
        if queue.capacity() > 4 * queue.len().max(16) {
            queue.shrink_to(queue.capacity() / 2);
        }
        Some(taken.udp)
    }

    /// Reads until `channel` has a datagram, or the file ends.
    fn find_next(
        &mut self,
        channel: u16,
        memory: &mut impl FnMut() -> KeptUdp,
    ) -> Option<&Waiting> {
        let own = usize::from(channel);
        while self.lanes[own].queue.is_empty() {
            let Reader { capture, room } = &mut self.readers[self.lanes[own].reader];
            if *room < 0 && !capture.has_ended() {
                let is_starved = |&other: &u16| self.lanes[usize::from(other)].queue.is_empty();
                let starved = capture.channels().iter().filter(is_starved).collect();
                let further = capture.hand_over(starved, self.spares.pop()?);
                self.add_reader(further);
                continue;
            }
            let found = capture.find().map_err(|damage| self.damage = Some(damage)).ok()??;
            let udp = capture.take()?;
            for taker in found.channels.iter() {
                let lane = &mut self.lanes[usize::from(taker)];
                lane.now = lane.now.max(found.time);
                let mut waiting =
                    Waiting { time: lane.now, position: found.position, udp: memory() };
                waiting.udp.keep(&udp);
                *room -= waiting.size();
                lane.queue.push_back(waiting);
            }
        }
        self.lanes[own].queue.front()
    }

    fn add_reader(&mut self, capture: Capture) {
        let number = self.readers.len();
        capture.channels().iter().for_each(|own| self.lanes[usize::from(own)].reader = number);
        let room = (MOST_WAITING >> number).max(LEAST_WAITING).cast_signed();
        self.readers.push(Reader { capture, room });
    }
}
