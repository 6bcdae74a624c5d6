//! One row on its way into a file.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use clop::{Array, Format, Frame, Kind, Slice};

/// Stands for a key or a column's value that is not known.
pub const UNKNOWN: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Which of the card's formats it has.
    pub table: usize,
    pub record: Record<'a>,
    /// What a worker has made of it: an array's chunk, or a slice's columns.
    pub packed: Option<&'a [u8]>,
    pub key: u64,
    /// In nanoseconds since 1970.
    pub arrival: u64,
    pub channel: u16,
    pub sender: SocketAddr,
    /// The frames just before it that have no row.
    pub missing_before: u64,
    pub starts_run: bool,
    pub is_stray: bool,
}

#[derive(Clone, Copy)]
pub enum Record<'a> {
    Array(Array<'a>),
    Slice(Slice<'a>),
    /// A frame that never came.
    Lost,
}

impl<'a> Record<'a> {
    pub fn parse(format: &'a Format, bytes: &'a [u8]) -> Result<Self> {
        let record = match format.kind {
            Kind::Slices => Slice::parse(bytes).map(Self::Slice),
            _ => Array::new(format, bytes).map(Self::Array),
        };
        record.context(
            "a record does not have the format that the card gave for it\n\
             help: use a nanet-write and a nanet-emu of the same release",
        )
    }

    pub fn frame(&self) -> Option<Frame<'a>> {
        if let Self::Array(array) = self { array.frame() } else { None }
    }
}

impl<'a> Entry<'a> {
    pub fn is_lost(&self) -> bool {
        matches!(self.record, Record::Lost)
    }

    pub fn slice(&self) -> Option<Slice<'a>> {
        if let Record::Slice(slice) = self.record { Some(slice) } else { None }
    }

    /// What it holds, before any packing.
    pub fn samples(&self) -> &'a [u8] {
        match self.record {
            Record::Array(array) => array.bytes(),
            Record::Slice(_) | Record::Lost => self.packed.unwrap_or_default(),
        }
    }

    /// What goes to the disk.
    pub fn stored(&self) -> &'a [u8] {
        self.packed.unwrap_or(self.samples())
    }
}
