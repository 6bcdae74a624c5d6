//! A GPU as applications see it.

use std::sync::Arc;

use crate::Error;
use crate::cuda::{Allocation, Context, OpenError};

/// A CUDA device, for [`Device::register_gpu`](crate::Device::register_gpu).
///
/// It holds the device's primary context, which the CUDA runtime and the libraries built on that
/// use too. No call changes which context is current on the caller's thread.
#[derive(Clone, Debug)]
pub struct Gpu(pub(crate) Arc<Context>);

#[doc(hidden)]
impl From<Arc<Context>> for Gpu {
    fn from(context: Arc<Context>) -> Self {
        Self(context)
    }
}

impl Gpu {
    /// Loads the CUDA driver, and opens the GPU with this number, as `cudaSetDevice` counts them.
    pub fn open(ordinal: u32) -> Result<Self, Error> {
        let explain = |error: OpenError| Error::NoGpu(format!("{error}\nhelp: {}", error.remedy()));
        Ok(Self(Arc::new(Context::open(ordinal).map_err(explain)?)))
    }

    /// The number that it was opened by.
    pub fn ordinal(&self) -> u32 {
        self.0.ordinal()
    }

    /// Refuses `bytes` at `address`, unless they lie in one allocation of this GPU.
    pub(crate) fn check_buffer(
        &self,
        index: usize,
        address: u64,
        bytes: usize,
    ) -> Result<(), Error> {
        let found = self.0.allocation_at(address);
        let found =
            found.map_err(|failure| failure.error(format_args!("look up buffer {index}")))?;
        let Allocation { is_device, ordinal, start, size } = found;
        let room = start.saturating_add(size as u64).saturating_sub(address);
        let fault = if !is_device {
            format!("at {address:#x} is not in device memory: allocate it with cudaMalloc")
        } else if i64::from(ordinal) != i64::from(self.ordinal()) {
            format!("is on GPU {ordinal}, not on GPU {}: register with that one", self.ordinal())
        } else if size != 0 && room < bytes as u64 {
            format!("has only {room} bytes: give each {bytes}")
        } else {
            return Ok(());
        };
        Err(Error::Refused(format!("buffer {index} {fault}")))
    }
}
