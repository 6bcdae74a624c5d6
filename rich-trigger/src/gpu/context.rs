//! A GPU's context, whose errors give this command's own advice.

use std::ffi::c_int;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clop::cuda::{self, Driver, Failure};

/// A GPU's primary context, which is where `clop` puts its buffers.
pub struct Context(Arc<cuda::Context>);

impl Context {
    pub fn open(ordinal: u32) -> Result<Self> {
        const REMEDY: &str = "--gpu needs an NVIDIA GPU that `nvidia-smi` lists, with a driver for \
                              CUDA 12 or later; leave it out to use the CPU";
        let context = cuda::Context::open(ordinal).map_err(|e| anyhow!("{e}\nhelp: {REMEDY}"))?;
        Ok(Self(Arc::new(context)))
    }

    pub fn gpu(&self) -> clop::Gpu {
        Arc::clone(&self.0).into()
    }

    /// The newest major version of CUDA that the driver supports.
    pub fn cuda_version(&self) -> Result<c_int> {
        let mut version = 0;
        // SAFETY: it stores one `int`.
        self.within(|driver| unsafe { driver.cuDriverGetVersion(&mut version) })?;
        Ok(version / 1000)
    }

    /// The GPU's compute capability, as 86 for 8.6.
    pub fn architecture(&self) -> Result<c_int> {
        let (mut major, mut minor, device) = (0, 0, self.0.device());
        // SAFETY: each stores one `int`.
        self.within(|driver| unsafe {
            driver.cuDeviceGetAttribute(&mut major, cuda::COMPUTE_CAPABILITY_MAJOR, device)?;
            driver.cuDeviceGetAttribute(&mut minor, cuda::COMPUTE_CAPABILITY_MINOR, device)
        })?;
        Ok(10 * major + minor)
    }

    /// Makes the context current on this thread, for as long as `work` runs.
    pub fn within<T>(&self, work: impl FnOnce(&Driver) -> Result<T, Failure>) -> Result<T> {
        let outcome = self.0.enter().and_then(|driver| work(&driver));
        outcome.map_err(|failure| anyhow!("{failure}\nhelp: {}", remedy(failure)))
    }
}

fn remedy(failure: Failure) -> &'static str {
    match failure.code {
        2 => "ask for fewer --workers or --in-flight, a smaller --size, or free some memory",
        200 | 209 | 218 | 222 => {
            "update the driver, or make the kernels with an NVRTC that is no newer than the \
             CUDA version in `nvidia-smi`"
        }
        700 | 702 | 710 | 714..=719 => "a kernel has failed: find it with compute-sanitizer",
        _ => "see what `nvidia-smi` and `dmesg` say of the GPU",
    }
}
