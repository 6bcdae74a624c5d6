//! The CUDA driver's calls, found at run time.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{fmt, ptr};

use libloading::Library;

use crate::Error;

const LIBRARY: &str = "libcuda.so.1";

pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_BLOCKING_SYNC: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const CAPTURE_MODE_RELAXED: c_uint = 2;
pub(super) const POINTER_MEMORY_TYPE: c_uint = 2;
pub(super) const POINTER_DEVICE_ORDINAL: c_uint = 9;
pub(super) const POINTER_RANGE_START: c_uint = 11;
pub(super) const POINTER_RANGE_SIZE: c_uint = 12;
pub(super) const MEMORY_TYPE_DEVICE: c_uint = 2;

/// A context, a stream or an event.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) *mut c_void);

// SAFETY: only the driver looks behind it, from whichever thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub(super) const NULL: Self = Self(ptr::null_mut());
}

/// Gives `Driver` a method for each symbol, whose failure names the call.
macro_rules! calls {
    ($($symbol:ident($($argument:ident: $type:ty),*);)*) => {
        #[derive(Debug)]
        pub(super) struct Driver {
            $($symbol: unsafe extern "C" fn($($type),*) -> c_int,)*
            cuGetErrorName: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
            _library: Library,
        }

        impl Driver {
            unsafe fn bind(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of cuda.h, and the library is kept beside them.
                unsafe {
                    Ok(Self {
                        $($symbol: *library.get(stringify!($symbol))?,)*
                        cuGetErrorName: *library.get("cuGetErrorName")?,
                        _library: library,
                    })
                }
            }

            $(pub(super) unsafe fn $symbol(&self, $($argument: $type),*) -> Result<(), Failure> {
                // SAFETY: the caller keeps the driver's rules for this call.
                self.check(stringify!($symbol), unsafe { (self.$symbol)($($argument),*) })
            })*
        }
    };
}

// cuda.h renames some calls to `_v2`. The plain symbols remain, with older meanings.
calls! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxSynchronize();
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    cuPointerGetAttributes(count: c_uint, which: *mut c_uint, values: *mut *mut c_void, at: u64);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle);
    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamSynchronize(stream: Handle);
    cuStreamDestroy_v2(stream: Handle);
    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventSynchronize(event: Handle);
    cuEventDestroy_v2(event: Handle);
}

impl Driver {
    /// The process's driver. It is never unloaded, since it runs threads of its own.
    pub(super) fn get() -> Result<&'static Self, String> {
        static DRIVER: OnceLock<Result<Driver, libloading::Error>> = OnceLock::new();
        // SAFETY: a library of this name is the driver, which is made to be loaded so.
        let loaded = DRIVER.get_or_init(|| unsafe { Self::bind(Library::new(LIBRARY)?) });
        loaded.as_ref().map_err(|error| match std::error::Error::source(error) {
            Some(cause) => cause.to_string(),
            None => format!("{LIBRARY}: {error}"),
        })
    }

    fn check(&self, symbol: &'static str, code: c_int) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: it stores a static string, or null for a code that it does not know.
        let name = unsafe {
            (self.cuGetErrorName)(code, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        Err(Failure { call: symbol.trim_end_matches("_v2"), code, name })
    }
}

/// A call that the driver refused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    call: &'static str,
    code: c_int,
    name: &'static CStr,
}

impl Failure {
    /// `task` completes "cannot ...".
    pub(super) fn explain(self, task: impl fmt::Display) -> String {
        let remedy = match self.code {
            2 => "ask for fewer or smaller buffers, or free some memory",
            3 => "CUDA does not survive a fork: use it in a process that was started afresh",
            34 => "this is the toolkit's stub: take its folder out of LD_LIBRARY_PATH",
            100 => {
                "see that `nvidia-smi` lists a GPU and CUDA_VISIBLE_DEVICES does not hide it, \
                 or register host memory"
            }
            400 => "give a live stream of this GPU's primary context",
            700 | 702 | 710 | 714..=719 => {
                "a kernel of this process has failed: find it with compute-sanitizer"
            }
            900..=908 => "do not release a buffer after a stream that is capturing a graph",
            _ => "see what `nvidia-smi` and `dmesg` say of the GPU",
        };
        format!("cannot {task}: {self}\nhelp: {remedy}")
    }

    pub(super) fn error(self, task: impl fmt::Display) -> Error {
        Error::Gpu(self.explain(task))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, code, name } = self;
        write!(formatter, "{call} answered {} ({code})", name.to_string_lossy())
    }
}
