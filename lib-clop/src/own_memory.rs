//! CLOPs in the application's own memory, and every raw access to it.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use clop_abi::layout::Geometry;
use clop_abi::reader::Held;

use crate::feed::Feed;
use crate::relay::Relay;
use crate::{ClopConfig, Device, Error, Ring};

impl Device {
    /// Registers a CLOP in the application's own memory: one piece for each buffer, of at least
    /// the buffer size. The pieces are dropped once the ring and all its buffers are.
    ///
    /// A library thread copies each closed buffer over, before the ring hands it out.
    /// [`ClopConfig::align`] counts from the start of a piece.
    ///
    /// ```no_run
    /// # let device = clop::Device::open_default()?;
    /// let memory = vec![vec![0_u8; 4096]; 8];
    /// let ring = device.register_in(clop::ClopConfig::new(8, 4096), memory)?;
    /// # Ok::<(), clop::Error>(())
    /// ```
    pub fn register_in<M>(&self, config: ClopConfig, mut memory: Vec<M>) -> Result<Ring, Error>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        // These borrows last: the vector's elements stay in place, untouched until it is dropped.
        let pieces = memory.iter_mut().map(|piece| ptr::from_mut(piece.as_mut())).collect();
        self.register_own(config, OwnMemory { pieces, _owner: Mutex::new(Box::new(memory)) })
    }

    /// Like [`register_in`](Self::register_in), given each buffer's address.
    ///
    /// # Safety
    /// Each must be valid for reads and writes of the buffer size until the ring and all its
    /// buffers are dropped. Until the ring is, only a held buffer's memory may be touched; and it
    /// may not be written while a slice from that [`crate::Buffer`] lives.
    pub unsafe fn register_raw(
        &self,
        config: ClopConfig,
        addresses: &[*mut u8],
    ) -> Result<Ring, Error> {
        let size = config.registration.geometry.size;
        let pieces = addresses.iter().map(|&at| ptr::slice_from_raw_parts_mut(at, size)).collect();
        self.register_own(config, OwnMemory { pieces, _owner: Mutex::new(Box::new(())) })
    }

    fn register_own(&self, config: ClopConfig, memory: OwnMemory) -> Result<Ring, Error> {
        let geometry = config.registration.geometry;
        if let Some(index) = memory.pieces.iter().position(|piece| piece.len() < geometry.size) {
            let (bytes, size) = (memory.pieces[index].len(), geometry.size);
            let fault = format!("buffer {index} has only {bytes} bytes: give each {size}");
            return Err(Error::Refused(fault));
        }
        check_places(memory.pieces.iter().map(|piece| piece.addr()), &geometry)?;
        let memory = Arc::new(memory);
        let destination = Arc::clone(&memory);
        let copy = move |held: &Held| {
            destination.fill(held);
            Ok(())
        };
        self.register_with(config, Feed::take_host, |reader| {
            Ok(Feed::Copied(Relay::start(reader, copy)?, memory))
        })
    }
}

/// Refuses the application's addresses, unless each buffer has one, and none overlaps another.
pub(crate) fn check_places(
    addresses: impl Iterator<Item = usize>,
    &Geometry { buffers, size, .. }: &Geometry,
) -> Result<(), Error> {
    let mut starts: Vec<_> = addresses.zip(0..).collect();
    starts.sort_unstable();
    let overlap = starts.array_windows().find(|[(low, _), (high, _)]| high - low < size);
    let fault = if starts.len() != buffers {
        let given = starts.len();
        format!("{buffers} buffers cannot lie in {given} pieces of memory: give one for each")
    } else if let Some((0, index)) = starts.first() {
        format!("buffer {index} has a null address: give each its memory")
    } else if let Some([(_, low), (_, high)]) = overlap {
        format!("buffers {low} and {high} overlap: give each {size} bytes of its own")
    } else {
        return Ok(());
    };
    Err(Error::Refused(fault))
}

/// Piece `i` belongs to whoever holds shared buffer `i`: first the relay, then a `Buffer`.
pub(crate) struct OwnMemory {
    pieces: Vec<*mut [u8]>,
    /// Never locked: the mutex spares the owner the need to be `Sync`.
    _owner: Mutex<Box<dyn Send>>,
}

// SAFETY: the owner is `Send`, and the pointers are only used as the type's comment says.
unsafe impl Send for OwnMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for OwnMemory {}

impl OwnMemory {
    fn fill(&self, held: &Held) {
        let bytes = held.data();
        // SAFETY: registering saw room for a whole buffer, and the `Buffer` that last used this piece
        // is gone, or the card would not have filled the shared one again.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start(held), bytes.len()) }
    }

    /// The copy of a buffer that has come through the relay.
    pub(crate) fn copy_of<'a>(&'a self, held: &'a Held) -> &'a [u8] {
        // SAFETY: `fill` wrote these bytes, and will not again while `held` lives.
        unsafe { slice::from_raw_parts(self.start(held), held.data().len()) }
    }

    fn start(&self, held: &Held) -> *mut u8 {
        self.pieces[held.cursor().index() as usize].cast()
    }
}

impl std::fmt::Debug for OwnMemory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("OwnMemory").field(&self.pieces).finish()
    }
}
