//! The tests' unsafe calls: forking, and mapping a ring's memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr;
use std::sync::atomic::AtomicU64;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::net::{self, SocketAddrUnix};
use rustix::process::{Pid, WaitOptions, waitpid};

/// Whether `check`, which must not panic, holds in a forked child.
pub fn holds_in_a_child(check: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child takes no lock that another thread can hold, but the allocator's, which
    // the C library hands over at a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let status = i32::from(!check());
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(status) };
    }
    assert!(child > 0);
    let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
    status.exit_status() == Some(0)
}

/// Has the process of `command` connect these sockets.
pub fn connect_before_exec(command: &mut Command, sockets: Vec<OwnedFd>, to: &Path) {
    let to = SocketAddrUnix::new(to).unwrap();
    let connect = move || Ok(sockets.iter().try_for_each(|own| net::connect(own, &to))?);
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(connect) };
}

/// A file, mapped for writing.
pub struct Mapping(*mut [AtomicU64]);

impl Mapping {
    pub fn new(file: &File, length: usize) -> Self {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address.
        let base = unsafe { mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) };
        Self(ptr::slice_from_raw_parts_mut(base.unwrap().cast(), length / 8))
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: they are mapped while `self` lives, and atomics may change under a reference.
        unsafe { &*self.0 }
    }

    /// Punches a hole by way of the mapping.
    pub fn remove_pages(&self) -> rustix::io::Result<()> {
        // SAFETY: the range is this mapping, which stays.
        unsafe { mm::madvise(self.0.cast(), 8 * self.0.len(), Advice::LinuxRemove) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and no reference into it outlives `self`.
        unsafe { mm::munmap(self.0.cast(), 8 * self.0.len()) }.unwrap();
    }
}
