//! A ring as the workers share it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::journal::{self, Kind};
use crate::sync::{lock, try_lock};
use crate::{Error, Poll, Ring};

/// How often a worker that waits for traffic checks whether it should end.
const STOP_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub(super) type Stop<'a> = &'a (dyn Fn() -> bool + Sync);

/// A buffer or the ring's error, numbered from 0 in the order of taking. The buffer's own sequence
/// would not do, since a ring can have several CLOPs.
pub(super) type Numbered<B> = (u64, Result<B, Error>);

pub(super) struct Inbox<'a, B> {
    source: Mutex<Source<'a, B>>,
    is_closed: AtomicBool,
    stop: Stop<'a>,
}

struct Source<'a, B> {
    ring: &'a mut Ring<B>,
    taken: u64,
    /// `None` once the ring has been finished.
    finish: Option<Stop<'a>>,
}

impl<B> Source<'_, B> {
    fn ring(&mut self) -> &mut Ring<B> {
        if self.finish.take_if(|finish| finish()).is_some() {
            // If the card has gone, the wait says so, after the buffers that had closed.
            let _ = self.ring.finish();
        }
        self.ring
    }
}

impl<'a, B> Inbox<'a, B> {
    pub(super) fn new(ring: &'a mut Ring<B>, stop: Stop<'a>, finish: Stop<'a>) -> Self {
        let source = Mutex::new(Source { ring, taken: 0, finish: Some(finish) });
        Self { source, is_closed: false.into(), stop }
    }

    /// Waits for the next buffer. `None` once there will be no more.
    pub(super) fn wait(&self) -> Option<Numbered<B>> {
        // The wait may be for the lock, behind a worker that waits for traffic.
        journal::mark(Kind::Idle);
        let mut source = lock(&self.source);
        while self.is_open() {
            let found = source.ring().wait_for(STOP_CHECK_PERIOD);
            if let Some(numbered) = self.number(&mut source, found) {
                return Some(numbered);
            }
        }
        None
    }

    /// The next buffer, if it is ready and no other worker is taking one.
    pub(super) fn poll(&self) -> Option<Numbered<B>> {
        let mut source = try_lock(&self.source).filter(|_| self.is_open())?;
        let found = source.ring().take_ready();
        self.number(&mut source, found)
    }

    /// Gives out no more buffers.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    fn is_open(&self) -> bool {
        if (self.stop)() {
            self.close();
        }
        !self.is_closed.load(Ordering::Relaxed)
    }

    fn number(
        &self,
        source: &mut Source<'_, B>,
        found: Result<Poll<B>, Error>,
    ) -> Option<Numbered<B>> {
        if matches!(found, Ok(Poll::End) | Err(_)) {
            self.close();
        }
        let outcome = match found {
            Ok(Poll::Ready(buffer)) => Ok(buffer),
            Ok(Poll::Pending | Poll::End) => return None,
            Err(error) => Err(error),
        };
        source.taken += 1;
        Some((source.taken - 1, outcome))
    }
}
