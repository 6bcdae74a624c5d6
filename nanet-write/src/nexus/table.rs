//! An `NXdata` group: columns, each with the function that fills it from an entry.

use std::io::Write;
use std::net::SocketAddr;

use hdf5::types::TypeDescriptor::{self, FixedAscii};
use hdf5::{Group, Result};

use super::attributes;
use super::column::{Chunks, Column};
use crate::entry::Entry;

/// Room for an IPv6 address and a port.
const SENDER_BYTES: usize = 48;
pub const SENDER: TypeDescriptor = FixedAscii(SENDER_BYTES);

type Fill = Box<dyn FnMut(&Entry<'_>, &mut Column) -> Result<()> + Send>;

pub struct Table {
    pub group: Group,
    /// They are flushed in this order, so a row that a reader finds in the last is in them all.
    columns: Vec<(Column, Fill)>,
}

impl Table {
    /// `signal` names the column that a viewer should show.
    pub fn create(parent: &Group, name: &str, signal: &str) -> Result<Self> {
        let group = attributes::group(parent, name, "NXdata")?;
        attributes::set(&group, "signal", signal)?;
        Ok(Self { group, columns: Vec::new() })
    }

    /// Adds a column of this type, shape of row and kind of chunks.
    pub fn add(
        &mut self,
        name: &str,
        (dtype, row, chunks): (TypeDescriptor, &[usize], Chunks),
        fill: impl FnMut(&Entry<'_>, &mut Column) -> Result<()> + Send + 'static,
    ) -> Result<&Column> {
        let column = Column::create(&self.group, name, &dtype, row, chunks)?;
        Ok(&self.columns.push_mut((column, Box::new(fill))).0)
    }

    /// Adds a column with one number for each entry.
    pub fn add_number(
        &mut self,
        name: &str,
        dtype: TypeDescriptor,
        mut value: impl FnMut(&Entry<'_>) -> u64 + Send + 'static,
    ) -> Result<&Column> {
        self.add(name, (dtype, &[], Chunks::Short), move |entry, column| column.push(value(entry)))
    }

    pub fn append(&mut self, entry: &Entry<'_>) -> Result<()> {
        self.columns.iter_mut().try_for_each(|(column, fill)| fill(entry, column))
    }

    pub fn flush(&mut self, is_last: bool) -> Result<()> {
        self.columns.iter_mut().try_for_each(|(column, _)| column.flush(is_last))
    }

    pub fn flush_bytes(&self) -> usize {
        self.columns.iter().map(|(column, _)| column.flush_bytes()).sum()
    }

    /// About what an entry adds to the file, and no less.
    pub fn bytes_for(&self, entry: &Entry<'_>) -> usize {
        let values: usize = self.columns[1..].iter().map(|(column, _)| column.row_bytes).sum();
        let holes = entry.record.frame().map_or(0, |frame| frame.holes().count());
        let sources = entry.slice().map_or(0, |slice| slice.sources().len());
        // The 64th is for the index of chunks, and for samples that grow when they are packed.
        (entry.stored().len() + values + 64 * (1 + holes + sources)) * 65 / 64
    }
}

/// Adds a row to a column of the type [`SENDER`].
pub fn push_sender(column: &mut Column, sender: SocketAddr) -> Result<()> {
    let mut text = [0; SENDER_BYTES];
    let _ = write!(&mut text[..], "{sender}");
    column.extend(&text)
}
