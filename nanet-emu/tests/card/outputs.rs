//! No command destroys a file by mistake, nor hides that it could not write one.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::compile::compile;
use crate::harness::{
    Card, Exit, NANET_EMU, ProcessExt, TIMEOUT, command, eventually, folder, generated, nanet_emu,
    run_in, spawn,
};
use crate::packets::capture_of;

const OLD: &str = "a week of data";
const REPLAY: &str = "run --device device --channel pcap:in --wait-clients 0";

/// Runs a line of the shell in `place`. `emu` stands for the command.
pub fn shell(place: &Path, line: &str) -> Exit {
    let script = format!("set -o pipefail; emu() {{ {NANET_EMU} \"$@\"; }}; {line}");
    Exit::of(command("bash".as_ref(), "-c").arg(script).current_dir(place))
}

/// The names in a folder, in order.
pub fn names(place: &Path) -> Vec<String> {
    let entries = fs::read_dir(place).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A folder with the capture `in`.
pub fn with_capture(count: usize) -> TempDir {
    generated(&format!("--count {count}"))
}

/// The line that replays `in`, as frames, to `recv` with this option.
fn recv(option: &str) -> String {
    let frames = "--stage assemble:key=u64be@0,slot=0,slots=1,size=1024";
    format!("emu run --device device --channel pcap:in {frames} -- {NANET_EMU} recv {option}")
}

#[test]
fn a_refused_start_leaves_old_files_alone_and_makes_no_new_ones() {
    let place = with_capture(10);
    let path = |name: &str| place.path().join(name);
    // It passes every check, and fails only when it is started.
    fs::write(path("script"), "#!/no/such/shell\n").unwrap();
    fs::set_permissions(path("script"), fs::Permissions::from_mode(0o755)).unwrap();
    let (card, _) = Card::on_loopback("");
    let recv = format!("recv --device {}", card.path("device").display());
    let replay = format!("{REPLAY} --record a --ledger b --transmit-capture c");
    let live = "run --device device --record a --ledger b";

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
        let run = || run_in(&place, &line).failed_with(cause);
        run();
        assert_eq!(names(place.path()), ["in", "script"], "{line}");
        let files = ["a", "b", "c"].map(path);
        files.iter().for_each(|file| fs::write(file, OLD).unwrap());
        run();
        for file in files {
            assert_eq!(fs::read_to_string(&file).unwrap(), OLD, "{line}");
            fs::remove_file(file).unwrap();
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
        let place = with_capture(10);
        let read = |suffix: &str| fs::read(place.path().join(format!("{name}{suffix}"))).unwrap();
        for (old, options) in [(1, ""), (2, ""), (3, "--overwrite")] {
            // Longer than any of the new files.
            fs::write(place.path().join(name), vec![old; 1 << 20]).unwrap();
            let log = shell(place.path(), &format!("{line} {name} {options}")).succeeded().stderr;
            assert!((1..1 << 20).contains(&read("").len()), "{line}");
            assert_eq!(log.contains(&format!("kept as {name}.~{old}~")), old < 3, "{line}: {log}");
        }
        assert!(read(".~1~") == [1; 1 << 20] && read(".~2~") == [2; 1 << 20], "{line}");
        assert_eq!(names(place.path()).len(), 4, "{line}");
    }
}

#[test]
fn a_typo_in_the_commands_arguments_costs_no_recording() {
    for (record, old) in [
        ("run.pcapng", "run.pcapng.~1~"),
        ("run.zst", "run.zst.~1~"),
        ("run.zst --record-keep 256k", "run.zst"),
    ] {
        let place = with_capture(100);
        let card = format!("emu run --device device --channel pcap:in --record {record} --");
        shell(place.path(), &format!("{card} {NANET_EMU} recv")).succeeded();
        for _ in 0..2 {
            shell(place.path(), &format!("{card} {NANET_EMU} recv --verfy")).failed_with("--verfy");
        }
        let replay = format!("emu run --device device --channel pcap:{old} -- {NANET_EMU} recv");
        let said = shell(place.path(), &format!("{replay} --verify")).succeeded().stdout;
        assert!(said.contains("100 intact"), "{record}: {said}");
    }
}

#[test]
fn a_failed_write_is_printed_and_fails_the_command() {
    let place = with_capture(100);
    let (live, _) = Card::on_loopback("");
    let sink = UdpSocket::bind("127.0.0.1:0").unwrap();
    for line in [
        "emu gen --count 1 --out /dev/full".into(),
        "emu gen --count 1 --out a > /dev/full".into(),
        format!("emu replay in --to {} > /dev/full", sink.local_addr().unwrap()),
        format!("emu stats --device {} > /dev/full", live.path("device").display()),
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
        let exit = shell(place.path(), &line);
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
    let place = with_capture(10);
    for line in [
        "gen --count 1 --out remote".into(),
        format!("{REPLAY} --record remote"),
        format!("{REPLAY} --record remote-set --record-keep 1M"),
        format!("{REPLAY} --transmit-capture remote"),
        format!("{REPLAY} --ledger remote"),
        format!("run --device device --channel pcap:in -- {NANET_EMU} recv --out remote"),
    ] {
        let mut command = nanet_emu(&line);
        let exit = Exit::of(
            command.env("LD_PRELOAD", library.path().join("stage.so")).current_dir(&place),
        );
        assert!(
            exit.code != Some(0) && exit.stderr.contains("quota exceeded"),
            "{line}: {exit:#?}"
        );
    }
}

#[test]
fn a_capture_of_answers_whose_reader_has_left_fails_the_run() {
    let place = folder();
    let pipe = place.path().join("pipe");
    shell(place.path(), "mkfifo pipe").succeeded();
    // For writing too, or the opening would wait.
    let reader = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let options = format!("--transmit-capture {}", pipe.display());
    let mut card = Card::replaying(&capture_of(&[b"ask"]), &options);
    let mut transmitter = card.open().transmitter(clop::TransmitConfig::new(0)).unwrap();
    drop(reader);
    // Another test's child has the pipe open too, between its fork and its exec.
    eventually("one is lost", || {
        transmitter.send("192.0.2.1:7".parse().unwrap(), b"answer").unwrap();
        (card.ledger().transmit.dropped["link_dropped"] > 0).then_some(())
    });
    card.process.signal(Signal::TERM);
    let exit = card.process.wait();
    assert!(exit.code != Some(0) && exit.stderr.contains("pipe: Broken pipe"), "{exit:#?}");
}

#[test]
fn no_command_writes_to_a_file_that_a_card_is_writing() {
    let place = with_capture(10);
    let file = place.path().join("live");
    let (mut card, socket) = Card::on_loopback(&format!("--record {}", file.display()));
    socket.send(b"first").unwrap();
    card.until("it is written", |ledger| ledger.recording.as_ref().unwrap().written == 1);
    symlink("live", place.path().join("link")).unwrap();
    for line in [
        "run --device device --channel udp:127.0.0.1:0 --record live".into(),
        format!("{REPLAY} --ledger link"),
        format!("{REPLAY} --transmit-capture live"),
        format!("{REPLAY} --record {}", card.path("ledger").display()),
        format!("recv --device {} --out live", card.path("device").display()),
        "gen --out live --count 1".into(),
    ] {
        run_in(&place, &line).failed_with("reading or writing it");
    }
    // Reading it is fine.
    let read = format!("emu run --device device --channel pcap:live -- {NANET_EMU} recv --out -");
    assert_eq!(shell(place.path(), &read).succeeded().stdout, "first");
    socket.send(b", last").unwrap();
    card.stop();
    assert_eq!(shell(place.path(), &read).succeeded().stdout, "first, last");
}

#[test]
fn no_command_writes_to_what_is_being_read() {
    let place = with_capture(10);
    let path = |name: &str| place.path().join(name);
    fs::hard_link(path("in"), path("link")).unwrap();
    fs::write(path("card.toml"), "version = 1").unwrap();
    let before = fs::read(path("in")).unwrap();
    let from_stdin = "emu run --device device --channel pcap:- --wait-clients 0";
    for (line, cause) in [
        (format!("emu {REPLAY} --record ./in"), "would overwrite the capture of channel 0"),
        (format!("emu {REPLAY} --ledger ./in"), "would overwrite the capture of channel 0"),
        (
            format!("emu {REPLAY} --transmit-capture ./in"),
            "would overwrite the capture of channel 0",
        ),
        (format!("{from_stdin} --record in < in"), "would overwrite"),
        (format!("{from_stdin} --ledger link < in"), "would overwrite"),
        (format!("{from_stdin} --transmit-capture in < link"), "would overwrite"),
        (format!("emu {REPLAY} --record - >> in"), "would overwrite"),
        (format!("emu {REPLAY} --config card.toml --ledger card.toml"), "reading or writing it"),
        (
            format!("emu run --device device --channel pcap:in -- {NANET_EMU} recv --out in"),
            "reading or writing it",
        ),
    ] {
        shell(place.path(), &line).failed_with(cause);
        assert!(fs::read(path("in")).unwrap() == before, "{line}");
    }
    assert_eq!(fs::read(path("card.toml")).unwrap(), b"version = 1");

    let sink = UdpSocket::bind("127.0.0.1:0").unwrap();
    sink.set_read_timeout(Some(TIMEOUT)).unwrap();
    let line = format!("replay in --rate 1 --to {}", sink.local_addr().unwrap());
    let replay = spawn(nanet_emu(&line).current_dir(&place));
    sink.recv(&mut [0]).unwrap();
    replay.freeze();
    shell(place.path(), "emu gen --out in --count 1").failed_with("reading or writing it");
    assert!(fs::read(path("in")).unwrap() == before);
}

#[test]
fn a_log_that_is_also_stderr_is_appended_to() {
    let place = with_capture(10);
    fs::write(place.path().join("log"), OLD).unwrap();
    shell(place.path(), &format!("emu {REPLAY} --ledger /dev/stderr 2>> log")).succeeded();
    let log = fs::read_to_string(place.path().join("log")).unwrap();
    assert!(log.starts_with(OLD) && log.contains("ready on") && log.ends_with("}\n"), "{log}");
}

#[test]
fn zeros_that_stand_for_missing_slots_are_never_saved_in_silence() {
    let place = with_capture(10);
    for (slots, options, is_warned) in [(4, "", true), (4, "--mask mask", false), (5, "", false)] {
        let stage =
            format!("assemble:key=u64be@0/{slots},slot=u64be@0%{slots},slots={slots},size=1024");
        let card = format!("emu run --device device --channel pcap:in --stage {stage}");
        let line = format!("{card} -- {NANET_EMU} recv --out a.npy {options}");
        let log = shell(place.path(), &line).succeeded().stderr;
        assert_eq!(log.contains("2 slots never came, and are zeros in a.npy"), is_warned, "{log}");
    }
}
