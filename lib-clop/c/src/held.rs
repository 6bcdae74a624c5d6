//! The buffers that the application holds.
//!
//! Each buffer of a ring has a place of its own, so a release shares no lock with other threads and
//! a wait allocates nothing. A handle is the number of the place, under a count of its uses, by
//! which a stale handle is detected.

use std::ptr;
use std::sync::{Arc, Mutex};

use clop::AnyBuffer;
use clop::binding::lock;

/// A held buffer.
pub struct clop_buffer;

/// It only grows, and is read without a lock.
static PLACES: boxcar::Vec<Mutex<Place>> = boxcar::Vec::new();
/// The numbers of the places that no ring has.
static FREE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Place {
    uses: u32,
    /// The buffer keeps its ring's places from other rings, even after deregistration.
    held: Option<(AnyBuffer, Arc<Places>)>,
}

/// For each CLOP of a ring, the place of each buffer.
pub(crate) struct Places(Vec<Vec<usize>>);

impl Places {
    /// Takes the number of buffers of each CLOP.
    pub(crate) fn new(counts: impl Iterator<Item = usize>) -> Arc<Self> {
        let mut free = lock(&FREE);
        let mut next = |_| free.pop().unwrap_or_else(|| PLACES.push(Mutex::default()));
        Arc::new(Self(counts.map(|count| (0..count).map(&mut next).collect()).collect()))
    }

    /// Keeps a buffer, and returns its handle.
    pub(crate) fn hold(
        self: &Arc<Self>,
        clop: usize,
        index: usize,
        buffer: AnyBuffer,
    ) -> *mut clop_buffer {
        let number = self.0[clop][index];
        let mut place = lock(&PLACES[number]);
        // Never 0, which the handles of other kinds have there.
        place.uses = place.uses.checked_add(1).unwrap_or(1);
        place.held = Some((buffer, Arc::clone(self)));
        ptr::without_provenance_mut((place.uses as usize) << 32 | number)
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        lock(&FREE).extend(self.0.iter().flatten());
    }
}

/// The buffer of a handle, unless that is stale or the buffer is not `wanted`.
pub(crate) fn take(handle: *mut clop_buffer, wanted: fn(&AnyBuffer) -> bool) -> Option<AnyBuffer> {
    let mut place = lock(PLACES.get(handle.addr() as u32 as usize)?);
    let is_current = place.uses as usize == handle.addr() >> 32;
    place.held.take_if(|(buffer, _)| is_current && wanted(buffer)).map(|(buffer, _)| buffer)
}
