//! The stages that hold nothing back.

use std::io::{Read, Write};

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{datagrams, play, refusal};

/// From empty to several blocks long, and from noise to very repetitive.
fn payloads(seed: u64) -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(seed);
    let mut payload = |longest| {
        let (period, length) = (1 << rng.u8(..14), rng.usize(..=longest));
        let pattern: Vec<_> = (0..period).map(|_| rng.u8(..)).collect();
        pattern.into_iter().cycle().take(length).collect()
    };
    [0, 20, 1500, 9000, 150_000].map(&mut payload).into()
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn strip_removes_the_header_or_counts_the_record(seed: u64, bytes in 0..40_usize) {
        let payloads = payloads(seed);
        let outcome = play(&[&format!("strip:bytes={bytes}")], &datagrams(&payloads));
        let model: Vec<_> = payloads.iter().filter_map(|payload| payload.get(bytes..)).collect();
        assert_eq!(outcome.data(), model);
        assert_eq!(outcome.drops("malformed"), 5 - model.len() as u64);
    }

    #[test]
    fn another_reader_unpacks_our_frames(seed: u64) {
        let payloads = payloads(seed);
        let frames = play(&["lz4-compress"], &datagrams(&payloads)).data();
        assert_eq!(frames.len(), payloads.len());
        for (frame, payload) in frames.iter().zip(&payloads) {
            let mut plain = Vec::new();
            FrameDecoder::new(&frame[..]).read_to_end(&mut plain).unwrap();
            assert!(plain == *payload && frame.len() <= payload.len() + 15);
        }
    }

    #[test]
    fn another_writers_frames_are_unpacked_unless_damaged(seed: u64, options: [bool; 3]) {
        let payloads = payloads(seed);
        let frame = |payload: &Vec<u8>| {
            let info = FrameInfo::new()
                .block_size(BlockSize::Max64KB)
                .block_mode(if options[0] { BlockMode::Linked } else { BlockMode::Independent })
                .block_checksums(options[1])
                .content_checksum(!options[1])
                .content_size(options[2].then_some(payload.len() as u64));
            let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
            encoder.write_all(payload).unwrap();
            encoder.finish().unwrap()
        };
        let mut frames: Vec<_> = payloads.iter().map(frame).collect();
        let mut damaged = frames[4].clone();
        let at = damaged.len() - if options[1] { 5 } else { 1 };
        damaged[at] ^= 1;
        frames.extend([damaged, frames[3][..frames[3].len() - 1].to_vec()]);
        let outcome = play(&["lz4-decompress"], &datagrams(&frames));
        assert!(outcome.data() == payloads);
        assert_eq!(outcome.dropped(), [("malformed", 2)]);
    }

    #[test]
    fn unpacking_undoes_packing_up_to_max(seed: u64, format in "frame|block") {
        let payloads = payloads(seed);
        let max = payloads[3].len().max(1);
        let stages = [format!("lz4-compress:format={format}"), format!("lz4-decompress:format={format},max={max}")];
        let outcome = play(&[&stages[0], &stages[1]], &datagrams(&payloads));
        let model: Vec<_> = payloads.into_iter().filter(|payload| payload.len() <= max).collect();
        assert!(outcome.data() == model);
        assert_eq!(outcome.drops("too_large"), 5 - model.len() as u64);
    }
}

#[test]
fn repetition_shrinks_and_limits_are_named() {
    let outcome = play(&["lz4-compress:max=9000"], &datagrams([vec![7; 9000], vec![7; 9001]]));
    assert!(outcome.records[0].data.len() < 100);
    assert_eq!(outcome.dropped(), [("too_large", 1)]);
    assert!(refusal("lz4-decompress:max=1GiB").contains("4MiB"));
    assert!(refusal("strip").contains("bytes=N"));
}
