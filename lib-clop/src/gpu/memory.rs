//! A CLOP's buffers in device memory, and the ordering of the copies and kernels that use them.
//!
//! Slot `i` on the device belongs to whoever holds shared buffer `i`: first the copy thread, then a
//! `GpuBuffer`. Releasing after a stream records one of its CUDA events there, and frees the
//! shared buffer at once. The copy thread waits for those events before it next writes slot `i`.
//!
//! `cuLaunchHostFunc` could do the release instead. But it would stall the application's stream for
//! a round trip to the CPU, and is never called once a kernel has failed.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use clop_abi::layout::{Geometry, Layout};
use clop_abi::reader::{Held, RingView};

use super::Gpu;
use crate::cuda::{self, Context, Driver, Failure, Handle, PageLock};
use crate::journal::Hold;
use crate::sync::lock;
use crate::{Detail, Error, Event, Row};

/// The alignment of `cudaMalloc`, which kernels may rely on.
const ALIGNMENT: usize = 256;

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
        let Self { held, memory, .. } = &self;
        if memory.gpu.is_inherited() {
            return Ok(());
        }
        // The copy thread leaves these events alone while `held` lives.
        let events = &mut lock(&memory.slot(held).released);
        // SAFETY: the caller's promise.
        let recorded = memory.gpu.enter().and_then(|own| unsafe { record(&own, events, streams) });
        let task = format_args!("release buffer {} after its stream", held.cursor().sequence());
        let why = match recorded {
            Ok(true) => return Ok(()),
            Ok(false) => {
                format!("cannot {task}, which is capturing a graph\nhelp: {}", cuda::CAPTURE_REMEDY)
            }
            Err(cause) => cause.explain(task),
        };
        memory.release_error.get_or_init(|| why.clone());
        Err(Error::Gpu(why))
    }

    /// Keeps the CLOP's device memory allocated, though not unchanged, until the result is dropped.
    /// It is for bindings, whose arrays can outlive a release.
    pub fn keep_allocated(&self) -> Arc<dyn Send + Sync> {
        self.memory.clone()
    }
}

/// Where one buffer lies on the device.
#[derive(Debug)]
struct Slot {
    data: u64,
    rows: u64,
    /// CUDA events, all complete once the streams of the latest release have finished with this
    /// slot. There are as many as any release has had streams.
    released: Mutex<Vec<Handle>>,
}

/// The optional fields are set one by one, so that a drop after a failure frees only what exists.
pub(crate) struct GpuMemory {
    gpu: Arc<Context>,
    allocation: Option<u64>,
    stream: Option<Handle>,
    slots: Vec<Slot>,
    page_locked: Option<PageLock>,
    /// Why a release's event could not be recorded. No slot may be overwritten after that.
    release_error: OnceLock<String>,
    /// Keeps the application's memory alive. The mutex is never locked: it only makes this `Sync`.
    _owner: Mutex<Box<dyn Send>>,
}

impl GpuMemory {
    /// Allocates the side tables, and the buffers too unless the application has its `own`.
    pub(crate) fn new(
        gpu: &Gpu,
        layout: &Layout,
        own: Option<&[u64]>,
        owner: Box<dyn Send>,
    ) -> Result<Self, Error> {
        let Geometry { buffers, size, max_records, align } = *layout.geometry();
        let align = align.max(ALIGNMENT);
        let table = (max_records * size_of::<Row>()).next_multiple_of(align);
        let stride = table + if own.is_some() { 0 } else { size.next_multiple_of(align) };
        let bytes = buffers * stride + (align - ALIGNMENT);

        let mut memory = Self {
            gpu: Arc::clone(&gpu.0),
            allocation: None,
            stream: None,
            slots: Vec::with_capacity(buffers),
            page_locked: None,
            release_error: OnceLock::new(),
            _owner: Mutex::new(owner),
        };
        // SAFETY: each call stores at most one value, of the type given.
        let built = gpu.0.enter().and_then(|driver| unsafe {
            let (mut start, mut stream) = (0, Handle::NULL);
            driver.cuMemAlloc_v2(&mut start, bytes)?;
            memory.allocation = Some(start);
            // A blocking stream would serialise with the default one, and nothing would overlap.
            driver.cuStreamCreate(&mut stream, cuda::STREAM_NON_BLOCKING)?;
            memory.stream = Some(stream);
            for index in 0..buffers {
                let rows = start.next_multiple_of(align as u64) + (index * stride) as u64;
                let data = own.map_or(rows + table as u64, |own| own[index]);
                let released = Mutex::new(vec![create_event(&driver)?]);
                memory.slots.push(Slot { data, rows, released });
            }
            // Work that is still queued, such as clearing the memory, must not follow our copies.
            if own.is_some() { driver.cuCtxSynchronize() } else { Ok(()) }
        });
        let ordinal = gpu.ordinal();
        built
            .map_err(|cause| cause.error(format_args!("set up {bytes} bytes on GPU {ordinal}")))?;
        Ok(memory)
    }

    /// Lets the GPU read the shared ring by DMA.
    pub(crate) fn page_lock(&mut self, ring: RingView) -> Result<(), Error> {
        self.page_locked = Some(PageLock::new(&self.gpu, ring, 0)?);
        Ok(())
    }

    fn slot(&self, held: &Held) -> &Slot {
        &self.slots[held.cursor().index() as usize]
    }

    /// Copies a buffer and its side table to the device, and waits until they are there.
    pub(crate) fn fill(&self, held: &Held) -> Result<(), String> {
        if let Some(why) = self.release_error.get() {
            return Err(why.clone());
        }
        self.gpu.enter().and_then(|driver| self.copy(&driver, held)).map_err(|cause| {
            let (sequence, ordinal) = (held.cursor().sequence(), self.gpu.ordinal());
            cause.explain(format_args!("copy buffer {sequence} to GPU {ordinal}"))
        })
    }

    fn copy(&self, driver: &Driver, held: &Held) -> Result<(), Failure> {
        let (slot, stream) = (self.slot(held), self.stream.unwrap_or(Handle::NULL));
        let rows: &[u8] = zerocopy::IntoBytes::as_bytes(held.rows());
        // SAFETY: the slot has room for a whole buffer and table, and its events are waited for. The
        // sources stay held until the stream is idle, even if only one copy could be queued.
        unsafe {
            lock(&slot.released).iter().try_for_each(|&event| driver.cuEventSynchronize(event))?;
            let queued = [(slot.data, held.data()), (slot.rows, rows)]
                .into_iter()
                .filter(|(_, from)| !from.is_empty())
                .try_for_each(|(to, from)| {
                    driver.cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream)
                });
            queued.and(driver.cuStreamSynchronize(stream))
        }
    }

    /// Ignores failures: a drop cannot report them, and in a broken context every call fails.
    fn free(&self, driver: &Driver) {
        // SAFETY: the copy thread and every buffer are gone. Each handle is ours, and is freed
        // once, after the work that used it.
        unsafe {
            for slot in &self.slots {
                for &event in lock(&slot.released).iter() {
                    let _ = driver.cuEventSynchronize(event);
                    let _ = driver.cuEventDestroy_v2(event);
                }
            }
            if let Some(stream) = self.stream {
                let _ = driver.cuStreamSynchronize(stream);
                let _ = driver.cuStreamDestroy_v2(stream);
            }
            if let Some(start) = self.allocation {
                let _ = driver.cuMemFree_v2(start);
            }
        }
    }
}

fn create_event(driver: &Driver) -> Result<Handle, Failure> {
    // Blocking, so that the copy thread sleeps while it waits for a slow kernel.
    let (flags, mut event) = (cuda::EVENT_BLOCKING_SYNC | cuda::EVENT_DISABLE_TIMING, Handle::NULL);
    // SAFETY: it stores one handle.
    unsafe { driver.cuEventCreate(&mut event, flags) }.map(|()| event)
}

/// Records an event on each stream, and makes more events if need be. False if a stream is
/// capturing a graph: the event would become part of it, and waiting for it would invalidate it.
///
/// # Safety
/// Each stream must be live, or one of the default ones.
unsafe fn record(
    driver: &Driver,
    events: &mut Vec<Handle>,
    streams: &[*mut c_void],
) -> Result<bool, Failure> {
    for (index, &stream) in streams.iter().enumerate() {
        if index == events.len() {
            events.push(create_event(driver)?);
        }
        let mut status = 0;
        // SAFETY: the caller's promise.
        unsafe {
            driver.cuStreamIsCapturing(Handle(stream), &mut status)?;
            if status != 0 {
                return Ok(false);
            }
            driver.cuEventRecord(events[index], Handle(stream))?;
        }
    }
    Ok(true)
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        if !self.gpu.is_inherited()
            && let Ok(driver) = self.gpu.enter()
        {
            self.free(&driver);
        }
    }
}

impl fmt::Debug for GpuMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("GpuMemory").field(&self.gpu.ordinal()).finish()
    }
}
