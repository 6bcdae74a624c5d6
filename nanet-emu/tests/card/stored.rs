//! What users have stored still opens whole. The files in `stored/` are as the first release of
//! each format wrote them, and are never written again.

use std::path::Path;

use clop::{Frame, Merged, Slice};
use na62::m2egp;
use nanet_emu::config::{Config, PollMode, XdpMode};

use crate::harness::{Place, RECV};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/card/stored");

#[test]
fn recordings_plain_compressed_and_rotated() {
    // Each channel of each has what `gen --count 6 --size 16 --rate 2 --flows 2` makes.
    for name in ["run.pcapng@0", "run.pcapng@1", "run.pcapng.gz", "run.pcapng.xz", "set.pcapng.zst"]
    {
        let line =
            format!("emu run --channel 'pcap:{STORED}/{name}' -- {RECV} --verify --records -");
        let exit = Place::new().shell(&line).succeeded().logged("verified: 6 intact");
        for (number, row) in (0_u64..).zip(exit.stdout.lines()) {
            let row: serde_json::Value = row.parse().unwrap();
            assert_eq!(row["arrival"], number * 500_000_000);
            assert_eq!(row["sender"], format!("198.18.0.2:{}", 50_000 + number % 2));
        }
    }
}

#[test]
fn a_merged_record() {
    let event = Merged::parse(include_bytes!("stored/merged.bin")).unwrap();
    let parts = event.fragments().map(|own| (own.source.sender.unwrap().to_string(), own.data));
    assert!(
        parts.eq([("10.0.0.1:5000".into(), &b"\x07abc"[..]), ("10.0.0.2:5000".into(), b"\x07de")])
    );
    assert_eq!((event.key(), event.absent().count()), (7, 1));
}

#[test]
fn a_frame() {
    let frame = Frame::parse(include_bytes!("stored/frame.bin")).unwrap();
    assert_eq!((frame.key(), frame.slots(), frame.size(), frame.missing()), (7, 3, 3, 1));
    assert_eq!((frame.array(), frame.mask()), (&b"abc\0\0\0xyz"[..], &[0b101][..]));
    assert_eq!([frame.slot(1), frame.slot(2)], [None, Some(&b"xyz"[..])]);
}

#[test]
fn a_slice() {
    let slice = Slice::parse(include_bytes!("stored/slice.bin")).unwrap();
    let hits = slice.hits().map(|hit| (hit.time, hit.source, hit.data));
    assert!(hits.eq([(12, 1, &b"\x0cde"[..]), (13, 0, b"\x0dab"), (21, 0, b"\x15yz")]));
    assert_eq!((slice.span(), slice.overlap_span(), slice.overlap()), (10..20, 20..22, 1));
    let senders = slice.sources().map(|source| source.sender.unwrap().to_string());
    assert!(senders.eq(["10.0.0.1:5000", "10.0.0.2:5000"]));
    assert_eq!((slice.wrap(), slice.run(), slice.has_more()), (Some(256), 0, false));
}

#[test]
fn m2egp_events() {
    let events = m2egp::events(include_bytes!("stored/events.m2egp")).map(|event| {
        let (event, hits) = event.map(|own| (own, Vec::from_iter(own.hits()))).unwrap();
        let time = event.time();
        (time.coarse, time.fine, event.hits_by_board(), hits[0], hits[hits.len() - 1])
    });
    assert!(events.eq([(429, 61, [5, 4, 4, 3], 200, 1943), (481, 194, [2, 3, 6, 10], 133, 1744)]));
}

#[test]
fn configurations_of_version_1() {
    let place = Place::new();
    // Two keys are read, but name what this machine may not have.
    let line = format!(
        "cp '{STORED}/every-key.toml' . && emu gen --out run.pcapng --count 100 --size 64 &&
         emu run --config every-key.toml --ledger ledger --group $(id -g) --cpus {} \
             -- {RECV} --device card.socket --out data",
        nanet_sys::cpu::allowed().unwrap()[0]
    );
    place.shell(&line).succeeded();
    let read = |name| place.read(name);
    assert_eq!(read("data").len(), 100 * (64 - 8) + 2 * 100 * 64);
    let ledger = place.ledger();
    assert!(ledger.faults.iter().map(|own| (own.delayed, own.duplicated)).eq([(100, 0), (0, 100)]));
    assert_eq!((&*ledger.threads[0].poll, ledger.recording.unwrap().written), ("block", 200));
    assert!(!read("answers.pcapng").is_empty() && !read("received.pcapng").is_empty());

    let config = Config::load(&Path::new(STORED).join("nic-keys.toml")).unwrap();
    assert_eq!((config.poll, config.xdp_mode), (PollMode::Busy, XdpMode::ZeroCopy));
    assert!(config.huge_pages && config.nic_timestamps);
    assert_eq!(config.carrier_timeout.unwrap().as_secs(), 30);
    assert_eq!(config.channels[0].multicast.len(), 3);
}
