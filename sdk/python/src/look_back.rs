//! The raw data around a trigger.

use std::sync::Arc;

use clop::{Answer, Buffer};
use pyo3::prelude::*;

use crate::error::raise;
use crate::ring::{Held, Ring};

/// Tag, coverage and record.
type PlainAnswer = (u64, u8, Vec<u8>);

#[pyclass(module = "clop._native")]
pub(crate) struct LookBack(clop::LookBack<Arc<Buffer>>);

#[pymethods]
impl LookBack {
    #[new]
    fn new(ring: &Ring) -> PyResult<Self> {
        ring.ring.look_back().map(Self).map_err(raise)
    }

    fn push(&mut self, held: &Held) -> PyResult<()> {
        self.0.push(Arc::clone(&held.0)).map_err(raise)
    }

    /// The package makes its own views of the slice.
    fn next_slice(&mut self) -> PyResult<()> {
        self.0.next_slice().map(drop).map_err(raise)
    }

    fn request(&mut self, start: u64, length: u64, tag: u64) {
        self.0.request(start, length, tag);
    }

    fn next_answer(&mut self) -> Option<PlainAnswer> {
        self.0.answers().next().map(plain)
    }

    fn get(&self, start: u64, length: u64) -> PlainAnswer {
        plain(self.0.get(start, length))
    }

    fn end(&mut self) {
        self.0.end();
    }
}

fn plain(answer: Answer) -> PlainAnswer {
    (answer.tag, answer.coverage as u8, answer.slice().record().into())
}
