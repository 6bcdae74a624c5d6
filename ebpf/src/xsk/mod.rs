//! One AF_XDP socket and its packet memory. All use of xsk-rs is here.
//!
//! A frame is the kernel's from when it enters the fill ring until it comes out of the receive
//! ring, and ours in between. Each method gives back what it takes, so none is ever in both hands.
#![allow(unsafe_code, missing_docs)]

mod tx;

use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::{io, ptr};

use arrayvec::ArrayVec;
use nanet_engine::record::BATCH;
use nanet_sys::socket;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::xdp::XdpOptionsFlags;
use rustix::net::{self, RecvFlags, sockopt};
use xsk_rs::config::{BindFlags, LibxdpFlags, SocketConfig, UmemConfig};
use xsk_rs::{FillQueue, FrameDesc, RxQueue, Socket, Umem};

pub use self::tx::XskTx;
use crate::error::root_cause;

/// What the kernel keeps at the start of every frame.
pub const HEADROOM: u32 = 256;
/// The most frames that a sending queue sets aside for sending.
const TX_FRAMES: usize = 256;

/// The packet memory of one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// How many can wait to be received. A power of two.
    pub frames: u32,
    /// Extra frames, so that the NIC keeps some however far the card falls behind.
    pub reserve: u32,
    pub frame_size: u32,
    pub huge_pages: bool,
}

impl Memory {
    pub fn bytes(self) -> usize {
        (self.frames + self.reserve) as usize * self.frame_size as usize
    }
}

/// What to ask of the driver.
#[derive(Clone, Copy, Debug, Default)]
pub struct Binding {
    pub zero_copy: bool,
    /// Take frames in several pieces. Needs Linux 6.6.
    pub multi_buffer: bool,
    /// Also make a sending half.
    pub sends: bool,
    /// Run the driver on the receiving thread, in place of its interrupts. Needs Linux 5.11.
    pub busy_poll: bool,
}

/// What the kernel dropped on the way into a socket.
pub struct Drops {
    pub ring_full: u64,
    pub no_frame: u64,
    /// How often it found the fill ring empty. These are attempts, not packets.
    pub empty_attempts: u64,
}

pub struct Xsk {
    umem: Umem,
    rx: RxQueue,
    fill: FillQueue,
    /// Frames taken from the receive ring. Between calls,
    /// the first `carried` are the start of a packet whose end is yet to come.
    taken: [FrameDesc; BATCH],
    carried: usize,
    packets: u64,
    frames: u32,
    busy_poll: bool,
}

/// Whole packets, lent out of the packet memory.
pub struct Packets<'a> {
    pieces: &'a [&'a [u8]],
    descriptors: &'a [FrameDesc],
}

impl Packets<'_> {
    /// Starts fetching every header at once. Another core wrote them, and one after the other each
    /// would be a wait.
    #[inline(always)]
    pub fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        for piece in self.pieces {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch changes nothing that a program can see, and never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(piece.as_ptr().cast()) };
        }
    }

    /// The two words before the next packet, the nearer first, where the XDP program puts times.
    /// A word that it never writes stays zero.
    #[inline(always)]
    pub fn next_stamps(&self) -> [u64; 2] {
        self.pieces.first().map_or([0; 2], |head| {
            let before = head.as_ptr().addr() - size_of::<[u64; 2]>();
            // SAFETY: a packet starts `HEADROOM` bytes into its frame, all of which is on loan.
            let [further, nearer] =
                unsafe { ptr::with_exposed_provenance::<[u64; 2]>(before).read_unaligned() };
            [nearer, further]
        })
    }
}

impl<'a> Iterator for Packets<'a> {
    /// The first piece, and any others.
    type Item = (&'a [u8], &'a [&'a [u8]]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let count = 1 + self.descriptors.iter().position(|piece| !piece.has_more_frames())?;
        let (head, tail) = self.pieces.split_off(..count)?.split_first()?;
        self.descriptors = &self.descriptors[count..];
        Some((head, tail))
    }
}

impl Xsk {
    /// Binds a queue, and hands the kernel its frames.
    pub fn bind(
        interface: &str,
        queue: u32,
        memory: Memory,
        binding: Binding,
    ) -> io::Result<(Self, Option<XskTx>)> {
        // The kernel publishes a batch's receipts before it frees their places in the fill ring.
        // So that ring must hold each frame twice, or it can look full as one has to go back.
        let ring = memory.frames.try_into().map_err(io::Error::other)?;
        let count = memory.frames + memory.reserve;
        let fill_ring = (2 * count).next_power_of_two().try_into().map_err(io::Error::other)?;
        let layout = UmemConfig::builder()
            .frame_size(memory.frame_size.try_into().map_err(io::Error::other)?)
            .fill_queue_size(fill_ring)
            .build()
            .map_err(io::Error::other)?;
        let count = NonZeroU32::new(count).ok_or(io::ErrorKind::InvalidInput)?;
        let (umem, mut frames) = Umem::new(layout, count, memory.huge_pages).map_err(root_cause)?;

        let mut flags = BindFlags::XDP_USE_NEED_WAKEUP;
        flags |= if binding.zero_copy { BindFlags::XDP_ZEROCOPY } else { BindFlags::XDP_COPY };
        flags.set(BindFlags::XDP_USE_SG, binding.multi_buffer);
        let config = SocketConfig::builder()
            .rx_queue_size(ring)
            .tx_queue_size(tx::RING.try_into().map_err(io::Error::other)?)
            .bind_flags(flags)
            .libxdp_flags(LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD)
            .build();
        // SAFETY: the memory is shared with no other socket, and libxdp loads no program.
        let socket = unsafe { Socket::new(config, &umem, &interface.parse()?, queue) };
        let (tx, rx, rings) = socket.map_err(root_cause).map_err(explain_not_found)?;
        let (mut fill, completions) = rings.ok_or(io::ErrorKind::AlreadyExists)?;
        let sender = binding.sends.then(|| {
            let own = frames.split_off(frames.len() - TX_FRAMES.min(frames.len() / 8));
            XskTx::new(umem.clone(), (tx, completions), own, layout.mtu() as usize, binding)
        });
        // SAFETY: the frames are this memory's, and nothing refers to them.
        unsafe { fill.produce(&frames) };

        let xsk = Self {
            umem,
            rx,
            fill,
            taken: [FrameDesc::default(); BATCH],
            carried: 0,
            packets: 0,
            frames: frames.len() as u32,
            busy_poll: binding.busy_poll,
        };
        // libxdp leaves it open across exec, where it would keep the queue busy after our death.
        fcntl_setfd(&xsk, FdFlags::CLOEXEC)?;
        if binding.busy_poll {
            socket::prefer_busy_polling(&xsk, BATCH)?;
        }
        Ok((xsk, sender))
    }

    /// Lends at most a batch of packets to `consume`, and says how many frames were waiting.
    #[inline(always)]
    pub fn receive(&mut self, consume: impl FnOnce(Packets<'_>)) -> usize {
        // SAFETY: the ring belongs to this memory, and only fills the descriptors in.
        let fresh = unsafe { self.rx.consume(&mut self.taken[self.carried..]) };
        if fresh > 0 {
            let taken = &self.taken[..self.carried + fresh];
            let unfinished = taken.iter().rev().take_while(|piece| piece.has_more_frames()).count();
            let descriptors = &taken[..taken.len() - unfinished];
            {
                // SAFETY: these frames came out of the receive ring, and have not gone back yet.
                let piece = |frame| unsafe { self.umem.data(frame) }.contents();
                let pieces: ArrayVec<&[u8], BATCH> = descriptors.iter().map(piece).collect();
                consume(Packets { pieces: &pieces, descriptors });
            }
            self.packets += count_packets(descriptors);
            // SAFETY: the loan has ended. The ring has room for every frame that there is.
            let returned = unsafe { self.fill.produce(descriptors) };
            debug_assert_eq!(returned, descriptors.len(), "the fill ring is full");
            let rest = descriptors.len()..taken.len();
            self.taken.copy_within(rest, 0);
            self.carried = unfinished;
        }
        // On empty polls too: a driver that ran out of frames sleeps until it is told. Under
        // busy polling, this call is what runs the driver.
        if self.fill.needs_wakeup() || (self.busy_poll && fresh < BATCH) {
            let _ = net::recv(&*self, &mut [0; 0], RecvFlags::DONTWAIT);
        }
        fresh
    }

    /// How many frames wait to be received.
    #[inline]
    pub fn waiting(&mut self) -> u32 {
        self.rx.nb_avail_exact()
    }

    /// How many frames it receives into.
    pub fn frames(&self) -> u32 {
        self.frames
    }

    /// Whether it is to poll busily, but has no driver to run. Known once a packet has come.
    pub fn busy_polls_in_vain(&self) -> bool {
        self.busy_poll && socket::napi_id(self).is_ok_and(|id| id == 0)
    }

    /// How many packets have been received.
    pub fn packets(&self) -> u64 {
        self.packets
    }

    /// What the kernel granted, which need not be what was asked.
    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(self)
            .is_ok_and(|granted| granted.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    pub fn drops(&self) -> io::Result<Drops> {
        let counts = self.rx.fd().xdp_statistics()?;
        Ok(Drops {
            ring_full: counts.rx_ring_full(),
            no_frame: counts.rx_dropped(),
            empty_attempts: counts.rx_fill_ring_empty_descs(),
        })
    }
}

impl AsFd for Xsk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the socket stays open for as long as `self.rx` lives.
        unsafe { BorrowedFd::borrow_raw(self.rx.fd().as_raw_fd()) }
    }
}

#[inline(always)]
fn count_packets(pieces: &[FrameDesc]) -> u64 {
    pieces.iter().filter(|piece| !piece.has_more_frames()).count() as u64
}

/// The C library needs a descriptor to look an interface up, and without one says ENOENT.
fn explain_not_found(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::NotFound => UnixDatagram::unbound().err().unwrap_or(cause),
        _ => cause,
    }
}
