//! `inspect`. Its suggestions for real formats are judged in `sdk/tests/recipes/test_inspect.py`.

use std::net::SocketAddr;

use nanet_capture::CaptureWriter;
use nanet_emu::inspect::Inspection;
use nanet_emu::stage::{Meta, Record};
use nanet_sys::output::Policy;
use serde_json::{Value, json};

use crate::harness::{Card, Exit, Place, ProcessExt, large_clop, take};

fn address(host: u32) -> SocketAddr {
    ((0x0a00_0000 + host).to_be_bytes(), 5000).into()
}

/// The command's exit on datagrams that come 100 us apart, each with its sender's number.
fn inspect(datagrams: impl IntoIterator<Item = (u32, Vec<u8>)>, options: &[&str]) -> Exit {
    let place = Place::new();
    let mut file = CaptureWriter::create(&place.path("in"), Policy::default()).unwrap();
    for (number, (host, payload)) in (0..).zip(datagrams) {
        file.write(100_000 * number, address(host), address(100), &payload).unwrap();
    }
    file.finish().unwrap();
    Exit::of(place.emu("inspect in").args(options))
}

fn parse(exit: Exit) -> Value {
    serde_json::from_str(&exit.succeeded().stdout).unwrap()
}

/// 20 frames of 300 datagrams: a magic number, a frame number that wraps, a packet number, a clock
/// of 125 MHz with jitter, and 512 bytes of noise.
fn camera() -> impl Iterator<Item = (u32, Vec<u8>)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..6000_u32).map(move |number| {
        let frame = 65_530_u16.wrapping_add((number / 300) as u16);
        let mut payload = [0xca, 0xfe].into_iter().chain(frame.to_be_bytes()).collect::<Vec<_>>();
        payload.extend((number % 300).to_be_bytes());
        payload.extend((12_500 * u64::from(number) + random.u64(..50)).to_le_bytes());
        payload.extend((0..512).map(|_| random.u8(..)));
        (1, payload)
    })
}

#[test]
fn a_headers_fields_and_its_frames_are_found() {
    let text = inspect(camera(), &["--field", "frame=u16be@2", "--field", "u8@999==1"]);
    let text = text.succeeded().stdout;
    for line in [
        "10.0.0.1:5000 to 10.0.0.100:5000",
        "6000 datagrams, 3 MiB in 600ms: 10.0 kpps, 42.2 Mbit/s; lengths 528",
        "@0   cafefffa 00000001 ",
        "u16be@0   is always 0xcafe",
        "u16be@2   counts by 1, from 0 to 65535, once in about 316 datagrams; wraps once",
        "u32be@4   counts by 1, from 0 to 299; starts again 19 times",
        "u64le@8   looks like a time of 125 MHz",
        "steps   -65535 to 1 (99% 0)",
        "no value in 6000 datagrams",
        "try: --stage 'assemble:key=u16be@2,slot=u32be@4,slots=300,skip=16,size=512'",
    ] {
        assert!(text.contains(line), "no `{line}` in {text}");
    }
    assert!(!text.contains("unsure"), "{text}");
}

#[test]
fn noise_gets_no_suggestion() {
    let mut random = fastrand::Rng::with_seed(2);
    for (count, values) in [(1, 255), (12, 255), (500, 255), (500, 1), (500, 3)] {
        let noise = (0..count).map(|_| (1, (0..100).map(|_| random.u8(..=values)).collect()));
        let report = parse(inspect(noise, &["--json"]));
        assert_eq!(report["suggestion"], json!([]), "{count} of {values}");
        assert_ne!(report["doubts"], json!([]));
    }
}

#[test]
fn a_wrong_key_shows_as_a_flood_of_zeros() {
    let stage = |key| format!("--stage=assemble:key={key},slot=u32be@4,slots=300,skip=16,size=512");
    (inspect(camera(), &[&stage("u64le@8")]).succeeded())
        .printed("assemble turned 6000 records, 3 MiB, into 6000 records, 879.3 MiB")
        .printed("warning: the layout makes 291 times the bytes that came");

    let right = parse(inspect(camera(), &["--json", &stage("u16be@2")]));
    let stage = &right["trial"]["stages"][0];
    assert_eq!((&stage["emitted"], &stage["warnings"]), (&json!(20), &json!([])));
}

#[test]
fn each_kind_of_fate_is_told_with_its_cause() {
    let stages = [
        "--stage=pass",
        "--stage=filter:keep=(length>9 && u8@0==0xca) && u32be@4 != 7",
        "--stage=strip:bytes=4",
        "--stage=assemble:key=u64le@4/12500/300,slot=u32be@0,slots=200,skip=12,size=512",
    ];
    let text = inspect(camera().take(600), &stages).succeeded().stdout;
    for line in [
        "datagram 1 was taken by assemble: key=0, slot=0, length=524",
        "datagram 8 was left out by filter: `u32be@4 != 7` fails, as its left side is 7, length=528",
        "datagram 201 was dropped as malformed by assemble: key=0, slot=200, length=524",
        "200 dropped as malformed",
    ] {
        assert!(text.contains(line), "no `{line}` in {text}");
    }
}

#[test]
fn bad_input_is_refused_and_a_senders_bytes_are_never_printed() {
    inspect([], &[]).failed_with("no datagram");
    inspect(camera().take(1), &["--stage=assemble:key=u32@0"]).failed_with("assemble");
    inspect(camera().take(1), &["--field=frame=u32@0"]).failed_with("no byte order");
    Place::new().run("inspect /dev/null/absent").failed_with("absent");

    let escapes = [(1, b"\x1b]0;title\x07\x1b[2J".to_vec()), (2, Vec::new())];
    let text = inspect(escapes, &["--stage=filter:keep=u8@0==1"]).succeeded().stdout;
    assert!(text.contains("1b5d303b") && !text.contains(['\x1b', '\x07']), "{text}");
}

#[test]
fn memory_does_not_grow_with_the_datagrams_or_their_flows() {
    let peak = |count: u32| {
        let run = || {
            let mut inspection = Inspection::new(&[("n".into(), "u32le@0".parse().unwrap())], None);
            let mut meta = Meta::default();
            for number in 0..count {
                meta.sender = address(number).into();
                inspection.add(&Record::new(&number.to_le_bytes(), meta));
            }
            assert_eq!(inspection.finish().all.datagrams, u64::from(count));
        };
        allocation_counter::measure(run).bytes_max
    };
    let (few, many) = (peak(40_000), peak(400_000));
    assert!(many <= few && few < 32 << 20, "{few} and {many}");
}

#[test]
fn a_running_card_is_seen_before_its_stages() {
    let (mut card, socket) = Card::on_loopback("--stage strip:bytes=4");
    let mut ring = card.register(large_clop());
    let mut inspect = card.client("inspect --json --duration 1h");
    for number in 500..600_u32 {
        socket.send(&[number.to_be_bytes(), *b"data"].concat()).unwrap();
        assert_eq!(take(&mut ring, 1), [b"data"]);
    }
    card.stop();
    let report = parse(inspect.wait());
    assert_eq!(report["flows"][0]["sender"], socket.local_addr().unwrap().to_string());
    assert_eq!(report["datagrams"], 100);
    assert_eq!(report["suggestion"], json!(["reorder:key=u32be@0"]));
}
