//! What a channel's records are.

use std::ffi::{c_char, c_int};

use clop::Kind;

use crate::device::{DEVICES, clop_device};
use crate::pointer::{self, SizeTagged};
use crate::status::{CLOP_OK, guard};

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

// SAFETY: numbers, after the tag.
unsafe impl SizeTagged for clop_format {}

/// As much of `text` as leaves room for its final zero.
fn c_string<const N: usize>(text: &str) -> [c_char; N] {
    let bytes = &text.as_bytes()[..text.len().min(N - 1)];
    std::array::from_fn(|at| bytes.get(at).map_or(0, |&byte| byte as c_char))
}

/// Asks the card what a channel's records are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_get_format(
    device: *mut clop_device,
    channel: u16,
    format: *mut clop_format,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(format, "format")? };
        let format = DEVICES.get(device)?.format(&[channel])?;
        let name = |number| c_string(format.columns.get(number).map_or("", String::as_str));
        fill(clop_format {
            struct_size: size_of::<clop_format>(),
            dtype: c_string(format.dtype.name()),
            element_size: format.dtype.size(),
            axes: format.shape.len(),
            shape: std::array::from_fn(|axis| {
                format.shape.get(axis).copied().flatten().unwrap_or(0)
            }),
            is_frame: matches!(format.kind, Kind::Slots | Kind::Offsets).into(),
            columns: format.columns.len(),
            column_names: std::array::from_fn(name),
        });
        Ok(CLOP_OK)
    })
}
