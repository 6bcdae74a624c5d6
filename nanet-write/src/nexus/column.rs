//! A dataset that grows by rows, and is written a whole chunk at a time.

use std::iter;

use clop::Dtype;
use hdf5::types::{FloatSize, IntSize, TypeDescriptor};
use hdf5::{Dataset, Extent, Group, Result};

use super::raw;
use crate::pack::{Compression, GZIP_LEVEL};

/// How a column is cut into chunks.
#[derive(Clone, Copy)]
pub enum Chunks {
    /// One for each row, which comes packed.
    Rows(Compression),
    /// Long ones, which the column packs.
    Long(Compression),
    /// Short and plain ones, for the values that go with a frame.
    Short,
}

pub struct Column {
    pub dataset: Dataset,
    /// The dataset's, with the number of rows first.
    shape: Vec<usize>,
    compression: Compression,
    sample_bytes: usize,
    pub row_bytes: usize,
    chunk_rows: usize,
    /// The rows in whole chunks.
    closed: usize,
    /// The rows after those.
    open: Vec<u8>,
    packed: Vec<u8>,
}

impl Column {
    pub fn create(
        group: &Group,
        name: &str,
        dtype: &TypeDescriptor,
        row: &[usize],
        chunks: Chunks,
    ) -> Result<Self> {
        let (sample_bytes, shape) = (dtype.size(), [&[0], row].concat());
        let row_bytes = sample_bytes * row.iter().product::<usize>();
        let (chunk_bytes, compression) = match chunks {
            Chunks::Rows(compression) => (0, compression),
            Chunks::Long(compression) => (128 << 10, compression),
            Chunks::Short => (4 << 10, Compression::None),
        };
        let chunk_rows = (chunk_bytes / row_bytes).max(1);
        let axes = iter::once(Extent::resizable(0)).chain(row.iter().copied().map(Extent::fixed));
        let builder = group.new_dataset_builder().chunk([&[chunk_rows], row].concat());
        let builder = match compression {
            // The filter's version, the sample's size, the default size of block, and LZ4.
            Compression::Bitshuffle => {
                builder.add_filter(raw::BITSHUFFLE, &[0, 5, sample_bytes as u32, 0, 2])
            }
            Compression::Gzip => builder.shuffle().deflate(GZIP_LEVEL),
            Compression::None => builder,
        };
        Ok(Self {
            dataset: builder.empty_as(dtype).shape(axes.collect::<Vec<_>>()).create(name)?,
            shape,
            compression,
            sample_bytes,
            row_bytes,
            chunk_rows,
            closed: 0,
            open: Vec::new(),
            packed: Vec::new(),
        })
    }

    pub fn rows(&self) -> usize {
        self.closed + self.open.len() / self.row_bytes
    }

    /// The most that a flush writes.
    pub fn flush_bytes(&self) -> usize {
        if self.chunk_rows > 1 { self.chunk_rows * self.row_bytes } else { 0 }
    }

    /// Adds a row to a column of [`Chunks::Rows`]. One without a chunk reads as zeros.
    pub fn put(&mut self, chunk: Option<&[u8]>) -> Result<()> {
        self.closed += 1;
        self.resize()?;
        chunk.map_or(Ok(()), |own| raw::write_chunk(&self.dataset, self.closed - 1, own, true))
    }

    /// Adds a row of one number, which is cut to the column's width.
    pub fn push(&mut self, number: u64) -> Result<()> {
        self.extend(&number.to_le_bytes()[..self.row_bytes])
    }

    /// Adds whole rows.
    pub fn extend(&mut self, mut rows: &[u8]) -> Result<()> {
        let chunk_bytes = self.chunk_rows * self.row_bytes;
        while let Some((now, later)) = rows.split_at_checked(chunk_bytes - self.open.len()) {
            self.open.extend_from_slice(now);
            self.write_open_chunk(true)?;
            self.closed += self.chunk_rows;
            self.open.clear();
            rows = later;
        }
        self.open.extend_from_slice(rows);
        Ok(())
    }

    /// Shows readers all its rows. `is_last` says that no more will come.
    pub fn flush(&mut self, is_last: bool) -> Result<()> {
        if self.rows() > self.shape[0] {
            self.write_open_chunk(is_last)?;
        }
        self.dataset.flush()
    }

    /// A chunk that will be written again goes out plain, and stays so. Thus it keeps its size and
    /// its place: a file that can be read while it grows never reuses a place that it has left.
    fn write_open_chunk(&mut self, is_final: bool) -> Result<()> {
        let is_packed = is_final && self.shape[0] == self.closed;
        self.resize()?;
        let length = self.open.len();
        self.open.resize(self.chunk_rows * self.row_bytes, 0);
        self.packed.clear();
        if is_packed {
            self.compression.pack(&self.open, self.sample_bytes, &mut self.packed);
        }
        let chunk = if is_packed { &self.packed } else { &self.open };
        raw::write_chunk(&self.dataset, self.closed, chunk, is_packed)?;
        self.open.truncate(length);
        Ok(())
    }

    fn resize(&mut self) -> Result<()> {
        self.shape[0] = self.rows();
        self.dataset.resize(&self.shape)
    }
}

pub fn descriptor(dtype: Dtype) -> TypeDescriptor {
    let size = IntSize::from_int(dtype.size()).expect("a sample has 1, 2, 4 or 8 bytes");
    match dtype {
        Dtype::F32 => TypeDescriptor::Float(FloatSize::U4),
        Dtype::F64 => TypeDescriptor::Float(FloatSize::U8),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => TypeDescriptor::Integer(size),
        _ => TypeDescriptor::Unsigned(size),
    }
}
