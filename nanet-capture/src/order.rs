//! Chooses among the next datagrams of one file's channels.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use nanet_engine::channels::ChannelSet;

use super::capture::Position;

/// When a file's next datagram is due. Of several files, the one with the least turn goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub time: u64,
    /// The file's lowest channel that has a datagram at that time.
    lowest_channel: u16,
}

/// The earliest goes first, and at equal times the one that comes first in the file.
#[derive(Default)]
pub struct Order {
    /// The time, position and channel of each datagram that is not in `due`.
    later: BinaryHeap<Reverse<(u64, Position, u16)>>,
    /// Those at the earliest time, and their channels.
    due: BinaryHeap<Reverse<(u64, Position, u16)>>,
    due_channels: ChannelSet,
}

impl Order {
    /// A channel has at most one datagram here, which is no earlier than the last one popped.
    pub fn push(&mut self, time: u64, position: Position, channel: u16) {
        self.later.push(Reverse((time, position, channel)));
    }

    pub fn pop(&mut self) -> Option<(Turn, u16)> {
        let &Reverse((time, ..)) = self.due.peek().or(self.later.peek())?;
        while let Some(&next @ Reverse((own, _, channel))) = self.later.peek()
            && own == time
        {
            self.later.pop();
            self.due.push(next);
            self.due_channels.insert(channel);
        }
        let turn = Turn { time, lowest_channel: self.due_channels.first()? };
        let Reverse((.., channel)) = self.due.pop()?;
        self.due_channels.remove(channel);
        Some((turn, channel))
    }
}
