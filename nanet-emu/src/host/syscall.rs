//! System calls that rustix lacks, or offers only in a form that allocates.
#![allow(unsafe_code)]

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, mem, ptr, thread};

/// Descriptors to sleep on. Unlike epoll, it costs their writers nothing while nobody sleeps.
#[derive(Default)]
pub struct PollSet(Vec<libc::pollfd>);

impl PollSet {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds descriptors, which should stay open until the wait is over, and says how many it has.
    pub fn add<'a>(&mut self, descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> usize {
        let entry = |fd: BorrowedFd<'_>| libc::pollfd {
            fd: fd.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        self.0.extend(descriptors.map(entry));
        self.0.len()
    }

    /// Sleeps until one is readable, for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        let limit = libc::timespec {
            tv_sec: timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX),
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: the pointer and count are those of the vector.
        let woken =
            unsafe { libc::ppoll(self.0.as_mut_ptr(), self.0.len() as _, &limit, ptr::null()) };
        // Out of memory, or over a lowered `ulimit -n`. Returning at once would make callers spin.
        if check(woken).is_err_and(|cause| cause.kind() != io::ErrorKind::Interrupted) {
            thread::sleep(timeout.min(Duration::from_millis(1)));
        }
    }

    /// For each descriptor, whether the wait found news there.
    pub fn woken(&self) -> impl Iterator<Item = bool> {
        self.0.iter().map(|entry| entry.revents != 0)
    }
}

/// Room for one `recvmmsg` of up to `N` datagrams of any size.
pub struct Datagrams<const N: usize> {
    bytes: Vec<u8>,
    /// Points into `bytes` and into itself, so it is boxed, and only ever used through a pointer.
    headers: Box<Headers<N>>,
    count: usize,
}

struct Headers<const N: usize> {
    messages: [libc::mmsghdr; N],
    vectors: [libc::iovec; N],
    senders: [libc::sockaddr_in6; N],
}

// SAFETY: its pointers lead only into memory that it owns.
unsafe impl<const N: usize> Send for Datagrams<N> {}

impl<const N: usize> Datagrams<N> {
    /// More than the largest datagram, and no power of two, so that they do not share cache sets.
    const STRIDE: usize = (1 << 16) + 31 * 64;

    pub fn new() -> Self {
        // SAFETY: these are C structures of integers and pointers, for which zero is valid.
        let headers = Box::new(unsafe { mem::zeroed() });
        Self { bytes: vec![0; N * Self::STRIDE], headers, count: N }
    }

    /// Reads what is waiting, without blocking, and says how many there were.
    pub fn receive(&mut self, socket: impl AsFd) -> usize {
        let Headers { messages, vectors, senders } = &mut *self.headers;
        // Only the headers that the previous call used need setting up again.
        let places = self.bytes.chunks_exact_mut(Self::STRIDE).take(self.count);
        for (((message, vector), sender), place) in
            messages.iter_mut().zip(vectors).zip(senders).zip(places)
        {
            *vector = libc::iovec { iov_base: place.as_mut_ptr().cast(), iov_len: place.len() };
            message.msg_hdr.msg_iov = vector;
            message.msg_hdr.msg_iovlen = 1;
            message.msg_hdr.msg_name = ptr::from_mut(sender).cast();
            message.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in6>() as _;
        }
        let (socket, messages) = (socket.as_fd().as_raw_fd(), messages.as_mut_ptr());
        // SAFETY: each of the N headers points at heap memory that `self` owns, with its true size.
        let count = unsafe {
            libc::recvmmsg(socket, messages, N as _, libc::MSG_DONTWAIT, ptr::null_mut())
        };
        self.count = count.try_into().unwrap_or(0);
        self.count
    }

    /// The datagrams of the latest call.
    pub fn iter(&self) -> impl Iterator<Item = (SocketAddr, &[u8])> {
        let Headers { messages, senders, .. } = &*self.headers;
        let places = self.bytes.chunks_exact(Self::STRIDE).take(self.count);
        messages.iter().zip(senders).zip(places).map(|((message, sender), place)| {
            let address = match i32::from(sender.sin6_family) {
                // An IPv4 address lies where IPv6 has its flow label.
                libc::AF_INET => Ipv4Addr::from(sender.sin6_flowinfo.to_ne_bytes()).into(),
                _ => sender.sin6_addr.s6_addr.into(),
            };
            let sender = SocketAddr::new(address, u16::from_be(sender.sin6_port));
            (sender, &place[..message.msg_len as usize])
        })
    }
}

impl<const N: usize> Default for Datagrams<N> {
    fn default() -> Self {
        Self::new()
    }
}

/// How many datagrams the kernel has dropped at a socket. It wraps.
pub fn socket_drops(socket: impl AsFd) -> io::Result<u32> {
    const SK_MEMINFO_DROPS: usize = 8;
    let mut info = [0_u32; SK_MEMINFO_DROPS + 1];
    let (socket, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `info`.
    check(unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            info.as_mut_ptr().cast(),
            &mut size,
        )
    })?;
    Ok(info[SK_MEMINFO_DROPS])
}

/// How many receive queues an interface has in use, as `ethtool -l` tells it.
pub fn receive_queues(any_socket: impl AsFd, interface: &str) -> io::Result<u32> {
    queues_by_kind(any_socket, interface).map(|(receiving, combined)| receiving + combined)
}

/// Those that only receive, and those that also send.
pub fn queues_by_kind(any_socket: impl AsFd, interface: &str) -> io::Result<(u32, u32)> {
    const ETHTOOL_GCHANNELS: u32 = 0x3c;
    // struct ethtool_channels: the command, four maxima, then rx, tx, other and combined.
    let mut channels = [ETHTOOL_GCHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
    ethtool(any_socket.as_fd(), interface, &mut channels)?;
    Ok((channels[5], channels[8]))
}

/// Whether GRO is on, and whether LRO is, as `ethtool -k` tells it.
pub fn receive_offloads(any_socket: impl AsFd, interface: &str) -> io::Result<(bool, bool)> {
    const ETHTOOL_GFLAGS: u32 = 0x25;
    const ETHTOOL_GGRO: u32 = 0x2b;
    const ETH_FLAG_LRO: u32 = 1 << 15;
    // struct ethtool_value: the command, and the value.
    let (mut gro, mut flags) = ([ETHTOOL_GGRO, 0], [ETHTOOL_GFLAGS, 0]);
    ethtool(any_socket.as_fd(), interface, &mut gro)?;
    ethtool(any_socket.as_fd(), interface, &mut flags)?;
    Ok((gro[1] != 0, flags[1] & ETH_FLAG_LRO != 0))
}

/// An interface's driver, as `ethtool -i` tells it.
pub fn driver_name(any_socket: impl AsFd, interface: &str) -> io::Result<String> {
    const ETHTOOL_GDRVINFO: u32 = 0x03;
    // struct ethtool_drvinfo: the command, and then 32 bytes of name.
    let mut info = [0; 49];
    info[0] = ETHTOOL_GDRVINFO;
    ethtool(any_socket.as_fd(), interface, &mut info)?;
    let name = info[1..9].iter().flat_map(|word| word.to_ne_bytes()).take_while(|&byte| byte != 0);
    Ok(name.map(char::from).collect())
}

/// `structure` starts with the command, and must be as large as the kernel has it for that one.
fn ethtool(socket: BorrowedFd<'_>, interface: &str, structure: &mut [u32]) -> io::Result<()> {
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: structure.as_mut_ptr().cast() },
    };
    let name = interface.bytes().take(libc::IFNAMSIZ - 1);
    request.ifr_name.iter_mut().zip(name).for_each(|(place, byte)| *place = byte as _);
    // SAFETY: the name ends in a zero, and the callers in this file give whole structures.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) })
}

/// Moves this thread into a new, empty network namespace.
pub fn unshare_network() -> io::Result<()> {
    // SAFETY: unsharing is unsafe only for the descriptor table, which stays shared.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }?)
}

/// Puts this thread, and all that it starts, before every ordinary one: `SCHED_FIFO`, at its lowest.
pub fn take_real_time_priority() -> io::Result<()> {
    // SAFETY: zero is a valid `sched_param`, which the call only reads.
    let status = unsafe {
        let mut priority: libc::sched_param = std::mem::zeroed();
        priority.sched_priority = 1;
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Gives freed heap back to the kernel. glibc has up to eight arenas for each CPU, short-lived
/// threads take them in turn, and each would else stay as large as it has ever been.
pub(crate) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only what is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has `free` shrink each arena's top, which [`release_free_memory`] does not reach. Call it
/// before there are other threads.
pub(crate) fn keep_arenas_small() {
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
