//! How the card takes an interface: the mode, what it checks first, and when it is ready.

use std::fs;
use std::process::Command;

use nanet_engine::counters::State;
use nanet_testbed::process::Process;
use rustix::process::Signal;

use crate::harness::{
    Bench, Card, Exit, PORT, Place, ProcessExt, eventually, large_clop, skip, spawn, take, until,
};
use crate::network::{Answers, LinkChange, RawWire, await_path};
use crate::packets::ipv4;

fn run(bench: &Bench, options: &str) -> Exit {
    bench.run(&format!("run --duration 1ms --frames 256 {options}"))
}

#[test]
fn a_demanded_mode_is_had_or_refused_in_the_kernels_words_and_auto_says_why_it_is_no_faster() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    let with = |mode| run(&bench, &format!("--channel xdp:card0:7 --xdp-mode {mode}"));
    let says = |mode, words: &[&str]| {
        let said = with(mode).succeeded().stderr;
        assert!(words.iter().all(|words| said.contains(words)), "{said}");
        said
    };
    with("zero-copy").failed_with("Operation not supported");
    says("auto", &["(native-copy", "not faster: veth has no zero-copy"]);
    assert!(!says("copy", &["(native-copy"]).contains("not faster"));

    const DRIVERS_WORDS: &str = "XDP expects number of rx queues not less than peer tx queues";
    // The kernel frees a closed socket's queue a moment later.
    eventually("the queue is free", || bench.lab.card.tool("ethtool -L card0 rx 1").ok());
    for mode in ["copy", "native"] {
        with(mode).failed_with(DRIVERS_WORDS);
    }
    says("auto", &["(generic-copy", DRIVERS_WORDS, "ethtool -L card0 rx 2"]);
    assert!(!bench.has_program());
}

#[test]
fn a_start_that_is_refused_never_attaches() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    // A native program makes a veth's peer give up segmentation, which the kernel announces.
    let news_of = |options: &str, cause: Option<&str>| {
        let mut monitor = bench.on_detector(|| spawn(Command::new("ip").args(["monitor", "link"])));
        // Changes to lo's MTU mark the monitor's output: the first shows that it has started, and
        // the second that it has printed all earlier events.
        let mark = |mtu: u32, monitor: &Process| {
            until("the monitor listens", || {
                for mtu in [mtu - 1, mtu] {
                    bench.far(&format!("ip link set lo mtu {mtu}"));
                }
                monitor.stdout().contains(&format!("mtu {mtu}"))
            })
        };
        mark(11111, &monitor);
        let exit = run(&bench, &format!("--channel xdp:card0:{PORT} {options}"));
        cause.iter().for_each(|cause| exit.failed_with(cause));
        mark(22222, &monitor);
        monitor.signal(Signal::TERM);
        monitor.wait().stdout.matches("detector0").count()
    };
    assert!(news_of("", None) > 0, "an attach goes unnoticed");
    for (options, cause) in [
        ("--channel xdp:absent:7", "there is no interface absent"),
        ("--channel xdp:card0@2:7", "card0 has no queue 2"),
        ("--channel udp:192.0.2.1:7", "cannot bind"),
        ("--multicast 10.0.0.1", "10.0.0.1"),
        ("--stage absent", "absent"),
        ("--ledger absent/ledger", "cannot create"),
        ("--record absent/run.pcapng", "absent/run.pcapng"),
        ("--metrics 192.0.2.1:1", "192.0.2.1"),
        ("--group absent", "there is no group"),
        ("-- /no/such/command", "cannot run"),
    ] {
        assert_eq!(news_of(options, Some(cause)), 0, "{options}");
    }
}

#[test]
fn only_what_may_pass_exits_with_the_status_that_the_unit_retries() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let unit = include_str!("../../../packaging/nanet-emu.service.in");
    assert!(unit.contains("--retry-status 75") && unit.contains("RestartPreventExitStatus=1 2\n"));
    let _other = bench.start("--channel udp:0.0.0.0:9");
    for (options, status) in [
        ("--channel xdp:absent:7", 75),
        ("--channel xdp:card0:9", 75),
        ("--channel udp:192.0.2.1:7", 75),
        ("--channel xdp:card0:7 --xdp-mode zero-copy", 1),
        ("--channel xdp:card0@1:7", 1),
        ("--channel xdp:card0:7 --stage absent", 1),
        ("--config absent.toml", 1),
        ("--channel udp:0.0.0.0:7 --promiscuous", 1),
        ("--channel xdp:card0", 2),
    ] {
        let exit = run(&bench, &format!("--retry-status 75 {options}"));
        assert_eq!(exit.code, Some(status), "{options}: {}", exit.stderr);
    }
    assert_eq!(run(&bench, "--channel xdp:absent:7").code, Some(1));
}

#[test]
fn a_link_that_fails_after_a_loss_is_still_retried() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--retry-status 75 --stage strip:bytes=8");
    bench.send(b"short");
    card.until("it is lost", |ledger| !ledger.stages[0].dropped.values().all(|&count| count == 0));
    bench.near("ip link delete card0");
    assert_eq!(card.process.wait().code, Some(75));
}

#[test]
fn ready_waits_for_the_carrier_within_a_bound() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    LinkChange::DetectorDown.apply(&bench);
    let impatient = run(&bench, "--channel xdp:card0:7 --carrier-timeout 50ms");
    impatient.succeeded().logged("card0 has no carrier after 50ms");

    let place = Place::new();
    let line = format!("run --ledger ledger --channel xdp:card0:{PORT} --carrier-timeout 1h");
    let mut card = Card { process: bench.on_card(|| spawn(&mut place.emu(&line))), place };
    card.process.await_log("waiting up to 1h for the carrier of card0");
    assert!(!card.process.stderr().contains("ready") && !card.device().exists());
    LinkChange::DetectorDown.undo(&bench);
    card.process.await_log("ready on");
    let channel = card.stop().channels.remove(0);
    assert_eq!((channel.state, channel.outages), (State::Up, 0));
}

#[test]
fn promiscuous_mode_lasts_as_long_as_the_card() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let is_promiscuous = || !bench.near("ip -d link show card0").contains("promiscuity 0");
    let mut card = bench.card("--promiscuous");
    assert!(is_promiscuous());
    card.kill();
    assert!(!is_promiscuous());
    let _card = bench.card("");
    assert!(!is_promiscuous());
}

#[test]
fn on_a_bridges_port_fragmented_datagrams_arrive_and_answers_leave() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip link add bridge type bridge; ip address flush dev card0");
    bench.near("ip link set card0 master bridge; ip address add 198.18.0.1/24 dev bridge");
    bench.near("ip link set bridge up");
    await_path(&bench);
    let mut card = bench.card("");
    let mut ring = card.register(large_clop());
    for payload in [&[1; 100][..], &[2; 5000]] {
        bench.send(payload);
        assert_eq!(take(&mut ring, 1), [payload]);
    }
    Answers::open(&card, 0, &bench).verify(100);
    assert_eq!(card.stop().upstream["fragmented"], 0);
}

#[test]
fn busy_polling_delivers_and_timestamps_that_cannot_be_had_are_explained() {
    let Some(bench) = Bench::new(1, 9000) else { return };
    let mut card = bench.card("--poll busy --nic-timestamps");
    // veth passes timestamps to XDP but has no clock, and some kernels refuse the program that
    // reads them. scripts/test-drivers has a guest that must take it.
    let is_stamped = bench.near("ip link show card0").contains("steer_stamped");
    let reason = if is_stamped { "veth does not stamp every frame" } else { "the kernel refuses" };
    let said = card.process.stderr();
    assert!(said.contains(&format!("will have no NIC timestamps: {reason}")), "{said}");
    let (mut ring, raw) = (card.register(large_clop()), RawWire::open(&bench));
    for payload in [&[1; 18][..], &[2; 8972]] {
        raw.send_past_the_kernel(&ipv4(PORT, payload));
        assert_eq!(take(&mut ring, 1), [payload]);
    }
    assert_eq!(card.stop().threads[0].poll, "busy");
    assert_eq!(card.process.stderr().matches("--poll busy only spins on card0").count(), 1);
}

#[test]
fn huge_pages_that_the_host_lacks_are_refused_with_their_number() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let free = meminfo.lines().find_map(|line| line.strip_prefix("HugePages_Free:"));
    if free.is_some_and(|free| free.trim() != "0") {
        return skip("this host has huge pages");
    }
    run(&bench, "--channel xdp:card0:7 --huge-pages").failed_with("cannot get 2 huge pages");
}
