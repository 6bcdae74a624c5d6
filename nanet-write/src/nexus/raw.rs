//! The three calls of the HDF5 library that the `hdf5` crate does not wrap.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};

use hdf5::sync::sync;
use hdf5::{Dataset, Result, h5check};
use hdf5_sys::h5d::{H5Dwrite, H5Dwrite_chunk};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::H5S_ALL;
use hdf5_sys::h5z::{H5Z_CLASS_T_VERS, H5Z_class2_t, H5Zregister};

pub const BITSHUFFLE: i32 = 32008;
/// The most axes that HDF5 allows.
const MAX_RANK: usize = 32;

/// Makes the filter known, though the library never runs it. Otherwise it would look for a plug-in,
/// which rewrites the filter's parameters.
pub fn declare_bitshuffle() -> Result<()> {
    extern "C" fn refuse(
        _: c_uint,
        _: usize,
        _: *const c_uint,
        _: usize,
        _: *mut usize,
        _: *mut *mut c_void,
    ) -> usize {
        0
    }
    let class = H5Z_class2_t {
        version: H5Z_CLASS_T_VERS as _,
        id: BITSHUFFLE,
        encoder_present: 1,
        decoder_present: 1,
        name: c"bitshuffle; see https://github.com/kiyo-masui/bitshuffle".as_ptr(),
        can_apply: None,
        set_local: None,
        filter: Some(refuse),
    };
    // SAFETY: the library copies `class`, whose name and function are static.
    sync(|| h5check(unsafe { H5Zregister((&raw const class).cast()) })).map(drop)
}

/// Writes the chunk that starts at `row`, as it is. Readers skip its filters unless it `is_packed`.
pub fn write_chunk(dataset: &Dataset, row: usize, chunk: &[u8], is_packed: bool) -> Result<()> {
    let (mut start, skipped) = ([0; MAX_RANK], if is_packed { 0 } else { u32::MAX });
    start[0] = row as _;
    let (id, length, bytes) = (dataset.id(), chunk.len(), chunk.as_ptr().cast());
    sync(|| {
        // SAFETY: it reads one number of `start` for each axis, and `length` bytes of the chunk.
        h5check(unsafe { H5Dwrite_chunk(id, H5P_DEFAULT, skipped, start.as_ptr(), length, bytes) })
    })
    .map(drop)
}

/// Fills a dataset of one string of fixed length, cutting or padding `text`.
pub fn write_text(dataset: &Dataset, text: &str) -> Result<()> {
    let (dtype, mut bytes) = (dataset.dtype()?, text.as_bytes().to_vec());
    assert!(!dtype.is::<hdf5::types::VarLenUnicode>(), "its bytes would be taken for a pointer");
    bytes.resize(dtype.size() * dataset.space()?.size(), 0);
    let (id, bytes) = (dataset.id(), bytes.as_ptr().cast());
    // SAFETY: it reads the whole dataset's bytes, in the dataset's own type.
    sync(|| h5check(unsafe { H5Dwrite(id, dtype.id(), H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes) }))
        .map(drop)
}
