//! A capture file. Its datagrams survive compression, our own writer, and the loss of the file's end.

use std::io::Write;
use std::net::SocketAddr;

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use nanet_capture::{Capture, CaptureWriter};

use crate::input::{MemoryFile, noise};
use crate::packets::{self, ETHERNET, Format};
use crate::pcapng::{COMMENT, FLAGS, OFFSET, PcapNg, RESOLUTION};
use crate::wrappers;

/// Up to here the datagrams are kept. A compressed input may hold far more.
const MAX_KEPT_BYTES: usize = 1 << 20;

/// Time, source, destination and payload.
type Datagram = (u64, SocketAddr, SocketAddr, Vec<u8>);

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let mut all = vec![packets::ipv4(7, &noise(rng, 20)), packets::ipv6(8, &noise(rng, 20))];
    all.extend(packets::fragments(&all[rng.usize(..2)], 1, 16));
    let mirrored = wrappers::erspan(false, &packets::ethernet(&[], &all[0]));
    all.extend(packets::fragments(&mirrored, 2, 48));
    let file = if rng.bool() { with_one_wrapper(rng, &all) } else { with_every_oddity(rng, &all) };
    if rng.u8(..8) == 0 { compress(rng.usize(..), &file) } else { file }
}

fn with_one_wrapper(rng: &mut Rng, all: &[Vec<u8>]) -> Vec<u8> {
    let wrapper = rng.usize(..wrappers::all(&all[0]).len());
    let wrap = |packet: &Vec<u8>| wrappers::all(packet).swap_remove(wrapper);
    let (link_type, frames) = match rng.u8(..8) {
        0 => (197, Vec::from_iter(all.iter().map(|ip| wrappers::erf(&packets::ethernet(&[], ip))))),
        _ => (wrap(&all[0]).1, Vec::from_iter(all.iter().map(|packet| wrap(packet).2))),
    };
    let format = Format {
        next_generation: rng.bool(),
        big_endian: rng.bool(),
        nanoseconds: rng.bool(),
        link_type,
        snap_length: rng.choice([60, 1 << 18, 1 << 18]).unwrap(),
    };
    format.save(&frames)
}

/// A pcapng with options, several interfaces, copies, and times that jump.
fn with_every_oddity(rng: &mut Rng, all: &[Vec<u8>]) -> Vec<u8> {
    let mut file = PcapNg::default();
    file.section(&[(COMMENT, &noise(rng, 8))]).interface(ETHERNET, &[]);
    let (resolution, offset) = (rng.choice([3, 9, 12, 0xa0]).unwrap(), rng.i64(-9..9));
    file.interface(ETHERNET, &[(RESOLUTION, &[resolution]), (OFFSET, &offset.to_le_bytes())]);
    for (index, packet) in (0..).zip(all) {
        let frame = match rng.choice(wrappers::all(packet)).unwrap() {
            (_, ETHERNET, frame) => frame,
            _ => packets::ethernet(&[], packet),
        };
        let ticks = rng.choice([1 << 32, 1 << 32, 1 << 32, 0, 1 << 40]).unwrap() + index;
        for direction in 0..rng.u8(1..3) {
            file.packet(rng.u32(..2), ticks, &frame, &[(FLAGS, &[direction + 1, 0, 0, 0])]);
        }
    }
    file.0
}

fn compress(dice: usize, bytes: &[u8]) -> Vec<u8> {
    match dice % 3 {
        0 => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
            encoder.write_all(bytes).and_then(|()| encoder.finish())
        }
        1 => zstd::bulk::compress(bytes, 1),
        _ => liblzma::encode_all(bytes, 0),
    }
    .unwrap()
}

/// All up to the file's end or its damage, and whether the clock jumped.
fn read(file: &MemoryFile) -> (Vec<Datagram>, bool) {
    let Ok(mut capture) = Capture::open(0, &file.path(), &[]) else { return Default::default() };
    let (mut datagrams, mut kept) = (Vec::new(), 0);
    while let (..MAX_KEPT_BYTES, Ok(Some(time))) = (kept, capture.peek()) {
        let udp = capture.take().unwrap();
        if let Some(payload) = udp.payload(&[]).and_then(|payload| payload.whole()) {
            datagrams.push((time, udp.sender().into(), udp.destination(), payload.into()));
            kept += size_of::<Datagram>() + payload.len();
        }
    }
    (datagrams, capture.has_mended_times())
}

/// Whether the bytes start as a pcap or pcapng file does, and so are not compressed.
fn is_plain(bytes: &[u8]) -> bool {
    matches!(bytes, [0x0a, ..] | [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1, ..])
}

pub fn check(bytes: &[u8]) {
    let (datagrams, jumped) = read(&MemoryFile::new(bytes));
    assert!(datagrams.is_sorted_by_key(|datagram| datagram.0));
    if datagrams.is_empty() || !is_plain(bytes) {
        return;
    }
    // One of the three, since each costs as much as the reading itself.
    let dice = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    match dice % 3 {
        0 => assert_eq!(read(&MemoryFile::new(&compress(dice / 3, bytes))), (datagrams, jumped)),
        1 => {
            // A time that jumps is judged by a later one. So the cut may change it, and with it
            // what counts as a copy or as a stale fragment.
            let (start, start_jumped) = read(&MemoryFile::new(&bytes[..dice % bytes.len()]));
            assert!(jumped || start_jumped || datagrams.starts_with(&start));
        }
        _ => {
            let file = MemoryFile::new(&[]);
            let mut writer = CaptureWriter::create(&file.path(), Default::default()).unwrap();
            for (time, source, destination, payload) in &datagrams {
                writer.write(*time, *source, *destination, payload).unwrap();
            }
            writer.flush().unwrap();
            assert_eq!(read(&file), (datagrams, false));
        }
    }
}
