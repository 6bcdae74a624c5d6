//! The card's end of a CLOP.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use crate::layout::{Detail, Header, Layout, Row};
use crate::memory::Region;
use crate::ring::{Cursor, Event};
use crate::window::{self, Placement, Window};

/// Fills a CLOP's buffers in order. A CLOP has only one.
///
/// The application can write anywhere in the memory at any time. So this holds references only to
/// atomics, and reaches the rest through raw pointers. In turn, the card must write only buffers
/// that [are free](Self::is_free_at).
#[derive(Debug)]
pub struct Writer {
    region: Region,
    cursor: Cursor,
}

/// The buffers that a [`Writer`] had published at one moment. It keeps their memory mapped.
#[derive(Debug)]
pub struct Published {
    region: Region,
    cursor: Cursor,
}

impl Published {
    /// The ring's layout.
    pub fn layout(&self) -> &Layout {
        self.region.layout()
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.cursor.sequence()
    }

    /// How many of them are still ready or held. It reads a cache line for each buffer of the ring.
    pub fn occupied(&self) -> usize {
        self.cursor.occupied(self.region.slots())
    }
}

impl Writer {
    /// Maps a CLOP's memory. Fails with `ResourceBusy` if it has had a writer before.
    pub fn map(memfd: impl AsFd, layout: Layout) -> io::Result<Self> {
        let region = Region::map(memfd, layout)?;
        region.header().writer.acquire("writer")?;
        Ok(Self { region, cursor: Cursor::default() })
    }

    /// Faults every page in.
    pub fn prefault(&self) -> io::Result<()> {
        self.region.mapping.prefault()
    }

    /// The layout, from private memory.
    #[inline]
    pub fn layout(&self) -> &Layout {
        self.region.layout()
    }

    /// The address of the first buffer in this process.
    pub fn data_address(&self) -> u64 {
        self.region.data_address()
    }

    /// The shared header.
    #[inline]
    pub fn header(&self) -> &Header {
        self.region.header()
    }

    /// The position of the current buffer: the next to be published.
    #[inline]
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Whether the application has released the current buffer.
    #[inline]
    pub fn is_free(&self) -> bool {
        self.cursor.is_free(self.region.slots())
    }

    /// Whether buffer `sequence`, the current one or a later one, is free already.
    pub fn is_free_at(&self, sequence: u64) -> bool {
        Cursor::at(sequence, self.region.slots()).is_free(self.region.slots())
    }

    /// Whether the application has taken buffer `sequence`, one of the latest lap.
    pub fn is_taken(&self, sequence: u64) -> bool {
        Cursor::at(sequence, self.region.slots()).is_taken(self.region.slots())
    }

    /// The buffers published so far, for another thread to count.
    pub fn published(&self) -> Published {
        Published { region: self.region.clone(), cursor: self.cursor.clone() }
    }

    /// Hands the current buffer to the application, and moves to the next.
    #[inline]
    pub fn publish(&mut self, event: &Event) {
        window::store_fence();
        self.cursor.publish(self.region.slots(), event);
    }

    /// Writes a row of the current buffer's side table.
    #[inline]
    pub fn write_row(&mut self, position: usize, row: Row) {
        let table = self.region.rows(self.cursor.index(), position + 1);
        // SAFETY: the bounds are checked, and nothing borrows from this mapping.
        unsafe { table.add(position).write(row) }
    }

    /// Writes the current buffer's detail table from row `first` on, if the CLOP has such tables.
    #[inline(always)]
    pub fn write_details(&mut self, first: usize, details: impl Iterator<Item = Detail>) {
        if self.layout().details_at().is_none() {
            return;
        }
        for (position, detail) in (first..).zip(details) {
            let Some(table) = self.region.details(self.cursor.index(), position + 1) else { break };
            // SAFETY: the bounds are checked, and nothing borrows from this mapping.
            unsafe { table.add(position).write(detail) }
        }
    }

    /// Copies `bytes` to `offset` from the first buffer.
    #[inline]
    pub fn write_data(&mut self, offset: usize, bytes: &[u8], placement: Placement) {
        let target = self.region.data(offset, bytes.len());
        // SAFETY: the bounds are checked, and nothing borrows from this mapping.
        unsafe { window::copy(bytes, target, placement) }
    }

    /// Copies bytes back from `offset`. The application may have changed them.
    pub fn read_data(&self, offset: usize, bytes: &mut [u8]) {
        let source = self.region.data(offset, bytes.len());
        // SAFETY: the bounds are checked, and a borrowed slice lies elsewhere.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Opens `bytes`, counted from the first buffer, and `rows` of the current buffer's side table.
    #[inline(always)]
    pub fn window(
        &mut self,
        bytes: Range<usize>,
        rows: Range<usize>,
        placement: Placement,
    ) -> Window<'_> {
        let data = self.region.data(bytes.start, bytes.len());
        let row = self.region.rows(self.cursor.index(), rows.end).wrapping_add(rows.start);
        // SAFETY: both ranges are checked, and the window borrows `self` exclusively.
        unsafe { Window::new(data, bytes.len(), row, rows.len(), placement) }
    }
}
