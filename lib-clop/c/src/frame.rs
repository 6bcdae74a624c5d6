//! Reading the frames of `assemble`.

use std::ffi::{c_int, c_void};
use std::ptr;

use clop::Frame;

use crate::pointer::{self, SizeTagged};
use crate::status::{CLOP_OK, Failure, Result, guard};

/// A record from the `assemble` stage: an array of equal slots, and which of them came. If the
/// stage places payloads by offset, with `at`, each byte is a slot. After an `array` stage, slots
/// and holes still describe the frame as it was sent.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_frame {
    struct_size: usize,
    /// The low 64 bits of its key.
    key: u64,
    /// All slots, back to back, with zeros where nothing came; or what `array` has made of them.
    /// The record starts with this.
    array: *const u8,
    /// The number of slots.
    slots: usize,
    /// The bytes in a slot.
    size: usize,
    /// Inside the record. Slot n came if `mask[n / 8] >> n % 8 & 1`. Null if the frame was placed
    /// by offset: see clop_read_holes.
    mask: *const u8,
    /// How many slots did not come.
    missing: usize,
    /// The length of `array`.
    bytes: usize,
    /// Bit n is set if column n came.
    known_columns: u64,
    /// The value of each `column`, in the order of the options: see clop_get_format.
    columns: [u64; 16],
}

// SAFETY: numbers and pointers, after the tag.
unsafe impl SizeTagged for clop_frame {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, bytes);
}

/// A stretch of a frame's bytes that did not come.
#[repr(C)]
pub struct clop_hole {
    /// Its first byte.
    start: usize,
    /// The byte after its last.
    end: usize,
}

fn parse(record: &[u8]) -> Result<Frame<'_>> {
    Frame::parse(record).ok_or_else(|| {
        Failure::argument("the record is not a frame, or is cut off: check `--stage`")
    })
}

/// Reads a frame that is in host memory. Nothing is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_frame(
    record: *const c_void,
    length: usize,
    frame: *mut clop_frame,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (record, fill) = unsafe {
            (pointer::bytes(record, length, "record")?, pointer::tagged_output(frame, "frame")?)
        };
        let frame = parse(record)?;
        let (mut known_columns, mut columns) = (0, [0; _]);
        for (number, (value, column)) in frame.columns().zip(&mut columns).enumerate() {
            known_columns |= u64::from(value.is_some()) << number;
            *column = value.unwrap_or(0);
        }
        fill(clop_frame {
            struct_size: size_of::<clop_frame>(),
            key: frame.key(),
            array: frame.array().as_ptr(),
            slots: frame.slots(),
            size: frame.size(),
            mask: if frame.mask().is_empty() { ptr::null() } else { frame.mask().as_ptr() },
            missing: frame.missing(),
            bytes: frame.array().len(),
            known_columns,
            columns,
        });
        Ok(CLOP_OK)
    })
}

/// Reads the holes of a frame of either kind. `holes` gets them in rising order, as far as its
/// `capacity` goes; `count` counts them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_read_holes(
    record: *const c_void,
    length: usize,
    holes: *mut clop_hole,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (record, count) = unsafe {
            (pointer::bytes(record, length, "record")?, pointer::output(count, "count")?)
        };
        let frame = parse(record)?;
        let found = frame.holes().map(|hole| clop_hole { start: hole.start, end: hole.end });
        // SAFETY: the crate's rule.
        unsafe { pointer::write_each(holes, capacity, found, "holes")? };
        count.write(frame.holes().count());
        Ok(CLOP_OK)
    })
}
