//! Registering a CLOP in the application's own memory, on the host or a GPU.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use clop_abi::reader::Held;

use super::Device;
use crate::copy_thread::CopyThread;
use crate::feed::Feed;
use crate::gpu::{Gpu, GpuBuffer, GpuMemory};
use crate::own_memory::{OwnMemory, check_addresses};
use crate::{ClopConfig, Error, Ring};

impl Device {
    /// Registers a CLOP in the application's own memory: one piece for each buffer, of at least
    /// the buffer size. The pieces are dropped once the ring and all its buffers are.
    ///
    /// A library thread copies each closed buffer over, before the ring hands it out.
    /// [`ClopConfig::align`] counts from the start of a piece. The channels must be on one poll thread.
    ///
    /// ```no_run
    /// # let device = clop::Device::open_default()?;
    /// let memory = vec![vec![0_u8; 1 << 20]; 64];
    /// let ring = device.register_in(clop::ClopConfig::new(64, 1 << 20), memory)?;
    /// # Ok::<(), clop::Error>(())
    /// ```
    pub fn register_in<M>(&self, config: ClopConfig, mut memory: Vec<M>) -> Result<Ring, Error>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        let layout = config.layout()?;
        let pieces = memory.iter_mut().map(|piece| ptr::from_mut(piece.as_mut())).collect();
        // SAFETY: the vector's elements stay in place, untouched until it is dropped.
        let memory = unsafe { OwnMemory::new(pieces, Box::new(memory), layout.geometry())? };
        self.register_own(config, memory)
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
        let layout = config.layout()?;
        let size = layout.geometry().size;
        let pieces = addresses.iter().map(|&at| ptr::slice_from_raw_parts_mut(at, size)).collect();
        // SAFETY: the caller's promise.
        let memory = unsafe { OwnMemory::new(pieces, Box::new(()), layout.geometry())? };
        self.register_own(config, memory)
    }

    /// Like [`register_gpu`](Self::register_gpu), given each buffer's `CUdeviceptr`. It first waits
    /// for all work that is queued on the GPU.
    ///
    /// `owner` is dropped once the ring and all its buffers are, and the streams that they were
    /// released after have caught up. It may be what frees the memory, or `()`.
    ///
    /// # Safety
    /// Each address must stay allocated, for the buffer size, until then. Until the ring is
    /// dropped, only a held buffer's memory may be touched.
    pub unsafe fn register_gpu_raw(
        &self,
        config: ClopConfig,
        gpu: &Gpu,
        addresses: &[u64],
        owner: impl Send + 'static,
    ) -> Result<Ring<GpuBuffer>, Error> {
        let layout = config.layout()?;
        check_addresses(addresses.iter().map(|&address| address as usize), layout.geometry())?;
        for (index, &address) in addresses.iter().enumerate() {
            gpu.check_buffer(index, address, layout.geometry().size)?;
        }
        let memory = GpuMemory::new(gpu, &layout, Some(addresses), Box::new(owner))?;
        self.register_on_gpu(config, memory)
    }

    fn register_own(&self, config: ClopConfig, memory: OwnMemory) -> Result<Ring, Error> {
        let memory = Arc::new(memory);
        let destination = Arc::clone(&memory);
        let copy = move |held: &Held| {
            destination.fill(held);
            Ok(())
        };
        let spin = config.spin;
        self.register_with(config, Feed::take_host, |reader| {
            Ok(Feed::Copied(CopyThread::start(reader, spin, copy)?, memory))
        })
    }
}
