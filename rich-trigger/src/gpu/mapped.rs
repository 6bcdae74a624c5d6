//! Host memory that kernels can use directly.

use std::ffi::c_void;
use std::{ptr, slice};

use anyhow::Result;
use clop::cuda::MEMHOSTALLOC_DEVICEMAP;

use super::context::Context;

/// Page-locked host memory, which a kernel reaches over the bus. It suits data that is used once.
pub struct Mapped<'a> {
    context: &'a Context,
    start: *mut c_void,
    bytes: usize,
    /// The memory's device address.
    pub address: u64,
}

impl<'a> Mapped<'a> {
    pub fn zeroed(context: &'a Context, bytes: usize) -> Result<Self> {
        // SAFETY: the calls store one value each, and the first gives that many bytes.
        context.within(|driver| unsafe {
            let mut start = ptr::null_mut();
            driver.cuMemHostAlloc(&mut start, bytes.max(1), MEMHOSTALLOC_DEVICEMAP)?;
            start.cast::<u8>().write_bytes(0, bytes);
            let mut this = Self { context, start, bytes, address: 0 };
            driver.cuMemHostGetDevicePointer_v2(&raw mut this.address, start, 0)?;
            Ok(this)
        })
    }

    /// # Safety
    /// No kernel may use the memory while the slice lives.
    pub unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is allocated and initialised, and the caller keeps the GPU away.
        unsafe { slice::from_raw_parts_mut(self.start.cast(), self.bytes) }
    }
}

impl Drop for Mapped<'_> {
    fn drop(&mut self) {
        // SAFETY: it was allocated so, and a launch is waited for while its memory is borrowed.
        let _ = self.context.within(|driver| unsafe { driver.cuMemFreeHost(self.start) });
    }
}
