//! The options `shape` and `axes`.

use arrayvec::ArrayVec;

use crate::error::{Error, Result};
use crate::stage::Options;

pub const MAX_AXES: usize = 8;
/// The most elements in an array.
const MAX_ELEMENTS: usize = 1 << 30;

pub struct Shape {
    /// The axes as they were sent. One may be `None`, and as long as a record allows.
    sent: Vec<Option<usize>>,
    /// For each axis of the output, its number in `sent`.
    pub axes: Vec<usize>,
    /// The elements of the axes that were given.
    pub row: usize,
}

impl Shape {
    pub fn read(options: &mut Options) -> Result<Self> {
        let (sent, row) = options.read("shape", parse_shape)?.unwrap_or((vec![None], 1));
        let axes = options.read("axes", |text| parse_axes(text, sent.len()))?;
        Ok(Self { axes: axes.unwrap_or_else(|| (0..sent.len()).collect()), sent, row })
    }

    /// The length of the free axis when so many elements were sent, or 1 if there is none.
    pub fn rows(&self, elements: usize) -> usize {
        if self.is_fixed() { 1 } else { elements / self.row }
    }

    pub fn is_fixed(&self) -> bool {
        !self.sent.contains(&None)
    }

    /// Gives the free axis its length, when every record has so many elements.
    pub fn fix(&mut self, elements: usize) {
        let rows = self.rows(elements).max(1);
        self.sent.iter_mut().for_each(|axis| _ = axis.get_or_insert(rows));
        self.row *= rows;
    }

    /// Whether the elements change their order.
    pub fn is_turned(&self) -> bool {
        !self.axes.iter().filter(|&&axis| self.sent[axis] != Some(1)).is_sorted()
    }

    pub fn sent(&self, rows: usize) -> ArrayVec<usize, MAX_AXES> {
        self.sent.iter().map(|axis| axis.unwrap_or(rows)).collect()
    }

    pub fn output(&self) -> Vec<Option<usize>> {
        self.axes.iter().map(|&axis| self.sent[axis]).collect()
    }
}

/// The axes, and the product of those that are given.
fn parse_shape(text: &str) -> Result<(Vec<Option<usize>>, usize)> {
    let axis = |word: &str| match word.trim() {
        "-1" => Some(None),
        word => word.parse().ok().filter(|&length| length > 0).map(Some),
    };
    let axes: Option<Vec<_>> = text.split('x').map(axis).collect();
    let axes = axes.filter(|axes| axes.iter().filter(|axis| axis.is_none()).count() <= 1);
    let axes = axes.filter(|axes| axes.len() <= MAX_AXES).ok_or_else(|| {
        let help = format!("write up to {MAX_AXES} lengths, such as 512x1024. One may be -1");
        Error::new(format!("`{text}` is not a shape")).help(help)
    })?;
    match axes.iter().flatten().fold(1, |all: usize, &axis| all.saturating_mul(axis)) {
        elements @ ..=MAX_ELEMENTS => Ok((axes, elements)),
        _ => Err(Error::new(format!("`{text}` is too large")).help("give at most 2^30 elements")),
    }
}

fn parse_axes(text: &str, count: usize) -> Result<Vec<usize>> {
    let axes: Option<Vec<usize>> = text.split('x').map(|word| word.trim().parse().ok()).collect();
    let is_order = |axes: &Vec<_>| axes.len() == count && (0..count).all(|n| axes.contains(&n));
    axes.filter(is_order).ok_or_else(|| {
        let reversed = Vec::from_iter((0..count).rev().map(|axis| axis.to_string())).join("x");
        Error::new(format!("`{text}` is no order of the {count} axes of `shape`"))
            .help(format!("name each once, counting from 0, as in {reversed}"))
    })
}
