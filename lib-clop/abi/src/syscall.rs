//! Safe wrappers of the C calls that rustix lacks, one for each.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{mem, ptr};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Has [`forks`] count from now on.
pub(crate) fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static INSTALL: Once = Once::new();
    // SAFETY: the handler only adds to an atomic, which is safe in a forked child.
    INSTALL.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// How many forks lie between the first use of the library and this process.
#[inline]
pub(crate) fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Makes sending a descriptor to `socket`, or to one that it accepts, fail with `EPERM`.
/// False before Linux 6.16, which cannot refuse them.
///
/// Whoever reads such a message has to close them, and a close can block: for a socket that
/// lingers, or a file on a stalled mount. On a doorbell, that reader is a poll thread.
pub fn refuse_descriptors(socket: impl AsFd) -> bool {
    const SO_PASSRIGHTS: libc::c_int = if cfg!(target_arch = "sparc64") { 92 } else { 83 };
    let (socket, off): (_, libc::c_int) = (socket.as_fd().as_raw_fd(), 0);
    let (value, length) = ((&raw const off).cast(), size_of_val(&off) as libc::socklen_t);
    // SAFETY: the kernel only reads `length` bytes of `off`, during the call.
    unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, SO_PASSRIGHTS, value, length) == 0 }
}

/// Runs `spawn` with every signal blocked, which a new thread inherits. Otherwise it could be
/// handed a signal that the application blocks later, to read it from a `signalfd`.
pub fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a valid set. Each call fills one, and cannot fail with these arguments.
    let before = unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let spawned = spawn();
    // SAFETY: it only reads the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    spawned
}

/// Whether this program's file gave it privilege that its user lacks, by `setcap` or a set-id bit.
pub fn has_privilege_from_file() -> bool {
    // SAFETY: it only reads what the kernel passed to the program.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
