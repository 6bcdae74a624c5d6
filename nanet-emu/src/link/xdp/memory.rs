//! How much packet memory each queue gets.

use nanet_ebpf::xsk::Memory;
use nanet_engine::units::show_size;
use nanet_sys::privilege;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::mode::{Mode, copy_mtu};
use super::nic::Nic;
use crate::config::Config;
use crate::error::{Error, Result};

/// The frames of a queue. At 200 kpps they outlast an 80 ms pause of the poll thread.
const FRAMES: u32 = 16384;
/// With more queues than this, each carries less traffic, and gets half as many frames.
pub const FEW_QUEUES: usize = 8;
/// The most that an interface locks, unless `--frames` or the NIC's rings ask for more.
const MAX_DEFAULT_BYTES: usize = 1 << 30;
/// igb must never find the fill ring dry. If that cuts a refill short at the end of its own ring, it
/// takes the old descriptors there for new packets, and reuses frames that are the card's
/// (`igb_alloc_rx_buffers_zc`, Linux 6.18 to 7.3). So it gets enough for its largest ring, for
/// sending and for a batch, and an overrun fills the receive ring instead.
const IGB_RESERVE: u32 = 4096 + 512;
const MIN_FRAMES: u32 = 256;
const MAX_FRAMES: u32 = 1 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// What each of an interface's `queues` gets when no limit of the host is in the way.
pub fn by_default(nic: &Nic, mode: Mode, queues: usize) -> Memory {
    let is_zero_copy = mode == Mode::ZeroCopy;
    // In zero-copy, a frame of 2 KiB less its headroom would be a buffer of 1 KiB to some NICs.
    let frame_size = if is_zero_copy || nic.interface.mtu > copy_mtu(2048) { 4096 } else { 2048 };
    let reserve = if is_zero_copy && nic.driver == "igb" { IGB_RESERVE } else { 0 };
    let frames = if queues <= FEW_QUEUES { FRAMES } else { FRAMES / 2 };
    let within_limit = (MAX_DEFAULT_BYTES / frame_size as usize / queues.max(1)) as u32;
    let frames = frames.min(1 << within_limit.saturating_sub(reserve).max(MIN_FRAMES).ilog2());
    // A driver that cannot fill its own ring asks to be woken, at a system call for every poll.
    let for_ring = if is_zero_copy { nic.ring.min(MAX_FRAMES / 2) * 2 } else { 0 };
    let frames = frames.max(for_ring.next_power_of_two());
    Memory { frames, reserve, frame_size, huge_pages: false }
}

/// Why an interface cannot have its packet memory.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("a queue cannot have {0} frames")]
    FrameCount(u32),
    #[error("{} of packet memory is over half of this machine's", show_size(*bytes))]
    OverHalf { bytes: usize },
    #[error("cannot lock {} of packet memory for {interface}: {}", show_size(*bytes), why_not_locked(*bytes, *limit))]
    Lock { interface: String, bytes: usize, limit: Option<usize> },
    #[error("cannot get {pages} huge pages of 2 MiB for the packet memory of {interface}")]
    HugePages { interface: String, pages: usize },
}

impl MemoryError {
    pub fn lock(interface: &str, bytes: usize) -> Self {
        Self::Lock { interface: interface.into(), bytes, limit: memlock_limit() }
    }

    pub fn huge_pages(interface: &str, memory: Memory, queues: usize) -> Self {
        let pages = memory.bytes().div_ceil(HUGE_PAGE) * queues;
        Self::HugePages { interface: interface.into(), pages }
    }
}

impl From<MemoryError> for Error {
    fn from(error: MemoryError) -> Self {
        Self::new(&error).help(match error {
            MemoryError::FrameCount(_) => {
                format!("give a power of two from {MIN_FRAMES} to {MAX_FRAMES}")
            }
            MemoryError::OverHalf { .. } => "lower --frames, or the interface's queue count".into(),
            MemoryError::Lock { bytes, limit, .. } => {
                let in_use = limit.filter(|&limit| limit >= bytes).unwrap_or(0);
                memlock_remedy(bytes + in_use)
            }
            MemoryError::HugePages { pages, .. } => {
                format!("raise `sysctl vm.nr_hugepages` by {pages}, or leave --huge-pages out")
            }
        })
    }
}

pub fn check_frames(config: &Config) -> Result<(), MemoryError> {
    let is_valid =
        |frames: &u32| frames.is_power_of_two() && (MIN_FRAMES..=MAX_FRAMES).contains(frames);
    config
        .frames
        .filter(|frames| !is_valid(frames))
        .map_or(Ok(()), |frames| Err(MemoryError::FrameCount(frames)))
}

/// The memory for each of an interface's queues, and a warning if that is less than usual.
pub fn plan(
    config: &Config,
    nic: &Nic,
    mode: Mode,
    queues: usize,
) -> Result<(Memory, Option<Error>), MemoryError> {
    let (name, usual) = (nic.name(), by_default(nic, mode, queues));
    let frames = config.frames.unwrap_or(usual.frames);
    let wanted = Memory { frames, huge_pages: config.huge_pages, ..usual };
    // The limits are for the whole card, so each interface takes an equal share.
    let total = |memory: Memory| memory.bytes() * queues * config.interfaces().len();
    let limit = memlock_limit().unwrap_or(usize::MAX);
    // The kernel does not refuse to lock more than it has: it kills a process to find it.
    let is_memlock = limit < nanet_sys::memory::most();
    let mut memory = wanted;
    while total(memory) > limit.min(nanet_sys::memory::most()) {
        if memory.frames > MIN_FRAMES && config.frames.is_none() {
            memory.frames /= 2;
        } else if is_memlock {
            return Err(MemoryError::lock(name, total(wanted)));
        } else {
            return Err(MemoryError::OverHalf { bytes: total(memory) });
        }
    }
    let warning = (memory.frames < frames).then(|| {
        let (cause, remedy) = match is_memlock {
            true => ("under the memlock limit", memlock_remedy(total(wanted))),
            false => ("within half of this machine's memory", "use fewer queues".into()),
        };
        let fewer = memory.frames;
        Error::new(format!(
            "{cause}, each queue of {name} has {fewer} frames instead of {frames}, so a shorter \
             pause loses data"
        ))
        .help(remedy)
    });
    Ok((memory, warning))
}

fn why_not_locked(bytes: usize, limit: Option<usize>) -> String {
    match limit {
        Some(limit) if limit < bytes => format!("the memlock limit is {}", show_size(limit)),
        Some(limit) => {
            format!("this user's other processes use up the memlock limit of {}", show_size(limit))
        }
        None => "the kernel is out of memory".into(),
    }
}

fn memlock_remedy(bytes: usize) -> String {
    format!("raise it with `ulimit -l {}`, or grant CAP_IPC_LOCK", bytes / 1024)
}

pub fn memlock_limit() -> Option<usize> {
    let limit = getrlimit(Resource::Memlock).current.and_then(|limit| limit.try_into().ok());
    limit.filter(|_| !privilege::has(CapabilitySet::IPC_LOCK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_locks_at_most_a_gibibyte_by_default() {
        let by_default = |queues| by_default(&Nic::default(), Mode::ZeroCopy, queues);
        for queues in 1..=nanet_ebpf::MAX_QUEUES as usize {
            assert!(by_default(queues).bytes() * queues <= 1 << 30, "{queues} queues");
        }
        let frames = [1, 8, 9, 32, 33, 64, 128].map(|queues| by_default(queues).frames);
        assert_eq!(frames, [16384, 16384, 8192, 8192, 4096, 4096, 2048]);
    }

    #[test]
    fn in_zero_copy_a_queue_has_twice_the_frames_of_the_nics_ring() {
        let frames = |ring, mode| by_default(&Nic { ring, ..Nic::default() }, mode, 128).frames;
        assert_eq!([512, 2048, 8160].map(|ring| frames(ring, Mode::ZeroCopy)), [2048, 4096, 16384]);
        assert_eq!(frames(8160, Mode::Copy), frames(0, Mode::Copy));
    }
}
