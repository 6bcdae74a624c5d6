//! A GPU's primary context: making it current, and what memory it knows.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use clop_abi::fork::ForkDetector;
use clop_abi::reader::RingView;

use super::driver::{self, CAPTURE_MODE_RELAXED, Driver, Failure, Handle, LIBRARY};

/// A reference to a GPU's primary context.
#[derive(Debug)]
pub struct Context {
    driver: &'static Driver,
    handle: Handle,
    device: c_int,
    ordinal: u32,
    fork: ForkDetector,
}

/// Why a GPU could not be opened. The numbers are its ordinal, and how many GPUs there are.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum OpenError {
    #[error(
        "cannot load the CUDA driver: {}",
        .0.source().map_or_else(|| format!("{LIBRARY}: {}", .0), ToString::to_string)
    )]
    NoDriver(&'static libloading::Error),
    #[error("cannot open GPU {0}: {1}")]
    Call(u32, Failure),
    #[error("cannot open GPU {0}: this process sees {1}")]
    NoSuchGpu(u32, c_int),
}

impl OpenError {
    /// What a user of the library can do about it.
    pub(crate) fn remedy(&self) -> &'static str {
        match self {
            Self::NoDriver(_) => {
                "install NVIDIA's driver, for CUDA 11 or later, or register host memory"
            }
            Self::Call(_, failure) => failure.remedy(),
            Self::NoSuchGpu(..) => "count from 0, among those that CUDA_VISIBLE_DEVICES leaves",
        }
    }
}

impl Context {
    /// Loads the driver, and retains the primary context of the GPU with this ordinal.
    pub fn open(ordinal: u32) -> Result<Self, OpenError> {
        let driver = Driver::get().map_err(OpenError::NoDriver)?;
        let failed = |failure| OpenError::Call(ordinal, failure);
        let (mut count, mut device, mut handle) = (0, 0, Handle::NULL);
        // SAFETY: each call stores at most one value, of the type given.
        unsafe {
            driver.cuInit(0).map_err(failed)?;
            driver.cuDeviceGetCount(&mut count).map_err(failed)?;
            if i64::from(ordinal) >= i64::from(count) {
                return Err(OpenError::NoSuchGpu(ordinal, count));
            }
            driver.cuDeviceGet(&mut device, ordinal as c_int).map_err(failed)?;
            driver.cuDevicePrimaryCtxRetain(&mut handle, device).map_err(failed)?;
        }
        Ok(Self { driver, handle, device, ordinal, fork: ForkDetector::for_this_process() })
    }

    pub(crate) fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// The GPU's `CUdevice`.
    pub fn device(&self) -> c_int {
        self.device
    }

    /// Whether this is a forked child's copy. A child must not call the driver, even to clean up.
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork.is_child()
    }

    /// Makes the context current on this thread, until the result is dropped.
    ///
    /// The thread's capture mode is relaxed for as long. Otherwise any wait, allocation or free
    /// would invalidate a graph that the application is capturing, on this thread or another.
    pub fn enter(&self) -> Result<Current<'_>, Failure> {
        let (driver, mut mode) = (self.driver, CAPTURE_MODE_RELAXED);
        // SAFETY: the context is retained.
        unsafe { driver.cuCtxPushCurrent_v2(self.handle)? };
        let mut current = Current { driver, earlier_mode: None, on_this_thread: PhantomData };
        // SAFETY: it swaps one integer.
        unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode)? };
        current.earlier_mode = Some(mode);
        Ok(current)
    }

    pub(crate) fn allocation_at(&self, address: u64) -> Result<Allocation, Failure> {
        let (mut kind, mut ordinal, mut start, mut size): (c_uint, c_int, u64, usize) =
            (0, 0, 0, 0);
        let (mut which, mut values): (Vec<_>, Vec<_>) = [
            (driver::POINTER_MEMORY_TYPE, (&raw mut kind).cast::<c_void>()),
            (driver::POINTER_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
            (driver::POINTER_RANGE_START, (&raw mut start).cast()),
            (driver::POINTER_RANGE_SIZE, (&raw mut size).cast()),
        ]
        .into_iter()
        .unzip();
        let (count, which, values) =
            (which.len() as c_uint, which.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: each value has its attribute's type.
        unsafe { self.enter()?.cuPointerGetAttributes(count, which, values, address)? };
        Ok(Allocation { is_device: kind == driver::MEMORY_TYPE_DEVICE, ordinal, start, size })
    }
}

/// What the driver knows of an address. An unknown one gets zeros.
pub(crate) struct Allocation {
    pub is_device: bool,
    pub ordinal: c_int,
    pub start: u64,
    pub size: usize,
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: it was retained once, and all that was made in it held this `Context`.
            let _ = unsafe { self.driver.cuDevicePrimaryCtxRelease_v2(self.device) };
        }
    }
}

/// The driver, with a GPU's context current on this thread. Dropping it restores the one before.
pub struct Current<'a> {
    driver: &'a Driver,
    earlier_mode: Option<c_uint>,
    on_this_thread: PhantomData<*const ()>,
}

impl Deref for Current<'_> {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        if let Some(mode) = &mut self.earlier_mode {
            // SAFETY: it swaps one integer.
            let _ = unsafe { self.driver.cuThreadExchangeStreamCaptureMode(mode) };
        }
        let mut popped = Handle::NULL;
        // SAFETY: it undoes this thread's push.
        let _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut popped) };
    }
}

/// A shared ring that is page-locked, so that a GPU can read it.
#[derive(Debug)]
pub(crate) struct PageLock {
    gpu: Arc<Context>,
    /// It stays mapped for ever if it cannot be unlocked: the driver would confuse a later mapping
    /// at the same address with this one.
    ring: ManuallyDrop<RingView>,
}

impl PageLock {
    /// `flags` are those of `cuMemHostRegister`.
    pub(crate) fn new(
        gpu: &Arc<Context>,
        ring: RingView,
        flags: c_uint,
    ) -> Result<Self, crate::Error> {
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
