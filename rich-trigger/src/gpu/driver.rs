//! The CUDA driver: a GPU's context, and what is made in it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{ptr, slice};

use anyhow::{Context as _, Result, bail};

use super::library::{call, library};

/// A context, a module, a function or a stream.
pub type Handle = *mut c_void;

const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;
const HOST_ALLOC_DEVICE_MAP: c_uint = 2;

// cuda.h renames some calls to `_v2`. The plain symbols remain, with older meanings.
library!(Calls {
    cuGetErrorName(c_int, *mut *const c_char);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxSynchronize();
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemcpyHtoD_v2(u64, *const c_void, usize);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
    cuMemFreeHost(*mut c_void);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleUnload(Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuStreamDestroy_v2(Handle);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *mut *mut c_void, *mut *mut c_void
    );
});

/// A GPU's primary context, which is where `clop` puts its buffers.
pub struct Context {
    pub calls: Calls,
    pub gpu: clop::Gpu,
    device: c_int,
    handle: Handle,
}

impl Context {
    pub fn open(ordinal: u32) -> Result<Self> {
        // This starts the driver, or says why there is no such GPU.
        let gpu = clop::Gpu::open(ordinal).map_err(|error| {
            let error = error.to_string();
            let remedy = "--gpu needs an NVIDIA GPU that `nvidia-smi` lists, with a driver for CUDA 12 \
                          or later; leave it out to use the CPU";
            anyhow::anyhow!("{}\nhelp: {remedy}", error.lines().next().unwrap_or_default())
        })?;
        // SAFETY: the signatures are those of cuda.h.
        let calls = unsafe { Calls::load("libcuda.so.1") }.context("cannot use the CUDA driver")?;
        let mut this = Self { calls, gpu, device: 0, handle: ptr::null_mut() };
        let mut handle = ptr::null_mut();
        // SAFETY: each stores one value, of the type given.
        unsafe {
            call!(this, cuDeviceGet(&raw mut this.device, ordinal as c_int))?;
            call!(this, cuDevicePrimaryCtxRetain(&mut handle, this.device))?;
        }
        this.handle = handle;
        Ok(this)
    }

    /// The newest major version of CUDA that the driver supports.
    pub fn cuda_version(&self) -> Result<c_int> {
        let mut version = 0;
        // SAFETY: it stores one `int`.
        unsafe { call!(self, cuDriverGetVersion(&mut version))? };
        Ok(version / 1000)
    }

    /// The GPU's compute capability, as 86 for 8.6.
    pub fn architecture(&self) -> Result<c_int> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: each stores one `int`.
        unsafe {
            call!(self, cuDeviceGetAttribute(&mut major, CAPABILITY_MAJOR, self.device))?;
            call!(self, cuDeviceGetAttribute(&mut minor, CAPABILITY_MINOR, self.device))?;
        }
        Ok(10 * major + minor)
    }

    /// Makes the context current on this thread, for as long as `work` runs.
    pub fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { call!(self, cuCtxPushCurrent_v2(self.handle))? };
        let outcome = work();
        // SAFETY: it undoes the push.
        let popped = unsafe { call!(self, cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        outcome.and_then(|value| popped.map(|()| value))
    }

    pub fn check(&self, symbol: &str, code: c_int) -> Result<()> {
        let remedy = match code {
            0 => return Ok(()),
            2 => "ask for fewer --workers or a smaller --size, or free some memory",
            200 | 209 | 218 | 222 => {
                "update the driver, or make the kernels with an NVRTC that is no newer than the \
                 CUDA version in `nvidia-smi`"
            }
            700 | 702 | 710 | 714..=719 => "a kernel has failed: find it with compute-sanitizer",
            _ => "see what `nvidia-smi` and `dmesg` say of the GPU",
        };
        let mut name = ptr::null();
        // SAFETY: it stores a static string, or null for a code that it does not know.
        let name = unsafe {
            (self.calls.cuGetErrorName)(code, &mut name);
            name.as_ref().map_or(c"an unknown error", |_| CStr::from_ptr(name))
        };
        let (call, name) = (symbol.trim_end_matches("_v2"), name.to_string_lossy());
        bail!("{call} answered {name} ({code})\nhelp: {remedy}")
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: it was retained once.
            unsafe { (self.calls.cuDevicePrimaryCtxRelease_v2)(self.device) };
        }
    }
}

/// Page-locked host memory, which a kernel reaches over the bus. It suits what is touched once.
pub struct Mapped<'a> {
    context: &'a Context,
    start: *mut c_void,
    bytes: usize,
    /// Where a kernel finds it.
    pub address: u64,
}

impl<'a> Mapped<'a> {
    pub fn zeroed(context: &'a Context, bytes: usize) -> Result<Self> {
        // SAFETY: the calls store one value each, and the first gives that many bytes.
        context.within(|| unsafe {
            let mut start = ptr::null_mut();
            call!(context, cuMemHostAlloc(&mut start, bytes.max(1), HOST_ALLOC_DEVICE_MAP))?;
            start.cast::<u8>().write_bytes(0, bytes);
            let mut this = Self { context, start, bytes, address: 0 };
            call!(context, cuMemHostGetDevicePointer_v2(&raw mut this.address, start, 0))?;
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
        let _ = self.context.within(|| unsafe { call!(self.context, cuMemFreeHost(self.start)) });
    }
}
