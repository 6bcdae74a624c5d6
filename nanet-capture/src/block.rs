//! A capture is written in blocks of whole packets, each compressed by itself. gzip, zstd and xz all
//! read such a sequence as one stream, so the file is complete after every block.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use nanet_sys::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
}

impl Compression {
    /// What the suffix of `path` asks for.
    pub fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("gz") => Self::Gzip,
            Some("zst" | "zstd") => Self::Zstd,
            Some("xz") => Self::Xz,
            _ => Self::None,
        }
    }

    /// Compresses at the fastest level, since the traffic does not wait. `room` is for the result.
    pub fn apply<'a>(self, block: &'a [u8], room: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        room.clear();
        Ok(match self {
            Self::None => block,
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(room, flate2::Compression::fast());
                encoder.write_all(block)?;
                encoder.finish()?
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(room, 1)?;
                encoder.include_checksum(true)?;
                encoder.set_pledged_src_size(Some(block.len() as u64))?;
                encoder.write_all(block)?;
                encoder.finish()?
            }
            Self::Xz => {
                let mut encoder = liblzma::write::XzEncoder::new(room, 0);
                encoder.write_all(block)?;
                encoder.finish()?
            }
        })
    }
}

/// A file that takes a block whole, or not at all.
pub struct BlockFile {
    file: File,
    /// What a pipe or stdout has taken cannot be taken back.
    is_stream: bool,
    length: u64,
}

impl BlockFile {
    pub fn new(file: File, is_stream: bool) -> Self {
        Self { file, is_stream, length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Fails if a block that was appended has not arrived after all.
    pub fn confirm(&self) -> io::Result<()> {
        output::confirm(&self.file)
    }

    pub fn append(&mut self, block: &[u8]) -> io::Result<()> {
        let outcome = self.file.write_all(block);
        match outcome {
            Ok(()) => self.length += block.len() as u64,
            Err(_) if self.is_stream => {}
            // If this fails too, the file is only cut short, which a reader can bear.
            Err(_) => {
                let _ = self.file.set_len(self.length);
                let _ = self.file.seek(SeekFrom::Start(self.length));
            }
        }
        outcome
    }
}
