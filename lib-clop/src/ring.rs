//! A registered CLOP, and waiting for its buffers.

use std::borrow::BorrowMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{hint, io, slice};

use clop_abi::layout::Ending;
use clop_abi::reader::Next;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::io::Errno;
use smallvec::SmallVec;

use crate::config::nanoseconds;
use crate::connection::Connection;
use crate::feed::{Feed, Take};
use crate::journal::{self, Kind};
use crate::stamp::ANSWERED;
use crate::{AnyBuffer, Buffer, Error, Meter, Totals, now};

/// How often a spinning wait makes the system call that would reveal a dead card, in nanoseconds.
const LIVENESS_PERIOD: u64 = 50_000_000;

/// A list with an item for each CLOP of a wait. A card has at most 64 poll threads, so only a
/// wait on many rings at once can make it allocate.
pub type PerClop<T> = SmallVec<[T; 64]>;

/// The answer of a wait that may give up.
#[derive(Debug)]
#[must_use]
pub enum Poll<T = Buffer> {
    /// The next buffer.
    Ready(T),
    /// No buffer has closed yet.
    Pending,
    /// The stream has ended, and every buffer has been taken.
    End,
}

/// A registered CLOP whose buffers are of type `B`, or the CLOPs of one
/// [`register`](crate::Device::register). Dropping it deregisters them, and waits for any
/// copy in flight. What it has not taken by then is lost: see [`finish`](Self::finish).
///
/// For an event loop, [`AsFd`] gives a descriptor that becomes readable when there is news. Call
/// [`try_wait`](Self::try_wait) until it answers [`Poll::Pending`], which arms the descriptor
/// again. Do not read from it.
#[derive(Debug)]
pub struct Ring<B = Buffer> {
    /// Never empty.
    clops: Vec<Clop>,
    /// With several CLOPs: an epoll descriptor over theirs.
    epoll: Option<OwnedFd>,
    take: Take<B>,
    meter: Meter,
    spin: u64,
}

#[derive(Debug)]
struct Clop {
    // Dropped before the feed, so that the card has stopped when the feed waits for its last copy.
    registration: Registration,
    feed: Feed,
}

#[derive(Debug)]
struct Registration {
    id: u32,
    connection: Arc<Connection>,
    link_failure: OnceLock<String>,
}

impl Registration {
    /// Asks the card, until that has answered once.
    fn link_failure(&self) -> Option<String> {
        let why = self.link_failure.get().cloned().or_else(|| self.connection.failure(self.id))?;
        Some(self.link_failure.get_or_init(|| why).clone())
    }
}

impl Clop {
    /// The error that has ended its stream.
    #[cold]
    fn error(&self) -> Error {
        const UNTOLD: &str = "the card has not said why\n\
            help: its own output names the cause, and `nanet-emu stats` the channels that are left";
        match self.feed.peek() {
            Next::Dead => self.feed.failure(),
            _ => Error::LinkFailed(self.registration.link_failure().unwrap_or(UNTOLD.into())),
        }
    }
}

impl<B> Ring<B> {
    pub(crate) fn new(
        feed: Feed,
        take: Take<B>,
        id: u32,
        spin: Duration,
        connection: Arc<Connection>,
    ) -> Self {
        let meter = Meter(vec![feed.view()]);
        let registration = Registration { id, connection, link_failure: OnceLock::new() };
        let clops = vec![Clop { registration, feed }];
        Self { clops, epoll: None, take, meter, spin: nanoseconds(spin) }
    }

    /// Adds the CLOPs of `other` to this ring.
    pub(crate) fn join(mut self, other: Self) -> io::Result<Self> {
        let (epoll, watched) = match self.epoll.take() {
            Some(epoll) => (epoll, self.clops.len()),
            None => (epoll::create(epoll::CreateFlags::CLOEXEC)?, 0),
        };
        self.clops.extend(other.clops);
        self.meter.0.extend(other.meter.0);
        for Clop { feed, .. } in &self.clops[watched..] {
            epoll::add(&epoll, feed, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Self { epoll: Some(epoll), ..self })
    }

    /// Gives rings in host and device memory one type, so that [`wait_any`] can serve both.
    pub fn into_any(self) -> Ring<AnyBuffer> {
        let Self { clops, epoll, meter, spin, .. } = self;
        Ring { clops, epoll, take: Feed::take_any, meter, spin }
    }

    /// Waits for the next buffer. `None` is the end of the stream.
    pub fn wait(&mut self) -> Result<Option<B>, Error> {
        loop {
            match self.wait_for(Duration::MAX)? {
                Poll::Ready(buffer) => return Ok(Some(buffer)),
                Poll::End => return Ok(None),
                Poll::Pending => {}
            }
        }
    }

    /// Waits for the next buffer, for at most `timeout`.
    pub fn wait_for(&mut self, timeout: Duration) -> Result<Poll<B>, Error> {
        wait_any(slice::from_mut(self), timeout).map(without_position)
    }

    /// Takes the next buffer if there is one, and otherwise arms the descriptor.
    ///
    /// Arming costs both sides a system call. To busy-wait, use [`crate::ClopConfig::spin`].
    pub fn try_wait(&mut self) -> Result<Poll<B>, Error> {
        self.wait_for(Duration::ZERO)
    }

    /// Leaves without loss. The card stops matching records to this ring, closes its buffer and ends
    /// its stream: wait on until the end. The next registration takes over at the next record.
    pub fn finish(&self) -> Result<(), Error> {
        self.connection().finish(self.ids())
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = u32> {
        self.clops.iter().map(|clop| clop.registration.id)
    }

    /// The message of the [`Error::LinkFailed`] that ends this ring, if the card has given one.
    pub fn failure(&self) -> Option<String> {
        let why = self.clops.iter().find_map(|clop| clop.registration.link_failure())?;
        Some(Error::LinkFailed(why).to_string())
    }

    /// The totals so far. Under traffic, each is read at a slightly different moment.
    pub fn totals(&self) -> Totals {
        self.meter.totals()
    }

    /// A way to read the totals from another thread, while this one waits.
    pub fn meter(&self) -> Meter {
        self.meter.clone()
    }

    /// Whether a wait has found that a link, the card or the GPU has failed this ring. After an
    /// error from [`wait_any`], the first ring for which this holds is the one that it came from.
    pub fn has_failed(&self) -> bool {
        self.connection().check_process().is_err()
            || (self.clops.iter())
                .any(|clop| matches!(clop.feed.peek(), Next::Dead | Next::Ended(Ending::Failed)))
    }

    /// Like [`try_wait`](Self::try_wait), without the system calls that arm the descriptor.
    pub(crate) fn take_ready(&mut self) -> Result<Poll<B>, Error> {
        self.connection().start_soon()?;
        take_oldest(slice::from_mut(self)).map(without_position)
    }

    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.clops[0].registration.connection
    }

    fn for_each_feed(&mut self, action: fn(&mut Feed)) {
        self.clops.iter_mut().for_each(|clop| action(&mut clop.feed));
    }
}

impl<B> AsFd for Ring<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // In a forked child, the wait that follows is refused too.
        let _ = self.connection().start_soon();
        self.epoll.as_ref().map_or_else(|| self.clops[0].feed.as_fd(), AsFd::as_fd)
    }
}

impl<B> AsRawFd for Ring<B> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connection.deregister(self.id);
    }
}

/// Waits for the next buffer of any of `rings`, for at most `timeout`, and says whose it is.
///
/// The buffer that closed first comes first, so a busy ring cannot starve the others. The answer
/// is [`Poll::End`] once every stream has ended. It spins for as long as any ring is set to.
///
/// A ring's failure is an error once no ring has a buffer ready. [`Ring::has_failed`] says whose it
/// is, and the wait can go on without that ring.
pub fn wait_any<B, R: BorrowMut<Ring<B>>>(
    rings: &mut [R],
    timeout: Duration,
) -> Result<Poll<(usize, B)>, Error> {
    rings.iter().try_for_each(|ring| ring.borrow().connection().start_soon())?;
    let found = take_oldest(rings)?;
    if !matches!(found, Poll::Pending) {
        return Ok(found);
    }

    journal::mark(Kind::Idle);
    let mut time = now();
    let deadline = time.saturating_add(nanoseconds(timeout));
    let spin = rings.iter().map(|ring| ring.borrow().spin).max().unwrap_or(0);
    let spin_until = deadline.min(time.saturating_add(spin));
    let mut checked_at = time;
    loop {
        let spinning = time < spin_until;
        if !spinning {
            rings.iter_mut().for_each(|ring| ring.borrow_mut().for_each_feed(Feed::arm));
        } else if time - checked_at > LIVENESS_PERIOD {
            rings.iter_mut().for_each(|ring| ring.borrow_mut().for_each_feed(Feed::drain_doorbell));
            checked_at = time;
        }
        let found = take_oldest(rings)?;
        if !matches!(found, Poll::Pending) || time >= deadline {
            return Ok(found);
        }
        if spinning {
            hint::spin_loop();
        } else {
            sleep(rings, deadline.saturating_sub(time))?;
            // Check before arming again, which would cost two system calls.
            if let ready @ Poll::Ready(_) = take_oldest(rings)? {
                return Ok(ready);
            }
        }
        time = now();
    }
}

fn without_position<B>(found: Poll<(usize, B)>) -> Poll<B> {
    match found {
        Poll::Ready((_, buffer)) => Poll::Ready(buffer),
        Poll::Pending => Poll::Pending,
        Poll::End => Poll::End,
    }
}

fn take_oldest<B, R: BorrowMut<Ring<B>>>(rings: &mut [R]) -> Result<Poll<(usize, B)>, Error> {
    let mut oldest: Option<(u64, usize, usize)> = None;
    let (mut failed, mut otherwise) = (None, Poll::End);
    for (position, ring) in rings.iter().enumerate() {
        for (number, clop) in ring.borrow().clops.iter().enumerate() {
            match clop.feed.peek() {
                Next::Ready { closed_at } if oldest.is_none_or(|(time, ..)| closed_at < time) => {
                    oldest = Some((closed_at, position, number));
                }
                Next::Ready { .. } | Next::Ended(Ending::Complete) => {}
                Next::Pending => otherwise = Poll::Pending,
                Next::Ended(Ending::Failed) | Next::Dead => failed = failed.or(Some(clop)),
            }
        }
    }
    let Some((closed_at, position, number)) = oldest else {
        return failed.map_or(Ok(otherwise), |clop| Err(clop.error()));
    };
    ANSWERED.set(closed_at);
    let ring: &mut Ring<B> = rings[position].borrow_mut();
    let buffer = (ring.take)(&mut ring.clops[number].feed, number);
    Ok(buffer.map_or(Poll::Pending, |buffer| Poll::Ready((position, buffer))))
}

fn sleep<B, R: BorrowMut<Ring<B>>>(rings: &[R], nanoseconds: u64) -> io::Result<()> {
    let timeout = Timespec::try_from(Duration::from_nanos(nanoseconds)).ok();
    let mut descriptors = PerClop::new();
    for Clop { feed, .. } in rings.iter().flat_map(|ring| &ring.borrow().clops) {
        match feed.peek() {
            Next::Pending => descriptors.push(PollFd::new(feed, PollFlags::IN)),
            // An ended feed's descriptor stays readable for ever.
            Next::Ended(Ending::Complete) => {}
            _ => return Ok(()),
        }
    }
    if descriptors.is_empty() {
        return Ok(());
    }
    match rustix::event::poll(&mut descriptors, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
