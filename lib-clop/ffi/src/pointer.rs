//! Reading and writing through the caller's pointers.
//!
//! Rust code cannot make the types here, but for a null [`Text`]. It gets them as arguments from C,
//! whose caller promises that each is null or valid for the length of the call. So their methods are
//! safe. A pointer whose length is another argument can have no such type, and needs `unsafe`.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;

use crate::status::{CLOP_OK, Failure, Result};

/// A larger `struct_size` is taken to be uninitialised.
const MAX_STRUCT_SIZE: usize = 4096;

/// A struct that opens with a `struct_size: usize`, which says how many bytes the caller has.
pub trait SizeTagged: Copy {
    /// Its size in the first release. Override it when the struct gains a field.
    const FIRST_SIZE: usize = size_of::<Self>();
}

/// A `const char *`, which may be null.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

/// A `T *` to store a result in.
#[repr(transparent)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

/// A `const T *`, from a header that may be older or newer.
#[repr(transparent)]
pub struct TaggedIn<'a, T>(*const T, PhantomData<&'a T>);

/// A `T *` to fill, from a header that may be older or newer.
#[repr(transparent)]
pub struct TaggedOut<'a, T>(Out<'a, T>);

/// An out-parameter that has been checked, so that no result is lost for want of a place.
pub struct Place<'a, T> {
    out: Out<'a, T>,
    struct_size: Option<usize>,
}

impl<'a> Text<'a> {
    /// With any bytes that are not UTF-8 replaced.
    pub fn string(self) -> Option<Cow<'a, str>> {
        self.path().map(Path::to_string_lossy)
    }

    /// Byte for byte.
    pub fn path(self) -> Option<&'a Path> {
        // SAFETY: the C caller's promise.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?;
        Some(OsStr::from_bytes(text.to_bytes()).as_ref())
    }
}

impl<'a, T> Out<'a, T> {
    /// Refuses null.
    pub fn check(self, name: &str) -> Result<Place<'a, T>> {
        if self.0.is_null() { Err(null(name)) } else { Ok(Place { out: self, struct_size: None }) }
    }
}

impl<T: SizeTagged> TaggedIn<'_, T> {
    fn size(&self, name: &str) -> Result<usize> {
        // SAFETY: the C caller's promise, and the size comes first.
        let size = *unsafe { self.0.cast::<usize>().as_ref() }.ok_or_else(|| null(name))?;
        if !(T::FIRST_SIZE..=MAX_STRUCT_SIZE).contains(&size) {
            let message = format!("`{name}->struct_size` is {size}: set it to the struct's sizeof");
            return Err(Failure::argument(message));
        }
        Ok(size)
    }
}

impl<T: SizeTagged + Default> TaggedIn<'_, T> {
    /// Fields that the caller lacks read as zero, and fields that this library lacks must be zero.
    pub fn read(self, name: &str) -> Result<T> {
        let (size, start, mut value) = (self.size(name)?, self.0.cast::<u8>(), T::default());
        let known = size.min(size_of::<T>());
        // SAFETY: the tag tells how many bytes there are, and the first are those of a `T`.
        let unknown = unsafe {
            (&raw mut value).cast::<u8>().copy_from(start, known);
            slice::from_raw_parts(start.add(known), size - known)
        };
        if unknown.iter().any(|&byte| byte != 0) {
            let message =
                format!("`{name}` sets a field that this libclop lacks: install a newer one");
            return Err(Failure::argument(message));
        }
        Ok(value)
    }
}

impl<'a, T: SizeTagged> TaggedOut<'a, T> {
    /// Refuses null, and a `struct_size` that no release has had.
    pub fn check(self, name: &str) -> Result<Place<'a, T>> {
        let size = TaggedIn(self.0.0, PhantomData).size(name)?;
        Ok(Place { out: self.0, struct_size: Some(size) })
    }
}

impl<T> Place<'_, T> {
    /// A struct keeps the caller's `struct_size`, and gets zeros in fields that this library lacks.
    /// This is the last step of a call, so it returns [`CLOP_OK`].
    pub fn write(self, value: impl Into<T>) -> c_int {
        let (start, value) = (self.out.0, value.into());
        match self.struct_size {
            // SAFETY: the C caller's promise, and it is not null.
            None => unsafe { start.write(value) },
            // SAFETY: the tag tells how many bytes there are, and no more are written.
            Some(size) => unsafe {
                start.cast::<u8>().write_bytes(0, size);
                start.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
                start.cast::<usize>().write(size);
            },
        }
        CLOP_OK
    }

    /// Writes one field of a struct, if the caller has it, and leaves the others alone.
    pub fn write_field(self, offset: usize, value: usize) {
        if self.struct_size.is_some_and(|size| size.saturating_sub(offset) >= size_of::<usize>()) {
            // SAFETY: it lies within the caller's bytes, which Rust does not read.
            unsafe { self.out.0.byte_add(offset).cast::<usize>().write_unaligned(value) };
        }
    }
}

/// An array, which may be null if it is empty.
///
/// # Safety
/// `first` must be null, or valid for `count` items while the slice lives.
pub unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Failure::argument(format!("`{name}` cannot be {count} long: is that negative?")))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

/// Writes `items` to an array, as far as its `capacity` goes.
///
/// # Safety
/// `first` must be null, or have room for `capacity` items.
pub unsafe fn write_each<T>(
    first: *mut T,
    capacity: usize,
    items: impl Iterator<Item = impl Into<T>>,
    name: &str,
) -> Result<()> {
    for (at, item) in (0..capacity).zip(items) {
        // A null array is refused at its first place.
        Out(first.wrapping_add(at), PhantomData).check(name)?.write(item);
    }
    Ok(())
}

fn null(name: &str) -> Failure {
    Failure::argument(format!("`{name}` is null: pass its address"))
}
