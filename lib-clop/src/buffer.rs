//! The buffers that a ring hands to the application.

use std::sync::Arc;

use clop_abi::reader::Held;

use crate::event::{Detail, Event, Row};
use crate::gpu::GpuBuffer;
use crate::journal::Hold;
use crate::own_memory::OwnMemory;

/// A closed buffer, held by the application. Dropping it releases it.
///
/// Several may be held, and released in any order from any thread, but the card fills them in
/// order: one held buffer blocks the ring once the card comes round to it. A buffer stays mapped
/// and unchanged after deregistration, and after the card's death.
#[derive(Debug)]
pub struct Buffer {
    pub(crate) held: Held,
    pub(crate) _hold: Option<Hold>,
    pub(crate) clop: usize,
    /// Where its bytes were copied, if the CLOP is in the application's own memory.
    pub(crate) copy: Option<Arc<OwnMemory>>,
}

impl Buffer {
    /// The records, back to back, with any alignment padding between them.
    #[inline]
    pub fn data(&self) -> &[u8] {
        match &self.copy {
            None => self.held.data(),
            Some(memory) => memory.copy_of(&self.held),
        }
    }

    /// Each record's bytes, in the order of the [side table](Self::side_table).
    #[inline]
    pub fn records(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let data = self.data();
        self.side_table().iter().map(move |row| &data[row.offset()..][..row.length()])
    }

    /// One row for each record.
    #[inline]
    pub fn side_table(&self) -> &[Row] {
        zerocopy::transmute_ref!(self.held.rows())
    }

    /// One row for each record, if [`ClopConfig::details`](crate::ClopConfig::details) asked.
    #[inline]
    pub fn details(&self) -> Option<&[Detail]> {
        Detail::table_of(&self.held)
    }

    /// What the card said when the buffer closed.
    #[inline]
    pub fn event(&self) -> Event {
        Event::of(&self.held, self.clop, self.data().as_ptr().addr())
    }
}

/// A buffer from a ring of either kind: see [`Ring::into_any`](crate::Ring::into_any).
#[derive(Debug)]
pub enum AnyBuffer {
    /// In host memory.
    Host(Buffer),
    /// In device memory.
    Gpu(GpuBuffer),
}

impl AnyBuffer {
    /// One row for each record.
    pub fn side_table(&self) -> &[Row] {
        match self {
            Self::Host(buffer) => buffer.side_table(),
            Self::Gpu(buffer) => buffer.side_table(),
        }
    }

    /// One row for each record, if [`ClopConfig::details`](crate::ClopConfig::details) asked.
    pub fn details(&self) -> Option<&[Detail]> {
        match self {
            Self::Host(buffer) => buffer.details(),
            Self::Gpu(buffer) => buffer.details(),
        }
    }

    /// What the card said when the buffer closed.
    pub fn event(&self) -> Event {
        match self {
            Self::Host(buffer) => buffer.event(),
            Self::Gpu(buffer) => buffer.event(),
        }
    }
}
