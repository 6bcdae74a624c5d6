//! A channel's entry in the ledger.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Channel {
    pub channel: u16,
    pub spec: String,
    pub link: Link,
    /// The receive mode that the kernel granted.
    pub mode: String,
    /// Why the channel is not in a faster mode.
    pub mode_reason: Option<String>,
    pub queues: usize,
    /// The mode of each queue of an xdp channel.
    pub queue_modes: Vec<QueueMode>,
    /// How often a zero-copy queue ran out of frames. The NIC may not count what it then drops.
    pub overruns: u64,
    /// How many of an xdp channel's `received` came through the kernel's stack, to a UDP socket.
    pub by_kernel: u64,
    /// Datagrams to an xdp channel's ports that were left to the kernel, since they were for
    /// another address or group. Outside the sums.
    pub foreign: u64,
    /// Packets that a capture shows again on another interface, or in the other direction.
    pub copies: u64,
    pub received: u64,
    pub accepted: u64,
    /// Whether the channel is a capture that has not been read to its end.
    pub unfinished: bool,
    /// Payload bytes accepted.
    pub bytes: u64,
    pub state: State,
    /// Why the channel is not up, and the remedy.
    pub problem: Option<String>,
    /// How often the channel has gone down.
    pub outages: u64,
    /// The receive buffer of each of the channel's UDP sockets, in bytes as the kernel reports it.
    pub socket_buffer: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Link {
    Xdp,
    Udp,
    /// A capture, or a test's script.
    #[default]
    Pcap,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueMode {
    pub queue: u32,
    pub mode: String,
}

impl Channel {
    /// The channel's mode or, if its queues differ, each mode with its queues.
    pub fn modes(&self) -> String {
        let runs: Vec<_> = self.queue_modes.chunk_by(|one, next| one.mode == next.mode).collect();
        if runs.len() < 2 {
            return self.mode.clone();
        }
        let describe = |run: &&[QueueMode]| {
            let queues: Vec<_> = run.iter().map(|own| own.queue).collect();
            format!("{} on {}", run[0].mode, crate::units::show_list(&queues))
        };
        runs.iter().map(describe).collect::<Vec<_>>().join(" and ")
    }
}

/// How a channel is doing, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Up,
    /// Some of its traffic takes a slower way, or cannot arrive.
    Degraded,
    /// Nothing arrives over its interface, until the problem on the host is fixed.
    Down,
    /// It has stopped, and will not recover.
    Failed,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Up, Self::Degraded, Self::Down, Self::Failed];
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
