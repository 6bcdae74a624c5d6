//! A capture's bytes, decompressed, one record at a time. It never seeks, so a pipe will do.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use liblzma::read::XzDecoder;
use liblzma::stream::{self as xz, CONCATENATED};

use super::Stop;

const MAX_RECORD: usize = 4 << 20;
const READ_BUFFER: usize = 256 << 10;
/// The same as zstd's own limit, and twice what `xz -9` needs.
const MAX_XZ_MEMORY: u64 = 128 << 20;

type Stream = Box<dyn Read + Send>;

pub struct Input {
    stream: BufReader<Stream>,
    /// As much of the current record as has been read.
    record: Vec<u8>,
    /// Where that record starts, in the decompressed file.
    start: u64,
}

impl Input {
    /// Also returns the first four bytes, which are still to be read.
    pub fn open(path: &Path) -> io::Result<(Vec<u8>, Self)> {
        let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
        let (magic, file) = peek(Box::new(File::open(path)?))?;
        let (magic, stream) = peek(match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
            [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(file)?),
            // A skippable frame, with which pzstd starts.
            [first, 0x2a, 0x4d, 0x18] if first >> 4 == 5 => Box::new(zstd::Decoder::new(file)?),
            [0xfd, b'7', b'z', b'X'] => {
                let decoder = xz::Stream::new_stream_decoder(MAX_XZ_MEMORY, CONCATENATED)?;
                Box::new(XzDecoder::new_stream(file, decoder))
            }
            _ => file,
        })?;
        let stream = BufReader::with_capacity(READ_BUFFER, stream);
        Ok((magic, Self { stream, record: Vec::new(), start: 0 }))
    }

    /// Starts the next record, and reads its first `length` bytes.
    pub fn begin(&mut self, length: usize) -> Result<&[u8], Stop> {
        self.start += self.record.len() as u64;
        self.record.clear();
        self.fill(length)
    }

    /// Reads the rest of a record that has `length` bytes in all, and returns the whole.
    ///
    /// A damaged length also runs into the end of the file, but swallows all the packets on its
    /// way. So the file counts as cut off only if `is_sound` holds for the part that is there.
    pub fn complete(
        &mut self,
        length: usize,
        is_sound: impl FnOnce(&[u8]) -> bool,
    ) -> Result<&[u8], Stop> {
        /// tcpdump's largest snap length, with room for a block's options.
        const LARGEST_PACKET: u64 = (256 + 4) << 10;

        if !(self.record.len()..=MAX_RECORD).contains(&length) {
            return Err(self.damaged("impossible length"));
        }
        match self.fill(length).map(drop) {
            Err(Stop::CutOff(bytes)) if bytes > LARGEST_PACKET || !is_sound(&self.record) => {
                Err(self.damaged("impossible length"))
            }
            outcome => outcome.map(|()| self.record()),
        }
    }

    pub fn record(&self) -> &[u8] {
        &self.record
    }

    /// The damage that `what` is, in the current record.
    pub fn damaged(&self, what: impl Display) -> Stop {
        Stop::Damaged(format!("{what} at byte {}", self.start))
    }

    fn fill(&mut self, length: usize) -> Result<&[u8], Stop> {
        let missing = length - self.record.len();
        self.record.reserve_exact(missing);
        match self.stream.by_ref().take(missing as u64).read_to_end(&mut self.record) {
            Ok(_) if self.record.len() == length => Ok(&self.record),
            Ok(_) if self.record.is_empty() => Err(Stop::End),
            // A decoder says so when its stream is cut short, after all that it could decode.
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(format_args!("{cause},")))
            }
            _ => Err(Stop::CutOff(self.record.len() as u64)),
        }
    }
}

/// A stream's first four bytes, and the whole stream again.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut magic = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(stream))))
}
