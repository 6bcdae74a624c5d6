//! Values whose drop can wait for the card or the GPU.

use std::ops::Deref;

use pyo3::prelude::*;

/// Drops its value without the GIL, so that other threads run meanwhile. One of them may be what
/// the GPU is waiting for.
pub(crate) struct Detached<T: Send>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes the value")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}
