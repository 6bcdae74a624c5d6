//! Python's memory, as a CLOP's.
#![allow(unsafe_code)]

use std::{ptr, slice};

use pyo3::prelude::*;

/// A writable NumPy array of bytes, which only the package makes.
#[derive(FromPyObject)]
pub(crate) struct Piece(Py<PyAny>, usize, usize);

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        let Self(_array, address, bytes) = self;
        // SAFETY: these are the array's, and it keeps its exporter alive and from being resized.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(*address), *bytes) }
    }
}
