//! CLOPs in CUDA device memory.
//!
//! ```text
//! card --copy--> shared ring, page-locked --DMA, by the copy thread--> device memory
//! ```
#![allow(unsafe_code, reason = "all of this calls the CUDA driver")]

mod buffer;
mod handle;
mod memory;
mod page_lock;

pub use buffer::GpuBuffer;
pub use handle::Gpu;
pub(crate) use memory::GpuMemory;
pub(crate) use page_lock::PageLock;
