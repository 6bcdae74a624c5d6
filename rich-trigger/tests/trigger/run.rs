//! `rich-trigger run`, on a real card.

use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use clop_testing::{CardConfig, Datagram};
use na62::mtp::{self, Primitive};
use na62::sim::{Beam, Event, Format, Readout};
use nanet_emu::card::{Card, OpenCard};
use nanet_emu::config::{Channel, Config, Spec};
use nanet_emu::stage::Catalog;
use nanet_traffic::saved;
use rich_trigger::find::Algorithm;
use rich_trigger::map::TubeMap;
use rich_trigger::trigger::Verdict;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::command::{Exit, command, run, spawn};

const ANY_PORT: &str = "udp:127.0.0.1:0";

/// A card, with its device in a folder of its own.
pub struct Rig<C = Card> {
    card: C,
    pub folder: TempDir,
}

impl Rig<clop_testing::Card> {
    /// Replays the boards' packets of `events`.
    pub fn replaying(events: &[Event]) -> Self {
        Self::replaying_through("na62-rich", Readout::new(Format::Mgp), events)
    }

    fn replaying_through(stage: &str, readout: Readout, events: &[Event]) -> Self {
        let packets = readout.packets(events.to_vec());
        let datagrams = packets.map(|packet| Datagram::new(packet.bytes).at(packet.at));
        Self::playing(CardConfig::new().stage(stage), datagrams)
    }

    /// The same for records that reach the trigger as they are.
    pub fn replaying_records(records: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Self::playing(CardConfig::new(), records.into_iter().map(|own| Datagram::new(own).at(0)))
    }

    fn playing(config: CardConfig, datagrams: impl Iterator<Item = Datagram>) -> Self {
        let (card, folder) =
            (clop_testing::Card::start(config.replay(true)).unwrap(), TempDir::new().unwrap());
        card.play(datagrams).unwrap();
        card.end().unwrap();
        symlink(card.path(), folder.path().join("device")).unwrap();
        Self { card, folder }
    }

    pub fn answers(self) -> Vec<Primitive> {
        let sent = self.card.transmitted();
        sent.iter().flat_map(|own| mtp::Packet::parse(&own.payload).unwrap().primitives()).collect()
    }
}

impl Rig {
    /// Each channel has a poll thread of its own.
    fn new(folder: TempDir, specs: &[&str]) -> Self {
        let channel = |(spec, n): (&&str, _)| Channel {
            thread: Some(n),
            ..spec.parse::<Spec>().unwrap().into()
        };
        let channels = specs.iter().zip(0..).map(channel).collect();
        let config =
            Config { channels, device: Some(folder.path().join("device")), ..Config::default() };
        // On a thread of its own, since a card takes its thread's capabilities away.
        let open = move || OpenCard::open(&config, &Catalog::default(), None)?.serve();
        Self { card: thread::spawn(open).join().unwrap().unwrap(), folder }
    }

    /// A live card without a stage, the trigger on it, and the card's address.
    fn live(options: &str) -> (Self, Child, SocketAddr) {
        let rig = Self::new(tempfile::tempdir().unwrap(), &[ANY_PORT]);
        let trigger = rig.start_trigger(options, 1);
        let spec = rig.card.ledger().unwrap().channels.remove(0).spec;
        (rig, trigger, spec.trim_start_matches("udp:").parse().unwrap())
    }

    fn start_trigger(&self, options: &str, clops: usize) -> Child {
        let trigger = spawn(&mut command(self.folder.path(), &format!("run --json {options}")));
        self.await_ledger(|ledger| ledger.clops.len() == clops);
        trigger
    }

    fn await_ledger(&self, holds: impl Fn(&nanet_engine::counters::Ledger) -> bool) {
        let start = Instant::now();
        while !holds(&self.card.ledger().unwrap()) {
            assert!(start.elapsed() < Duration::from_secs(30), "{}", self.card.ledger().unwrap());
            thread::sleep(Duration::from_millis(2));
        }
    }
}

pub fn expected(algorithm: Algorithm, events: &[Event]) -> Vec<Primitive> {
    let map = TubeMap::generated();
    let rings = |event: &Event| algorithm.rings(&map.locate(event.hits.iter().copied()).hits);
    events.iter().map(|e| Primitive { id: Verdict::of(&rings(e)).id(), time: e.time }).collect()
}

/// Uneven work, so that workers overtake each other.
pub fn events(count: usize) -> Vec<Event> {
    Beam::new(5).rings(0..=6).events().take(count).collect()
}

pub fn counts<const N: usize>(report: &Value, keys: [&str; N]) -> [u64; N] {
    keys.map(|key| report[key].as_u64().unwrap())
}

fn socket() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[test]
fn every_event_is_answered_in_order_whatever_the_workers_and_buffers() {
    let events = events(5000);
    for (algorithm, options) in [
        (Algorithm::Almagest, "--workers 1"),
        (Algorithm::Almagest, "--workers 8 --buffers 3 --size 1k"),
        // More answers to a buffer than a packet holds.
        (Algorithm::Histogram, "--workers 4 --size 64k --timeout 1s"),
    ] {
        let rig = Rig::replaying(&events);
        let line = format!("run --l0 198.18.0.9:9 --json --algorithm {algorithm} {options}");
        let report = &run(rig.folder.path(), &line).expect(0, "").lines()[0];
        assert_eq!(counts(report, ["events", "answered", "lost"]), [5000, 5000, 0]);
        assert!(rig.answers() == expected(algorithm, &events), "{options}");
    }
}

#[test]
fn the_budget_decides_what_is_in_time() {
    for (budget, share) in [("1ns", "0.00% (0)"), ("1h", "100.00% (300)")] {
        let rig = Rig::replaying(&events(300));
        let line = format!("run --l0 198.18.0.9:9 --budget {budget}");
        let report = run(rig.folder.path(), &line).expect(0, "").stdout;
        for words in [&format!("in time    {share}"), "\ngathering ", "\ncomputing ", "\nsending "]
        {
            assert!(report.contains(words), "{report}");
        }
    }
}

#[test]
fn events_that_too_short_a_hold_destroyed_are_reported_with_a_hold_that_saves_them() {
    let events: Vec<_> = Beam::new(1).rate(5000.0).events().take(5000).collect();
    let replay = |hold: u64| {
        let skew = [0, 200, 400, 600].map(Duration::from_micros);
        let readout = Readout::new(Format::Mgp).skew(skew);
        let rig = Rig::replaying_through(&format!("na62-rich:hold={hold}us"), readout, &events);
        let line = "run --l0 198.18.0.9:9 --json --budget 1h --algorithm histogram";
        (run(rig.folder.path(), line), rig)
    };

    let short = replay(300).0.expect(0, "warning: the card destroyed events");
    let report = &short.lines()[0];
    assert!(report["share_in_time"].as_f64().unwrap() < 0.99, "{report}");
    let [needed] = counts(&report["card"], ["hold_needed_us"]);
    short.expect(0, &format!("hold={needed}us"));

    let (enough, rig) = replay(needed);
    assert!(!enough.stderr.contains("warning"), "{}", enough.stderr);
    assert_eq!(enough.lines()[0]["share_in_time"], 1.0);
    assert!(rig.answers() == expected(Algorithm::Histogram, &events));
}

#[test]
fn a_primitive_says_how_many_rings_and_the_first_ones_radius() {
    let ring = |radius| rich_trigger::find::Ring { x: 0.0, y: 0.0, radius };
    assert_eq!(Verdict::of(&[]).id(), 0x8000);
    assert_eq!(Verdict::of(&[ring(189.6), ring(120.0)]).id(), 0x8200 + 190);
}

#[test]
fn a_record_that_is_no_event_is_counted_and_a_signal_ends_the_run() {
    let ((l0, l0_address), events) = (socket(), events(2));
    let (_rig, trigger, card) = Rig::live(&format!("--l0 {l0_address} --timeout 1h --size 1k"));
    // The last fills the buffer, and is itself in the next, which only the signal closes.
    for record in
        [b"no event".to_vec(), [events[0].m2egp(), events[1].m2egp()].concat(), vec![0; 1000]]
    {
        l0.send_to(&record, card).unwrap();
    }
    let mut payload = [0; 1500];
    let (length, sender) = l0.recv_from(&mut payload).unwrap();
    let answers: Vec<_> = mtp::Packet::parse(&payload[..length]).unwrap().primitives().collect();
    assert_eq!((answers, sender), (expected(Algorithm::Almagest, &events), card));

    kill_process(Pid::from_child(&trigger), Signal::TERM).unwrap();
    let report = &Exit::of(trigger).expect(0, "--stage na62-rich").lines()[0];
    assert_eq!(counts(report, ["events", "answered", "malformed", "unread"]), [2, 2, 2, 0]);
}

#[test]
fn a_hangup_ends_it_with_its_report() {
    let l0 = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (_rig, trigger, _) = Rig::live(&format!("--l0 {}", l0.local_addr().unwrap()));
    kill_process(Pid::from_child(&trigger), Signal::HUP).unwrap();
    assert_eq!(counts(&Exit::of(trigger).expect(0, "").lines()[0], ["events"]), [0]);
}

#[test]
fn events_from_several_poll_threads_are_all_answered() {
    let rig = Rig::new(tempfile::tempdir().unwrap(), &[ANY_PORT; 2]);
    let ((l0, l0_address), events) = (socket(), events(4));
    let trigger = rig.start_trigger(&format!("--l0 {l0_address} --workers 2"), 2);

    let (channels, mut payload) = (rig.card.ledger().unwrap().channels, [0; 1500]);
    let mut answers = Vec::new();
    for (event, channel) in events.iter().zip(channels.iter().cycle()) {
        l0.send_to(&event.m2egp(), channel.spec.trim_start_matches("udp:")).unwrap();
        let length = l0.recv(&mut payload).unwrap();
        answers.extend(mtp::Packet::parse(&payload[..length]).unwrap().primitives());
    }
    assert_eq!(answers, expected(Algorithm::Almagest, &events));
    rig.card.stop().unwrap();
    assert_eq!(counts(&Exit::of(trigger).expect(0, "").lines()[0], ["answered"]), [4]);
}

#[test]
fn lost_events_count_as_late() {
    let (l0, l0_address) = socket();
    let (rig, trigger, card) =
        Rig::live(&format!("--l0 {l0_address} --buffers 2 --size 1k --budget 1h"));
    let pid = Pid::from_child(&trigger);
    kill_process(pid, Signal::STOP).unwrap();
    rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::UNTRACED).unwrap();
    for event in events(100) {
        l0.send_to(&event.m2egp(), card).unwrap();
    }
    rig.await_ledger(|ledger| ledger.datagrams.received == 100);
    rig.card.stop().unwrap();
    kill_process(pid, Signal::CONT).unwrap();

    let report = &Exit::of(trigger).expect(0, "events lost").lines()[0];
    let [events, lost, in_time] = counts(report, ["events", "lost", "in_time"]);
    assert_eq!([events + lost, in_time], [100, events]);
    assert_eq!(report["share_in_time"], events as f64 / 100.0);
}

#[test]
fn answers_that_the_card_drops_are_not_in_time() {
    // An IPv4 channel cannot send there.
    let (rig, trigger, card) = Rig::live("--l0 [::1]:9 --budget 1h");
    socket().0.send_to(&events(1)[0].m2egp(), card).unwrap();
    rig.await_ledger(|ledger| ledger.datagrams.received == 1);
    rig.card.stop().unwrap();
    let report = &Exit::of(trigger).expect(0, "answers not sent: 1").lines()[0];
    assert_eq!(counts(report, ["events", "answered", "in_time"]), [1, 0, 0]);
}

#[test]
fn a_refused_start_leaves_an_old_trace_and_a_file_in_use_is_refused() {
    let rig = Rig::replaying(&events(1));
    let (folder, old) = (rig.folder.path(), rig.folder.path().join("old"));
    fs::write(&old, "precious").unwrap();
    run(folder, "run --l0 198.18.0.9:9 --l0-channel 5 --trace old").expect(1, "channel 5");
    let in_use = fs::File::open(&old).unwrap();
    in_use.lock_shared().unwrap();
    run(folder, "run --l0 198.18.0.9:9 --trace old").expect(1, "reading or writing it");
    assert_eq!(fs::read(&old).unwrap(), b"precious");
}

#[test]
fn a_trace_keeps_the_old_one_and_is_written_even_if_the_report_cannot_be() {
    let rig = Rig::replaying(&events(1));
    let path = |name| rig.folder.path().join(name);
    fs::write(path("trace"), "precious").unwrap();
    let mut trigger = command(rig.folder.path(), "run --l0 198.18.0.9:9 --trace trace");
    trigger.stdout(fs::File::create("/dev/full").unwrap()).stderr(Stdio::piped());
    Exit::of(trigger.spawn().unwrap()).expect(1, "cannot write to stdout");
    assert!(fs::read_to_string(path("trace")).unwrap().contains("computing"));
    assert_eq!(fs::read(path("trace.~1~")).unwrap(), b"precious");

    let rig = Rig::replaying(&events(1));
    run(rig.folder.path(), "run --l0 198.18.0.9:9 --trace /dev/full").expect(1, "No space left");
}

#[test]
fn a_failed_link_ends_the_run_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (file, datagrams) = (folder.path().join("boards"), [(0, 0, events(1)[0].m2egp())]);
    saved::save(&file, Default::default(), saved::CARD, datagrams.into_iter(), &false.into())
        .unwrap();
    // A packet block whose length is impossible.
    let damage = [6, 0x7f7f_7f7c].map(u32::to_ne_bytes).concat();
    fs::write(&file, [fs::read(&file).unwrap(), damage, vec![0; 1 << 20]].concat()).unwrap();
    let rig = Rig::new(folder, &[&format!("pcap:{}", file.display())]);
    run(rig.folder.path(), "run --l0 198.18.0.9:9").expect(1, "boards is damaged");
}

#[test]
fn a_dead_card_ends_every_worker_with_an_error_and_a_report() {
    let (l0, l0_address) = socket();
    let (rig, trigger, card) = Rig::live(&format!("--l0 {l0_address} --workers 3"));
    // An answer shows that the trigger has finished registering.
    l0.send_to(&events(1)[0].m2egp(), card).unwrap();
    l0.recv(&mut [0; 1500]).unwrap();
    drop(rig);
    assert_eq!(Exit::of(trigger).expect(1, "error: ").lines()[0]["events"], 1);
}
