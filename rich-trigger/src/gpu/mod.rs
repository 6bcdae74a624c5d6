//! Finding rings on a CUDA GPU, with the kernels in `kernels/`.
//!
//! The driver and NVRTC are loaded at run time, so building needs neither.

mod driver;
mod layout;
mod nvrtc;
pub(crate) mod source;

pub use self::driver::{Kernel, Stream};
pub use self::nvrtc::Nvrtc;
