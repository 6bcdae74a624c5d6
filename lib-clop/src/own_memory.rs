//! CLOPs in the application's own memory, and every raw access to it.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::{ptr, slice};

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
        memory.check(geometry.buffers, geometry.size).map_err(Error::Refused)?;
        let memory = Arc::new(memory);
        let destination = Arc::clone(&memory);
        self.register_with(config, |reader| {
            Ok(Feed::Copied(Relay::start(reader, move |held| destination.fill(held))?, memory))
        })
    }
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
    fn check(&self, buffers: usize, size: usize) -> Result<(), String> {
        let given = self.pieces.len();
        if given != buffers {
            return Err(format!(
                "{buffers} buffers cannot lie in {given} pieces of memory: give one for each"
            ));
        }
        for (index, piece) in self.pieces.iter().enumerate() {
            if piece.is_null() {
                return Err(format!("buffer {index} has a null address: give each its memory"));
            }
            if piece.len() < size {
                let bytes = piece.len();
                return Err(format!("buffer {index} has only {bytes} bytes: give each {size}"));
            }
        }
        let mut starts: Vec<_> = self.pieces.iter().map(|piece| piece.addr()).zip(0..).collect();
        starts.sort_unstable();
        match starts.array_windows().find(|[(low, _), (high, _)]| high - low < size) {
            None => Ok(()),
            Some([(_, low), (_, high)]) => {
                Err(format!("buffers {low} and {high} overlap: give each {size} bytes of its own"))
            }
        }
    }

    fn fill(&self, held: &Held) {
        let bytes = held.data();
        // SAFETY: `check` saw room for a whole buffer, and the `Buffer` that last used this piece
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
