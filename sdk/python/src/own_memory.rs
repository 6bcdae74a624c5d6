//! Python objects as a CLOP's own memory.
#![allow(unsafe_code)]

use std::{ptr, slice};

use pyo3::prelude::*;

/// A writable NumPy array of bytes, its address and its length, from `_device._piece`.
#[derive(FromPyObject)]
pub(crate) struct Piece(Py<PyAny>, usize, usize);

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        let Self(_array, address, bytes) = self;
        // SAFETY: they describe the array, which keeps its memory from being freed or resized.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(*address), *bytes) }
    }
}
