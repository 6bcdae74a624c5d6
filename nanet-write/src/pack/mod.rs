//! Packing a chunk as HDF5's filters would, but outside the library, which runs on one thread.

mod bitshuffle;

use std::io::Write;

use flate2::write::ZlibEncoder;

/// Higher levels take twice the time, and gain little on samples with noise.
pub const GZIP_LEVEL: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Compression {
    /// Bitshuffle with LZ4: the fastest. Readers need HDF5's filter 32008
    #[value(alias = "bitshuffle-lz4", alias = "bslz4")]
    Bitshuffle,
    /// Byte shuffle with deflate: slow, but every reader has it
    Gzip,
    /// Plain samples
    None,
}

impl Compression {
    /// Appends the chunk for `samples` of `size` bytes each.
    pub fn pack(self, samples: &[u8], size: usize, chunk: &mut Vec<u8>) {
        match self {
            Self::Bitshuffle => bitshuffle::pack(samples, size, chunk),
            Self::Gzip => gzip(samples, size, chunk).expect("writing to memory cannot fail"),
            Self::None => chunk.extend_from_slice(samples),
        }
    }
}

fn gzip(samples: &[u8], size: usize, chunk: &mut Vec<u8>) -> std::io::Result<()> {
    let mut encoder = ZlibEncoder::new(chunk, flate2::Compression::new(GZIP_LEVEL.into()));
    for byte in 0..size {
        let plane: Vec<_> = samples.chunks_exact(size).map(|sample| sample[byte]).collect();
        encoder.write_all(&plane)?;
    }
    encoder.try_finish()
}
