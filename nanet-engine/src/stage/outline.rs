//! What one stage tells the next about its records, while a chain is built.

use clop_abi::format::{Format, Kind};

#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub format: Format,
    /// The length of the longest array, if there is a limit.
    pub array: Option<usize>,
    /// The most bytes in a frame's mask or holes, and the most pieces that a frame lies in.
    pub table: usize,
    pub pieces: usize,
}

impl Outline {
    /// Frames of bytes.
    pub fn frames(
        kind: Kind,
        shape: Vec<Option<usize>>,
        array: usize,
        table: usize,
        pieces: usize,
    ) -> Self {
        let mut format = Format::default();
        (format.kind, format.shape) = (kind, shape);
        Self { format, array: Some(array), table, pieces }
    }
}
