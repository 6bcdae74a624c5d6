//! A shared ring that is page-locked, so that a GPU can read it.

use std::ffi::c_uint;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use clop_abi::reader::RingView;

use crate::Error;
use crate::cuda::{Context, Failure};

#[derive(Debug)]
pub(crate) struct PageLock {
    gpu: Arc<Context>,
    /// It stays mapped for ever if it cannot be unlocked: the driver would confuse a later mapping
    /// at the same address with this one.
    ring: ManuallyDrop<RingView>,
}

impl PageLock {
    /// `flags` are those of `cuMemHostRegister`.
    pub(crate) fn new(gpu: &Arc<Context>, ring: RingView, flags: c_uint) -> Result<Self, Error> {
        let span = ring.span();
        // SAFETY: it is a whole writable mapping, which `ring` keeps until it is unregistered. The
        // card's seal forbids only new ones.
        let locked = (gpu.enter()).and_then(|driver| unsafe {
            driver.cuMemHostRegister_v2(span.cast(), span.len(), flags)
        });
        locked.map_err(|cause| cause.error(format_args!("page-lock {} bytes", span.len())))?;
        Ok(Self { gpu: Arc::clone(gpu), ring: ManuallyDrop::new(ring) })
    }

    pub(crate) fn span(&self) -> *mut [u8] {
        self.ring.span()
    }

    /// Where kernels see it, if it was locked with `MEMHOSTREGISTER_DEVICEMAP`.
    pub(crate) fn device_address(&self) -> Result<u64, Failure> {
        let (driver, mut address) = (self.gpu.enter()?, 0);
        // SAFETY: the memory is registered, and the call stores one address.
        unsafe { driver.cuMemHostGetDevicePointer_v2(&mut address, self.span().cast(), 0)? };
        Ok(address)
    }
}

impl Drop for PageLock {
    fn drop(&mut self) {
        // SAFETY: it was registered once, and `ring` is not used after its drop.
        unsafe {
            if !self.gpu.is_inherited()
                && let Ok(driver) = self.gpu.enter()
                && driver.cuMemHostUnregister(self.ring.span().cast()).is_ok()
            {
                ManuallyDrop::drop(&mut self.ring);
            }
        }
    }
}
