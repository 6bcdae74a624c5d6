//! Launching the kernel on a buffer, and reading what it found.

use std::ffi::c_uint;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clop::cuda::{Handle, STREAM_NON_BLOCKING};
use clop::{AnyBuffer, MappedRing};
use na62::Time;
use na62::m2egp::HEADER;
use zerocopy::{FromBytes, IntoBytes};

use super::Kernel;
use super::layout::{FINDING_BYTES, Finding, ROW_WORDS, THREADS};
use super::mapped::Mapped;
use crate::find::{Ring, Rings};

const FAILED: &str = "cannot find rings on the GPU";

/// What was found in one event.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub time: Time,
    pub unknown_hits: usize,
    pub rings: Rings,
}

/// A CUDA stream, for one buffer at a time. The kernel writes its findings straight to the host,
/// which spares a copy and its latency.
pub struct Stream<'a> {
    kernel: &'a Kernel,
    handle: Handle,
    findings: Mapped<'a>,
    size: usize,
    /// The byte ranges of the latest buffer's records.
    records: Vec<Range<usize>>,
    /// The buffer that a running kernel reads, and the mapping through which it does.
    input: Option<(AnyBuffer, Option<Arc<MappedRing>>)>,
}

// SAFETY: the driver takes calls from any thread, and the findings are this stream's alone.
unsafe impl Send for Stream<'_> {}

impl<'a> Stream<'a> {
    /// Records must start at multiples of this.
    pub const ALIGNMENT: usize = HEADER;

    /// For buffers of up to `size` bytes.
    pub fn new(kernel: &'a Kernel, size: usize) -> Result<Self> {
        let (context, mut handle) = (&kernel.context, Handle::NULL);
        let findings = Mapped::zeroed(context, size.div_ceil(HEADER).saturating_mul(FINDING_BYTES))
            .context("cannot make room for the GPU's findings")?;
        // SAFETY: it stores one handle.
        let created = context
            .within(|driver| unsafe { driver.cuStreamCreate(&mut handle, STREAM_NON_BLOCKING) });
        created.context("cannot create a stream")?;
        Ok(Self { kernel, handle, findings, size, records: Vec::new(), input: None })
    }

    /// Launches the kernel on a buffer, and holds that until [`Self::finish`]. A buffer in host
    /// memory needs its ring's mapping.
    pub fn start(&mut self, buffer: AnyBuffer, mapped: Option<&Arc<MappedRing>>) -> Result<()> {
        ensure!(self.input.is_none(), "the stream is still busy");
        let places = buffer.side_table().iter().map(|r| r.offset()..r.offset() + r.length());
        self.records.clear();
        self.records.extend(places);
        let (data, rows) = match &buffer {
            AnyBuffer::Gpu(buffer) => (buffer.address(), buffer.side_table_address()),
            AnyBuffer::Host(buffer) => mapped
                .and_then(|ring| {
                    ring.address_of(buffer.data()).zip(ring.address_of(buffer.side_table()))
                })
                .context("the GPU cannot reach a buffer")?,
        };
        self.input = Some((buffer, mapped.cloned()));
        // SAFETY: those are the buffer's rows, and `input` is kept until the stream is idle.
        unsafe { self.launch(data, rows) }
    }

    /// Waits for the kernel, and yields each event's record number and result. `None` means that
    /// the rest of that record is malformed.
    pub fn finish(&mut self) -> Result<impl Iterator<Item = (usize, Option<Found>)>> {
        // SAFETY: the stream is live.
        let waited = (self.kernel.context)
            .within(|driver| unsafe { driver.cuStreamSynchronize(self.handle) });
        waited.context(FAILED)?;
        self.input = None;
        // SAFETY: the stream is idle, and the next launch needs this borrow to end.
        let findings = &*unsafe { self.findings.bytes() };
        Ok(self.records.iter().enumerate().flat_map(move |(number, record)| {
            events(findings, record.clone()).map(move |found| (number, found))
        }))
    }

    /// Like [`Self::start`] and [`Self::finish`], for any records, which it lays out as a CLOP would.
    pub fn search_all(kernel: &'a Kernel, records: &[Vec<u8>]) -> Result<Vec<Option<Found>>> {
        let room = |record: &Vec<u8>| record.len().next_multiple_of(Self::ALIGNMENT);
        let size = records.iter().map(room).sum();
        let mapped = |bytes| Mapped::zeroed(&kernel.context, bytes).context("cannot hold events");
        let (mut data, mut rows) = (mapped(size)?, mapped(records.len() * ROW_WORDS * 4)?);
        let (mut stream, mut offset) = (Self::new(kernel, size)?, 0);
        for (number, record) in records.iter().enumerate() {
            let row = [u32::try_from(offset)?, u32::try_from(record.len())?];
            // SAFETY: nothing is launched yet.
            let (data, rows) = unsafe { (data.bytes(), rows.bytes()) };
            data[offset..][..record.len()].copy_from_slice(record);
            rows[number * ROW_WORDS * 4..][..size_of_val(&row)].copy_from_slice(row.as_bytes());
            stream.records.push(offset..offset + record.len());
            offset += room(record);
        }
        // SAFETY: the rows are the records', and both outlive the stream.
        unsafe { stream.launch(data.address, rows.address)? };
        Ok(stream.finish()?.map(|(_, found)| found).collect())
    }

    /// # Safety
    /// Until the stream is idle, `rows` must match `self.records`, and `data` must hold them.
    unsafe fn launch(&mut self, data: u64, rows: u64) -> Result<()> {
        let fits = |r: &Range<usize>| r.start.is_multiple_of(Self::ALIGNMENT) && r.end <= self.size;
        ensure!(self.records.iter().all(fits), "a record is out of place in its buffer");
        let (Kernel { context, function, map, .. }, stream) = (self.kernel, self.handle);
        let mut values = [data, rows, *map, self.findings.address];
        let mut arguments = values.each_mut().map(|value| ptr::from_mut(value).cast());
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        let blocks = c_uint::try_from(self.records.len())?;
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: the kernel takes four pointers, and has a finding for each place in the records.
        let launched = context.within(|driver| unsafe {
            driver
                .cuLaunchKernel(*function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, extra)
        });
        launched.context(FAILED)
    }
}

/// Reads the findings of one record's events, stepping by each event's length.
fn events(findings: &[u8], mut rest: Range<usize>) -> impl Iterator<Item = Option<Found>> {
    std::iter::from_fn(move || {
        let place = (!rest.is_empty()).then_some(rest.start / HEADER * FINDING_BYTES)?;
        let (finding, _) = Finding::read_from_prefix(findings.get(place..)?).ok()?;
        rest.start += if finding.length == 0 { rest.len() } else { finding.length as usize };
        let rings = finding.rings.into_iter().take(finding.count as usize);
        Some((finding.length != 0).then(|| Found {
            time: Time { coarse: finding.coarse, fine: finding.fine as u8 },
            unknown_hits: finding.unknown_hits as usize,
            rings: rings.map(|[x, y, radius]| Ring { x, y, radius }).collect(),
        }))
    })
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let context = &self.kernel.context;
        // SAFETY: the stream is live. After a failed wait, a kernel may still have to end.
        let _ = context.within(|driver| unsafe {
            let _ = driver.cuStreamSynchronize(self.handle);
            driver.cuStreamDestroy_v2(self.handle)
        });
    }
}
