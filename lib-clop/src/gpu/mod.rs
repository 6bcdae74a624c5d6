//! CLOPs in CUDA device memory.
//!
//! ```text
//! card --copy--> shared ring, page-locked --DMA, by the relay--> device memory
//! ```

mod buffer;
mod context;
mod driver;
mod memory;
mod register;

pub use buffer::GpuBuffer;
pub use context::Gpu;
pub(crate) use memory::GpuMemory;
