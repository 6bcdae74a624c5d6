//! A host ring that kernels read in place.

use crate::cuda::{MEMHOSTREGISTER_DEVICEMAP, PageLock};
use crate::gpu::Gpu;
use crate::{Error, Ring};

/// The shared memory of a [`Ring`], mapped into a GPU's address space: see [`Gpu::map`].
///
/// Drop it only when no kernel uses that memory any more.
#[derive(Debug)]
pub struct MappedRing(Vec<(PageLock, u64)>);

impl Gpu {
    /// Lets kernels read a host ring's buffers and side tables over the bus, where they are.
    ///
    /// That saves the copy and the wake-up of a [GPU CLOP](crate::Device::register_gpu), which
    /// matters for small buffers that a kernel reads once. Hold each buffer until its kernel has
    /// finished. A ring can have one mapping at a time.
    pub fn map(&self, ring: &Ring) -> Result<MappedRing, Error> {
        let map = |clop| {
            let lock = PageLock::new(&self.0, clop, MEMHOSTREGISTER_DEVICEMAP)?;
            let address = lock.device_address().map_err(|cause| {
                cause.error(format_args!("map a ring on GPU {}", self.ordinal()))
            })?;
            Ok((lock, address))
        };
        ring.meter().0.into_iter().map(map).collect::<Result<_, _>>().map(MappedRing)
    }
}

impl MappedRing {
    /// The `CUdeviceptr` of a buffer's [`data`](crate::Buffer::data) or one of its tables. `None`
    /// for what lies elsewhere, as another ring's buffer or the application's own memory does.
    pub fn address_of<T>(&self, part: &[T]) -> Option<u64> {
        self.0.iter().find_map(|(lock, address)| {
            let offset = part.as_ptr().addr().checked_sub(lock.span().addr())?;
            (offset + size_of_val(part) <= lock.span().len()).then(|| address + offset as u64)
        })
    }
}
