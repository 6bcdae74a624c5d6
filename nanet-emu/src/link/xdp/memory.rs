//! How much packet memory each queue gets.

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::xsk::{HEADROOM, Memory};
use crate::config::Config;
use crate::error::{Error, Result, note};
use crate::host::netlink::Interface;
use crate::host::{self, privilege};
use crate::units::show_size;

/// At 200 kpps, the frames for 80 ms in which the poll thread does not run.
const FRAMES: u32 = 16384;
/// With more queues than this, each carries less, and gets half as many.
pub const FEW_QUEUES: u32 = 8;
const MIN_FRAMES: u32 = 256;
const MAX_FRAMES: u32 = 1 << 20;
/// An Ethernet header with two VLAN tags.
const LINK_HEADER: u32 = 22;

/// Whether the interface's largest frame fits in one piece.
pub fn holds_mtu(memory: Memory, interface: &Interface) -> bool {
    interface.mtu <= mtu_of_one_piece(memory)
}

pub fn mtu_of_one_piece(memory: Memory) -> u32 {
    memory.frame_size - HEADROOM - LINK_HEADER
}

/// What an interface gets when nothing limits it.
pub fn default_bytes(mtu: u32, queues: u32) -> usize {
    sized(default_frames(queues), &Interface { mtu, ..Interface::default() }).bytes()
        * queues as usize
}

fn default_frames(queues: u32) -> u32 {
    if queues <= FEW_QUEUES { FRAMES } else { FRAMES / 2 }
}

fn sized(frames: u32, interface: &Interface) -> Memory {
    let small = Memory { frames, frame_size: 2048 };
    if holds_mtu(small, interface) { small } else { Memory { frames, frame_size: 4096 } }
}

pub fn plan(config: &Config, interface: &Interface, queues: u32) -> Result<Memory> {
    let frames = config.frames.unwrap_or(default_frames(queues));
    if !frames.is_power_of_two() || !(MIN_FRAMES..=MAX_FRAMES).contains(&frames) {
        let help = format!("give a power of two from {MIN_FRAMES} to {MAX_FRAMES}");
        return Err(Error::new(format!("a queue cannot have {frames} frames")).help(help));
    }
    let wanted = sized(frames, interface);

    // The limit is for the whole card, so each interface takes an equal share.
    let copies = queues as usize * config.interfaces().len();
    let mut memory = wanted;
    while memlock_limit().is_some_and(|limit| memory.bytes() * copies > limit) {
        if memory.frames == MIN_FRAMES || config.frames.is_some() {
            return Err(cannot_lock(interface, wanted.bytes() * copies));
        }
        memory.frames /= 2;
    }
    // Locked memory that is not there is not refused: the kernel kills something to get it.
    if memory.bytes() * copies > host::memory_to_take() {
        let size = show_size(memory.bytes() * copies);
        let error = format!("{size} of packet memory is over half of this machine's");
        return Err(Error::new(error).help("lower --frames, or the interface's queue count"));
    }
    if memory.frames < wanted.frames {
        note!(
            "warning: under the memlock limit, each queue of {} has {} frames instead of {}, \
             so a shorter pause loses data\nhelp: {}",
            interface.name,
            memory.frames,
            wanted.frames,
            remedy(wanted.bytes() * copies)
        );
    }
    Ok(memory)
}

pub fn cannot_lock(interface: &Interface, bytes: usize) -> Error {
    let limit = memlock_limit();
    let cause = match limit {
        Some(limit) if limit < bytes => format!("the memlock limit is {}", show_size(limit)),
        Some(limit) => {
            format!("this user's other processes use up the memlock limit of {}", show_size(limit))
        }
        None => "the kernel is out of memory".into(),
    };
    let (name, size) = (&interface.name, show_size(bytes));
    let in_use = limit.filter(|&limit| limit >= bytes).unwrap_or(0);
    Error::new(format!("cannot lock {size} of packet memory for {name}: {cause}"))
        .help(remedy(bytes + in_use))
}

fn remedy(bytes: usize) -> String {
    format!("raise it with `ulimit -l {}`, or grant CAP_IPC_LOCK", bytes / 1024)
}

pub fn memlock_limit() -> Option<usize> {
    let limit = getrlimit(Resource::Memlock).current.and_then(|limit| limit.try_into().ok());
    limit.filter(|_| !privilege::has(CapabilitySet::IPC_LOCK))
}
