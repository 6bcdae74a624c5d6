//! No command destroys a file by mistake, nor hides that it could not write one.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::symlink;

use crate::compile::compile;
use crate::harness::{Card, Exit, Place, ProcessExt, RECV, receive, spawn, until};
use crate::packets::capture_of;

const OLD: &str = "a week of data";
const REPLAY: &str = "run --channel pcap:in --wait-clients 0";

/// The line that replays `in`, as frames, to `recv` with this option.
fn recv(option: &str) -> String {
    let frames = "--stage assemble:key=u64be@0,slot=0,slots=1,size=1024";
    format!("emu run --channel pcap:in {frames} -- {RECV} {option}")
}

#[test]
fn a_refused_start_leaves_old_files_alone_and_makes_no_new_ones() {
    let place = Place::generated("--count 10");
    // It passes every check, and fails only when it is started.
    place.shell("echo '#!/no/such/shell' > script; chmod +x script").succeeded();
    let (card, _) = Card::on_loopback("");
    let recv = format!("recv --device {}", card.device().display());
    let replay = format!("{REPLAY} --record a --ledger b --transmit-capture c");
    let live = "run --record a --ledger b";

    for (line, cause) in [
        (format!("{live} --channel xdp:nosuch0:1"), "nosuch0"),
        (format!("{live} --record-keep 1M --channel udp:127.0.0.1:0 --stage absent"), "absent"),
        (format!("{live} --channel udp:127.0.0.1:0 -- ./script"), "cannot run"),
        (format!("{replay} -- /no/such/command"), "cannot run"),
        (format!("{replay} -- ./script"), "cannot run"),
        (format!("{replay} --channel pcap:absent"), "absent"),
        (format!("{REPLAY} --record a --transmit-capture b --ledger absent/c"), "absent/c"),
        (format!("{REPLAY} --record a --ledger b --transmit-capture /dev/full"), "No space"),
        (format!("{REPLAY} --record a --ledger ./a"), "reading or writing it"),
        (format!("{REPLAY} --record - --ledger -"), "only one of"),
        (format!("{recv} --out a --events b --records absent/c"), "absent/c"),
        (format!("{recv} --out a --events b --records c --channel 9"), "channel"),
        (format!("{recv} --mask a --keys b --records c --channel 9"), "channel"),
        (format!("{recv} --out a --events ./a"), "reading or writing it"),
        ("recv --device absent --out a".into(), "absent"),
        ("gen --out a --count 1 --size 70000".into(), "70000"),
    ] {
        let run = || place.run(&line).failed_with(cause);
        run();
        assert_eq!(place.names(), ["in", "script"], "{line}");
        let files = ["a", "b", "c"];
        files.iter().for_each(|file| place.write(file, OLD));
        run();
        for file in files {
            assert_eq!(place.read(file), OLD.as_bytes(), "{line}");
            fs::remove_file(place.path(file)).unwrap();
        }
    }
}

#[test]
fn every_output_keeps_the_old_file_unless_told_to_overwrite_it() {
    let own = |option| format!("emu {REPLAY} {option}");
    for (line, name) in [
        ("emu gen --count 10 --out".into(), "a"),
        ("emu gen --count 10 --format na62-rich --out".into(), "a.zst"),
        (own("--record"), "a"),
        (own("--record"), "a.gz"),
        (own("--transmit-capture"), "a"),
        (own("--ledger"), "a"),
        (recv("--out"), "a"),
        (recv("--out"), "a.npy"),
        (recv("--mask"), "a"),
        (recv("--keys"), "a"),
        (recv("--events"), "a"),
        (recv("--records"), "a"),
    ] {
        let place = Place::generated("--count 10");
        let read = |suffix: &str| place.read(&format!("{name}{suffix}"));
        for (old, options) in [(1, ""), (2, ""), (3, "--overwrite")] {
            // Longer than any of the new files.
            place.write(name, vec![old; 1 << 20]);
            let log = place.shell(&format!("{line} {name} {options}")).succeeded().stderr;
            assert!((1..1 << 20).contains(&read("").len()), "{line}");
            assert_eq!(log.contains(&format!("kept as {name}.~{old}~")), old < 3, "{line}: {log}");
        }
        assert!(read(".~1~") == [1; 1 << 20] && read(".~2~") == [2; 1 << 20], "{line}");
        assert_eq!(place.names().len(), 4, "{line}");
    }
}

#[test]
fn a_typo_in_the_commands_arguments_costs_no_recording() {
    for (record, old) in [
        ("run.pcapng", "run.pcapng.~1~"),
        ("run.zst", "run.zst.~1~"),
        ("run.zst --record-keep 256k", "run.zst"),
    ] {
        let place = Place::generated("--count 100");
        let card = format!("emu run --channel pcap:in --record {record} --");
        place.shell(&format!("{card} {RECV}")).succeeded();
        for _ in 0..2 {
            place.shell(&format!("{card} {RECV} --verfy")).failed_with("--verfy");
        }
        let replay = format!("emu run --channel pcap:{old} -- {RECV}");
        place.shell(&format!("{replay} --verify")).succeeded().printed("100 intact");
    }
}

#[test]
fn a_failed_write_is_printed_and_fails_the_command() {
    let place = Place::generated("--count 100");
    let (live, _) = Card::on_loopback("");
    let sink = UdpSocket::bind("127.0.0.1:0").unwrap();
    for line in [
        "emu gen --count 1 --out /dev/full".into(),
        "emu gen --count 1 --out a > /dev/full".into(),
        format!("emu replay in --to {} > /dev/full", sink.local_addr().unwrap()),
        format!("emu stats --device {} > /dev/full", live.device().display()),
        format!("emu {REPLAY} > /dev/full"),
        format!("emu {REPLAY} --ledger /dev/full"),
        recv("> /dev/full"),
        recv("--out - > /dev/full"),
        recv("--out /dev/full"),
        recv("--mask /dev/full"),
        recv("--keys /dev/full"),
        recv("--events /dev/full"),
        recv("--records /dev/full"),
    ] {
        let exit = place.shell(&line);
        let is_told = |line: &str| line.starts_with("error: ") && line.contains("No space left");
        assert!(exit.code == Some(1) && exit.stderr.lines().any(is_told), "{line}: {exit:#?}");
    }
}

#[test]
fn a_write_that_fails_only_at_the_close_fails_the_command() {
    // As on a network file system whose disk is full.
    let (library, _) = compile(
        r#"#define _GNU_SOURCE
        #include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int close(int fd) {
            char link[64], name[4096] = "";
            snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
            int is_remote = readlink(link, name, sizeof name - 1) > 0 && strstr(name, "/remote");
            int result = syscall(SYS_close, fd);
            return is_remote ? (errno = EDQUOT, -1) : result;
        }"#,
    );
    let place = Place::generated("--count 10");
    for line in [
        "gen --count 1 --out remote".into(),
        format!("{REPLAY} --record remote"),
        format!("{REPLAY} --record remote-set --record-keep 1M"),
        format!("{REPLAY} --transmit-capture remote"),
        format!("{REPLAY} --ledger remote"),
        format!("run --channel pcap:in -- {RECV} --out remote"),
    ] {
        let exit = Exit::of(place.emu(&line).env("LD_PRELOAD", library.path().join("stage.so")));
        assert_ne!(exit.logged("quota exceeded").code, Some(0), "{line}");
    }
}

#[test]
fn a_capture_of_answers_whose_reader_has_left_fails_the_run() {
    let place = Place::new();
    let pipe = place.path("pipe");
    place.shell("mkfifo pipe").succeeded();
    // For writing too, or the opening would wait.
    let reader = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let options = format!("--transmit-capture {}", pipe.display());
    let mut card = Card::replaying(&capture_of(&[b"ask"]), &options);
    let mut transmitter = card.transmitter();
    drop(reader);
    // Another test's child has the pipe open too, between its fork and its exec.
    until("one is lost", || {
        transmitter.send("192.0.2.1:7".parse().unwrap(), b"answer").unwrap();
        card.ledger().transmit.dropped["link_dropped"] > 0
    });
    assert_ne!(card.terminate().logged("pipe: Broken pipe").code, Some(0));
}

#[test]
fn no_command_writes_to_a_file_that_a_card_is_writing() {
    let place = Place::generated("--count 10");
    let file = place.path("live");
    let (mut card, socket) = Card::on_loopback(&format!("--record {}", file.display()));
    socket.send(b"first").unwrap();
    card.until("it is written", |ledger| ledger.recording.as_ref().unwrap().written == 1);
    symlink("live", place.path("link")).unwrap();
    for line in [
        "run --channel udp:127.0.0.1:0 --record live".into(),
        format!("{REPLAY} --ledger link"),
        format!("{REPLAY} --transmit-capture live"),
        format!("{REPLAY} --record {}", card.place.path("ledger").display()),
        format!("recv --device {} --out live", card.device().display()),
        "gen --out live --count 1".into(),
    ] {
        place.run(&line).failed_with("reading or writing it");
    }
    // Reading it is fine.
    let read = format!("emu run --channel pcap:live -- {RECV} --out -");
    assert_eq!(place.shell(&read).succeeded().stdout, "first");
    socket.send(b", last").unwrap();
    card.stop();
    assert_eq!(place.shell(&read).succeeded().stdout, "first, last");
}

#[test]
fn no_command_writes_to_what_is_being_read() {
    let place = Place::generated("--count 10");
    fs::hard_link(place.path("in"), place.path("link")).unwrap();
    place.write("card.toml", "version = 1");
    let before = place.read("in");
    let from_stdin = "emu run --channel pcap:- --wait-clients 0";
    let of_channel = "would overwrite the capture of channel 0";
    for (line, cause) in [
        (format!("emu {REPLAY} --record ./in"), of_channel),
        (format!("emu {REPLAY} --ledger ./in"), of_channel),
        (format!("emu {REPLAY} --transmit-capture ./in"), of_channel),
        (format!("{from_stdin} --record in < in"), "would overwrite"),
        (format!("{from_stdin} --ledger link < in"), "would overwrite"),
        (format!("{from_stdin} --transmit-capture in < link"), "would overwrite"),
        (format!("emu {REPLAY} --record - >> in"), "would overwrite"),
        (format!("emu {REPLAY} --config card.toml --ledger card.toml"), "reading or writing it"),
        (format!("emu run --channel pcap:in -- {RECV} --out in"), "reading or writing it"),
    ] {
        place.shell(&line).failed_with(cause);
        assert!(place.read("in") == before, "{line}");
    }
    assert_eq!(place.read("card.toml"), b"version = 1");

    let sink = UdpSocket::bind("127.0.0.1:0").unwrap();
    let line = format!("replay in --rate 1 --to {}", sink.local_addr().unwrap());
    let replay = spawn(&mut place.emu(&line));
    receive(&sink);
    replay.freeze();
    place.shell("emu gen --out in --count 1").failed_with("reading or writing it");
    assert!(place.read("in") == before);
}

#[test]
fn a_log_that_is_also_stderr_is_appended_to() {
    let place = Place::generated("--count 10");
    place.write("log", OLD);
    place.shell(&format!("emu {REPLAY} --ledger /dev/stderr 2>> log")).succeeded();
    let log = fs::read_to_string(place.path("log")).unwrap();
    assert!(log.starts_with(OLD) && log.contains("ready on") && log.ends_with("}\n"), "{log}");
}

#[test]
fn zeros_that_stand_for_missing_slots_are_never_saved_in_silence() {
    let place = Place::generated("--count 10");
    for (slots, options, is_warned) in [(4, "", true), (4, "--mask mask", false), (5, "", false)] {
        let stage =
            format!("assemble:key=u64be@0/{slots},slot=u64be@0%{slots},slots={slots},size=1024");
        let card = format!("emu run --channel pcap:in --stage {stage}");
        let line = format!("{card} -- {RECV} --out a.npy {options}");
        let log = place.shell(&line).succeeded().stderr;
        assert_eq!(log.contains("2 slots never came, and are zeros in a.npy"), is_warned, "{log}");
    }
}
