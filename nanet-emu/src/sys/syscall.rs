//! System calls that rustix lacks, or offers only in a form that allocates.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, SystemTime};
use std::{io, mem, ptr, thread};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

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

    /// For each descriptor, whether the wait found it ready.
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
    /// How many the next call asks for.
    wanted: usize,
}

struct Headers<const N: usize> {
    messages: [libc::mmsghdr; N],
    vectors: [libc::iovec; N],
    senders: [libc::sockaddr_in6; N],
    controls: [Controls; N],
}

/// Aligned room for the control messages that make up [`Notes`].
type Controls = [u64; 12];

// SAFETY: its pointers lead only into memory that it owns.
unsafe impl<const N: usize> Send for Datagrams<N> {}

impl<const N: usize> Datagrams<N> {
    /// More than the largest datagram, and no power of two, so that they do not share cache sets.
    const STRIDE: usize = (1 << 16) + 31 * 64;
    /// A call aims at no more than this, so that the first bytes are still cached when it returns.
    const CALL_BYTES: usize = 192 << 10;

    pub fn new() -> Self {
        // SAFETY: these are C structures of integers and pointers, for which zero is valid.
        let headers = Box::new(unsafe { mem::zeroed() });
        Self { bytes: vec![0; N * Self::STRIDE], headers, count: N, wanted: N }
    }

    /// Reads what is waiting, without blocking, and says how many there were.
    pub fn receive(&mut self, socket: impl AsFd) -> usize {
        let Headers { messages, vectors, senders, controls } = &mut *self.headers;
        // Only the headers that the previous call used need setting up again.
        let places = self.bytes.chunks_exact_mut(Self::STRIDE).take(self.count);
        for ((((message, vector), sender), control), place) in
            messages.iter_mut().zip(vectors).zip(senders).zip(controls).zip(places)
        {
            *vector = libc::iovec { iov_base: place.as_mut_ptr().cast(), iov_len: place.len() };
            message.msg_hdr.msg_iov = vector;
            message.msg_hdr.msg_iovlen = 1;
            message.msg_hdr.msg_name = ptr::from_mut(sender).cast();
            message.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in6>() as _;
            message.msg_hdr.msg_control = ptr::from_mut(control).cast();
            message.msg_hdr.msg_controllen = size_of::<Controls>() as _;
        }
        let (socket, first) = (socket.as_fd().as_raw_fd(), messages.as_mut_ptr());
        // SAFETY: each of the N headers points at heap memory that `self` owns, with its true size.
        let count = unsafe {
            libc::recvmmsg(socket, first, self.wanted as _, libc::MSG_DONTWAIT, ptr::null_mut())
        };
        self.count = count.try_into().unwrap_or(0);
        let bytes: usize = messages[..self.count].iter().map(|each| each.msg_len as usize).sum();
        self.wanted = (self.count * Self::CALL_BYTES).checked_div(bytes).unwrap_or(N).clamp(1, N);
        self.count
    }

    /// Whether the latest call got as many as the next would ask for, so that more may be waiting.
    pub fn is_full(&self) -> bool {
        self.count >= self.wanted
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

    /// What the kernel says of each datagram of the latest call.
    pub fn notes(&self) -> impl Iterator<Item = Notes> {
        // SAFETY: the kernel has filled these headers and their control messages.
        (self.headers.messages.iter().take(self.count)).map(|each| unsafe { notes(&each.msg_hdr) })
    }
}

/// The control messages of one datagram.
#[derive(Default)]
pub struct Notes {
    /// With [`report_destinations`]: its destination, and the index of the interface that it came on.
    pub destination: Option<(IpAddr, u32)>,
    /// With [`report_times`]: when the kernel received it.
    pub received: Option<SystemTime>,
    /// With [`accept_bundles`]: it is several datagrams of this size, of which the last may be short.
    pub segment_size: Option<NonZeroUsize>,
}

/// # Safety
/// `message` must be as a receive left it, with [`Controls`] for its control messages.
unsafe fn notes(message: &libc::msghdr) -> Notes {
    let mut notes = Notes::default();
    // SAFETY: the macros stay within the control messages, and there is room for each to be whole.
    unsafe {
        let mut control = libc::CMSG_FIRSTHDR(message);
        while !control.is_null() {
            let data = libc::CMSG_DATA(control);
            match ((*control).cmsg_level, (*control).cmsg_type) {
                (libc::SOL_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<libc::in_pktinfo>().read_unaligned();
                    let address = info.ipi_addr.s_addr.to_ne_bytes();
                    notes.destination = Some((address.into(), info.ipi_ifindex as u32));
                }
                (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                    let info = data.cast::<libc::in6_pktinfo>().read_unaligned();
                    notes.destination = Some((info.ipi6_addr.s6_addr.into(), info.ipi6_ifindex));
                }
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                    let time = data.cast::<libc::timespec>().read_unaligned();
                    let since = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
                    notes.received = SystemTime::UNIX_EPOCH.checked_add(since);
                }
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    notes.segment_size =
                        NonZeroUsize::new(data.cast::<u32>().read_unaligned() as _);
                }
                _ => {}
            }
            control = libc::CMSG_NXTHDR(message, control);
        }
    }
    notes
}

impl<const N: usize> Default for Datagrams<N> {
    fn default() -> Self {
        Self::new()
    }
}

/// Has a socket tell where each datagram was sent, for [`Datagrams::notes`]. An IPv6 socket
/// gives the destination of an IPv4 datagram as a mapped address.
pub fn report_destinations(socket: impl AsFd, is_ipv6: bool) -> io::Result<()> {
    match is_ipv6 {
        true => set_option(socket.as_fd(), libc::SOL_IPV6, libc::IPV6_RECVPKTINFO, &1_i32),
        false => set_option(socket.as_fd(), libc::SOL_IP, libc::IP_PKTINFO, &1_i32),
    }
}

/// Has a socket tell when the kernel received each datagram, for [`Datagrams::notes`].
pub fn report_times(socket: impl AsFd) -> io::Result<()> {
    set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, &1_i32)
}

/// Lets the kernel hand a socket several datagrams of one flow as one message (`UDP_GRO`).
pub fn accept_bundles(socket: impl AsFd) -> io::Result<()> {
    set_option(socket.as_fd(), libc::SOL_UDP, libc::UDP_GRO, &1_i32)
}

/// Joins a multicast group for one more source, on the interface with this index (RFC 3678).
pub fn join_source_group(
    socket: impl AsFd,
    source: IpAddr,
    group: IpAddr,
    interface: u32,
) -> io::Result<()> {
    #[repr(C)]
    struct GroupSourceRequest {
        interface: u32,
        group: socket2::SockAddrStorage,
        source: socket2::SockAddrStorage,
    }
    let storage = |address| socket2::SockAddr::from(SocketAddr::new(address, 0)).as_storage();
    let request = GroupSourceRequest { interface, group: storage(group), source: storage(source) };
    let level = if group.is_ipv4() { libc::SOL_IP } else { libc::SOL_IPV6 };
    set_option(socket.as_fd(), level, libc::MCAST_JOIN_SOURCE_GROUP, &request)
}

fn set_option<T>(socket: BorrowedFd<'_>, level: i32, name: i32, value: &T) -> io::Result<()> {
    let (value, size) = (ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads `value`, and no more than its size.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, size) })
}

/// How many datagrams the kernel has dropped at a socket. It wraps.
pub fn socket_drops(socket: impl AsFd) -> io::Result<u32> {
    const SK_MEMINFO_DROPS: usize = 8;
    Ok(get_option::<{ SK_MEMINFO_DROPS + 1 }>(socket.as_fd(), libc::SO_MEMINFO)?[SK_MEMINFO_DROPS])
}

/// The id of the driver's poller that busy polling runs for a socket, or zero.
pub fn napi_id(socket: impl AsFd) -> io::Result<u32> {
    get_option(socket.as_fd(), libc::SO_INCOMING_NAPI_ID).map(|[id]| id)
}

fn get_option<const WORDS: usize>(socket: BorrowedFd<'_>, name: i32) -> io::Result<[u32; WORDS]> {
    let mut value = [0; WORDS];
    let (socket, mut size) = (socket.as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `value`.
    check(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut size)
    })?;
    Ok(value)
}

/// Makes an interface promiscuous until the socket is closed. The socket itself receives nothing.
pub fn hold_promiscuous(interface: u32) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let request = libc::packet_mreq {
        mr_ifindex: interface as _,
        mr_type: libc::PACKET_MR_PROMISC as _,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)?;
    Ok(socket)
}

/// Has each read of a socket run its queue's driver, for up to `budget` packets.
pub fn prefer_busy_polling(socket: impl AsFd, budget: usize) -> io::Result<()> {
    // A read that does not block makes one pass, so the microseconds only turn it on.
    let options = [
        (libc::SO_PREFER_BUSY_POLL, 1),
        (libc::SO_BUSY_POLL, 20),
        (libc::SO_BUSY_POLL_BUDGET, budget as i32),
    ];
    options
        .iter()
        .try_for_each(|(name, value)| set_option(socket.as_fd(), libc::SOL_SOCKET, *name, value))
}

/// Has netlink add the kernel's own words to an error, and leave the request's body out.
pub fn ask_for_netlink_messages(socket: impl AsFd) -> io::Result<()> {
    let options = [libc::NETLINK_EXT_ACK, libc::NETLINK_CAP_ACK];
    options.iter().try_for_each(|&name| set_option(socket.as_fd(), libc::SOL_NETLINK, name, &1_i32))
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

/// Whether `signal` is ignored, as `nohup` leaves SIGHUP.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zero is a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether this program's file gave it privilege that its user lacks, by `setcap` or a set-id bit.
pub fn has_privilege_from_file() -> bool {
    // SAFETY: it only reads what the kernel passed to the program.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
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
