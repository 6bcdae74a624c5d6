//! Starting, stopping, dying, and privilege.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clop::{ClopConfig, Error, Reason};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{
    Bench, Card, Exit, NOBODY, PORT, Place, ProcessExt, TIMEOUT, eventually, is_root, large_clop,
    next, spawn, take, until,
};
use crate::network::{start_and_stop, under_flood};

/// The command of a card that was killed. Dropping it kills it.
struct Orphan(Pid);

impl Orphan {
    fn is_running(&self) -> bool {
        // A zombie's command line is empty.
        fs::read(format!("/proc/{}/cmdline", self.0)).is_ok_and(|line| !line.is_empty())
    }
}

impl Drop for Orphan {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn after_sigkill_nothing_remains_applications_are_told_and_a_restart_works() {
    let Some(bench) = Bench::new(4, 1500) else { return };
    // The card's command outlives it, and must not keep a connection, a queue or the program alive.
    let place = Place::with("script", "trap '' TERM; echo $$; exec sleep 300");
    let mut card =
        bench.on_card(|| place.card(&format!("--channel xdp:card0:{PORT} -- sh script")));
    let pid = eventually("the command starts", || card.process.stdout().trim().parse().ok());
    let orphan = Orphan(Pid::from_raw(pid).unwrap());
    let [mut sleeping, mut spinning] =
        [Duration::ZERO, Duration::MAX].map(|spin| card.register(large_clop().spin(spin)));
    bench.send(b"before");
    let held = next(&mut sleeping);
    assert!(bench.has_program());

    thread::scope(|scope| {
        let waiters = [&mut sleeping, &mut spinning]
            .map(|ring| scope.spawn(|| ring.wait_for(TIMEOUT).map(drop)));
        card.kill();
        for waiter in waiters {
            assert!(matches!(waiter.join().unwrap(), Err(Error::CardGone)));
        }
    });
    assert!(!bench.has_program());

    let mut card = bench.on_card(|| card.place.card(&format!("--channel xdp:card0:{PORT}")));
    let mut ring = card.register(large_clop());
    bench.send(b"after");
    assert_eq!(take(&mut ring, 1), [b"after"]);
    card.stop();
    assert!(!bench.has_program());

    assert!(orphan.is_running(), "all this must not have waited for the command to exit");
    drop((sleeping, spinning));
    assert_eq!(held.data(), b"before");
}

#[test]
fn a_hundred_starts_and_stops_under_flood_each_balance_and_deliver_the_last_buffer() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    under_flood(&bench, || (0..100).for_each(|round| start_and_stop(&bench, round)));
    assert!(!bench.has_program());
}

#[test]
fn a_second_card_on_the_same_interface_or_device_is_refused_and_harms_nothing() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("");
    let mut ring = card.register(large_clop());
    for (options, cause) in [
        ("--device other --channel xdp:card0:7", "another card or XDP program is using it"),
        ("--device other --channel xdp:card0:7 --xdp-mode generic", "another card or XDP program"),
        ("--device other --channel udp:0.0.0.0:58913", "another card or program has it"),
        ("--device device --channel udp:0.0.0.0:7", "another card is using it"),
    ] {
        bench.on_card(|| card.place.run(&format!("run {options}"))).failed_with(cause);
        bench.send(b"still");
        assert_eq!(take(&mut ring, 1), [b"still"]);
    }
    assert!(!card.place.path("other").exists());
    assert_eq!(card.ledger().records.delivered, 4);
    card.stop();
}

#[test]
fn a_signal_flushes_ends_the_stream_and_prints_the_ledger() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let (mut card, socket) = Card::on_loopback("");
        let mut ring = card.register(ClopConfig::new(2, 64).timeout(Duration::MAX));
        socket.send(b"last").unwrap();
        card.process.signal(signal);

        let buffer = next(&mut ring);
        assert_eq!((buffer.data(), buffer.event().reason), (&b"last"[..], Reason::Flush));
        assert!(ring.wait().unwrap().is_none());
        card.process.wait().succeeded().printed("1 emitted = 1 delivered");
        card.final_ledger();
    }
}

#[test]
fn what_a_stage_holds_at_a_stop_waits_for_an_application_that_takes_seconds() {
    let (mut card, socket) = Card::on_loopback("--stage reorder:hold=1h");
    let (mut ring, sent) = (card.register(ClopConfig::new(2, 4)), [0, 1, 2].map(u32::to_be_bytes));
    sent.iter().for_each(|payload| _ = socket.send(payload).unwrap());
    card.process.signal(Signal::TERM);
    thread::sleep(Duration::from_millis(1500));
    assert_eq!(take(&mut ring, 3), sent);
    card.process.wait().succeeded();
}

#[test]
fn a_hangup_loses_nothing_though_the_terminal_is_gone() {
    // Every write to /dev/full fails, as one to a terminal does that has hung up.
    let without_terminal = |place: &Place, line: &str| {
        let mut shell = place.command("sh -c");
        shell.arg(format!("exec nanet-emu {line} > /dev/full"));
        shell
    };
    let mut card = Place::new().card_by(|place, run| {
        without_terminal(place, &format!("{run} --channel udp:127.0.0.1:0 --record run"))
    });
    let mut recv = card.await_client(without_terminal(&card.place, "recv --timeout 1h --out out"));
    card.socket_to(0).send(b"last").unwrap();
    card.process.signal(Signal::HUP);
    card.process.wait();
    let ledger = card.final_ledger();
    assert_eq!((ledger.records.delivered, ledger.recording.unwrap().written), (1, 1));
    recv.wait().succeeded();
    assert_eq!(card.place.read("out"), b"last");
}

#[test]
fn a_hangup_stops_recv_in_good_order_and_under_nohup_stops_nothing() {
    let nohup = |place: &Place, line: &str| place.command(&format!("nohup nanet-emu {line}"));
    let mut card = Place::new()
        .card_by(|place, run| nohup(place, &format!("{run} --channel udp:127.0.0.1:0")));
    let mut plain = card.client("recv --tap");
    let mut immune = card.await_client(nohup(&card.place, "recv"));
    [&card.process, &immune, &plain].iter().for_each(|process| process.signal(Signal::HUP));
    // That takes longer than a stop of the card would.
    assert!(plain.wait().succeeded().stdout.starts_with("received 0 records"));
    for process in [&card.process, &immune] {
        let ignored = u64::from_str_radix(&process.threads()[0]["SigIgn"], 16).unwrap();
        assert_eq!(ignored & 1, 1, "it no longer ignores SIGHUP");
    }
    card.socket_to(0).send(b"still here").unwrap();
    card.stop();
    assert!(immune.wait().succeeded().stdout.starts_with("received 1 records"));
}

#[test]
fn recv_gets_the_last_records_when_one_signal_stops_it_and_the_card() {
    let (mut card, socket) = Card::on_loopback("--stage reorder:hold=1h");
    let mut recv = card.client("recv");
    socket.send(b"held back").unwrap();
    card.until("it is held", |ledger| ledger.stages[0].held == 1);
    recv.signal(Signal::INT);
    assert_eq!(card.stop().records.delivered, 1);
    assert!(recv.wait().succeeded().stdout.starts_with("received 1 records"));
}

#[test]
fn verifying_nothing_is_a_failure() {
    let (mut card, _) = Card::on_loopback("");
    let mut recv = card.client("recv --verify");
    card.stop();
    recv.wait().failed_with("nothing came to be verified");
}

#[test]
fn the_card_exits_with_its_commands_status_and_stops_after_its_duration() {
    let place = Place::new();
    let run =
        |options, script| place.run_script(&format!("--channel udp:127.0.0.1:0 {options}"), script);
    assert_eq!(run("--device other", "test -S \"$NANET_DEVICE\" && exit 42").code, Some(42));
    assert_eq!(run("", "kill -SEGV $$").code, Some(139));
    let start = Instant::now();
    run("--duration 1s", "exec sleep 100").succeeded();
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(place.names().len(), 0);
}

#[test]
fn under_sudo_the_command_runs_as_the_invoking_user_who_owns_the_device() {
    if !is_root() {
        return;
    }
    let place = Place::new();
    place.install();
    let script = "id -u; id -g; stat -c '%u %a' \"$NANET_DEVICE\"
                  nanet-emu stats >/dev/null && echo served && exec sleep 100";
    let mut run = place.emu("run --device other --channel udp:127.0.0.1:0 -- sh -c");
    let mut card =
        spawn(run.arg(script).envs(["SUDO_UID", "SUDO_GID"].map(|id| (id, NOBODY.to_string()))));
    until("the command is served", || card.stdout().contains("served"));
    card.signal(Signal::TERM);
    // Status 0 shows that SIGTERM reached it, though the card had no capability left.
    let exit = card.wait().succeeded();
    assert_eq!(exit.stdout, "65534\n65534\n65534 600\nserved\n");
    assert!(exit.stderr.contains("sending it SIGTERM"));
}

#[test]
fn the_device_is_for_its_owner_alone() {
    let (card, _) = Card::on_loopback("");
    assert_eq!(card.device().metadata().unwrap().mode() & 0o777, 0o600);
    if is_root() {
        Exit::of(&mut card.place.as_nobody("stats")).failed_with("--group");
    }
}

#[test]
fn the_demo_runs_on_af_xdp_or_says_why_not_and_leaves_nothing_behind() {
    if !is_root() {
        return;
    }
    let (place, scratch) = (Place::new(), Place::new());
    let run = |mut demo: Command| Exit::of(demo.env("TMPDIR", scratch.path(""))).succeeded();
    let as_root = run(place.emu("demo --duration 1.2s")).printed("(native-copy)").logged("Gb/s");
    let as_user = run(place.as_nobody("demo --duration 200ms")).logged("using the udp link");
    for exit in [as_root, as_user] {
        assert!(exit.stdout.contains(" 0 corrupt") && exit.stdout.contains("p99.9"), "{exit:#?}");
        let intact = exit.stdout.split_once(" intact").unwrap().0.rsplit(' ').next().unwrap();
        assert!(intact.parse::<u64>().unwrap() > 0, "{exit:#?}");
    }
    assert_eq!(scratch.names(), [""; 0]);
}
