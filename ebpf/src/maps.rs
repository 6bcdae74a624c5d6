//! The program's BPF maps: its configuration and its counters. A set of channels is a bit mask.

use std::error::Error;
use std::io;
use std::os::fd::BorrowedFd;

use aya::Ebpf;
use aya::maps::{Array, Map, MapData, PerCpuArray, XskMap};

use crate::error::root_cause;

/// The most receive queues that the program tells apart.
pub const MAX_QUEUES: u32 = 1024;

/// What the program did with a channel's datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Sent whole to an AF_XDP socket. Fragments are not counted.
    pub redirects: u64,
    /// Left to the kernel, since a fragment came before the first, or on another queue.
    pub fragmented: u64,
    /// Left to the kernel, since they are too large for their queue's socket.
    pub oversize: u64,
    /// Left to the kernel, since their queue has no socket.
    pub unserved: u64,
    /// Dropped, since no channel takes their queue. They count for the port's lowest channel.
    pub unclaimed: u64,
    /// Left to the kernel, as for another address or group. These too count for the lowest.
    pub foreign: u64,
    /// Left to the kernel, since each may be a bundle of datagrams.
    pub bundled: u64,
}

/// The maps of one loaded object. The arrays stand for the structures of `steer.c`.
pub struct Maps {
    ports: Array<MapData, u64>,
    queues: Array<MapData, [u64; 3]>,
    sockets: XskMap<MapData>,
    counters: PerCpuArray<MapData, [u64; 7]>,
    not_ip: PerCpuArray<MapData, u64>,
}

impl Maps {
    pub(crate) fn take(object: &mut Ebpf) -> io::Result<Self> {
        Ok(Self {
            ports: take(object, "ports")?,
            queues: take(object, "queues")?,
            sockets: take(object, "sockets")?,
            counters: take(object, "counters")?,
            not_ip: take(object, "not_ip")?,
        })
    }

    /// Steers a UDP destination port to `channels`, or back to the kernel if there are none.
    pub fn set_port(&mut self, port: u16, channels: u64) -> io::Result<()> {
        self.ports.set(port.into(), channels, 0).map_err(root_cause)
    }

    /// Says which channels take a receive queue, and the longest frame that its socket takes.
    pub fn set_queue(
        &mut self,
        queue: u32,
        channels: u64,
        max_frame: Option<u32>,
    ) -> io::Result<()> {
        self.queues.set(queue, [channels, max_frame.unwrap_or(0).into(), 0], 0).map_err(root_cause)
    }

    /// Leaves to the kernel what a sender on this host may have bundled. Call it after `set_queue`.
    pub fn pass_bundles(&mut self, queue: u32) -> io::Result<()> {
        let [channels, max_frame, _] = self.queues.get(&queue, 0).map_err(root_cause)?;
        self.queues.set(queue, [channels, max_frame, 1], 0).map_err(root_cause)
    }

    /// Gives a receive queue its AF_XDP socket.
    pub fn set_socket(&mut self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.sockets.set(queue, socket, 0).map_err(root_cause)
    }

    /// How many frames have been neither IPv4 nor IPv6.
    pub fn not_ip(&self) -> io::Result<u64> {
        Ok(self.not_ip.get(&0, 0).map_err(root_cause)?.iter().sum())
    }

    /// The counts of `channel`, which is below 64, summed over the CPUs.
    pub fn counters(&self, channel: u16) -> io::Result<Counters> {
        let by_cpu = self.counters.get(&channel.into(), 0).map_err(root_cause)?;
        let [redirects, fragmented, oversize, unserved, unclaimed, foreign, bundled] =
            std::array::from_fn(|field| by_cpu.iter().map(|counts| counts[field]).sum());
        Ok(Counters { redirects, fragmented, oversize, unserved, unclaimed, foreign, bundled })
    }
}

pub(crate) fn take<M: TryFrom<Map, Error: Error + Send + Sync + 'static>>(
    object: &mut Ebpf,
    name: &str,
) -> io::Result<M> {
    object.take_map(name).ok_or(io::ErrorKind::NotFound)?.try_into().map_err(root_cause)
}
