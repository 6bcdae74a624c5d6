//! The stages that hold nothing back. The oracle for our LZ4 frames is `lz4_flex`'s own reader.

use std::io::{Read, Write};

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, FrameDecoder, FrameEncoder, FrameInfo};

use crate::input::noise;
use crate::rig::play::{Datagram, Outcome, keyed, play};

const MAX: usize = 6000;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let plain = noise(rng, 40).repeat(rng.usize(..20));
    if rng.u8(..4) == 0 {
        return lz4_flex::block::compress(&plain);
    }
    let info = FrameInfo::new()
        .block_mode(if rng.bool() { BlockMode::Linked } else { BlockMode::Independent })
        .block_checksums(rng.u8(..4) == 0)
        .content_checksum(rng.u8(..4) == 0)
        .content_size((rng.u8(..4) == 0).then_some(plain.len() as u64));
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    for block in plain.chunks(200) {
        encoder.write_all(block).and_then(|()| encoder.flush()).unwrap();
    }
    encoder.finish().unwrap()
}

/// What the stages make of one record. If nothing, the last has counted it.
fn through(stages: &[&str], record: &[u8]) -> Option<Vec<u8>> {
    let Outcome { mut records, ledger } =
        play(stages, &[Datagram { data: record.into(), ..keyed(0, 1, 0) }]);
    assert_eq!(records.len() as u64 + ledger.dropped.values().sum::<u64>(), 1);
    records.pop().map(|record| record.data)
}

pub fn check(record: &[u8]) {
    let unpack = |format| format!("lz4-decompress:format={format},max={MAX}");
    match record.last().map_or(0, |last| last % 8) {
        1 => {
            let header = usize::from(record[0]);
            let stripped = through(&[&format!("strip:bytes={header}")], record);
            assert_eq!(stripped.as_deref(), record.get(header..));
        }
        choice @ (2 | 3) => {
            let format = if choice == 2 { "frame" } else { "block" };
            let pack = format!("lz4-compress:format={format},max={MAX}");
            assert_eq!(through(&[&pack, &unpack(format)], record).as_deref(), Some(record));
        }
        _ if record.starts_with(&[4, 0x22]) => {
            let Some(ours) = through(&[&unpack("frame")], record) else { return };
            // The oracle takes an empty block for the end, and so has to be asked again.
            let (mut decoder, mut theirs) = (FrameDecoder::new(record), Vec::new());
            while !decoder.get_ref().is_empty() {
                decoder.read_to_end(&mut theirs).expect("a frame that only we accept");
            }
            assert_eq!(ours, theirs);
        }
        _ => {
            let theirs = lz4_flex::block::decompress(record, MAX).ok();
            assert_eq!(through(&[&unpack("block")], record), theirs);
        }
    }
}
