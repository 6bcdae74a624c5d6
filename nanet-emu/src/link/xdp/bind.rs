//! Binds an interface's queues in one mode, and explains a refusal.

use std::time::{Duration, Instant};
use std::{io, thread};

use nanet_ebpf::xsk::{Binding, HEADROOM, Memory, Xsk, XskTx};
use nanet_sys::syscall::prefer_node;
use nanet_sys::thread::on_own_thread;

use super::claims::Claims;
use super::memory::MemoryError;
use super::mode::{Mode, ZERO_COPY_MTU, copy_mtu};
use super::nic::Nic;
use crate::config::{Config, PollMode};
use crate::error::Error;

/// How long to wait for what a dead card held. The kernel frees its queues and its locked memory
/// some 20 ms after it has gone, or once the NIC's reset is over.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a mode was refused.
pub enum Refusal {
    /// A slower mode may still work.
    Mode(Error),
    /// Any other would be refused too.
    Final(Error),
}

/// The socket of one queue.
pub struct Bound {
    pub queue: u32,
    pub socket: Xsk,
    pub sender: Option<XskTx>,
    /// What the kernel granted.
    pub mode: Mode,
    /// The size of its receive ring.
    pub ring: u32,
    /// `None` if it takes frames in several pieces, and so of any size.
    pub max_mtu: Option<u32>,
    /// The longest frame that the kernel can copy into it, if there is such a limit.
    pub max_frame: Option<u32>,
}

/// Binds the queues of one interface.
pub struct Binder<'a> {
    pub config: &'a Config,
    pub nic: &'a Nic,
    pub claims: &'a Claims,
}

impl Binder<'_> {
    /// Binds `queues`, and fills their rings with frames on the NIC's NUMA node.
    pub fn bind(&self, queues: &[u32], mode: Mode, memory: Memory) -> Result<Vec<Bound>, Refusal> {
        // On a thread of its own, since the memory policy is the thread's.
        on_own_thread(|| {
            self.nic.numa_node.into_iter().for_each(prefer_node);
            let bind = |&queue| {
                (self.bind_queue(queue, mode, memory))
                    .map_err(|cause| self.explain(queue, mode, memory, queues.len(), &cause))
            };
            queues.iter().map(bind).collect()
        })
    }

    fn bind_queue(&self, queue: u32, mode: Mode, memory: Memory) -> io::Result<Bound> {
        let zero_copy = mode == Mode::ZeroCopy;
        let bind = |multi_buffer| {
            let sends = self.claims.senders_on(queue).is_some();
            let busy_poll = self.config.poll == PollMode::Busy;
            let binding = Binding { zero_copy, multi_buffer, sends, busy_poll };
            retry_while_taken(|| Xsk::bind(self.nic.name(), queue, memory, binding))
        };
        // The program leaves to the kernel what is too long for a copy. In zero-copy the NIC would
        // drop it first, so there the MTU must fit.
        let fits = !zero_copy || self.nic.interface.mtu <= ZERO_COPY_MTU;
        // A bind that is sure to fail is not tried. The kernel frees its memory only later, and the
        // next one would take huge pages from the wrong node, or find none.
        let lacks_pieces = zero_copy && self.nic.support.is_some_and(|own| !own.zero_copy_pieces);
        let ((socket, sender), is_single_buffer) =
            match (!fits || !lacks_pieces).then(|| bind(true)) {
                None => (bind(false)?, true),
                Some(Err(cause)) if fits && !is_final(&cause) => (bind(false)?, true),
                Some(outcome) => (outcome?, false),
            };
        let mode = if socket.is_zero_copy() { Mode::ZeroCopy } else { mode.max(Mode::Copy) };
        let max_mtu = if zero_copy { ZERO_COPY_MTU } else { copy_mtu(memory.frame_size) };
        Ok(Bound {
            queue,
            socket,
            sender,
            mode,
            ring: memory.frames,
            max_mtu: is_single_buffer.then_some(max_mtu),
            max_frame: (is_single_buffer && !zero_copy).then_some(memory.frame_size - HEADROOM),
        })
    }

    fn explain(
        &self,
        queue: u32,
        mode: Mode,
        memory: Memory,
        queues: usize,
        cause: &io::Error,
    ) -> Refusal {
        let name = self.nic.name();
        match cause.raw_os_error() {
            Some(libc::ENOBUFS) => {
                Refusal::Final(MemoryError::lock(name, memory.bytes() * queues).into())
            }
            Some(libc::ENOMEM) if memory.huge_pages => {
                Refusal::Final(MemoryError::huge_pages(name, memory, queues).into())
            }
            _ => {
                let how = if mode == Mode::ZeroCopy { " in zero-copy" } else { "" };
                refusal(&format!("bind queue {queue} of {name}{how}"), name, cause)
            }
        }
    }
}

/// Repeats `attempt` while it fails for something that a dead card may still hold.
pub fn retry_while_taken<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(cause) if is_taken(&cause) && start.elapsed() < RELEASE_TIMEOUT => {
                thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

fn is_taken(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EBUSY | libc::EEXIST | libc::ENOBUFS))
}

/// Whether asking for less would be refused too.
pub fn is_final(cause: &io::Error) -> bool {
    let is_exhausted = matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
    is_taken(cause) || is_exhausted || cause.kind() == io::ErrorKind::PermissionDenied
}

/// The kernel's refusal of `action` on the interface `name`, with its remedy if it is final.
pub fn refusal(action: &str, name: &str, cause: &io::Error) -> Refusal {
    let failed = |text: &str| {
        Error::new(format!("cannot {action}: {text}")).with_errno(cause.raw_os_error())
    };
    if is_taken(cause) {
        let help =
            format!("stop that one (`ip link show {name}` gives its id), or add these ports to it");
        Refusal::Final(failed("another card or XDP program is using it").help(help).transient())
    } else if cause.kind() == io::ErrorKind::PermissionDenied {
        Refusal::Final(failed("this process lacks the privilege").help(
            "run it with sudo, or grant CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_PERFMON; \
             a udp channel needs none",
        ))
    } else if is_final(cause) {
        Refusal::Final(failed(&cause.to_string()))
    } else {
        Refusal::Mode(failed(&cause.to_string()))
    }
}

impl From<Refusal> for Error {
    /// For a step that has no slower way.
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Final(error) => error,
            Refusal::Mode(error) => error.help(
                "`nanet-emu doctor IFACE` says what this kernel lacks; a udp channel needs no XDP",
            ),
        }
    }
}
