//! CLOPs in device memory.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, Mutex};

use clop::binding::lock;
use clop::{ClopConfig, Device, Gpu, GpuBuffer, Ring};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use zerocopy::IntoBytes;

use crate::detached::Detached;
use crate::error::raise;
use crate::event::Event;

/// The application's arrays, and the buffers' addresses in them, from `_gpu.device_arrays`.
#[derive(FromPyObject)]
pub(crate) struct Arrays(Py<PyAny>, Vec<u64>);

pub(crate) fn register(
    device: &Device,
    config: ClopConfig,
    ordinal: u32,
    memory: Option<Arrays>,
) -> Result<Ring<GpuBuffer>, clop::Error> {
    let gpu = Gpu::open(ordinal)?;
    match memory {
        None => device.register_gpu(config, &gpu),
        // SAFETY: by the array interface, the memory lasts as long as the objects that export it.
        Some(Arrays(owner, addresses)) => unsafe {
            device.register_gpu_raw(config, &gpu, &addresses, owner)
        },
    }
}

/// Every device array refers to this object, so none is left pointing at freed memory.
#[pyclass(frozen, module = "clop._native")]
pub(crate) struct GpuHeld {
    buffer: Mutex<Option<GpuBuffer>>,
    _memory: Detached<Arc<dyn Send + Sync>>,
}

impl From<GpuBuffer> for GpuHeld {
    fn from(buffer: GpuBuffer) -> Self {
        Self { _memory: buffer.keep_allocated().into(), buffer: Mutex::new(Some(buffer)) }
    }
}

impl GpuHeld {
    fn read<T>(&self, read: impl FnOnce(&GpuBuffer) -> T) -> PyResult<T> {
        let found = lock(&self.buffer).as_ref().map(read);
        found.ok_or_else(|| {
            PyValueError::new_err("the buffer is released: take it with `wait` to keep it")
        })
    }
}

#[pymethods]
impl GpuHeld {
    fn event(&self) -> PyResult<Event> {
        self.read(|buffer| buffer.event().into())
    }

    fn side_table(&self) -> PyResult<Vec<u8>> {
        self.read(|buffer| buffer.side_table().as_bytes().to_vec())
    }

    fn details(&self) -> PyResult<Option<Vec<u8>>> {
        self.read(|buffer| buffer.details().map(|table| table.as_bytes().to_vec()))
    }

    fn side_table_address(&self) -> PyResult<u64> {
        self.read(GpuBuffer::side_table_address)
    }

    fn release_after(&self, py: Python<'_>, streams: Vec<usize>) -> PyResult<()> {
        let Some(buffer) = lock(&self.buffer).take() else { return Ok(()) };
        let release = || {
            let streams = Vec::from_iter(streams.into_iter().map(ptr::with_exposed_provenance_mut));
            // SAFETY: the application says that these are streams, as it does to any CUDA library.
            unsafe { buffer.release_after_all(&streams) }
        };
        py.detach(release).map_err(raise)
    }
}
