//! How `run -- COMMAND` ends, and shares a terminal with its command.

use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{fs, thread};

use clop::ClopConfig;
use nanet_testbed::process::Process;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{Card, NANET_EMU, ProcessExt, command, eventually, folder, nanet_emu, take};

/// A card in a process group of its own, with a shell script in which `$0` is this program.
fn launch(options: &str, script: &str) -> (Card, UdpSocket) {
    let place = folder();
    let path = place.path().to_owned();
    let card = Card::start_with(place, |run| {
        let mut card = nanet_emu(&format!("{run} --channel udp:127.0.0.1:0 {options} -- sh -c"));
        card.args([script, NANET_EMU]).current_dir(path).process_group(0);
        card
    });
    let socket = card.socket_to(0);
    (card, socket)
}

/// The same, once the script has registered.
fn start(options: &str, script: &str) -> (Card, UdpSocket) {
    let (card, socket) = launch(options, script);
    card.until("the command registers", |ledger| ledger.clops.len() == 1);
    (card, socket)
}

/// Waits for the end of the process that the script has named in the file `pid`.
fn await_end_of_pid(card: &Card) {
    let line = format!("/proc/{}/cmdline", fs::read_to_string(card.path("pid")).unwrap().trim());
    eventually("the process ends", || fs::read(&line).unwrap_or_default().is_empty().then_some(()));
}

fn ctrl_c(card: &Card) {
    kill_process_group(Pid::from_raw(card.process.id() as i32).unwrap(), Signal::INT).unwrap();
}

#[test]
fn after_ctrl_c_a_command_without_a_handler_gets_the_last_records() {
    let (mut card, socket) = start("--stage reorder:hold=1h", "$0 recv --out - | cat > out");
    socket.send(b"held back").unwrap();
    ctrl_c(&card);
    card.process.wait().succeeded();
    assert_eq!(fs::read(card.path("out")).unwrap(), b"held back");
}

#[test]
fn a_slow_command_is_waited_for_while_it_makes_room_and_while_it_empties_its_ring() {
    let script = "$0 recv --tap; until [ -e done ]; do sleep 0.1; done";
    let (mut card, socket) = start("--stage reorder:hold=1h", script);
    // Making room for the rest takes over 5 s, and so does emptying the ring.
    let mut ring = card.register(ClopConfig::new(28, 4));
    (0..56_u32).for_each(|number| _ = socket.send(&number.to_be_bytes()).unwrap());
    ctrl_c(&card);
    for number in 0..56_u32 {
        assert_eq!(take(&mut ring, 1), [number.to_be_bytes()]);
        thread::sleep(Duration::from_millis(200));
    }
    fs::write(card.path("done"), "").unwrap();
    let log = card.process.wait().succeeded().stderr;
    assert!(log.contains("waiting for the command") && !log.contains("sending it"), "{log}");
}

#[test]
fn an_idle_command_gets_the_signal_and_all_the_time_that_its_handler_takes() {
    let script = "trap 'sleep 6; exit 7' INT; $0 recv; sleep 100";
    let (mut card, _) = start("", script);
    ctrl_c(&card);
    assert_eq!(card.process.wait().code, Some(7));
}

#[test]
fn a_second_ctrl_c_ends_the_command_with_its_children() {
    let script = "trap 'echo trapped' INT; sleep 100 & echo $! > pid; $0 recv >&2; wait; wait";
    let (mut card, _) = start("", script);
    // As `timeout` does, which signals the card and then its group.
    card.process.signal(Signal::INT);
    ctrl_c(&card);
    card.process.await_log("waiting for the command");
    ctrl_c(&card);
    let exit = card.process.wait();
    assert_eq!((exit.code, &*exit.stdout), (Some(137), "trapped\n"));
    await_end_of_pid(&card);
}

#[test]
fn after_ctrl_c_a_command_that_is_slow_to_start_gets_what_was_kept_for_it() {
    for options in ["", "--stage reorder:hold=1h", "--fault delay=1h"] {
        let script = "until [ -e go ]; do sleep 0.01; done; exec $0 recv --buffers 2 --out out";
        let (mut card, socket) = launch(options, script);
        socket.send(b"early").unwrap();
        ctrl_c(&card);
        // Time for the stream to end, if the card does not wait.
        thread::sleep(Duration::from_millis(300));
        fs::write(card.path("go"), "").unwrap();
        card.process.wait().succeeded();
        assert_eq!(fs::read(card.path("out")).unwrap(), b"early", "{options}");
    }
}

#[test]
fn what_the_commands_shell_was_running_is_waited_for_and_its_failure_counts() {
    let program = "trap 'sleep 1; echo saved > out; exit 7' TERM; $0 recv; sleep 100 & wait";
    let (mut card, _) = start("", &format!("sh -c \"{program}\" $0; true"));
    card.process.signal(Signal::TERM);
    assert_eq!(card.process.wait().code, Some(7));
    assert_eq!(fs::read(card.path("out")).unwrap(), b"saved\n");
}

#[test]
fn the_command_of_a_killed_card_ends_with_its_children_but_not_while_it_writes() {
    let hangs = "sleep 100 & echo $! > pid; $0 recv; wait";
    let writes = "echo $$ > pid; $0 recv; for n in 1 2 3 4 5 6 7; do sleep 1; echo $n >> out; done";
    let cards = [hangs, writes].map(|script| start("", script).0);
    for card in &cards {
        kill_process_group(Pid::from_raw(card.process.id() as i32).unwrap(), Signal::KILL).unwrap();
    }
    cards.iter().for_each(await_end_of_pid);
    assert_eq!(fs::read(cards[1].path("out")).unwrap(), b"1\n2\n3\n4\n5\n6\n7\n");
}

#[test]
fn a_command_may_read_the_terminal_and_be_suspended_and_then_the_terminal_comes_back() {
    let place = folder();
    let reads = "for n in 1 2; do read line; echo command got $line; done";
    let run = format!("{NANET_EMU} run --device device --channel udp:127.0.0.1:0 -- sh reads");
    // The outer shell controls jobs. The inner one does not, and needs the terminal given back.
    for (name, text) in [
        ("reads", reads),
        ("inner", &format!("{run}; read line; echo script got $line")),
        ("outer", "set -m; sh inner; echo suspended; fg"),
    ] {
        fs::write(place.path().join(name), text).unwrap();
    }
    let mut script = command("timeout".as_ref(), "60 script /dev/null -qec");
    let (mut process, mut keys, screen) =
        Process::spawn_piped(script.arg("sh outer").current_dir(&place)).unwrap();
    let mut lines = BufReader::new(screen).lines().map(Result::unwrap);
    for (typed, shown) in [
        ("one\n", "command got one"),
        ("\x1a", "suspended"),
        ("two\n", "command got two"),
        ("three\n", "script got three"),
    ] {
        keys.write_all(typed.as_bytes()).unwrap();
        assert!(lines.any(|line| line.contains(shown)), "no `{shown}`");
    }
    process.wait().succeeded();
}

#[test]
fn a_raw_tap_is_all_the_application_that_a_card_with_stages_needs() {
    for leaves in ["", "--idle-exit 100ms"] {
        let script = format!("exec $0 recv --raw --out run.pcapng {leaves}");
        let (mut card, socket) = start("--stage reorder:hold=1h", &script);
        socket.send(b"held back").unwrap();
        if leaves.is_empty() {
            ctrl_c(&card);
        }
        assert!(card.process.wait().succeeded().stderr.contains("received 1 records"));
    }
}
