//! Sending through the card.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use clop::binding::lock;
use pyo3::prelude::*;

use crate::detached::Detached;
use crate::error::{closed, raise};

/// Whoever holds the lock waits for nothing that needs the GIL, so it is safe to take with it.
#[pyclass(frozen, module = "clop._native")]
pub(crate) struct Transmitter(Detached<Mutex<Option<clop::Transmitter>>>);

impl From<clop::Transmitter> for Transmitter {
    fn from(transmitter: clop::Transmitter) -> Self {
        Self(Mutex::new(Some(transmitter)).into())
    }
}

impl Transmitter {
    fn with<T>(&self, call: impl FnOnce(&mut clop::Transmitter) -> T) -> PyResult<T> {
        lock(&self.0).as_mut().map(call).ok_or_else(|| closed("transmitter"))
    }
}

#[pymethods]
impl Transmitter {
    fn send(&self, payload: &[u8], address: IpAddr, port: u16) -> PyResult<()> {
        self.with(|queue| queue.send((address, port).into(), payload))?.map_err(raise)
    }

    fn is_flushed(&self) -> PyResult<bool> {
        self.with(|queue| queue.flush(Duration::ZERO))?.map_err(raise)
    }

    fn totals(&self) -> PyResult<(u64, u64, u64)> {
        let totals = self.with(|queue| queue.totals())?;
        Ok((totals.queued, totals.sent, totals.dropped))
    }

    fn receipt(&self, number: u64) -> PyResult<Option<(u64, bool)>> {
        self.with(|queue| queue.receipt(number).map(|found| (found.time, found.was_dropped)))
    }

    fn close(&self, py: Python<'_>) {
        let transmitter = lock(&self.0).take();
        py.detach(|| drop(transmitter));
    }
}
