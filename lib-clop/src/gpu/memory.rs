//! A CLOP's device memory, and the ordering of the copies and kernels that use it.
//!
//! Slot `i` on the device belongs to whoever holds shared buffer `i`: first the copy thread, then a
//! `GpuBuffer`. Releasing after a stream records one of its CUDA events there, and frees the
//! shared buffer at once. The copy thread waits for those events before it next writes slot `i`.
//!
//! `cuLaunchHostFunc` could do the release instead. But it would stall the application's stream for
//! a round trip to the CPU, and is never called once a kernel has failed.

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use clop_abi::layout::{Geometry, Layout, Row};
use clop_abi::reader::{Held, RingView};

use super::Gpu;
use super::page_lock::PageLock;
use crate::Error;
use crate::cuda::{self, Context, Driver, Failure, Handle};
use crate::sync::lock;

/// The alignment of `cudaMalloc`, which kernels may rely on.
const ALIGNMENT: usize = 256;

/// Where one buffer lies on the device.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) data: u64,
    pub(super) rows: u64,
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

    pub(super) fn slot(&self, held: &Held) -> &Slot {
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

    /// Keeps the next copy out of this buffer's slot until `streams` have done what they have now.
    ///
    /// # Safety
    /// Each must be a live stream, or one of the default ones.
    pub(super) unsafe fn release_after(
        &self,
        held: &Held,
        streams: &[*mut c_void],
    ) -> Result<(), Error> {
        if self.gpu.is_inherited() {
            return Ok(());
        }
        // The copy thread leaves these events alone while `held` lives.
        let events = &mut lock(&self.slot(held).released);
        let sequence = held.cursor().sequence();
        let task = format_args!("release buffer {sequence} after its stream");
        // SAFETY: the caller's promise.
        let why = match self
            .gpu
            .enter()
            .and_then(|driver| unsafe { record(&driver, events, streams) })
        {
            Ok(true) => return Ok(()),
            Ok(false) => {
                format!("cannot {task}, which is capturing a graph\nhelp: {}", cuda::CAPTURE_REMEDY)
            }
            Err(cause) => cause.explain(task),
        };
        self.release_error.get_or_init(|| why.clone());
        Err(Error::Gpu(why))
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
