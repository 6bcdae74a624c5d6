//! Registering a CLOP, and waiting on it.

use std::ffi::{c_int, c_uint};
use std::ops::Deref;
use std::sync::Arc;

use clop::binding::{self, PerClop, SharedRing, WaitError};
use clop::{Gpu, Poll};

use crate::config::{clop_config, duration};
use crate::device::{DEVICES, clop_device};
use crate::event::clop_event;
use crate::handle::Table;
use crate::held::Places;
use crate::pointer::{self, SizeTagged};
use crate::status::{CLOP_END, CLOP_ERROR_BUSY, CLOP_OK, CLOP_PENDING, Failure, Result, guard};

/// A registered CLOP, or one for each poll thread.
pub struct clop_ring;

#[derive(Clone)]
pub(crate) struct Registered(Arc<(SharedRing, Arc<Places>)>);

impl Deref for Registered {
    type Target = SharedRing;

    fn deref(&self) -> &SharedRing {
        &self.0.0
    }
}

pub(crate) static RINGS: Table<clop_ring, Registered> =
    Table::new("clop_register gave, and clop_deregister has not had");

/// A ring's totals since it was registered, summed over its CLOPs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_totals {
    struct_size: usize,
    /// Buffers closed.
    buffers: u64,
    /// Records in them.
    records: u64,
    /// Bytes in them.
    bytes: u64,
    /// Records lost, including any since the latest event.
    lost: u64,
}

// SAFETY: numbers, after the tag.
unsafe impl SizeTagged for clop_totals {}

/// Registers a CLOP. Where registrations overlap, the earliest gets the record.
///
/// If its channels are on several poll threads, each thread gets a CLOP like `config`, and the ring
/// serves them all. A wait takes the buffer that closed first. `event.clop` says whose it is, and
/// each CLOP numbers its own buffers. With `memory`, the channels must be on one thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register(
    device: *mut clop_device,
    config: *const clop_config,
    ring: *mut *mut clop_ring,
) -> c_int {
    // SAFETY: the crate's rule.
    guard(|| unsafe { register(device, config, None, ring) })
}

/// Registers a CLOP in the memory of a GPU, numbered as for cudaSetDevice. A library thread copies
/// each closed buffer over by DMA, before a wait hands it out. With `memory` of the application's
/// own, this first waits for all work that is queued on the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register_gpu(
    device: *mut clop_device,
    config: *const clop_config,
    gpu: c_uint,
    ring: *mut *mut clop_ring,
) -> c_int {
    // SAFETY: the crate's rule.
    guard(|| unsafe { register(device, config, Some(gpu), ring) })
}

/// Another name for clop_register.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register_all(
    device: *mut clop_device,
    config: *const clop_config,
    ring: *mut *mut clop_ring,
) -> c_int {
    // SAFETY: the crate's rule.
    unsafe { clop_register(device, config, ring) }
}

/// Another name for clop_register_gpu.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_register_all_gpu(
    device: *mut clop_device,
    config: *const clop_config,
    gpu: c_uint,
    ring: *mut *mut clop_ring,
) -> c_int {
    // SAFETY: the crate's rule.
    unsafe { clop_register_gpu(device, config, gpu, ring) }
}

unsafe fn register(
    device: *mut clop_device,
    config: *const clop_config,
    gpu: Option<c_uint>,
    ring: *mut *mut clop_ring,
) -> Result<c_int> {
    let device = DEVICES.get(device)?;
    // SAFETY: the crate's rule, and for own memory the comment on that field.
    let (place, ring) = unsafe {
        let place = pointer::output(ring, "ring")?;
        let described = pointer::read_tagged(config, "config")?;
        let (config, memory) = described.translate()?;
        let ring: SharedRing = match (gpu.map(Gpu::open).transpose()?, memory) {
            (None, None) => device.register(config)?.into(),
            (None, Some(memory)) => device.register_raw(config, memory)?.into(),
            (Some(gpu), None) => device.register_gpu(config, &gpu)?.into(),
            (Some(gpu), Some(memory)) => {
                let addresses: Vec<_> = memory.iter().map(|start| start.addr() as u64).collect();
                device.register_gpu_raw(config, &gpu, &addresses, ())?.into()
            }
        };
        (place, ring)
    };
    let places = Places::new((0..).map_while(|clop| ring.buffers_of(clop)));
    place.write(RINGS.insert(Registered(Arc::new((ring, places)))));
    Ok(CLOP_OK)
}

/// Leaves without loss. The card stops matching records to this ring, closes its buffer and ends
/// its stream: wait on until CLOP_END. The next registration takes over at the next record. Any
/// thread may call it, though no signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn clop_finish(ring: *mut clop_ring) -> c_int {
    guard(|| Ok(RINGS.get(ring)?.finish().map(|()| CLOP_OK)?))
}

/// Deregisters a CLOP. Another thread's wait on it ends with CLOP_ERROR_HANDLE. When this returns,
/// nothing more is written to the application's own memory. Held buffers still need releasing.
#[unsafe(no_mangle)]
pub extern "C" fn clop_deregister(ring: *mut clop_ring) -> c_int {
    guard(|| {
        RINGS.remove(ring)?.close();
        Ok(CLOP_OK)
    })
}

/// Waits for the next buffer, for at most `timeout_ns`: 0 only looks, and CLOP_FOREVER never gives
/// up. Signals do not end it. Returns CLOP_OK and fills `event`, or CLOP_PENDING, or CLOP_END.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_wait(
    ring: *mut clop_ring,
    timeout_ns: u64,
    event: *mut clop_event,
) -> c_int {
    // SAFETY: the crate's rule.
    unsafe { clop_wait_any(&raw const ring, 1, timeout_ns, event) }
}

/// Like clop_wait, for `count` rings. The buffer that closed first comes first, and the answer is
/// CLOP_END once every stream has ended. If a ring has failed, `event->position` says which, and
/// the wait can go on without it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_wait_any(
    rings: *const *mut clop_ring,
    count: usize,
    timeout_ns: u64,
    event: *mut clop_event,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (handles, fill) = unsafe {
            (pointer::array(rings, count, "rings")?, pointer::tagged_output(event, "event")?)
        };
        let mut rings = PerClop::new();
        for &handle in handles {
            rings.push(RINGS.get(handle)?);
        }
        match binding::wait_any(&rings, duration(timeout_ns)) {
            Ok(Poll::Ready((position, buffer))) => {
                fill(clop_event::hold(position, buffer, &rings[position].0.1));
                Ok(CLOP_OK)
            }
            Ok(Poll::Pending) => Ok(CLOP_PENDING),
            Ok(Poll::End) => Ok(CLOP_END),
            Err(busy @ WaitError::Busy) => Err(Failure::new(CLOP_ERROR_BUSY, busy.to_string())),
            Err(WaitError::Closed(position)) => Err(RINGS.unknown(handles[position])),
            Err(WaitError::Ring { position, error }) => {
                if let Some(position) = position {
                    // SAFETY: the crate's rule, and it has been found not to be null.
                    unsafe { clop_event::blame(event, position) };
                }
                Err(error.into())
            }
        }
    })
}

/// Returns a descriptor that becomes readable when there is news. Then call clop_wait with a
/// timeout of 0 until it answers CLOP_PENDING, which arms the descriptor again. Neither read from
/// it nor close it, and take it out of the event loop before clop_deregister.
#[unsafe(no_mangle)]
pub extern "C" fn clop_fd(ring: *mut clop_ring) -> c_int {
    guard(|| RINGS.get(ring)?.descriptor().ok_or_else(|| RINGS.unknown(ring)))
}

/// The totals so far. Under traffic, each is read at a slightly different moment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_get_totals(ring: *mut clop_ring, totals: *mut clop_totals) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(totals, "totals")? };
        let clop::Totals { buffers, records, bytes, lost, .. } = RINGS.get(ring)?.totals();
        fill(clop_totals { struct_size: size_of::<clop_totals>(), buffers, records, bytes, lost });
        Ok(CLOP_OK)
    })
}
