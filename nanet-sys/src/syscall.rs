//! Safe wrappers of the C calls that rustix and nix lack, one for each.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::mm::{Advice, madvise};

pub(crate) fn set_option<T>(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &T,
) -> io::Result<()> {
    let (value, size) = (ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads `value`, and no more than its size.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, size) })
}

pub(crate) fn get_option<const WORDS: usize>(
    socket: BorrowedFd<'_>,
    name: i32,
) -> io::Result<[u32; WORDS]> {
    let mut value = [0; WORDS];
    let (socket, mut size) = (socket.as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `value`.
    check(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut size)
    })?;
    Ok(value)
}

pub(crate) fn ppoll(entries: &mut [libc::pollfd], timeout: Duration) -> io::Result<()> {
    let limit = libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // SAFETY: the pointer and count are those of the slice.
    check(unsafe { libc::ppoll(entries.as_mut_ptr(), entries.len() as _, &limit, ptr::null()) })
}

/// Has this thread take its new pages from `node`, for as long as that has any.
///
/// Where a sandbox forbids it, the memory works as well from any node.
pub fn prefer_node(node: u32) {
    const WORD: usize = libc::c_ulong::BITS as usize;
    let mut mask: Vec<libc::c_ulong> = vec![0; node as usize / WORD + 1];
    mask[node as usize / WORD] = 1 << (node as usize % WORD);
    let bits = mask.len() * WORD + 1;
    // SAFETY: the kernel only reads the mask, and one bit fewer than it is told.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, mask.as_ptr(), bits) };
}

/// Maps pages now. Before Linux 5.14 it leaves them to be mapped as they are written.
pub fn populate(addresses: Range<usize>) {
    let start = addresses.start & !(rustix::param::page_size() - 1);
    let (length, start) = (addresses.end - start, ptr::without_provenance_mut(start));
    // SAFETY: this advice changes no byte and unmaps nothing, whatever is at the addresses by now.
    _ = unsafe { madvise(start, length, Advice::LinuxPopulateWrite) };
}

/// Puts this thread, and all that it starts, before every ordinary one: `SCHED_FIFO`, at its lowest.
pub fn take_real_time_priority() -> io::Result<()> {
    // SAFETY: zero is a valid `sched_param`, which the call only reads.
    check(unsafe {
        let mut priority: libc::sched_param = mem::zeroed();
        priority.sched_priority = 1;
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority)
    })
}

/// Whether `signal` is ignored, as `nohup` leaves SIGHUP.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zero is a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives freed heap back to the kernel. glibc has up to eight arenas for each CPU, short-lived
/// threads take them in turn, and each would else stay as large as it has ever been.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only what is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has `free` shrink each arena's top, which [`release_free_memory`] does not reach. Call it
/// before there are other threads.
pub fn keep_arenas_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: both are documented settings, with values in range.
    unsafe {
        // The default, which glibc raises unless it is set.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
        // Blocks in the fast bins join the top later, when nothing shrinks it.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    #[test]
    fn mapped_pages_are_written_without_a_fault() {
        let faults = || {
            let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
            stat.rsplit_once(')').unwrap().1.split(' ').nth(8).unwrap().parse::<u64>().unwrap()
        };
        let mut bytes = Vec::<u8>::with_capacity(64 << 20);
        let addresses = bytes.as_ptr().addr()..bytes.as_ptr().addr() + (64 << 20);
        thread::spawn(|| populate(addresses)).join().unwrap();
        let before = faults();
        bytes.resize(64 << 20, 1);
        assert!(faults() - before < 16, "{}", faults() - before);
    }
}
