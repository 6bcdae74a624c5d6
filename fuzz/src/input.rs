//! The fuzzer's bytes, as choices or as a file.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use arbitrary::{Arbitrary, Unstructured};
use fastrand::Rng;
use rustix::fs::{MemfdFlags, memfd_create};

/// Choices that never fail: once the bytes have run out, each is its first option.
pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self(Unstructured::new(input))
    }

    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any<T: Arbitrary<'a>>(&mut self) -> T {
        self.0.arbitrary().unwrap()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.choose_index(limit).unwrap_or(0)
    }

    pub fn one_of<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }
}

pub fn noise(rng: &mut Rng, longest: usize) -> Vec<u8> {
    (0..rng.usize(..=longest)).map(|_| rng.u8(..)).collect()
}

/// A file in memory, for code that wants a path.
pub struct MemoryFile(File);

impl MemoryFile {
    pub fn new(contents: &[u8]) -> Self {
        let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(contents).unwrap();
        Self(file)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
