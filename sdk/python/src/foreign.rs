//! Addresses that the package has from other Python objects, and that Rust takes on their word.
#![allow(unsafe_code)]

use std::{ptr, slice};

use clop::{ClopConfig, Device, Gpu, GpuBuffer, Ring};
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

/// The application's arrays, and the buffers' addresses in them, from `_gpu.device_arrays`.
#[derive(FromPyObject)]
pub(crate) struct Arrays(Py<PyAny>, Vec<u64>);

pub(crate) fn register_gpu(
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

/// A `CUstream`, from `_streams.stream_handle`.
#[derive(FromPyObject)]
pub(crate) struct Stream(usize);

pub(crate) fn release_after(buffer: GpuBuffer, streams: Vec<Stream>) -> Result<(), clop::Error> {
    let streams = Vec::from_iter(streams.iter().map(|own| ptr::with_exposed_provenance_mut(own.0)));
    // SAFETY: the application says that these are streams, as it does to any CUDA library.
    unsafe { buffer.release_after_all(&streams) }
}
