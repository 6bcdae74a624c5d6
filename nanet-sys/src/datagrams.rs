//! Receiving a batch of datagrams with `recvmmsg`, whose safe wrappers allocate.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, SystemTime};
use std::{mem, ptr};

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
    /// With `IP_PKTINFO` or its like: its destination, and the index of the interface that it came on.
    pub destination: Option<(IpAddr, u32)>,
    /// With `SO_TIMESTAMPNS`: when the kernel received it.
    pub received: Option<SystemTime>,
    /// With `UDP_GRO`: it is several datagrams of this size, of which the last may be short.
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
