//! Registering a CLOP in CUDA device memory.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::Device;
use crate::copy_thread::CopyThread;
use crate::feed::Feed;
use crate::gpu::{Gpu, GpuBuffer, GpuMemory};
use crate::own_memory::check_addresses;
use crate::{ClopConfig, Error, Ring};

impl Device {
    /// Like [`register`](Self::register), in device memory that the library allocates. It is freed
    /// once the ring and all its buffers are dropped.
    ///
    /// A library thread copies each closed buffer and its side table over by DMA, on a stream of
    /// its own, before the ring hands it out. Buffers start at multiples of 256 bytes.
    ///
    /// ```no_run
    /// # fn launch(_: u64, _: u64, _: usize) {}
    /// # let stream = std::ptr::null_mut();
    /// let (device, gpu) = (clop::Device::open_default()?, clop::Gpu::open(0)?);
    /// let mut ring = device.register_gpu(clop::ClopConfig::default(), &gpu)?;
    /// while let Some(buffer) = ring.wait()? {
    ///     launch(buffer.address(), buffer.side_table_address(), buffer.event().records);
    ///     unsafe { buffer.release_after(stream)? };
    /// }
    /// # Ok::<(), clop::Error>(())
    /// ```
    pub fn register_gpu(&self, config: ClopConfig, gpu: &Gpu) -> Result<Ring<GpuBuffer>, Error> {
        self.register_per_thread(config, |config| {
            let memory = GpuMemory::new(gpu, &config.layout()?, None, Box::new(()))?;
            self.register_on_gpu(config, memory)
        })
    }

    /// Another name for [`register_gpu`](Self::register_gpu).
    pub fn register_all_gpu(
        &self,
        config: ClopConfig,
        gpu: &Gpu,
    ) -> Result<Ring<GpuBuffer>, Error> {
        self.register_gpu(config, gpu)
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

    fn register_on_gpu(
        &self,
        config: ClopConfig,
        mut memory: GpuMemory,
    ) -> Result<Ring<GpuBuffer>, Error> {
        let spin = config.spin;
        self.register_with(config, Feed::take_gpu, |reader| {
            memory.page_lock(reader.view())?;
            let memory = Arc::new(memory);
            let destination = Arc::clone(&memory);
            Ok(Feed::Gpu(
                CopyThread::start(reader, spin, move |held| destination.fill(held))?,
                memory,
            ))
        })
    }
}
