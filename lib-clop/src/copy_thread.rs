//! The thread that copies buffers to memory that the card cannot write: a GPU's, or private memory.
//!
//! ```text
//! card --> shared ring --take--> thread: copy --> queue --take--> application
//! ```
//!
//! A shared buffer stays held all the way, until the application releases it. So the card's own
//! rule, never to fill a held buffer, also guards the destination with the same index. The thread
//! knows nothing of that destination: it is given the function that copies.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use clop_abi::doorbell::Doorbell;
use clop_abi::fork::ForkDetector;
use clop_abi::layout::Ending;
use clop_abi::reader::{Held, Next, Reader, RingView};
use clop_abi::syscall::with_signals_blocked;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::sync::lock;

/// The application's end, with the methods of a [`Reader`]. Dropping it ends the thread, and waits
/// for the copy in flight.
#[derive(Debug)]
pub(crate) struct CopyThread {
    state: Arc<Mutex<State>>,
    /// Outside the mutex, which a spinning thread would keep taking from the application.
    stop: Arc<AtomicBool>,
    /// The thread hangs up when it ends, so a dead card looks the same as on a shared ring.
    doorbell: Doorbell,
    hung_up: bool,
    view: RingView,
    thread: Option<JoinHandle<()>>,
    fork: ForkDetector,
}

#[derive(Debug, Default)]
struct State {
    copied: VecDeque<Held>,
    ending: Option<Ending>,
    /// Why a copy failed. The thread ends after that.
    failure: Option<String>,
    /// Whether the doorbell has been rung since the application last armed it.
    notified: bool,
}

impl CopyThread {
    /// Starts the thread. When `copy` returns, the buffer's bytes must be at their destination,
    /// or it must say why not. The thread spins for `spin` before it sleeps.
    pub(crate) fn start(
        reader: Reader,
        spin: Duration,
        copy: impl FnMut(&Held) -> Result<(), String> + Send + 'static,
    ) -> io::Result<Self> {
        let (doorbell, far_end) = Doorbell::pair()?;
        let (view, stop) = (reader.view(), Arc::<AtomicBool>::default());
        let copied = VecDeque::with_capacity(view.geometry().buffers);
        let state = Arc::new(Mutex::new(State { copied, ..State::default() }));
        let (far_state, far_stop) = (Arc::clone(&state), Arc::clone(&stop));
        let thread = with_signals_blocked(|| {
            let builder = thread::Builder::new().name("clop-copy".into());
            builder.spawn(move || run(reader, spin, copy, &far_state, &far_stop, &far_end))
        })?;
        Ok(Self {
            state,
            stop,
            doorbell,
            hung_up: false,
            view,
            thread: Some(thread),
            fork: ForkDetector::for_this_process(),
        })
    }

    pub(crate) fn peek(&self) -> Next {
        let state = lock(&self.state);
        match (state.copied.front(), state.ending) {
            (Some(held), _) => Next::Ready { closed_at: held.event().closed_at },
            (None, Some(ending)) => Next::Ended(ending),
            (None, None) if self.hung_up || state.failure.is_some() => Next::Dead,
            (None, None) => Next::Pending,
        }
    }

    pub(crate) fn take(&mut self) -> Option<Held> {
        let mut held = lock(&self.state).copied.pop_front()?;
        held.acknowledge();
        Some(held)
    }

    pub(crate) fn failure(&self) -> Option<String> {
        lock(&self.state).failure.clone()
    }

    pub(crate) fn drain_doorbell(&mut self) {
        self.hung_up |= !self.doorbell.clear();
    }

    pub(crate) fn arm(&mut self) {
        self.drain_doorbell();
        lock(&self.state).notified = false;
    }

    pub(crate) fn view(&self) -> RingView {
        self.view.clone()
    }
}

impl AsFd for CopyThread {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}

impl Drop for CopyThread {
    fn drop(&mut self) {
        if self.fork.is_child() {
            // A forked child has no such thread.
            return mem::forget(self.thread.take());
        }
        self.stop.store(true, Ordering::Relaxed);
        self.doorbell.ring();
        // A panic has been printed already, and the ring has reported the hang-up.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(
    mut reader: Reader,
    spin: Duration,
    mut copy: impl FnMut(&Held) -> Result<(), String>,
    shared: &Mutex<State>,
    stop: &AtomicBool,
    doorbell: &Doorbell,
) {
    let mut idle_since = None;
    while !stop.load(Ordering::Relaxed) {
        if let Some(held) = reader.fetch() {
            if let Err(why) = copy(&held) {
                lock(shared).failure = Some(why);
                return;
            }
            let mut state = lock(shared);
            state.copied.push_back(held);
            let notified = mem::replace(&mut state.notified, true);
            drop(state);
            if !notified {
                doorbell.ring();
            }
            idle_since = None;
            continue;
        }
        let is_spinning = idle_since.get_or_insert_with(Instant::now).elapsed() < spin;
        if is_spinning {
            // This is how a dead card is noticed.
            reader.drain_doorbell();
        } else {
            reader.arm();
        }
        match reader.peek() {
            Next::Ready { .. } => {}
            // Yielding costs little on a core of its own, and spares an application on the same.
            Next::Pending if is_spinning => thread::yield_now(),
            Next::Pending => {
                let mut either =
                    [PollFd::new(&reader, PollFlags::IN), PollFd::new(doorbell, PollFlags::IN)];
                if retry_on_intr(|| poll(&mut either, None)).is_err() {
                    return;
                }
            }
            Next::Ended(ending) => {
                lock(shared).ending = Some(ending);
                return;
            }
            Next::Dead => return,
        }
    }
}
