//! The command. Captures are made and read with libraries that it does not build its frames with.
//! The example with the card itself is in docs/guides/fabric.md, whose commands the tests run.

use std::fs::{self, File};
use std::io::BufWriter;
use std::process::Command;
use std::time::Duration;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use itertools::{Itertools, iproduct};
use nanet_fabric::model::Fabric;
use nanet_fabric::replay::{Placement, Replay};
use nanet_fabric::routing::{Multicast, Routes, Routing};
use pcap_file::pcap::{PcapPacket, PcapWriter};
use pcap_file::pcapng::{Block, PcapNgReader};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{RING, TAIL_DROP, WORMHOLE, network};

const START: Duration = Duration::from_secs(1_700_000_000);
/// With 66 bytes of headers and gap, it takes a microsecond at 10 Gb/s.
const PAYLOAD: usize = 1184;

struct Folder(TempDir);

impl Folder {
    /// Its file `in` has an event every 100 us, for which each board sends to 10.0.1.1.
    fn with_events(events: u32, boards: u8) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let file = BufWriter::new(File::create(folder.0.path().join("in")).unwrap());
        let mut capture = PcapWriter::new(file).unwrap();
        for (event, board) in iproduct!(0..events, 0..boards) {
            let headers =
                PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, board], [10, 0, 1, 1], 64);
            let mut frame = Vec::new();
            headers.udp(board.into(), 6006).write(&mut frame, &[event as u8; PAYLOAD]).unwrap();
            let time = START + Duration::from_micros(100) * event;
            let packet = PcapPacket::new(time, frame.len() as u32, frame).unwrap();
            capture.write_packet(&packet).unwrap();
        }
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Its stdout, or if it fails its stderr.
    fn run(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nanet-fabric"));
        let output = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let [out, error] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(matches!(output.status.code(), Some(0..=2)), "{error}");
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    fn json(&self, line: &str) -> Vec<Value> {
        let printed = self.run(&format!("{line} --json")).unwrap();
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each datagram's nanoseconds since the start, its board and its event.
    fn received(&self, name: &str) -> Vec<(u128, u16, u8)> {
        let (bytes, mut received) = (self.read(name), Vec::new());
        let mut capture = PcapNgReader::new(&bytes[..]).unwrap();
        while let Some(block) = capture.next_block() {
            let Block::EnhancedPacket(packet) = block.unwrap().0 else { continue };
            let transport = SlicedPacket::from_ethernet(&packet.data).unwrap().transport;
            let Some(TransportSlice::Udp(udp)) = transport else { panic!("not UDP") };
            let (time, event) = ((packet.timestamp - START).as_nanos(), udp.payload()[0]);
            assert_eq!((udp.destination_port(), udp.payload()), (6006, &[event; PAYLOAD][..]));
            received.push((time, udp.source_port(), event));
        }
        received
    }
}

#[test]
fn the_receiver_sees_each_datagram_at_its_time_and_the_skew_is_reported() {
    let folder = Folder::with_events(2, 3);
    let report =
        &folder.json("run --topology switch:ports=4 --switching tail-drop --in in --out out")[0];
    let received = folder.received("out");
    let times = Vec::from_iter(received.iter().map(|&(at, ..)| at));
    assert_eq!(times, [2112, 3112, 4112, 102_112, 103_112, 104_112]);
    let sent = received.iter().map(|&(_, board, event)| (event, board));
    assert!(sent.sorted().eq(iproduct!(0..2, 0..3)));
    let expected = json!([{
        "host": "h3", "address": "10.0.1.1", "packets": 6,
        "fastest_ns": 2112, "slowest_ns": 4112, "skew_ns": 2000, "hold_ns": 4000,
    }]);
    assert_eq!(report["receivers"], expected);
}

#[test]
fn a_seed_gives_the_same_bytes_and_what_is_missing_was_counted() {
    let folder = Folder::with_events(20, 60);
    for switching in ["wormhole", "tail-drop"] {
        let run = |seed| {
            let network = format!("--topology fat-tree:ports=8,levels=3 --switching {switching}");
            let report =
                folder.json(&format!("run {network} --buffer 8k --seed {seed} --in in --out out"));
            let ports = report[0]["ports"].as_array().unwrap().iter();
            let dropped: u64 = ports.map(|port| port["dropped"].as_u64().unwrap()).sum();
            assert_eq!(folder.received("out").len() as u64 + dropped, 1200);
            assert!(report[0]["dropped"] == dropped && (dropped > 0) == (switching == "tail-drop"));
            folder.read("out")
        };
        assert!(run(1) == run(1) && run(1) != run(2));
    }
}

#[test]
fn each_member_of_a_group_gets_a_file_and_names_stay_text() {
    let folder = Folder::with_events(3, 1);
    folder.write("list", "from,to\n../up,<s&>\n\"q\"\"r\",<s&>\nboard,<s&>\n");
    let line = "run --topology list --in in --out {host}.out --place 10.0.1.1=../up,q\"r --svg svg";
    let report = &folder.json(line)[0];
    assert_eq!((&report["delivered"], &report["senders"][0]["host"]), (&json!(6), &json!("board")));
    assert_eq!(folder.received("%2E.%2Fup.out").len(), 3);
    assert_eq!(folder.received("%2E.%2Fup.out"), folder.received("q\"r.out"));

    let svg = String::from_utf8(folder.read("svg")).unwrap();
    let picture = roxmltree::Document::parse(&svg).unwrap();
    let titles = picture.descendants().filter(|node| node.has_tag_name("title"));
    let titles: Vec<_> = titles.filter_map(|title| title.text()?.lines().next()).collect();
    assert_eq!(titles.len(), 3);
    assert!(titles.contains(&"board > <s&>: 1.5% load, 0 dropped"), "{titles:?}");
    let paths = folder.json("routes --topology list");
    assert_eq!((paths.len(), &paths[0]["path"]), (6, &json!(["../up", "<s&>", "q\"r"])));
}

#[test]
fn a_sweep_has_a_point_for_each_way_and_load() {
    let folder = Folder::with_events(0, 0);
    let points = folder.json(
        "sweep --topology fat-tree:ports=4,levels=2 --traffic multicast:senders=1 \
         --multicast cyclic,unicast --loads 0.1,0.8 --packets 40k --svg svg",
    );
    // One cable can carry a seventh of what seven receivers could take.
    for (point, expected) in points.iter().zip([0.1, 0.8, 0.1, 1.0 / 7.0]) {
        assert!((point["throughput"].as_f64().unwrap() / expected - 1.0).abs() < 0.05, "{point}");
    }
    assert_eq!((points.len(), &points[2]["multicast"]), (4, &json!("unicast")));
    let svg = String::from_utf8(folder.read("svg")).unwrap();
    assert!(roxmltree::Document::parse(&svg).is_ok() && svg.contains("mlid unicast"));
}

#[test]
fn memory_does_not_grow_with_the_capture() {
    let network = network("fat-tree:ports=8,levels=3");
    let routes = Routes::new(&network, Routing::Mlid).unwrap();
    let (short, long) = (Folder::with_events(200, 50), Folder::with_events(560, 50));
    for design in [WORMHOLE, TAIL_DROP] {
        let [short, long] = [&short, &long].map(|folder| {
            let input = &folder.0.path().join("in");
            let replay = Replay {
                network: &network,
                input,
                ports: &[],
                output: Some("/dev/null"),
                policy: Default::default(),
                backlog: 1 << 30,
            };
            let run = || {
                let placement = Placement::new(&routes, &[], Multicast::Cyclic).unwrap();
                replay.run(Fabric::new(&routes, design, 1).unwrap(), placement, drop).unwrap();
            };
            allocation_counter::measure(run).bytes_max
        });
        // Less than 8 bytes for each further packet.
        assert!(long < short + 8 * 18_000, "{short} {long}");
    }
}

#[test]
fn what_cannot_be_done_is_refused_with_a_remedy() {
    let folder = Folder::with_events(50, 4);
    folder.write("ring", RING);
    let run = |options| format!("run --topology switch:ports=6 --in in {options}");
    for (line, words) in [
        ("routes --topology torus:size=4".into(), "name a file, switch:ports=N"),
        ("routes --topology /dev/zero".into(), "over 4 MiB"),
        ("routes --topology fat-tree:ports=8".into(), "lacks `levels`"),
        ("routes --topology fat-tree:ports=5,levels=2".into(), "an even number"),
        ("routes --topology fat-tree:ports=8,levels=4000000000".into(), "over 2048 hosts"),
        (
            "routes --topology irregular:switches=4000000000,ports=4000000000".into(),
            "over 2048 hosts",
        ),
        ("routes --topology irregular:switches=9,ports=2".into(), "cannot join 9 hosts"),
        ("routes --topology switch:ports=1025".into(), "over 1024 ports"),
        ("routes --topology switch:size=4".into(), "unknown key `size`"),
        ("routes --topology ring --routing mlid".into(), "need --topology fat-tree"),
        ("routes --topology ring --routing shortest".into(), "the routes can deadlock"),
        ("routes --topology ring --svg ./ring".into(), "would destroy an input"),
        ("run --topology switch:ports=4 --in in".into(), "is left for 10.0.0.3:3"),
        ("run --topology ring --in ring".into(), "capture's header"),
        (run("--place 10.0.1.1=card"), "there is no host \"card\""),
        (run("--place card"), "write ADDRESS=HOST"),
        (run("--place 10.0.1.1=h1 --place 10.0.0.2=h1"), "both are on h1"),
        (run("--place 10.0.1.1=h4,h5 --buffer 2k"), "give --buffer 2756 or more"),
        (run("--delay 1ms"), "give --buffer 2500256 or more"),
        (run("--rate 1M --backlog 64k"), "offer more than the network carries"),
        (run("--out ./in"), "would destroy an input"),
        ("sweep --topology ring --multicast tree".into(), "has no multicast"),
        ("sweep --topology ring --traffic multicast:members=6".into(), "among 5 hosts"),
    ] {
        let message = folder.run(&line).unwrap_err();
        assert!(message.contains(words) && message.contains("\nhelp: "), "{line}: {message}");
    }
    folder.write("keep", "precious");
    for (options, words) in [
        ("switch:ports=4 --out keep", "is left for"),
        ("switch:ports=6 --out keep --svg keep", "reading or writing it"),
    ] {
        let message = folder.run(&format!("run --in in --topology {options}")).unwrap_err();
        assert!(message.contains(words) && folder.read("keep") == b"precious", "{message}");
    }
    assert!(folder.run(&run("--place 10.0.1.1=h4,h5 --buffer 2756")).is_ok());
    assert!(folder.run(&run("--out /dev/full")).unwrap_err().contains("No space left"));
}

#[test]
fn old_files_are_kept_unless_they_are_to_be_overwritten() {
    let run = "run --topology switch:ports=6 --in in";
    for (events, line, name) in [
        (1, format!("{run} --out old"), "old"),
        // Without a packet, the old capture must not pass for the result.
        (0, format!("{run} --out old"), "old"),
        (1, format!("{run} --out {{host}}"), "h5"),
        (1, format!("{run} --svg old"), "old"),
        (0, "routes --topology switch:ports=2 --svg old".into(), "old"),
        (0, "sweep --topology switch:ports=2 --loads 0.1 --packets 100 --svg old".into(), "old"),
    ] {
        let folder = Folder::with_events(events, 4);
        for (old, option) in [("first", ""), ("second", " --overwrite")] {
            folder.write(name, old);
            folder.run(&format!("{line}{option}")).unwrap();
            assert_ne!(folder.read(name), old.as_bytes(), "{line}");
        }
        assert_eq!(folder.read(&format!("{name}.~1~")), b"first", "{line}");
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 3, "{line}");
    }
}

#[test]
fn a_failed_write_or_a_datagram_left_out_shows_in_the_status() {
    let folder = Folder::with_events(100, 4);
    let run = "run --topology switch:ports=6 --in";
    for (line, status, words) in [
        (format!("{run} in --out - | true"), 1, "Broken pipe"),
        (format!("{run} in --svg /dev/full"), 1, "No space left"),
        (format!("{run} in > /dev/full"), 1, "No space left"),
        ("routes --topology switch:ports=200 --json | true".into(), 0, ""),
        (format!("{run} <(head -c -1 in)"), 3, "were left out"),
        (format!("{run} <(head -c -1 in) --allow-loss"), 0, "were left out"),
    ] {
        let script = format!("set -o pipefail; {} {line}", env!("CARGO_BIN_EXE_nanet-fabric"));
        let output =
            Command::new("bash").args(["-c", &script]).current_dir(&folder.0).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(status) && said.contains(words), "{line}: {said}");
    }
}
