//! A CLOP, and its held buffers.

use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clop::binding::{self, SharedRing, WaitError, lock};
use clop::{AnyBuffer, Poll};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::detached::Detached;
use crate::error::{closed, raise};
use crate::event::Event;
use crate::gpu::GpuHeld;

#[pyclass(frozen, module = "clop._native")]
pub(crate) struct Ring {
    pub(crate) ring: Detached<SharedRing>,
    /// A buffer that a wait took just as a signal handler raised. The next wait returns it.
    parked: Detached<Mutex<Option<AnyBuffer>>>,
}

impl<B> From<clop::Ring<B>> for Ring {
    fn from(ring: clop::Ring<B>) -> Self {
        Self { ring: SharedRing::from(ring).into(), parked: Mutex::new(None).into() }
    }
}

#[pymethods]
impl Ring {
    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        py.detach(|| self.ring.descriptor()).ok_or_else(|| closed("ring"))
    }

    fn totals(&self) -> (u64, u64, u64, u64) {
        let totals = self.ring.totals();
        (totals.buffers, totals.records, totals.bytes, totals.lost)
    }

    fn buffers_of(&self, clop: usize) -> Option<usize> {
        self.ring.buffers_of(clop)
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.ring.finish()).map_err(raise)
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            self.ring.close();
            drop(lock(&self.parked).take());
        });
    }
}

/// The ring's position and its buffer if one is ready, and whether every stream has ended.
#[pyfunction]
pub(crate) fn wait_any(
    py: Python<'_>,
    rings: Vec<Py<Ring>>,
    nanoseconds: u64,
) -> PyResult<(Option<(usize, Taken)>, bool)> {
    for (position, ring) in rings.iter().enumerate() {
        if let Some(buffer) = lock(&ring.get().parked).take() {
            return Ok((Some((position, buffer.into())), false));
        }
    }
    let shared: Vec<_> = rings.iter().map(|ring| &*ring.get().ring).collect();
    let outcome = py.detach(|| binding::wait_any(&shared, Duration::from_nanos(nanoseconds)));
    let outcome = outcome.map_err(|error| match error {
        WaitError::Busy => PyRuntimeError::new_err(error.to_string()),
        WaitError::Closed(_) => closed("ring"),
        WaitError::Ring { position, error } => {
            let error = raise(error);
            error.value(py).setattr("position", position).err().unwrap_or(error)
        }
    })?;
    match outcome {
        // Run signal handlers now: one that raised after the return would lose the buffer.
        Poll::Ready((position, buffer)) => match py.check_signals() {
            Ok(()) => Ok((Some((position, buffer.into())), false)),
            Err(raised) => {
                *lock(&rings[position].get().parked) = Some(buffer);
                Err(raised)
            }
        },
        Poll::Pending => Ok((None, false)),
        Poll::End => Ok((None, true)),
    }
}

#[derive(IntoPyObject)]
pub(crate) enum Taken {
    Host(Held),
    Gpu(GpuHeld),
}

impl From<AnyBuffer> for Taken {
    fn from(buffer: AnyBuffer) -> Self {
        match buffer {
            AnyBuffer::Host(buffer) => Self::Host(Held(Arc::new(buffer))),
            AnyBuffer::Gpu(buffer) => Self::Gpu(buffer.into()),
        }
    }
}

/// Every NumPy view refers to this object, so the buffer is released when the last one has gone.
#[pyclass(frozen, weakref, module = "clop._native")]
pub(crate) struct Held(pub(crate) Arc<clop::Buffer>);

#[pymethods]
impl Held {
    fn event(&self) -> Event {
        self.0.event().into()
    }

    /// Address and length in bytes.
    fn data(&self) -> (usize, usize) {
        span(self.0.data())
    }

    /// Address and length in bytes.
    fn side_table(&self) -> (usize, usize) {
        span(self.0.side_table())
    }

    /// Address and length in bytes.
    fn details(&self) -> Option<(usize, usize)> {
        self.0.details().map(span)
    }
}

fn span<T>(slice: &[T]) -> (usize, usize) {
    (slice.as_ptr().expose_provenance(), size_of_val(slice))
}
