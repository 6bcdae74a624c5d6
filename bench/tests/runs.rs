//! The benchmark runs, and its results are whole. How fast anything is does not matter here.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nanet_testbed::card;
use nanet_testbed::network::Lab;
use nanet_testbed::process::Process;
use nanet_testbed::skip::is_root;
use nanet_traffic::Generator;
use rustix::process::Signal;
use serde_json::Value;

const NANET_BENCH: &str = env!("CARGO_BIN_EXE_nanet-bench");

/// The machine, for one test at a time. `None` without root, which in CI is a failure.
fn turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    is_root().then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The table and the JSON of a quick run, which must also have drawn both plots.
fn quick_run(arguments: &str) -> (String, Value) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(NANET_BENCH);
    command.args(
        format!("run --quick --rounds 2 --json out.json --plots . {arguments}").split_whitespace(),
    );
    let output = command.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for plot in [read("throughput.svg"), read("latency.svg")] {
        assert!(plot.contains("<polyline") && plot.contains("nanet-emu"));
    }
    (String::from_utf8(output.stdout).unwrap(), read("out.json").parse().unwrap())
}

fn rows<'a>(report: &'a Value, suite: &str) -> &'a [Value] {
    let rows = report[suite].as_array().unwrap();
    assert!(!rows.is_empty(), "{suite}");
    rows
}

fn assert_traffic_flowed(report: &Value) {
    for row in rows(report, "throughput") {
        let rounds = row["rounds"].as_array().unwrap();
        let counts =
            |round: &Value| ["received", "sent"].map(|count| round[count].as_u64().unwrap());
        assert_eq!(rounds.len(), 2);
        assert!(rounds.iter().map(counts).all(|[received, sent]| received <= sent), "{row}");
        assert!(rounds.iter().any(|round| counts(round)[0] > 0), "{row}");
    }
    for row in rows(report, "latency") {
        let [p50, p999, received, sent] =
            ["p50_us", "p999_us", "received", "sent"].map(|key| row[key].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= p999 && 0.0 < received && received <= sent, "{row}");
    }
}

#[test]
fn every_suite_runs_and_a_missing_peer_is_named() {
    let Some(_turn) = turn() else { return };
    let (table, report) = quick_run("--python no-such-python");
    assert!(table.contains("not measured: spead2: cannot run no-such-python"), "{table}");
    assert_eq!([&report["host"]["driver"], &report["host"]["xdp_mode"]], ["veth", "native-copy"]);
    assert_traffic_flowed(&report);
    assert_eq!(rows(&report, "capacity").len(), 2);
    assert!(rows(&report, "capacity").iter().all(|row| row["drain_ns"].as_f64() > Some(0.0)));

    // A row is there only if its application has had every byte in its place.
    let has_writer = Path::new(NANET_BENCH).with_file_name("nanet-write").exists();
    assert_eq!(rows(&report, "frames").len(), 4 + usize::from(has_writer));
    assert_eq!(table.contains("not measured: nanet-write"), !has_writer, "{table}");
    assert!(rows(&report, "frames").iter().all(|row| row["gbit_per_s"].as_f64() > Some(0.0)));

    let stages = "pass;strip;reorder;sort;merge;assemble;assemble, 1,440-byte slots;assemble by at;\
        assemble, 2 channels;assemble, 2 threads;lz4-compress;lz4-decompress;na62-mep;na62-rich";
    for stage in stages.split(';') {
        let row = rows(&report, "engine").iter().find(|row| row["workload"] == stage).unwrap();
        assert!(row["engine_ns"].as_f64() > Some(0.0) && row["memcpy_ns"].as_f64() > Some(0.0));
    }
    assert!(table.contains("not measured: NumPy: cannot run no-such-python"), "{table}");
    assert!(rows(&report, "arrays").iter().all(|row| row["ratio"].as_f64() > Some(0.0)));
    assert_eq!(rows(&report, "rings").len(), 8);
    assert_eq!(rows(&report, "workers").len(), 15);
    assert!(rows(&report, "workers").iter().all(|row| row["ratio"].as_f64() > Some(0.0)));
    for row in rows(&report, "chain") {
        let [unanswered, events] = ["unanswered", "events"].map(|key| row[key].as_u64().unwrap());
        assert!(unanswered < events, "{row}");
    }
    let first_table = table.split("\n\n").find(|part| part.starts_with('|')).unwrap();
    for text in [" The best peer |", "recvmmsg-gro: ", " memcpy: ", "a master thread: "] {
        assert!(first_table.contains(text), "{text}: {first_table}");
    }
}

#[test]
fn a_peer_is_measured_across_two_namespaces() {
    let Some(_turn) = turn() else { return };
    let mut lab = Lab::new().unwrap();
    let address = lab.wire(1, 1500).unwrap().card.ipv4;
    let mut serve = Command::new(NANET_BENCH);
    serve.args("serve --channel xdp:card0:7 -- --duration 3m".split(' '));
    let start = || card::await_ready(Process::spawn(serve.env_remove("SUDO_UID"))?);
    let mut serve = lab.card.run(start).unwrap().unwrap();

    let (_, report) = lab.detector.run(|| quick_run(&format!("--peer {address}:7"))).unwrap();
    // A loss, however fast the card is.
    serve.signal(Signal::STOP);
    let flood = Generator::new((address, 7).into(), 64, 40_000);
    lab.detector.run(|| flood.run(&false.into())).unwrap().unwrap();
    serve.signal(Signal::CONT);
    serve.signal(Signal::TERM);
    assert_eq!(serve.await_exit().unwrap(), Some(0), "{}", serve.stderr());
    assert_eq!([&report["peer"]["driver"], &report["peer"]["xdp_mode"]], ["veth", "native-copy"]);
    assert_eq!(report["latency"][0]["arrangement"], "round-trip");
    assert_traffic_flowed(&report);
}

#[test]
fn the_na62_chain_gives_l0_the_true_answers_with_or_without_privilege() {
    let Some(_turn) = turn() else { return };
    let without = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", NANET_BENCH];
    for (program, link) in [(&[NANET_BENCH][..], "-> xdp:"), (&without, "-> udp:")] {
        // So slow that even a busy machine's queues hold it all.
        let arguments = ["na62", "--duration", "40ms", "--rate", "5k"];
        let output = Command::new(program[0]).args(&program[1..]).args(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && said.contains(link), "{said}");
        // It succeeds only if each answer is right or a counter says why not, as after a long stall.
        let right = said.split_once("answers ").unwrap().1.split_whitespace().next().unwrap();
        assert!(right.parse::<u32>().unwrap() > 100, "{said}");
    }
}
