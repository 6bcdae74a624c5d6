//! Each mistake gets its cause and its remedy.

use std::io;

use nanet_emu::config::Config;

use crate::harness::{Bench, Exit, NOBODY, PORT, Place, large_clop, take};

const CONFIGURATION: &str =
    "poll = \"block\"\nduration = \"1.5s\"\n\n[[channel]]\nspec = \"pcap:run.pcap:7\"\n";

#[test]
fn mistakes_on_the_command_line() {
    let place = Place::with("text", "this is no capture, and no configuration");
    for (arguments, cause) in [
        ("run", "the card has no channel"),
        ("run --channel eth1:7", "is not a channel"),
        ("run --channel xdp:no-such-if:7", "there is no interface no-such-if"),
        ("run --channel xdp:a-name-too-long-for-any-interface:7", "there is no interface"),
        ("run --channel pcap:absent", "cannot read the capture absent"),
        ("run --channel pcap:text", "does not start with a capture's header"),
        ("run --config absent", "cannot read the configuration absent"),
        ("run --channel udp:127.0.0.1:0 --stage polish", "there is no such stage"),
        ("run --channel udp:127.0.0.1:0 --stage pass:fast=1", "unknown key `fast`"),
        ("run --channel udp:127.0.0.1:0 --group no-such-group", "there is no group"),
        ("run --channel udp:127.0.0.1:0 --duration 5", "is not a duration"),
        ("run --channel udp:127.0.0.1:0 --device text", "a file of that name is in the way"),
        ("run --channel udp:127.0.0.1:0 --device absent/device", "cannot create the device"),
        ("run --channel udp:127.0.0.1:0 -- no-such-program", "cannot run no-such-program"),
        ("recv", "start a card with `nanet-emu run`"),
        ("gen --to 127.0.0.1:9 --size 64k --count 1", "cannot hold 65536 bytes"),
        ("gen --to 127.0.0.1:9 --threads 0 --count 1", "from 0 threads"),
    ] {
        place.run(arguments).failed_with(cause);
        assert_eq!(place.names(), ["text"], "`{arguments}` left something behind");
    }
}

#[test]
fn a_file_named_like_an_errno_does_not_draw_that_errnos_remedy() {
    let name = io::Error::from_raw_os_error(libc::EMFILE).to_string();
    for (option, prefix) in [("run --channel", "pcap:"), ("run --config", "")] {
        let exit = Exit::of(Place::new().emu(option).arg(format!("{prefix}{name}")));
        exit.failed_with(&format!("{name}: No such file"));
        assert!(!exit.stderr.contains("ulimit"), "{}", exit.stderr);
    }
}

#[test]
fn a_cpu_that_cannot_be_had_is_refused_before_the_card_is_ready() {
    let place = Place::new();
    let exit = place.run("run --channel udp:127.0.0.1:0 --cpus 4000 -- touch ran");
    exit.failed_with("cannot pin a poll thread to CPU 4000");
    assert!(!exit.stderr.contains("ready") && !place.path("ran").exists(), "{exit:#?}");
}

#[test]
fn a_mistake_in_a_configuration_is_shown_with_its_line() {
    let place = Place::new();
    for (right, wrong, line, cause) in [
        ("poll", "pol", 1, "unknown field `pol`"),
        ("block", "blok", 1, "unknown variant `blok`"),
        ("1.5s", "1.5", 2, "is not a duration"),
        ("duration = ", "duration =\u{a0}", 2, "a plain space for the U+00A0"),
        ("spec", "speck", 5, "unknown field `speck`"),
        ("pcap:", "cap:", 5, "is not a channel"),
        ("poll = \"block\"", "version = 2", 1, "reads version 1, not 2"),
    ] {
        place.write("card.toml", CONFIGURATION.replace(right, wrong));
        let exit = place.run("run --config card.toml");
        exit.failed_with(&format!("card.toml: TOML parse error at line {line},"));
        exit.failed_with(cause);
    }
}

#[test]
fn a_configuration_reads_the_same_with_crlf_or_a_byte_order_mark() {
    let place = Place::new();
    let load = |text: &str| {
        place.write("card.toml", text);
        Config::load(&place.path("card.toml")).unwrap()
    };
    let plain = load(CONFIGURATION);
    let spec = format!("pcap:{}:7", place.path("run.pcap").display());
    assert_eq!(plain.channels[0].spec.to_string(), spec);
    assert_eq!(load(&format!("\u{feff}{}", CONFIGURATION.replace('\n', "\r\n"))), plain);
}

#[test]
fn the_documented_capabilities_are_asked_for_and_suffice_and_a_low_memlock_limit_is_explained() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let exit = bench.on_card(|| Exit::of(&mut Place::new().as_nobody("run --channel xdp:card0:7")));
    exit.failed_with("run it with sudo, or grant CAP_NET_ADMIN");

    let limited = |place: &Place, kib: usize, arguments: &str| {
        let capabilities = "+net_admin,+net_raw,+bpf,+perfmon";
        place.install();
        place.command(&format!(
            "prlimit --memlock={} setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps {capabilities} \
             --ambient-caps {capabilities} ./nanet-emu {arguments} --channel xdp:card0:{PORT}",
            kib << 10,
        ))
    };

    let refused = bench.on_card(|| Exit::of(&mut limited(&Place::new(), 64, "run")));
    refused
        .failed_with("cannot lock 32 MiB of packet memory for card0: the memlock limit is 64 KiB");
    refused.failed_with("`ulimit -l 32768`");

    let mut card = bench.on_card(|| Place::new().card_by(|place, run| limited(place, 8192, run)));
    assert!(card.process.stderr().contains("has 4096 frames instead of 16384"));
    let mut ring = card.register(large_clop());
    bench.send(b"works");
    assert_eq!(take(&mut ring, 1), [b"works"]);
    assert_eq!(card.stop().datagrams.received, 1);
}
