//! A held buffer in device memory.

use std::sync::{Arc, Mutex};

use clop::GpuBuffer;
use clop::binding::lock;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use zerocopy::IntoBytes;

use crate::detached::Detached;
use crate::error::raise;
use crate::event::Event;
use crate::foreign::{self, Stream};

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

    fn release_after(&self, py: Python<'_>, streams: Vec<Stream>) -> PyResult<()> {
        let Some(buffer) = lock(&self.buffer).take() else { return Ok(()) };
        py.detach(|| foreign::release_after(buffer, streams)).map_err(raise)
    }
}
