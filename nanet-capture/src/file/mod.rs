//! Streams the packets of a pcap or pcapng file, which may be compressed.

mod classic;
mod input;
mod pcapng;

use std::io;
use std::path::Path;

use nanet_sys::error::{Result, cannot};

use self::classic::Classic;
use self::input::Input;
use self::pcapng::PcapNg;

/// Half the clock's range is left for the deadlines that follow.
pub const LATEST_TIME: u64 = i64::MAX as u64;
const SECOND: u64 = 1_000_000_000;

/// A packet, as it was saved.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    /// Nanoseconds since 1970.
    pub time: u64,
    pub link_type: u32,
    /// Its number in a pcapng file, and otherwise 0.
    pub interface: u32,
    /// Whether the host sent it, if a pcapng file says.
    pub is_outgoing: Option<bool>,
    /// The file's byte order, which some link headers share.
    pub order: ByteOrder,
    pub data: &'a [u8],
    /// Whether the snap length cut it.
    pub is_cut: bool,
}

/// Why there is no further packet.
pub enum Stop {
    End,
    /// The file ends in mid-packet, with this many bytes of it. With none, a compressed file ends
    /// between two packets.
    CutOff(u64),
    Damaged(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    const BOTH: [Self; 2] = [Self::Little, Self::Big];

    /// The unsigned number in up to eight bytes.
    pub fn number(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append),
            Self::Big => bytes.iter().fold(0, append),
        }
    }

    /// The first `N` 32-bit words, if there are so many.
    fn words<const N: usize>(self, bytes: &[u8]) -> Option<[u32; N]> {
        let words = bytes.as_chunks().0.first_chunk::<N>()?;
        Some(words.map(if self == Self::Big { u32::from_be_bytes } else { u32::from_le_bytes }))
    }
}

enum Format {
    Classic(Classic),
    PcapNg(PcapNg),
}

pub struct CaptureFile {
    input: Input,
    format: Format,
}

impl CaptureFile {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: io::Error| {
            cannot(format!("read the capture {}", path.display()), &cause).help(
                "give a pcap or pcapng file as tcpdump or Wireshark saves it, plain or compressed \
                 with gzip, zstd or xz",
            )
        };
        let (magic, mut input) = Input::open(path).map_err(failed)?;
        let format = match magic == pcapng::MAGIC {
            true => PcapNg::open(&mut input).map(Format::PcapNg),
            false => Classic::open(&mut input).map(Format::Classic),
        };
        let format = format
            .ok_or_else(|| failed(io::Error::other("it does not start with a capture's header")))?;
        Ok(Self { input, format })
    }

    /// Reads one record of the file. If that is a packet, `consume` gets it.
    pub fn read(&mut self, consume: impl FnOnce(Packet<'_>)) -> Result<(), Stop> {
        let packet = match &mut self.format {
            Format::Classic(format) => Some(format.read(&mut self.input)?),
            Format::PcapNg(format) => format.read(&mut self.input)?,
        };
        if let Some(packet) = packet {
            consume(packet);
        }
        Ok(())
    }
}

/// The time of a file's first packet. A pipe is left alone, since it can be read only once.
pub fn first_time(path: &Path) -> Option<u64> {
    let (mut file, mut time) = (path.is_file().then(|| CaptureFile::open(path))?.ok()?, None);
    while time.is_none() {
        file.read(|packet| time = Some(packet.time)).ok()?;
    }
    time
}
