//! NumPy's `.npy` format, version 1.0, for an array that grows along its first axis.

use std::io::{Seek, SeekFrom, Write};

use super::file::Output;
use crate::error::Result;

/// The header is padded to this, so that it can be rewritten in place.
const HEADER_BYTES: usize = 192;
const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";

pub struct Array {
    pub output: Output,
    /// NumPy's name for the type of the elements.
    element: &'static str,
    rows: u64,
    /// The shape of a row. The first one sets it, and the type.
    shape: Option<Vec<usize>>,
    /// The number of rows in the file's header.
    declared: Option<u64>,
}

pub struct Row<'a> {
    pub element: &'static str,
    pub shape: Vec<usize>,
    pub bytes: &'a [u8],
}

impl Array {
    /// It has this type for as long as it is empty.
    pub fn new(output: Output, element: &'static str) -> Self {
        Self { output, element, rows: 0, shape: None, declared: None }
    }

    /// Whether the row can be appended.
    pub fn takes(&self, row: &Row<'_>) -> bool {
        self.shape.as_ref().is_none_or(|shape| (self.element, shape) == (row.element, &row.shape))
    }

    pub fn append(&mut self, row: Row<'_>) -> Result<()> {
        if self.shape.is_none() {
            (self.element, self.shape) = (row.element, Some(row.shape));
            self.write_header()?;
        }
        self.output.write(|file| file.write_all(row.bytes))?;
        self.rows += 1;
        Ok(())
    }

    /// Makes the header declare every row. NumPy ignores what follows those that it declares, so
    /// the file can be read at any time.
    pub fn update_header(&mut self) -> Result<()> {
        if self.declared == Some(self.rows) { Ok(()) } else { self.write_header() }
    }

    fn write_header(&mut self) -> Result<()> {
        let Self { element, rows, .. } = *self;
        let axes: String = self.shape.iter().flatten().map(|axis| format!(" {axis},")).collect();
        let fields =
            format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({rows},{axes})}}");
        let length = HEADER_BYTES - MAGIC.len() - 2;
        let fields = format!("{fields:<0$}\n", length - 1);
        // Seeking flushes, so the rows are in the file before the header that declares them.
        self.output.write(|file| {
            file.rewind()?;
            file.write_all(&[MAGIC, &(length as u16).to_le_bytes(), fields.as_bytes()].concat())?;
            file.seek(SeekFrom::End(0)).map(drop)
        })?;
        self.declared = Some(rows);
        Ok(())
    }
}
