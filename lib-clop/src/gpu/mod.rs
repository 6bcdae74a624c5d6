//! CLOPs in CUDA device memory.
//!
//! ```text
//! card --copy--> shared ring, page-locked --DMA, by the copy thread--> device memory
//! ```

mod handle;
mod memory;

pub use handle::Gpu;
pub use memory::GpuBuffer;
pub(crate) use memory::GpuMemory;
