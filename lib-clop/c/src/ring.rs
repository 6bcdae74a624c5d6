//! A registered CLOP, and waiting on it.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use clop::binding::{self, PerClop, SharedRing, WaitError};
use clop::{Poll, Totals};
use clop_ffi::status::{CLOP_END, CLOP_ERROR_BUSY, CLOP_PENDING};
use clop_ffi::{Failure, Place, Result, SizeTagged};

use crate::event::clop_event;
use crate::handle::Table;
use crate::held::Places;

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

impl SizeTagged for clop_totals {}

impl From<Totals> for clop_totals {
    fn from(Totals { buffers, records, bytes, lost, .. }: Totals) -> Self {
        Self { struct_size: size_of::<Self>(), buffers, records, bytes, lost }
    }
}

pub(crate) fn open(ring: SharedRing) -> *mut clop_ring {
    let places = Places::new((0..).map_while(|clop| ring.buffers_of(clop)));
    RINGS.insert(Registered(Arc::new((ring, places))))
}

pub(crate) fn wait(
    handles: &[*mut clop_ring],
    timeout: Duration,
    event: Place<clop_event>,
) -> Result<c_int> {
    let mut rings = PerClop::new();
    for &handle in handles {
        rings.push(RINGS.get(handle)?);
    }
    match binding::wait_any(&rings, timeout) {
        Ok(Poll::Ready((position, buffer))) => {
            Ok(event.write(clop_event::hold(position, buffer, &rings[position].0.1)))
        }
        Ok(Poll::Pending) => Ok(CLOP_PENDING),
        Ok(Poll::End) => Ok(CLOP_END),
        Err(busy @ WaitError::Busy) => Err(Failure::new(CLOP_ERROR_BUSY, busy.to_string())),
        Err(WaitError::Closed(position)) => Err(RINGS.unknown(handles[position])),
        Err(WaitError::Ring { position, error }) => {
            if let Some(position) = position {
                event.write_field(offset_of!(clop_event, position), position);
            }
            Err(error.into())
        }
    }
}
