//! Finding rings on a CUDA GPU, with the kernels in `kernels/`.
//!
//! The driver and NVRTC are loaded at run time, so building needs neither.
#![allow(unsafe_code, reason = "all of this calls the CUDA driver")]

mod context;
mod kernel;
mod layout;
mod mapped;
mod nvrtc;
pub(crate) mod source;
mod stream;

pub use self::kernel::Kernel;
pub use self::nvrtc::Nvrtc;
pub use self::stream::{Found, Stream};
