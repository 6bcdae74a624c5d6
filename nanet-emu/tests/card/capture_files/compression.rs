//! Files that gzip, zstd and xz have compressed.

use super::{replay, tool};
use crate::packets::{Format, plain};
use crate::replay::Replayed;

const COMPRESSORS: [&str; 3] = ["gzip", "zstd", "xz"];
const SIZE: usize = 1000;

/// Payloads that do not shrink, enough for several of zstd's blocks, and their file.
fn noise() -> (Vec<u8>, Vec<u8>) {
    let mut data = vec![0; 400 * SIZE];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let format = Format { next_generation: true, ..Format::PLAIN };
    let file = format.save(&Vec::from_iter(data.chunks(SIZE).map(plain)));
    (data, file)
}

#[test]
fn a_file_reads_whole_as_one_stream_or_as_several() {
    let (data, file) = noise();
    for compressor in COMPRESSORS.into_iter().chain(["pzstd"]) {
        let compress = |bytes| tool(&format!("{compressor} -c in"), bytes);
        let (start, end) = file.split_at(12_345);
        let [Some(whole), Some(start), Some(end)] = [&file, start, end].map(compress) else {
            continue;
        };
        for compressed in [whole, [start, end].concat()] {
            let replayed = replay(&compressed);
            assert!(replayed.data == data, "{compressor}");
            assert!(!replayed.exit.succeeded().stderr.contains("warning"), "{compressor}");
        }
    }
}

#[test]
fn a_file_cut_short_gives_all_that_its_decompressor_gets_from_it_and_a_warning() {
    let (data, file) = noise();
    for compressor in COMPRESSORS {
        let Some(compressed) = tool(&format!("{compressor} -c in"), &file) else { continue };
        for cut in [1, 200, 200_001] {
            let left = &compressed[..compressed.len() - cut];
            let Replayed { exit, data: ours, ledger, .. } = replay(left);
            // The decompressor itself ends with an error.
            let decompress = format!("{compressor} -dc < in; true");
            let theirs = replay(&tool(&decompress, left).unwrap()).data;
            assert!(!theirs.is_empty() && ours.starts_with(&theirs), "{compressor}, {cut}");
            assert!(data.starts_with(&ours), "{compressor}, {cut}");
            let said = exit.lost_if(ledger.datagrams.dropped["cut_off"] > 0).stderr;
            let warnings = ["warning: 0 ends in mid-packet", "warning: 0 lacks the end"];
            assert!(warnings.iter().any(|warning| said.contains(warning)), "{compressor}: {said}");
        }
    }
}

#[test]
fn damage_to_a_compressed_stream_is_an_error() {
    for compressor in COMPRESSORS {
        let Some(mut file) = tool(&format!("{compressor} -c in"), &noise().1) else { continue };
        file[300_500] ^= 1;
        replay(&file).exit.failed_with("the capture 0 is damaged");
    }
}
