//! At a limit the command works, and beyond it refuses, within 1 GiB and 20 s of CPU time.
//! `faulty_clients/limits.rs` has the limits of applications.

use std::process::Command;

use crate::harness::{Bench, Card, Exit, Place, RECV, eventually, gzip};
use crate::packets::{Format, plain};
use crate::raw::{HELLO, Raw};

const REPLAY: &str = "run --channel pcap:run.pcap";
const BEAM: &str = "gen --out /dev/null --format na62-rich";
const MOST: u64 = u64::MAX;

fn capped(place: &Place, arguments: &str) -> Command {
    let limits = format!("prlimit --as={} --cpu=20", 1 << 30);
    // Each of glibc's arenas reserves 64 MiB, and it makes more of them on a larger machine.
    place.command(&format!("env MALLOC_ARENA_MAX=2 {limits} nanet-emu {arguments}"))
}

fn run(place: &Place, arguments: &str) -> Exit {
    Exit::of(&mut capped(place, arguments))
}

fn with_a_capture() -> Place {
    let frames: Vec<_> = (0..9).map(|number| plain(&[number; 32])).collect();
    Place::with("run.pcap", Format::PLAIN.save(&frames))
}

#[test]
fn options_beyond_their_limits_are_refused() {
    let place = with_a_capture();
    let ports = (1..=65).map(|port| port.to_string()).collect::<Vec<_>>().join(",");
    let of_the_card = [
        ("--channel pcap:run.pcap ".repeat(64), "at most 64 channels"),
        (format!("--channel pcap:run.pcap:{ports}"), "more than 64 ports"),
        ("--stage strip:bytes=0 ".repeat(65), "at most 64 stages"),
        ("--cpus 0-8191,0".into(), "at most 8192 CPUs"),
        ("--wait-clients 257".into(), "at most 256 clients"),
        ("--duration 101years".into(), "up to 100 years"),
        ("--fault delay=101years".into(), "up to 100 years"),
        ("--fault drop=1e400".into(), "from 0 to 1"),
        ("--config /dev/zero".into(), "over 1 MiB"),
        ("--channel pcap:/dev/zero".into(), "a capture's header"),
        ("--stage reorder:window=65537".into(), "from 1 to 65536"),
        ("--stage reorder:bits=65".into(), "from 4 to 64"),
        ("--stage sort:memory=4097M".into(), "from 64k to 4GiB"),
        ("--stage sort:memory=4G".into(), "of memory\nhelp: give a lower `memory`"),
        ("--stage sort:sources=4097".into(), "from 1 to 4096"),
        ("--stage merge:parts=65536".into(), "from 1 to 65535"),
        ("--stage merge:parts=256,sources=256".into(), "from 1 to 255"),
        ("--stage na62-rich:window=4294967296".into(), "from 0 to 4294967295"),
        ("--stage lz4-decompress:max=4097k".into(), "from 1 to 4MiB"),
    ];
    let others = [
        ("gen --out /dev/null --size 65508".into(), "the most is 65507"),
        ("recv --size 17179869184G".into(), "below 2^64"),
        ("gen --out /dev/null --flows 1001".into(), "1 to 1000 flows"),
        (format!("gen --out /dev/null --count {MOST}0"), "below 2^64"),
        (format!("{BEAM} --rate 41M"), "at most 40M events"),
        (format!("{BEAM} --skew 1h --duration 2h"), "the one before it by at most 10 s"),
        (format!("{BEAM} --skew 1s --rate 40M --duration 5s"), "1M events"),
        (format!("{BEAM} --burst-events 5G"), "at most 4294967295"),
        (format!("{BEAM} --size 64k"), "at most 65507"),
        ("replay absent --to 127.0.0.1 --speed 1e-300".into(), "from 1e-9 to 1e9"),
        (format!("{REPLAY} -- {RECV} {}", "--channel 1 ".repeat(3000)), "4096 bytes"),
        (format!("{REPLAY} -- nanet-emu recv --buffers 1 --size 1G"), "ulimit -v"),
    ];
    let of_the_card = of_the_card.map(|(options, cause)| (format!("{REPLAY} {options}"), cause));
    for (arguments, cause) in of_the_card.into_iter().chain(others) {
        run(&place, &arguments).failed_with(cause);
    }
}

#[test]
fn options_at_their_limits_work() {
    let place = with_a_capture();
    let far = format!("jump={MOST},hold=100years");
    for (options, records) in [
        ("--channel pcap:run.pcap ".repeat(63), 64 * 9),
        ("--stage strip:bytes=0 ".repeat(64), 9),
        ("--stage sort:memory=64k,hold=100years ".repeat(64), 9),
        (format!("--duration 100years --fault delay=100years,seed={MOST} --stage sort:{far}"), 9),
        ("--stage reorder:window=65536,hold=100years".into(), 9),
        (format!("--stage merge:bits=64,sources=256,parts=255,tolerance={MOST},{far}"), 9),
        (format!("--stage strip:bytes={MOST}"), 0),
        (format!("--stage sort:offset={MOST}"), 0),
        ("--stage lz4-compress:max=4M --stage lz4-decompress:max=4M".into(), 9),
    ] {
        let exit = run(&place, &format!("{REPLAY} {options} -- {RECV} --timeout 100years"));
        exit.lost_if(records == 0).printed(&format!("received {records} records"));
    }
    let most = format!("gen --out /dev/null --size 65507 --flows 1000 --rate {MOST} --count 9");
    run(&place, &most).succeeded().printed("9 datagrams");
    let most = format!("{BEAM} --rate 40M --skew 10s --burst-events 4294967295 --count 99");
    run(&place, &most).succeeded().printed("99 events");
}

#[test]
fn more_frames_or_groups_than_the_host_has_room_for_are_refused() {
    // Each queue would take 4 GiB.
    let Some(bench) = Bench::new(256, 9000) else { return };
    let refusal = |options: &str| {
        bench.on_card(|| run(&Place::new(), &format!("run --channel xdp:card0:7 {options}")))
    };
    refusal("--frames 2097152").failed_with("from 256 to 1048576");
    refusal("--frames 1048576").failed_with("1024 GiB of packet memory");
    let groups: String = (1..=21).map(|group| format!(" --multicast 239.0.0.{group}")).collect();
    refusal(&format!("--frames 256 {groups}")).failed_with("igmp_max_memberships");
}

#[test]
fn more_sending_threads_than_the_host_allows_are_refused() {
    let (card, socket) = Card::on_loopback("");
    let line =
        format!("gen --to {} --threads 9 --rate 1k --duration 20s", socket.peer_addr().unwrap());
    let mut generator = capped(&card.place, &line);
    Exit::of(generator.env("RUST_MIN_STACK", "500000000")).failed_with("cannot start 9 threads");
}

#[test]
fn a_configuration_cannot_ask_for_more_than_an_option_can() {
    let place = with_a_capture();
    for (text, cause) in [
        (format!("cpus = '{}0'", "0-65535,".repeat(100_000)), "at most 8192 CPUs"),
        (format!("stages = [{}]", "'sort',".repeat(20_000)), "at most 64 stages"),
        (format!("stages = {}", "[".repeat(100_000)), "TOML parse error"),
    ] {
        place.write("card.toml", text);
        run(&place, &format!("{REPLAY} --config card.toml")).failed_with(cause);
    }
}

#[test]
fn a_capture_cannot_take_memory_by_its_lengths_or_its_interfaces() {
    let place = Place::new();
    let frames = [plain(b"x")];
    let next_generation = Format { next_generation: true, ..Format::PLAIN }.save(&frames);
    let with_length = |mut file: Vec<u8>, at: usize| {
        file[at..][..4].copy_from_slice(&0xffff_fffc_u32.to_le_bytes());
        file
    };
    // Each file unpacks to 2 GB.
    let followed_by = |start: &[u8], twenty: &[u8]| {
        [gzip(start), gzip(&twenty.repeat(100_000)).repeat(1000)].concat()
    };
    let (section, interface) = (&next_generation[..28], &next_generation[28..48]);
    for (file, cause) in [
        (followed_by(&with_length(Format::PLAIN.save(&frames), 32), &[0; 20]), "is damaged"),
        (followed_by(&with_length(next_generation.clone(), 52), &[0; 20]), "is damaged"),
        (followed_by(&with_length(section.into(), 4), &[0; 20]), "a capture's header"),
        (followed_by(section, interface), "over 65536 interfaces"),
    ] {
        place.write("run.pcap", file);
        run(&place, &format!("{REPLAY} --wait-clients 0")).failed_with(cause);
    }
}

#[test]
fn a_silent_channel_does_not_make_the_others_datagrams_pile_up() {
    let frames = vec![plain(&[0; 60_000]); 20];
    let file = Format::PLAIN.save_timed(frames.iter().map(|frame| (0, frame)));
    // It unpacks to 1.2 GB.
    let (header, packets) = file.split_at(24);
    let place = Place::with("in", [gzip(header), gzip(packets).repeat(1000)].concat());
    let exit = run(&place, "run --channel pcap:in:7 pcap:in:8 --wait-clients 0").succeeded();
    let exit = exit.printed("20000 received");
    assert_eq!(exit.stderr.matches("had nothing for channel 1").count(), 1, "{exit:#?}");
}

#[test]
fn the_card_as_a_whole_has_a_limit_on_clients() {
    let card = Card::start("--channel udp:127.0.0.1:0");
    let mut crowd: Vec<_> = (0..4).map(|_| Raw::from_another_process(&card, 64)).collect();
    Raw::connect(&card).assert_refused(&HELLO, "the card has its limit of 256 clients");
    crowd.pop();
    eventually("a client slot is free", || clop::Device::open(card.device()).ok());
}
