//! Registering a CLOP in CUDA device memory.

use std::sync::Arc;

use super::Device;
use crate::copy_thread::CopyThread;
use crate::feed::Feed;
use crate::gpu::{Gpu, GpuBuffer, GpuMemory};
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

    pub(super) fn register_on_gpu(
        &self,
        config: ClopConfig,
        mut memory: GpuMemory,
    ) -> Result<Ring<GpuBuffer>, Error> {
        let spin = config.spin;
        self.register_with(config, Feed::take_gpu, |reader| {
            memory.page_lock(reader.view())?;
            let memory = Arc::new(memory);
            let destination = Arc::clone(&memory);
            let thread = CopyThread::start(reader, spin, move |held| destination.fill(held))?;
            Ok(Feed::Gpu(thread, memory))
        })
    }
}
