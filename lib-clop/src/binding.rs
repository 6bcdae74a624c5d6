//! What the C and Python bindings share: a ring that any thread may wait on, query or close.
//! This module is no public API.

use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::{Duration, Instant};

use clop_abi::fork::ForkDetector;

use crate::connection::{Connection, refuse_in_child};
pub use crate::ring::PerClop;
pub use crate::sync::lock;
use crate::sync::try_lock;
use crate::{AnyBuffer, Error, LookBack, Meter, Poll, Ring, Totals};

/// How often a wait checks whether another thread is closing one of its rings.
const CLOSE_CHECK_PERIOD: Duration = Duration::from_millis(50);

/// A [`Ring`] behind a shared reference. A wait keeps the ring locked, so what other threads
/// need is kept outside the lock.
pub struct SharedRing {
    ring: Mutex<Option<Ring<AnyBuffer>>>,
    meter: Meter,
    ids: Vec<u32>,
    connection: Weak<Connection>,
    descriptor: OnceLock<Option<RawFd>>,
    closing: AtomicBool,
    /// In a forked child, the lock may be held for ever by a thread that only the parent has.
    fork: ForkDetector,
}

/// Why [`wait_any`] failed.
#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    /// A ring is locked already.
    #[error("the ring is in another wait, or listed twice: let one thread wait on it")]
    Busy,
    /// The ring at this position has been closed.
    #[error("the ring is closed")]
    Closed(usize),
    /// The wait itself failed.
    #[error("{error}")]
    Ring {
        /// The ring that is to blame, if any.
        position: Option<usize>,
        /// What happened.
        error: Error,
    },
}

impl<B> From<Ring<B>> for SharedRing {
    fn from(ring: Ring<B>) -> Self {
        let (ids, connection) = (ring.ids().collect(), Arc::downgrade(ring.connection()));
        let (meter, ring) = (ring.meter(), Mutex::new(Some(ring.into_any())));
        Self {
            ring,
            meter,
            ids,
            connection,
            descriptor: OnceLock::new(),
            closing: AtomicBool::new(false),
            fork: ForkDetector::for_this_process(),
        }
    }
}

impl SharedRing {
    /// The descriptor for event loops, unless the ring was closed before anyone asked for it.
    pub fn descriptor(&self) -> Option<RawFd> {
        *self.descriptor.get_or_init(|| lock(&self.ring).as_ref().map(Ring::as_raw_fd))
    }

    /// The totals so far.
    pub fn totals(&self) -> Totals {
        self.meter.totals()
    }

    /// How many buffers one of its CLOPs has.
    pub fn buffers_of(&self, clop: usize) -> Option<usize> {
        self.meter.0.get(clop).map(|clop| clop.geometry().buffers)
    }

    /// [`LookBack::new`], even while another thread waits.
    pub fn look_back<B>(&self) -> Result<LookBack<B>, Error> {
        LookBack::sized_by(&self.meter)
    }

    /// [`Ring::finish`], even while another thread waits.
    pub fn finish(&self) -> Result<(), Error> {
        self.connection.upgrade().map_or(Ok(()), |own| own.finish(self.ids.iter().copied()))
    }

    /// Ends any other thread's wait, and deregisters the ring.
    pub fn close(&self) {
        self.closing.store(true, Ordering::Relaxed);
        let ring = if self.fork.is_child() { try_lock(&self.ring) } else { Some(lock(&self.ring)) };
        drop(ring.map(|mut ring| ring.take()));
    }

    fn try_lock(&self) -> Result<MutexGuard<'_, Option<Ring<AnyBuffer>>>, WaitError> {
        // Cache the descriptor first, or asking for it would block until this wait ends.
        self.descriptor();
        try_lock(&self.ring).ok_or(WaitError::Busy)
    }
}

/// [`crate::wait_any`] for shared rings.
pub fn wait_any(
    shared: &[impl Deref<Target = SharedRing>],
    timeout: Duration,
) -> Result<Poll<(usize, AnyBuffer)>, WaitError> {
    let mut guards = PerClop::new();
    for (at, ring) in shared.iter().enumerate() {
        refuse_in_child(ring.fork)
            .map_err(|error| WaitError::Ring { position: Some(at), error })?;
        guards.push(ring.try_lock()?);
    }
    let mut rings: PerClop<_> = guards.iter_mut().filter_map(|guard| guard.as_mut()).collect();
    let (start, mut left) = (Instant::now(), timeout);
    loop {
        if let Some(at) = shared.iter().position(|ring| ring.closing.load(Ordering::Relaxed)) {
            return Err(WaitError::Closed(at));
        }
        match crate::ring::wait_any(&mut rings, left.min(CLOSE_CHECK_PERIOD)) {
            Ok(Poll::Pending) if left > CLOSE_CHECK_PERIOD => {
                left = timeout.saturating_sub(start.elapsed());
            }
            Ok(outcome) => return Ok(outcome),
            Err(error) => {
                let position = rings.iter().position(|ring| ring.has_failed());
                return Err(WaitError::Ring { position, error });
            }
        }
    }
}
