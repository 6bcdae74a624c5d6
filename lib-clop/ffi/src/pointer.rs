//! Reading and writing through the caller's pointers.
//!
//! # Safety
//! Each function needs a pointer that is null, or valid for what it is said to hold.
#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::slice;

use crate::status::{Failure, Result};

/// A larger `struct_size` is taken to be uninitialised.
const MAX_STRUCT_SIZE: usize = 4096;

/// A struct that opens with a `struct_size: usize`, has no padding, and may hold any bits.
///
/// # Safety
/// Implement it only for such a struct.
pub unsafe trait SizeTagged: Copy {
    /// Its size in the first release. Override it when the struct gains a field.
    const FIRST_SIZE: usize = size_of::<Self>();
}

fn null(name: &str) -> Failure {
    Failure::argument(format!("`{name}` is null: pass its address"))
}

/// An out-parameter, which must not be null.
pub unsafe fn output<'a, T>(place: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the module's rule.
    unsafe { place.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| null(name))
}

/// An array, which may be null if it is empty.
pub unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Failure::argument(format!("`{name}` cannot be {count} long: is that negative?")))
        }
        // SAFETY: the module's rule.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

/// An [`array`] of bytes.
pub unsafe fn bytes<'a>(first: *const c_void, count: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the module's rule.
    unsafe { array(first.cast(), count, name) }
}

/// Writes `items` to an array, as far as its `capacity` goes.
pub unsafe fn write_each<T>(
    first: *mut T,
    capacity: usize,
    items: impl Iterator<Item = T>,
    name: &str,
) -> Result<()> {
    for (place, item) in (0..capacity).zip(items) {
        // SAFETY: the module's rule. A null array is refused at its first place.
        unsafe { output(first.wrapping_add(place), name)? }.write(item);
    }
    Ok(())
}

/// A string that may be absent.
pub unsafe fn text<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the module's rule.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

unsafe fn struct_size<T: SizeTagged>(tagged: *const T, name: &str) -> Result<usize> {
    // SAFETY: the module's rule, and the size comes first.
    let size = *unsafe { tagged.cast::<usize>().as_ref() }.ok_or_else(|| null(name))?;
    if !(T::FIRST_SIZE..=MAX_STRUCT_SIZE).contains(&size) {
        let message = format!("`{name}->struct_size` is {size}: set it to the struct's sizeof");
        return Err(Failure::argument(message));
    }
    Ok(size)
}

/// Reads a struct from an older or newer clop.h. Fields that it lacks read as zero, and fields that
/// this library lacks must be zero.
pub unsafe fn read_tagged<T: SizeTagged>(tagged: *const T, name: &str) -> Result<T> {
    // SAFETY: the module's rule, by which the tag tells how many bytes there are.
    let bytes = unsafe { slice::from_raw_parts(tagged.cast::<u8>(), struct_size(tagged, name)?) };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        let message = format!("`{name}` sets a field that this libclop lacks: install a newer one");
        return Err(Failure::argument(message));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than a `T`, which may hold any bits.
    unsafe {
        value.as_mut_ptr().cast::<u8>().copy_from(known.as_ptr(), known.len());
        Ok(value.assume_init())
    }
}

/// Checks an out-parameter, and returns the function that fills it. That writes the caller's
/// `struct_size` bytes, with zeros in fields that this library lacks, and keeps `struct_size`.
pub unsafe fn tagged_output<T: SizeTagged>(place: *mut T, name: &str) -> Result<impl FnOnce(T)> {
    // SAFETY: the module's rule.
    let size = unsafe { struct_size(place, name)? };
    // SAFETY: the tag tells how many bytes there are, and no more are written.
    Ok(move |value: T| unsafe {
        let bytes = place.cast::<u8>();
        bytes.write_bytes(0, size);
        bytes.copy_from((&raw const value).cast(), size.min(size_of::<T>()));
        place.cast::<usize>().write(size);
    })
}
