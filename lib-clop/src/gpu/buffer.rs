//! A held buffer in device memory.

use std::ffi::c_void;
use std::sync::Arc;

use clop_abi::reader::Held;

use super::GpuMemory;
use crate::journal::Hold;
use crate::{Detail, Error, Event, Row};

/// A closed buffer in device memory, held by the application. Its bytes are there already, so work
/// on any stream may read and write them.
///
/// Dropping it releases it at once. While a kernel may still use it, call
/// [`release_after`](Self::release_after) instead. Otherwise it lives as a [`crate::Buffer`] does.
#[derive(Debug)]
pub struct GpuBuffer {
    pub(crate) held: Held,
    pub(crate) _hold: Option<Hold>,
    pub(crate) clop: usize,
    pub(crate) memory: Arc<GpuMemory>,
}

impl GpuBuffer {
    /// The `CUdeviceptr` of the records, which take [`Event::bytes`] bytes.
    pub fn address(&self) -> u64 {
        self.memory.slot(&self.held).data
    }

    /// The `CUdeviceptr` of a copy of the side table, by which a kernel finds the records:
    /// [`Event::records`] of `clop.h`'s `clop_row`. Each takes 40 bytes, and opens with the
    /// record's offset and length as two `u32`.
    pub fn side_table_address(&self) -> u64 {
        self.memory.slot(&self.held).rows
    }

    /// One row for each record, in host memory.
    pub fn side_table(&self) -> &[Row] {
        zerocopy::transmute_ref!(self.held.rows())
    }

    /// One row for each record, in host memory, if
    /// [`ClopConfig::details`](crate::ClopConfig::details) asked.
    pub fn details(&self) -> Option<&[Detail]> {
        Detail::table_of(&self.held)
    }

    /// What the card said when the buffer closed. Its address is on the device.
    pub fn event(&self) -> Event {
        Event::of(&self.held, self.clop, self.address() as usize)
    }

    /// Releases the buffer, but leaves its device memory alone until `stream` has done all the work
    /// that it has now. It waits for none of that, unless the ring and its other buffers are gone.
    ///
    /// After an error nothing more is copied, and the ring ends with the same error.
    ///
    /// # Safety
    /// `stream` must be a live `CUstream` or `cudaStream_t`, or name a default stream: null,
    /// `CU_STREAM_LEGACY` or `CU_STREAM_PER_THREAD`.
    pub unsafe fn release_after(self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.release_after_all(&[stream]) }
    }

    /// Like [`release_after`](Self::release_after), for a buffer that several streams use.
    ///
    /// # Safety
    /// As there, for each stream.
    pub unsafe fn release_after_all(self, streams: &[*mut c_void]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.release_after(&self.held, streams) }
    }

    /// Keeps the CLOP's device memory allocated, though not unchanged, until the result is dropped.
    /// It is for bindings, whose arrays can outlive a release.
    pub fn keep_allocated(&self) -> Arc<dyn Send + Sync> {
        self.memory.clone()
    }
}
