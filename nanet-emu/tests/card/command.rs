//! How `run -- COMMAND` ends, and shares a terminal with its command.

use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::time::Duration;
use std::{fs, thread};

use clop::ClopConfig;
use nanet_testbed::process::Process;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{Card, Place, ProcessExt, is_root, side_by_side, take, until};

/// A card whose script has registered.
fn start(options: &str, script: &str) -> (Card, UdpSocket) {
    let (card, socket) = Card::with_script(options, script);
    card.until("the command registers", |ledger| ledger.clops.len() == 1);
    (card, socket)
}

/// Waits for the end of the process that the script has named in the file `pid`.
fn await_end_of_pid(card: &Card) {
    let line =
        format!("/proc/{}/cmdline", fs::read_to_string(card.place.path("pid")).unwrap().trim());
    until("the process ends", || fs::read(&line).unwrap_or_default().is_empty());
}

fn signal_group(card: &Card, signal: Signal) {
    kill_process_group(Pid::from_raw(card.process.id() as i32).unwrap(), signal).unwrap();
}

#[test]
fn after_ctrl_c_a_command_without_a_handler_gets_the_last_records() {
    let (mut card, socket) = start("--stage reorder:hold=1h", "nanet-emu recv --out - | cat > out");
    socket.send(b"held back").unwrap();
    signal_group(&card, Signal::INT);
    card.process.wait().succeeded();
    assert_eq!(card.place.read("out"), b"held back");
}

#[test]
fn a_slow_command_is_waited_for_while_it_makes_room_and_while_it_empties_its_ring() {
    let script = "nanet-emu recv --tap; until [ -e done ]; do sleep 0.1; done";
    let (mut card, socket) = start("--stage reorder:hold=1h", script);
    // Making room for the rest takes over 5 s, and so does emptying the ring.
    let mut ring = card.register(ClopConfig::new(28, 4));
    (0..56_u32).for_each(|number| _ = socket.send(&number.to_be_bytes()).unwrap());
    signal_group(&card, Signal::INT);
    for number in 0..56_u32 {
        assert_eq!(take(&mut ring, 1), [number.to_be_bytes()]);
        thread::sleep(Duration::from_millis(200));
    }
    card.place.write("done", "");
    let log = card.process.wait().succeeded().stderr;
    assert!(log.contains("waiting for the command") && !log.contains("sending it"), "{log}");
}

#[test]
fn an_idle_command_gets_the_signal_and_all_the_time_that_its_handler_takes() {
    let script = "trap 'sleep 6; exit 7' INT; nanet-emu recv; sleep 100";
    let (mut card, _) = start("", script);
    signal_group(&card, Signal::INT);
    assert_eq!(card.process.wait().code, Some(7));
}

#[test]
fn a_second_ctrl_c_ends_the_command_with_its_children() {
    let script =
        "trap 'echo trapped' INT; sleep 100 & echo $! > pid; nanet-emu recv >&2; wait; wait";
    let (mut card, _) = start("", script);
    // As `timeout` does, which signals the card and then its group.
    card.process.signal(Signal::INT);
    signal_group(&card, Signal::INT);
    card.process.await_log("waiting for the command");
    signal_group(&card, Signal::INT);
    let exit = card.process.wait();
    assert_eq!((exit.code, &*exit.stdout), (Some(137), "trapped\n"));
    await_end_of_pid(&card);
}

#[test]
fn after_ctrl_c_a_command_that_is_slow_to_start_gets_what_was_kept_for_it() {
    let script = "until [ -e go ]; do sleep 0.01; done; exec nanet-emu recv --out out";
    side_by_side(["", "--stage reorder:hold=1h", "--fault delay=1h"], |options| {
        let (mut card, socket) = Card::with_script(options, script);
        socket.send(b"early").unwrap();
        signal_group(&card, Signal::INT);
        // Time for the stream to end, if the card does not wait.
        thread::sleep(Duration::from_millis(300));
        card.place.write("go", "");
        card.process.wait().succeeded();
        assert_eq!(card.place.read("out"), b"early", "{options}");
    });
}

#[test]
fn what_the_commands_shell_was_running_is_waited_for_and_its_failure_counts() {
    let program = "trap 'sleep 1; echo saved > out; exit 7' TERM; nanet-emu recv; sleep 100 & wait";
    let (mut card, _) = start("", &format!("sh -c \"{program}\"; true"));
    card.process.signal(Signal::TERM);
    assert_eq!(card.process.wait().code, Some(7));
    assert_eq!(card.place.read("out"), b"saved\n");
}

#[test]
fn a_card_that_is_process_1_does_not_wait_for_its_commands_helper() {
    if !is_root() {
        return;
    }
    let card =
        "timeout -s KILL 20 unshare --pid --kill-child nanet-emu run --channel udp:127.0.0.1:0";
    Place::new().shell(&format!("{card} -- sh -c 'sleep 100 & sleep 0.1'")).succeeded();
}

#[test]
fn what_kills_the_cards_group_kills_the_commands() {
    // SIGQUIT does the same, but a job in the background ignores that.
    for signal in [Signal::KILL, Signal::ALARM] {
        let (card, _) = start("", "sleep 100 & echo $! > pid; nanet-emu recv; wait");
        signal_group(&card, signal);
        await_end_of_pid(&card);
    }
}

#[test]
fn the_command_of_a_card_that_alone_is_killed_finishes_its_work() {
    let (mut card, _) = start("", "echo $$ > pid; nanet-emu recv; sleep 1; echo saved > out");
    card.kill();
    await_end_of_pid(&card);
    assert_eq!(card.place.read("out"), b"saved\n");
}

#[test]
fn a_command_may_read_the_terminal_and_be_suspended_and_then_the_terminal_comes_back() {
    let place = Place::with("reads", "for n in 1 2; do read line; echo command got $line; done");
    let run = "nanet-emu run --channel udp:127.0.0.1:0 -- sh reads";
    // The outer shell controls jobs. The inner one does not, and needs the terminal given back.
    place.write("inner", format!("{run}; read line; echo script got $line"));
    place.write("outer", "set -m; sh inner; echo suspended; fg");
    let mut script = place.command("timeout 60 script /dev/null -qec");
    let (mut process, mut keys, screen) = Process::spawn_piped(script.arg("sh outer")).unwrap();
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
        let script = format!("exec nanet-emu recv --raw --out run.pcapng {leaves}");
        let (mut card, socket) = start("--stage reorder:hold=1h", &script);
        socket.send(b"held back").unwrap();
        if leaves.is_empty() {
            signal_group(&card, Signal::INT);
        }
        card.process.wait().succeeded().logged("received 1 records");
    }
}
