//! What users build their own tests from: replays, faults, profiles, and captures written or sent.

use std::iter;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use crate::harness::{Card, Exit, Place, RECV, is_root, large_clop, receive, take};
use crate::packets::{Format, ethernet, ipv4, plain};
use crate::replay::replay_with;

const FAULTS: &str = "--fault drop=0.1,duplicate=0.1,reorder=0.1,corrupt=0.1,delay=300us";

fn gen_file(options: &str) -> Vec<u8> {
    Place::generated(options).read("in")
}

/// Bursts and pauses, so that buffers close for every reason.
fn uneven_capture() -> Vec<u8> {
    let (mut random, mut time) = (fastrand::Rng::with_seed(5), 0);
    let frames: Vec<_> = (0..600).map(|n| plain(&vec![n as u8; random.usize(..900)])).collect();
    let times = iter::repeat_with(|| {
        time += if random.u8(..12) == 0 { 500_000 } else { 10_000 };
        time
    });
    Format::PLAIN.save_timed(times.zip(&frames))
}

#[test]
fn a_program_gets_the_same_buffers_and_events_on_every_run_however_slow_it_is() {
    if !is_root() {
        return;
    }
    let place = Place::with("capture", uneven_capture());
    let recv = format!("{RECV} --size 4k --events events --records records --out -");
    // A full pipe holds the program up, with a buffer in its hands.
    let slow = "(sleep 0.3; dd bs=20k count=4 iflag=fullblock; sleep 0.3; cat)";
    let run = |options: &str, reader: &str| {
        let mut card = place.as_nobody(&format!("run --channel pcap:capture {options} -- sh -c"));
        Exit::of(card.arg(format!("{recv} | {reader} > data"))).succeeded();
        ["events", "records", "data"].map(|name| place.read(name))
    };
    let outcomes = ["", &format!("{FAULTS},seed=1"), &format!("{FAULTS},seed=2")].map(|options| {
        let first = run(options, "cat");
        let events = String::from_utf8_lossy(&first[0]).into_owned();
        assert!(
            ["full", "timeout", "flush"].iter().all(|reason| events.contains(reason)),
            "{events}"
        );
        assert!(first[2].len() > 200_000);
        assert!(run(options, "cat") == first && run(options, slow) == first, "{options}");
        first
    });
    assert!(outcomes[0][2] != outcomes[1][2] && outcomes[1][2] != outcomes[2][2]);
}

#[test]
fn a_channels_own_faults_replace_those_for_all_and_a_replay_runs_its_delay_out() {
    let config = "faults = ['drop=1', 'channel=1,duplicate=1,delay=1s']\n\
                  channel = [{spec = 'pcap:0'}, {spec = 'pcap:0'}]";
    let replayed = replay_with(&[&gen_file("--count 2"), config.as_bytes()], "--config 1", "");
    let got: Vec<_> = replayed
        .records
        .iter()
        .map(|row| ["channel", "arrival"].map(|key| row[key].as_u64().unwrap()))
        .collect();
    assert_eq!(got, [0, 0, 10_000, 10_000].map(|time| [1, 1_000_000_000 + time]));
    replayed.exit.succeeded().logged("2 fault_drop");
}

#[test]
fn a_live_card_lets_delayed_datagrams_out_in_time_or_when_it_stops() {
    let (mut card, socket) = Card::on_loopback(
        "--channel udp:127.0.0.1:0 --fault delay=30ms --fault channel=1,delay=1h",
    );
    let mut ring = card.register(large_clop());
    card.socket_to(1).send(b"late").unwrap();
    let start = Instant::now();
    socket.send(b"soon").unwrap();
    assert_eq!(take(&mut ring, 1), [b"soon"]);
    assert!(start.elapsed() >= Duration::from_millis(30));
    card.until("one is held", |ledger| ledger.balances() && ledger.faults[1].held == 1);
    card.stop();
    assert_eq!(take(&mut ring, 1), [b"late"]);
}

#[test]
fn a_profile_acts_on_the_captures_clock() {
    let lost = |rate, options| {
        let file = gen_file(&format!("--count 2000 --size 1184 --rate {rate}"));
        replay_with(&[&file], &format!("--channel pcap:0 {options}"), "").ledger.datagrams.dropped["link_rate"]
    };
    assert_eq!(
        [lost("100k", "--profile nanet-1"), lost("200k", "--profile nanet-10"), lost("1G", "")],
        [0; 3]
    );
    assert_eq!(lost("200k", "--profile nanet-1"), 901);
}

#[test]
fn what_cannot_be_meant_is_refused_with_a_remedy() {
    let place = Place::generated("--count 1");
    place.write("toml", "version = 1\nfaults = ['drop=often']");
    for (options, words) in [
        ("--fault drop=1.5", "from 0 to 1"),
        ("--fault corrupt=NaN", "from 0 to 1"),
        ("--fault lose=0.1", "unknown key `lose`"),
        ("--fault delay=5", "not a duration"),
        ("--fault channel=1", "channel 1, which is not there"),
        ("--fault drop=1 --fault seed=1", "given twice"),
        ("--config toml", "line 2"),
        ("--channel pcap:in --profile nanet-1", "NaNet-1 has 1 channel"),
        ("--record /dev/full", "No space left"),
    ] {
        let run = format!("run --duration 1s --channel pcap:in {options}");
        place.run(&run).failed_with(words);
    }
    place.run("replay in --to 127.0.0.1 --speed 0").failed_with("not a speed");
}

#[test]
fn gen_writes_every_format_the_same_each_time() {
    let file = gen_file("--count 500 --flows 3 --to [::1]:7");
    assert!(file == gen_file("--count 500 --flows 3 --to [::1]:7"));
    let replayed = replay_with(&[&file], "--channel pcap:0:7", "--verify");
    assert_eq!((replayed.exit.code, replayed.records.len()), (Some(0), 500));

    for format in ["na62-rich", "na62-mep"] {
        let file = gen_file(&format!("--format {format} --count 500"));
        assert!(file == gen_file(&format!("--format {format} --count 500")), "{format}");
        assert!(file != gen_file(&format!("--format {format} --count 500 --seed 2")));
        let replayed = replay_with(&[&file], &format!("--channel pcap:0 --stage {format}"), "");
        assert_eq!((replayed.records.len(), replayed.ledger.lost()), (500, 0), "{format}");
    }
}

#[test]
fn replay_sends_a_capture_no_sooner_than_its_pace_allows() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (place, to) = (Place::new(), socket.local_addr().unwrap());
    // The pace, the seconds between the capture's datagrams, and the least time for all three.
    for (options, gap, least) in [
        ("--to 127.0.0.1".into(), 0.1, 200),
        (format!("--to {to} --speed 10000"), 1000.0, 200),
        (format!("--to {to} --rate 10"), 1000.0, 200),
    ] {
        let frames = [(to.port(), b"a"), (to.port(), b"b"), (1, b"x"), (to.port(), b"c")]
            .map(|(port, payload)| ethernet(&[], &ipv4(port, payload)));
        let times = [5.0, 6.0, 6.0, 7.0].map(|step: f64| (step * gap * 1e9) as u64);
        let file = Format::PLAIN.save_timed(times.into_iter().zip(&frames));
        place.write("in", file);
        let (start, line) = (Instant::now(), format!("replay in --port {} {options}", to.port()));
        assert!(place.run(&line).succeeded().stdout.starts_with("sent 3 "));
        assert!(start.elapsed() >= Duration::from_millis(least));
        for expected in *b"abc" {
            assert_eq!(receive(&socket).0, [expected]);
        }
    }
}
