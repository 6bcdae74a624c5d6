//! Writes datagrams as pcapng, to a file or to the parts of a rotated set.

use std::io::{self, IsTerminal};
use std::mem;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nanet_engine::protocol::build::{Checksum, Headers};
use nanet_sys::error::{Error, Result, cannot};
use nanet_sys::output::{self, Claim, Policy, is_dash};
use nanet_sys::privilege::FileUser;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};

use super::block::{BlockFile, Compression};
use super::rotator::{Rotation, Rotator};

/// A block is written once it has this many bytes. Compressing one must never look like a stall.
const BLOCK_BYTES: u64 = 256 << 10;
/// A part ends between two blocks, so small parts need small blocks.
const BLOCKS_PER_PART: u64 = 16;

/// Gathers packets into a block. What has not been flushed is lost when it is dropped.
pub struct CaptureWriter {
    path: PathBuf,
    sink: Sink,
    compression: Compression,
    /// The block that every file starts with, compressed.
    header: Vec<u8>,
    block: PcapNgWriter<Vec<u8>>,
    block_bytes: u64,
    /// When the part being written is to end.
    part_ends: u64,
    frame: Vec<u8>,
    compressed: Vec<u8>,
}

enum Sink {
    /// The claim is there until the writer has begun.
    File(BlockFile, Option<Claim>),
    Set(Rotator),
}

impl CaptureWriter {
    /// Begins at once.
    pub fn create(path: &Path, policy: Policy) -> Result<Self> {
        let mut writer = Self::claim(path, policy, 1, None)?;
        writer.begin().map(|()| writer)
    }

    /// If it is dropped before [`Self::begin`] or the first flush, all is left as it was found.
    pub fn claim(
        path: &Path,
        policy: Policy,
        interfaces: usize,
        rotation: Option<Rotation>,
    ) -> Result<Self> {
        if is_dash(path) && io::stdout().is_terminal() {
            let error = Error::new("a capture is not for a terminal");
            return Err(error.help("send stdout to a file or a pipe"));
        }
        let compression = Compression::of(path);
        let (block, header) =
            start(interfaces, compression).map_err(|cause| failed(path, &cause))?;
        let sink = match rotation {
            Some(rotation) => Sink::Set(Rotator::claim(path, policy, rotation)?),
            None => {
                let claim = output::claim(path, policy)?;
                let mut file =
                    BlockFile::new(claim.duplicate().map_err(output::error)?, claim.is_stream());
                // So that a full disk refuses the start before any other file is overwritten.
                if !claim.is_reused() {
                    file.append(&header).map_err(|cause| failed(path, &cause))?;
                }
                Sink::File(file, Some(claim))
            }
        };
        let share_of_part = rotation.map_or(u64::MAX, |own| own.size.div_ceil(BLOCKS_PER_PART));
        Ok(Self {
            path: path.into(),
            sink,
            compression,
            header,
            block,
            block_bytes: BLOCK_BYTES.min(share_of_part),
            part_ends: if rotation.is_some() { 0 } else { u64::MAX },
            frame: Vec::new(),
            compressed: Vec::new(),
        })
    }

    /// Makes a plain file an empty capture for good, unless that is done.
    pub fn begin(&mut self) -> Result<()> {
        if let Sink::File(file, claim) = &mut self.sink {
            claim.take().map(Claim::commit).transpose().map_err(output::error)?;
            if file.length() == 0 {
                file.append(&self.header).map_err(|cause| failed(&self.path, &cause))?;
            }
        }
        Ok(())
    }

    /// The user as whom the parts of a set must be created.
    pub fn user(&self) -> FileUser {
        if let Sink::Set(set) = &self.sink { set.user } else { FileUser::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether writing a datagram of this time would flush first.
    pub fn needs_flush(&self, time: u64) -> bool {
        self.block.get_ref().len() as u64 >= self.block_bytes || time >= self.part_ends
    }

    /// Adds a datagram, in a frame with made-up MAC addresses. `time` is in nanoseconds since 1970.
    pub fn write(
        &mut self,
        time: u64,
        source: SocketAddr,
        destination: SocketAddr,
        payload: &[u8],
    ) -> io::Result<()> {
        self.write_on(0, time, source, destination, payload, Checksum::Right)
    }

    /// The same, on any of the file's interfaces, and with a choice of the UDP checksum.
    pub fn write_on(
        &mut self,
        interface_id: u32,
        time: u64,
        source: SocketAddr,
        destination: SocketAddr,
        payload: &[u8],
        checksum: Checksum,
    ) -> io::Result<()> {
        if self.needs_flush(time) {
            self.flush()?;
        }
        if let (Sink::Set(set), true) = (&mut self.sink, time >= self.part_ends) {
            set.close()?;
            self.part_ends = set.rotation.end_of_part(time);
        }
        let destination = with_ip_version_of(source, destination);
        let (source_mac, destination_mac) = ([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
        let headers = Headers { source_mac, destination_mac, source, destination };
        headers.build_as(checksum, payload, &mut self.frame);
        let packet = EnhancedPacketBlock {
            interface_id,
            timestamp: Duration::from_nanos(time),
            original_len: self.frame.len() as u32,
            data: self.frame.as_slice().into(),
            ..Default::default()
        };
        self.block.write_pcapng_block(packet).map(drop).map_err(io::Error::other)
    }

    /// Writes the block. After an error it is lost, and the file ends with the one before.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.block.get_ref().is_empty() {
            return Ok(());
        }
        let outcome = self.begin().map_err(io::Error::other).and_then(|()| {
            let block = self.compression.apply(self.block.get_ref(), &mut self.compressed)?;
            match &mut self.sink {
                Sink::File(file, _) => file.append(block),
                Sink::Set(set) => set.append(&self.header, block),
            }
        });
        self.block.get_mut().clear();
        outcome
    }

    /// Writes the last block, and makes sure of all. Without any packet, a plain file is an empty
    /// capture.
    pub fn finish(&mut self) -> io::Result<()> {
        self.begin().map_err(io::Error::other)?;
        self.flush()?;
        match &mut self.sink {
            Sink::File(file, _) => file.confirm(),
            Sink::Set(set) => set.close(),
        }
    }
}

/// A socket bound to all addresses takes both IP versions, but a packet has one.
pub fn with_ip_version_of(peer: SocketAddr, own: SocketAddr) -> SocketAddr {
    match peer {
        _ if peer.is_ipv4() == own.is_ipv4() => own,
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, own.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, own.port()).into(),
    }
}

/// An empty block, and the header that describes the interfaces.
fn start(
    interfaces: usize,
    compression: Compression,
) -> io::Result<(PcapNgWriter<Vec<u8>>, Vec<u8>)> {
    let mut block = PcapNgWriter::new(Vec::new()).map_err(io::Error::other)?;
    let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
    interface.options.push(InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO));
    for _ in 0..interfaces {
        block.write_pcapng_block(interface.clone()).map_err(io::Error::other)?;
    }
    let header = compression.apply(&mem::take(block.get_mut()), &mut Vec::new())?.into();
    Ok((block, header))
}

fn failed(path: &Path, cause: &io::Error) -> Error {
    cannot(format!("create the capture {}", path.display()), cause).help(match cause.kind() {
        io::ErrorKind::BrokenPipe => "see why its reader has left",
        _ => "name a file in a folder that has room",
    })
}
