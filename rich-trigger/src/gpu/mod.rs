//! Finding rings on a CUDA GPU, with the kernels in `kernels/`.
//!
//! The driver and NVRTC are loaded at run time, so building needs neither.

mod driver;
mod kernel;
mod library;
mod nvrtc;
pub(crate) mod source;
mod stream;

pub use self::kernel::Kernel;
pub use self::nvrtc::Nvrtc;
pub use self::stream::{Found, Stream};
