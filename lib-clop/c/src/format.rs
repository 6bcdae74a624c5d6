//! What a channel's records are.

use std::array;
use std::ffi::c_char;

use clop::{Format, Kind};
use clop_ffi::SizeTagged;

/// What a channel's records are. Each starts with an array, in C order and the host's byte order,
/// so a cast of the record's address gives the elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_format {
    struct_size: usize,
    /// NumPy's name for an element's type, such as "uint16" or "float32".
    dtype: [c_char; 8],
    /// The bytes in an element.
    element_size: usize,
    /// The number of axes.
    axes: usize,
    /// Their lengths. At most one is 0: it varies, and follows from the array's bytes.
    shape: [usize; 8],
    /// 1 if a record is a frame, for clop_read_frame.
    is_frame: usize,
    /// The number of a frame's columns.
    columns: usize,
    /// Their names, in the order of `clop_frame.columns`.
    column_names: [[c_char; 32]; 16],
}

impl SizeTagged for clop_format {}

/// As much of `text` as leaves room for its final zero.
fn c_string<const N: usize>(text: &str) -> [c_char; N] {
    let bytes = &text.as_bytes()[..text.len().min(N - 1)];
    array::from_fn(|at| bytes.get(at).map_or(0, |&byte| byte as c_char))
}

impl From<Format> for clop_format {
    fn from(format: Format) -> Self {
        let name = |number| c_string(format.columns.get(number).map_or("", String::as_str));
        Self {
            struct_size: size_of::<Self>(),
            dtype: c_string(format.dtype.name()),
            element_size: format.dtype.size(),
            axes: format.shape.len(),
            shape: array::from_fn(|axis| format.shape.get(axis).copied().flatten().unwrap_or(0)),
            is_frame: matches!(format.kind, Kind::Slots | Kind::Offsets).into(),
            columns: format.columns.len(),
            column_names: array::from_fn(name),
        }
    }
}
