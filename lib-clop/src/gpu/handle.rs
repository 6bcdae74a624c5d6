//! A GPU as applications see it.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use crate::Error;
use crate::cuda::{self, Context, OpenError};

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
        let (mut kind, mut ordinal, mut start, mut size): (c_uint, c_int, u64, usize) =
            (0, 0, 0, 0);
        let (mut which, mut values): (Vec<_>, Vec<_>) = [
            (cuda::POINTER_MEMORY_TYPE, (&raw mut kind).cast::<std::ffi::c_void>()),
            (cuda::POINTER_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
            (cuda::POINTER_RANGE_START, (&raw mut start).cast()),
            (cuda::POINTER_RANGE_SIZE, (&raw mut size).cast()),
        ]
        .into_iter()
        .unzip();
        let count = which.len() as c_uint;
        // SAFETY: each value has its attribute's type. An unknown address gets zeros, not an error.
        let asked = self.0.enter().and_then(|driver| unsafe {
            driver.cuPointerGetAttributes(count, which.as_mut_ptr(), values.as_mut_ptr(), address)
        });
        asked.map_err(|failure| failure.error(format_args!("look up buffer {index}")))?;

        let room = start.saturating_add(size as u64).saturating_sub(address);
        let fault = if kind != cuda::MEMORY_TYPE_DEVICE {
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
