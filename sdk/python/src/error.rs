//! The exceptions.

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

create_exception!(clop, Error, PyException, "The base of this package's exceptions.");
create_exception!(clop, OpenError, Error, "No card could be reached.");
create_exception!(clop, RefusedError, Error, "The request is invalid, or beyond a limit.");
create_exception!(clop, CardGoneError, Error, "The card has gone without ending the stream.");
create_exception!(clop, LinkFailedError, Error, "The card ended the stream early.");
create_exception!(clop, QueueFullError, Error, "The send queue has no free slot.");
create_exception!(clop, NoGpuError, Error, "The CUDA driver is missing, or has no such GPU.");
create_exception!(clop, GpuError, Error, "A call to the CUDA driver failed.");

/// A failed wait sets `position` on its exception. Every other has this default.
pub(crate) fn add_attributes(py: Python<'_>) -> PyResult<()> {
    py.get_type::<Error>().setattr("position", py.None())
}

pub(crate) fn raise(error: clop::Error) -> PyErr {
    let message = error.to_string();
    match error {
        clop::Error::Open { .. } => OpenError::new_err(message),
        clop::Error::Refused(_) => RefusedError::new_err(message),
        clop::Error::CardGone => CardGoneError::new_err(message),
        clop::Error::LinkFailed(_) => LinkFailedError::new_err(message),
        clop::Error::QueueFull => QueueFullError::new_err(message),
        clop::Error::NoGpu(_) => NoGpuError::new_err(message),
        clop::Error::Gpu(_) => GpuError::new_err(message),
        clop::Error::Io(cause) => cause.into(),
        _ => Error::new_err(message),
    }
}

pub(crate) fn closed(what: &str) -> PyErr {
    PyValueError::new_err(format!("the {what} is closed: use it inside its `with` block"))
}
