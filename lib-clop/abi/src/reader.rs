//! The application's end of a CLOP.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, slice};

use crate::doorbell::Doorbell;
use crate::fork::ForkDetector;
use crate::layout::{Detail, Ending, Geometry, Header, Layout, Row};
use crate::memory::Region;
use crate::ring::{Cursor, Event, Taken};

#[derive(Debug)]
struct Shared {
    region: Region,
    doorbell: Doorbell,
    fork: ForkDetector,
}

/// Takes a CLOP's buffers in order. A CLOP has only one, so nothing else can release a buffer
/// that a [`Held`] lends out. It trusts the card not to write such a buffer.
#[derive(Debug)]
pub struct Reader {
    shared: Arc<Shared>,
    cursor: Cursor,
    hung_up: bool,
}

/// The state of the next buffer, from [`Reader::peek`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// A buffer waits to be taken.
    Ready {
        /// When it closed.
        closed_at: u64,
    },
    /// Nothing yet.
    Pending,
    /// Every buffer has been taken, and the card says that there will be no more.
    Ended(Ending),
    /// Every buffer has been taken, and the card has gone without ending the stream.
    Dead,
}

impl Reader {
    /// Maps a CLOP's memory. Fails with `ResourceBusy` if it has had a reader before.
    pub fn map(memfd: impl AsFd, layout: Layout, doorbell: Doorbell) -> io::Result<Self> {
        let region = Region::map(memfd, layout)?;
        region.header().reader.acquire("reader")?;
        let shared = Arc::new(Shared { region, doorbell, fork: ForkDetector::for_this_process() });
        Ok(Self { shared, cursor: Cursor::default(), hung_up: false })
    }

    /// Faults every page in.
    pub fn prefault(&self) -> io::Result<()> {
        self.shared.region.mapping.prefault()
    }

    /// The address of the first buffer in this process.
    pub fn data_address(&self) -> u64 {
        self.shared.region.data_address()
    }

    /// The shared header.
    #[inline]
    pub fn header(&self) -> &Header {
        self.shared.region.header()
    }

    /// A handle through which another thread can read the header.
    pub fn view(&self) -> RingView {
        RingView(Arc::clone(&self.shared))
    }

    /// Checks for the next buffer, without taking it or making a system call.
    #[inline]
    pub fn peek(&self) -> Next {
        // Read first: the card publishes its last buffer before it marks the end.
        let ending = self.header().ending();
        match (self.cursor.closed_at(self.shared.region.slots()), ending) {
            (Some(closed_at), _) => Next::Ready { closed_at },
            (None, Some(ending)) => Next::Ended(ending),
            (None, None) if self.hung_up => Next::Dead,
            (None, None) => Next::Pending,
        }
    }

    /// Takes the next buffer, if it is ready.
    #[inline]
    pub fn take(&mut self) -> Option<Held> {
        let mut held = self.fetch()?;
        held.acknowledge();
        Some(held)
    }

    /// Takes the next buffer on the application's behalf. To the card it is still unread, and it
    /// is never released, until it is [acknowledged](Held::acknowledge).
    #[inline]
    pub fn fetch(&mut self) -> Option<Held> {
        let region = &self.shared.region;
        let (taken, mut event) = self.cursor.take(region.slots())?;
        let geometry = region.layout().geometry();
        event.bytes = event.bytes.min(geometry.size as u32);
        event.records = event.records.min(geometry.max_records as u32);
        let (shared, taken) = (Arc::clone(&self.shared), ManuallyDrop::new(taken));
        Some(Held { shared, taken, event, is_acknowledged: false })
    }

    /// Discards pending wake-ups, and records whether the card has died.
    pub fn drain_doorbell(&mut self) {
        self.hung_up |= !self.shared.doorbell.clear();
    }

    /// Asks the card to make the descriptor readable at the next event. [`Self::peek`] must follow.
    pub fn arm(&mut self) {
        self.drain_doorbell();
        self.header().application_wakeup.arm();
    }
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.doorbell.as_fd()
    }
}

/// Reads a CLOP's header from any thread, without its [`Reader`]. It keeps the memory mapped.
#[derive(Clone, Debug)]
pub struct RingView(Arc<Shared>);

impl RingView {
    /// The shared header.
    pub fn header(&self) -> &Header {
        self.0.region.header()
    }

    /// The CLOP's dimensions.
    pub fn geometry(&self) -> &Geometry {
        self.0.region.layout().geometry()
    }

    /// The whole mapping, for page-locking it.
    pub fn span(&self) -> *mut [u8] {
        self.0.region.mapping.span()
    }
}

/// A held buffer. It keeps the memory mapped, and dropping it releases it.
#[derive(Debug)]
pub struct Held {
    shared: Arc<Shared>,
    taken: ManuallyDrop<Taken>,
    event: Event,
    is_acknowledged: bool,
}

impl Held {
    /// Tells the card that the application has the buffer.
    #[inline]
    pub fn acknowledge(&mut self) {
        self.taken.acknowledge(self.shared.region.slots());
        self.is_acknowledged = true;
    }

    /// The buffer's position in the ring.
    #[inline]
    pub fn cursor(&self) -> &Cursor {
        self.taken.cursor()
    }

    /// The event with which the card closed the buffer.
    #[inline]
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// The bytes written.
    #[inline]
    pub fn data(&self) -> &[u8] {
        let (region, bytes) = (&self.shared.region, self.event.bytes as usize);
        let start = region.data(self.cursor().index() as usize * region.layout().stride(), bytes);
        // SAFETY: the bounds are checked, and the card leaves the buffer alone until `self` drops.
        unsafe { slice::from_raw_parts(start, bytes) }
    }

    /// The side table.
    #[inline]
    pub fn rows(&self) -> &[Row] {
        let count = self.event.records as usize;
        // SAFETY: as in `data`, and any bits make a row.
        unsafe {
            slice::from_raw_parts(self.shared.region.rows(self.cursor().index(), count), count)
        }
    }

    /// The detail table, if the CLOP has such tables.
    #[inline]
    pub fn details(&self) -> Option<&[Detail]> {
        let count = self.event.records as usize;
        let table = self.shared.region.details(self.cursor().index(), count)?;
        // SAFETY: as in `rows`.
        Some(unsafe { slice::from_raw_parts(table, count) })
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        let Shared { region, doorbell, fork } = &*self.shared;
        if fork.is_child() || !self.is_acknowledged {
            return;
        }
        // SAFETY: `taken` is not used again.
        unsafe { ManuallyDrop::take(&mut self.taken) }.release(region.slots());
        if region.header().card_wakeup.take() {
            doorbell.ring();
        }
    }
}
