//! Every call of the CUDA driver, behind a [`Kernel`] that is loaded and a [`Stream`] that runs it.
#![allow(unsafe_code)]

use std::ffi::{CString, c_uint};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{ptr, slice};

use anyhow::{Context as _, Result, anyhow, ensure};
use clop::cuda::{self, Driver, Failure, Handle};
use clop::{AnyBuffer, MappedRing};
use na62::m2egp::HEADER;
use zerocopy::IntoBytes;

use super::layout::{FINDING_BYTES, ROW_WORDS, THREADS, events};
use super::{Nvrtc, source};
use crate::find::{Algorithm, Found};
use crate::map::TubeMap;

const FAILED: &str = "cannot find rings on the GPU";

/// A GPU's primary context, which is where `clop` puts its buffers.
#[derive(Clone)]
struct Context(Arc<cuda::Context>);

/// What the driver has made, and the call that gives it back.
struct Owned<T: Copy>(T, Context, Free<T>);
type Free<T> = unsafe fn(&Driver, T) -> Result<(), Failure>;

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        let Self(made, context, free) = self;
        // SAFETY: it was made in this context, and whatever a kernel uses outlives its stream.
        let _ = context.within(|driver| unsafe { free(driver, *made) });
    }
}

impl Context {
    /// Makes the context current on this thread, for as long as `work` runs.
    fn within<T>(&self, work: impl FnOnce(&Driver) -> Result<T, Failure>) -> Result<T> {
        let outcome = self.0.enter().and_then(|driver| work(&driver));
        outcome.map_err(|failure| anyhow!("{failure}\nhelp: {}", remedy(failure)))
    }

    /// Compiles the kernels for this GPU and its driver.
    fn compile(&self) -> Result<Vec<u8>> {
        let (mut version, mut major, mut minor, device) = (0, 0, 0, self.0.device());
        // SAFETY: each stores one `int`.
        self.within(|driver| unsafe {
            driver.cuDriverGetVersion(&mut version)?;
            driver.cuDeviceGetAttribute(&mut major, cuda::COMPUTE_CAPABILITY_MAJOR, device)?;
            driver.cuDeviceGetAttribute(&mut minor, cuda::COMPUTE_CAPABILITY_MINOR, device)
        })?;
        Nvrtc::load(version / 1000)?.image(&source::cuda(), 10 * major + minor)
    }

    /// Memory of so many `bytes`: first `head`, and then zeros.
    fn map(&self, bytes: usize, head: &[u8]) -> Result<Mapped> {
        let (mut start, mut address) = (Handle::NULL, 0);
        // SAFETY: the calls store one value each, and the first gives that many bytes.
        self.within(|driver| unsafe {
            driver.cuMemHostAlloc(&mut start.0, bytes.max(1), cuda::MEMHOSTALLOC_DEVICEMAP)?;
            let memory = Owned(start, self.clone(), |driver, own| driver.cuMemFreeHost(own.0));
            start.0.cast::<u8>().write_bytes(0, bytes);
            slice::from_raw_parts_mut(start.0.cast(), bytes)[..head.len()].copy_from_slice(head);
            driver.cuMemHostGetDevicePointer_v2(&mut address, start.0, 0)?;
            Ok(Mapped { memory, bytes, address })
        })
    }
}

fn remedy(failure: Failure) -> &'static str {
    match failure.code {
        2 => "ask for fewer --workers or --in-flight, a smaller --size, or free some memory",
        200 | 209 | 218 | 222 => {
            "update the driver, or make the kernels with an NVRTC that is no newer than the \
             CUDA version in `nvidia-smi`"
        }
        700 | 702 | 710 | 714..=719 => "a kernel has failed: find it with compute-sanitizer",
        _ => "see what `nvidia-smi` and `dmesg` say of the GPU",
    }
}

/// Page-locked host memory, which a kernel reaches over the bus. It suits data that is used once.
struct Mapped {
    memory: Owned<Handle>,
    bytes: usize,
    /// Where a kernel sees it.
    address: u64,
}

/// An algorithm and a map, loaded on a GPU.
pub struct Kernel {
    context: Context,
    function: Handle,
    /// The device address of the table of tube positions, indexed by hit id.
    map: Owned<u64>,
    _module: Owned<Handle>,
}

impl Kernel {
    /// Loads the kernel from saved `ptx`, or else compiles it for this GPU.
    pub fn load(gpu: u32, ptx: Option<&Path>, algorithm: Algorithm, map: &TubeMap) -> Result<Self> {
        const REMEDY: &str = "--gpu needs an NVIDIA GPU that `nvidia-smi` lists, with a driver for \
                              CUDA 12 or later; leave it out to use the CPU";
        let context = cuda::Context::open(gpu).map_err(|e| anyhow!("{e}\nhelp: {REMEDY}"))?;
        let context = Context(Arc::new(context));
        let image = ptx.map_or_else(|| context.compile(), source::read_ptx);
        let kernel = image.and_then(|image| Self::upload(&context, &image, algorithm, map));
        kernel.with_context(|| format!("cannot load the kernels on GPU {gpu}"))
    }

    pub fn gpu(&self) -> clop::Gpu {
        Arc::clone(&self.context.0).into()
    }

    fn upload(context: &Context, image: &[u8], how: Algorithm, map: &TubeMap) -> Result<Self> {
        let tubes = map.positions().iter().map(|tube| tube.map_or([f32::NAN; 2], |t| [t.x, t.y]));
        let (name, tubes) = (CString::new(how.to_string())?, Vec::from_iter(tubes));
        let (mut module, mut function, mut map) = (Handle::NULL, Handle::NULL, 0);
        // SAFETY: the image is a whole cubin or ends in a zero, and both sides of the copy have
        // that many bytes.
        context.within(|driver| unsafe {
            driver.cuModuleLoadData(&mut module, image.as_ptr().cast())?;
            let _module = Owned(module, context.clone(), Driver::cuModuleUnload);
            driver.cuModuleGetFunction(&mut function, module, name.as_ptr())?;
            driver.cuMemAlloc_v2(&mut map, size_of_val(&*tubes))?;
            let map = Owned(map, context.clone(), Driver::cuMemFree_v2);
            driver.cuMemcpyHtoD_v2(map.0, tubes.as_ptr().cast(), size_of_val(&*tubes))?;
            // That copy may return before it has arrived, and the workers' streams do not wait.
            driver.cuCtxSynchronize()?;
            Ok(Self { context: context.clone(), function, map, _module })
        })
    }
}

/// A CUDA stream, for one buffer at a time. The kernel writes its findings straight to the host,
/// which spares a copy and its latency.
pub struct Stream<'a> {
    /// It comes first, so that a running kernel has ended before the rest is dropped.
    handle: Owned<Handle>,
    kernel: &'a Kernel,
    findings: Mapped,
    size: usize,
    /// The byte ranges of the latest buffer's records.
    records: Vec<Range<usize>>,
    /// The buffer that a running kernel reads, and the mapping through which it does.
    input: Option<(AnyBuffer, Option<Arc<MappedRing>>)>,
}

impl<'a> Stream<'a> {
    /// Records must start at multiples of this.
    pub const ALIGNMENT: usize = HEADER;

    /// For buffers of up to `size` bytes.
    pub fn new(kernel: &'a Kernel, size: usize) -> Result<Self> {
        let (context, mut handle) = (&kernel.context, Handle::NULL);
        let findings = context.map(size.div_ceil(HEADER).saturating_mul(FINDING_BYTES), &[]);
        let findings = findings.context("cannot make room for the GPU's findings")?;
        // SAFETY: it stores one handle, which is live until it is destroyed.
        let handle = context.within(|driver| unsafe {
            driver.cuStreamCreate(&mut handle, cuda::STREAM_NON_BLOCKING)?;
            Ok(Owned(handle, context.clone(), |driver, stream| {
                // After a failed wait, a kernel may still have to end.
                let _ = driver.cuStreamSynchronize(stream);
                driver.cuStreamDestroy_v2(stream)
            }))
        });
        let handle = handle.context("cannot create a stream")?;
        Ok(Self { handle, kernel, findings, size, records: Vec::new(), input: None })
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
        let Mapped { memory: Owned(start, context, _), bytes, .. } = &self.findings;
        // SAFETY: the stream is live. Once it is idle, the next launch needs this borrow to end.
        let findings = context.within(|driver| unsafe {
            driver.cuStreamSynchronize(self.handle.0)?;
            Ok(slice::from_raw_parts(start.0.cast(), *bytes))
        });
        let findings = findings.context(FAILED)?;
        self.input = None;
        Ok(self.records.iter().enumerate().flat_map(move |(number, record)| {
            events(findings, record.clone()).map(move |found| (number, found))
        }))
    }

    /// Like [`Self::start`] and [`Self::finish`], for any records, which it lays out as a CLOP would.
    pub fn search_all(kernel: &'a Kernel, records: &[Vec<u8>]) -> Result<Vec<Option<Found>>> {
        let (mut data, mut rows, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for record in records {
            let row = rows.push_mut([0_u32; ROW_WORDS]);
            (row[0], row[1]) = (data.len().try_into()?, record.len().try_into()?);
            places.push(data.len()..data.len() + record.len());
            data.extend(record);
            data.resize(data.len().next_multiple_of(Self::ALIGNMENT), 0);
        }
        let map = |all: &[u8]| kernel.context.map(all.len(), all).context("cannot hold events");
        let (data, rows) = (map(&data)?, map(rows.as_bytes())?);
        let mut stream = Self { records: places, ..Self::new(kernel, data.bytes)? };
        // SAFETY: the rows are the records', and both outlive the stream.
        unsafe { stream.launch(data.address, rows.address)? };
        Ok(stream.finish()?.map(|(_, found)| found).collect())
    }

    /// # Safety
    /// Until the stream is idle, `rows` must match `self.records`, and `data` must hold them.
    unsafe fn launch(&mut self, data: u64, rows: u64) -> Result<()> {
        let fits = |r: &Range<usize>| r.start.is_multiple_of(Self::ALIGNMENT) && r.end <= self.size;
        ensure!(self.records.iter().all(fits), "a record is out of place in its buffer");
        let (Kernel { context, function, map, .. }, stream) = (self.kernel, self.handle.0);
        let mut values = [data, rows, map.0, self.findings.address];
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
