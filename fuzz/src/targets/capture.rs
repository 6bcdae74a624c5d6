//! A capture file. Its datagrams survive gzip, our own writer, and the loss of the file's end.

use std::io::Write;
use std::net::SocketAddr;

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use nanet_emu::link::pcap::{Capture, CaptureWriter};

use crate::Target;
use crate::input::{MemoryFile, noise};
use crate::packets::{self, ETHERNET, Format};

/// The reader's buffer, and all that reassembly may hold.
pub const TARGET: Target = Target { name: "capture", check, seed, heap_mib: 32 };

/// Time, source, destination and payload.
type Datagram = (u64, SocketAddr, SocketAddr, Vec<u8>);

fn seed(rng: &mut Rng) -> Vec<u8> {
    let link_type = rng.choice([ETHERNET, ETHERNET, 0, 101, 113, 276]).unwrap();
    let mut all = vec![packets::ipv4(7, &noise(rng, 20)), packets::ipv6(8, &noise(rng, 20))];
    all.extend(packets::fragments(&all[rng.usize(..2)], 1, 16));
    let frame = |packet: &Vec<u8>| match (link_type, packets::ether_type(packet)) {
        (ETHERNET, _) => packets::ethernet(&[], packet),
        (0, _) => [&[2, 0, 0, 0][..], packet].concat(),
        (113, kind) => [&[0; 14][..], &kind, packet].concat(),
        (276, kind) => [&kind[..], &[0; 18], packet].concat(),
        _ => packet.clone(),
    };
    let format = Format {
        next_generation: rng.bool(),
        big_endian: rng.bool(),
        nanoseconds: rng.bool(),
        link_type,
        snap_length: rng.choice([60, 1 << 18, 1 << 18]).unwrap(),
    };
    let file = format.save(&Vec::from_iter(all.iter().map(frame)));
    if rng.u8(..16) == 0 { gzip(&file) } else { file }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// All up to the file's end, or its damage.
fn read(file: &MemoryFile) -> Vec<Datagram> {
    let Ok(mut capture) = Capture::open(0, &file.path(), &[]) else { return Vec::new() };
    let mut datagrams = Vec::new();
    while let Ok(Some(time)) = capture.peek() {
        let udp = capture.take().unwrap();
        if let Some(payload) = udp.payload(&[]).and_then(|payload| payload.whole()) {
            datagrams.push((time, udp.sender().into(), udp.destination(), payload.into()));
        }
    }
    datagrams
}

fn check(bytes: &[u8]) {
    let datagrams = read(&MemoryFile::new(bytes));
    if datagrams.is_empty() || bytes.starts_with(&[0x1f, 0x8b]) {
        return;
    }
    // One of the three, since each costs as much as the reading itself.
    let dice = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    match dice % 3 {
        0 => assert_eq!(read(&MemoryFile::new(&gzip(bytes))), datagrams),
        1 => assert!(datagrams.starts_with(&read(&MemoryFile::new(&bytes[..dice % bytes.len()])))),
        _ => {
            let file = MemoryFile::new(&[]);
            let mut writer = CaptureWriter::create(&file.path()).unwrap();
            for (time, source, destination, payload) in &datagrams {
                writer.write(*time, *source, *destination, payload).unwrap();
            }
            writer.flush().unwrap();
            assert_eq!(read(&file), datagrams);
        }
    }
}
