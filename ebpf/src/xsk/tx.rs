//! The sending half of an AF_XDP socket.
//!
//! Its frames are kept apart from the receiving half's. One is the kernel's from when it enters
//! the transmit ring until it comes out of the completion ring, and in `free` otherwise.

use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use xsk_rs::{CompQueue, FrameDesc, TxQueue, Umem};

use super::Binding;

/// The entries of the transmit ring.
pub(super) const RING: u32 = 2048;
/// Marks every piece of a packet but its last.
const XDP_PKT_CONTD: u32 = 1;
/// The kernel's least `MAX_SKB_FRAGS`.
const MAX_PIECES: usize = 17;

pub struct XskTx {
    umem: Umem,
    ring: TxQueue,
    completions: CompQueue,
    free: Vec<FrameDesc>,
    /// How many frames it has in all, which is no more than either ring holds.
    frames: usize,
    piece_size: usize,
    max_pieces: usize,
    /// For each piece in the ring, oldest first, whether it ends a packet.
    unsent: VecDeque<bool>,
    /// Whether the kernel refused the latest kick, since the interface cannot send.
    is_stalled: bool,
    busy_poll: bool,
}

impl XskTx {
    pub(super) fn new(
        umem: Umem,
        (ring, completions): (TxQueue, CompQueue),
        free: Vec<FrameDesc>,
        piece_size: usize,
        Binding { multi_buffer, busy_poll, .. }: Binding,
    ) -> Self {
        let max_pieces = if multi_buffer { MAX_PIECES.min(free.len()) } else { 1 };
        let (frames, unsent) = (free.len(), VecDeque::with_capacity(free.len()));
        Self {
            umem,
            ring,
            completions,
            frames,
            free,
            piece_size,
            max_pieces,
            unsent,
            is_stalled: false,
            busy_poll,
        }
    }

    pub fn max_frame(&self) -> usize {
        self.piece_size * self.max_pieces
    }

    /// Copies a frame into the ring. False if there is no room yet.
    pub fn queue(&mut self, frame: &[u8]) -> bool {
        let Some(first) = self.free.len().checked_sub(frame.len().div_ceil(self.piece_size)) else {
            return false;
        };
        let mut pieces = frame.chunks(self.piece_size);
        for descriptor in &mut self.free[first..] {
            let piece = pieces.next().unwrap_or_default();
            descriptor.set_options(if pieces.len() > 0 { XDP_PKT_CONTD } else { 0 });
            self.unsent.push_back(pieces.len() == 0);
            // SAFETY: a free frame is this memory's, and nobody else's.
            let mut data = unsafe { self.umem.data_mut(descriptor) };
            let mut cursor = data.cursor();
            cursor.set_pos(0);
            // It cannot fail: a piece is no larger than a frame's room.
            let _ = cursor.write_all(piece);
        }
        // SAFETY: the frames leave `free` here. The ring has room for all that there are.
        unsafe { self.ring.produce(&self.free[first..]) };
        self.free.truncate(first);
        true
    }

    /// Has the kernel send all that is in the ring, and says how many packets it dropped.
    pub fn kick(&mut self) -> u64 {
        // SAFETY: the socket stays open for as long as `self.ring` lives.
        let socket = unsafe { BorrowedFd::borrow_raw(self.ring.fd().as_raw_fd()) };
        let mut dropped = 0;
        self.is_stalled = false;
        // In copy mode a call sends 32 frames, or up to one that the driver drops. xsk-rs's own
        // wake-up would hide both.
        for _ in 0..self.frames {
            let room = self.ring.nb_free_exact();
            if !self.ring.needs_wakeup() {
                break;
            }
            match net::send(socket, &[], SendFlags::DONTWAIT) {
                Err(Errno::BUSY) => dropped += 1,
                Err(Errno::AGAIN) if self.ring.nb_free_exact() > room => {}
                outcome => {
                    // A zero-copy driver says EINVAL once the XDP program is off.
                    self.is_stalled =
                        matches!(outcome, Err(Errno::NETDOWN | Errno::NXIO | Errno::INVAL));
                    break;
                }
            }
        }
        let in_ring = (RING - self.ring.nb_free_exact()) as usize;
        // Under busy polling `send` runs only the driver's receiving half, and igb sends from another.
        if self.busy_poll && in_ring > 0 {
            let _ = poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&Timespec::default()));
        }
        self.unsent.drain(..self.unsent.len().saturating_sub(in_ring));

        let kept = self.free.len();
        self.free.resize(self.frames, FrameDesc::default());
        // SAFETY: the ring belongs to this memory, and only fills the descriptors in.
        let completed = unsafe { self.completions.consume(&mut self.free[kept..]) };
        self.free.truncate(kept + completed);
        dropped
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// How many packets the latest kick left in the ring. They cannot be taken back.
    pub fn unsent(&self) -> u64 {
        self.unsent.iter().filter(|&&is_last| is_last).count() as u64
    }

    /// Whether the kernel still has some of its frames.
    pub fn is_busy(&self) -> bool {
        self.free.len() < self.frames
    }
}
