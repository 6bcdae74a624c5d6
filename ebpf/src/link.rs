//! Attaches through a `bpf_link`, which dies with its process.
//!
//! aya's own attach falls back to netlink without a word. That replaces whatever program is there,
//! and outlives SIGKILL.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::Mode;

const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_XDP: u32 = 37;
const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// The start of `bpf_attr.link_create`. The kernel takes the rest as zero.
#[repr(C)]
struct LinkCreate {
    program: RawFd,
    interface_index: u32,
    attach_type: u32,
    flags: u32,
}

pub(crate) fn create(
    program: BorrowedFd<'_>,
    interface_index: u32,
    mode: Mode,
) -> io::Result<OwnedFd> {
    let flags = match mode {
        Mode::Native => XDP_FLAGS_DRV_MODE,
        Mode::Generic => XDP_FLAGS_SKB_MODE,
    };
    let request =
        LinkCreate { program: program.as_raw_fd(), interface_index, attach_type: BPF_XDP, flags };
    // SAFETY: the kernel reads `request` for the size given, and keeps no pointer to it.
    let link = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &raw const request, size_of::<LinkCreate>())
    };
    if link < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(link as RawFd) })
}
