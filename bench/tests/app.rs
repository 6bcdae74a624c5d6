//! `nanet-bench app`. The model leaves out the time that a thread waits for a CPU, so its figures
//! hold on a busy machine. Of a live run, only what no speed of the machine can change is checked.
#![allow(clippy::unwrap_used)]

use std::os::unix::fs::symlink;
use std::process::{Command, Output};
use std::{fs, thread};

use nanet_testbed::process::Process;
use nanet_testbed::wait;
use nanet_traffic::saved;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

/// A folder in which the three commands are at hand.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["nanet-bench", "nanet-emu", "rich-trigger"] {
            symlink(env!("CARGO_BIN_EXE_nanet-bench"), folder.path().join(name)).unwrap();
        }
        fs::create_dir(folder.path().join("tmp")).unwrap();
        Self(folder)
    }

    fn shell(&self, line: &str) -> Command {
        let (mut command, folder) = (Command::new("sh"), self.0.path());
        let path = format!("{}:{}", folder.display(), env!("PATH"));
        command.args(["-c", &format!("exec {line}")]).current_dir(folder);
        command.env("PATH", path).env("TMPDIR", folder.join("tmp"));
        command
    }

    /// The JSON of a run that must succeed.
    fn report(&self, arguments: &str) -> Value {
        let line = format!("nanet-bench app --duration 5m --json {arguments}");
        let Output { status, stdout, stderr } = self.shell(&line).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        serde_json::from_slice(&stdout).unwrap()
    }

    fn fails(&self, arguments: &str, cause: &str) {
        let output = self.shell(&format!("nanet-bench app {arguments}")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_clear = said.contains(cause) && said.contains("help:") && said.len() < 9000;
        assert!(output.status.code() == Some(1) && is_clear, "{arguments}: {said}");
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    /// Waits for the end of the process whose id is in the file `pid`.
    fn assert_nothing_is_left(&self) {
        let stat = format!("/proc/{}/stat", self.read("pid").trim().parse::<u32>().unwrap());
        let is_gone = || fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z"));
        wait::until("the application's child to end", || Ok(is_gone())).unwrap();
        assert_eq!(fs::read_dir(self.0.path().join("tmp")).unwrap().count(), 0);
    }
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 0.15, "{value} for {expected}");
}

fn outcomes(report: &Value) -> Value {
    report["trials"].as_array().unwrap().iter().map(|trial| trial["outcome"].clone()).collect()
}

#[test]
fn a_baseline_notices_a_slowdown_and_the_model_finds_the_limit_of_a_known_cost() {
    let (desk, options) = (Desk::new(), "--model --budget 20ms --trial 100ms");
    let mut report = desk.report(&format!("{options} -- nanet-bench spend 200"));
    assert_near(&report["highest_rate"], 5000.0);
    assert_near(&report["loss_begins"], 5000.0);
    report["host"]["cpu"] = "Z80".into();
    fs::write(desk.0.path().join("old"), report.to_string()).unwrap();

    let same = desk.report(&format!("{options} --baseline old -- nanet-bench spend 190"));
    assert!(same["notes"][0].as_str().unwrap().contains("Z80"), "{same}");
    let slower = format!("{options} --baseline old --json new -- nanet-bench spend 400");
    desk.fails(&slower, "the highest rate has fallen");
    assert_near(&desk.read("new").parse::<Value>().unwrap()["highest_rate"], 2500.0);
    for other in ["--size 100", "--format jungfrau", "--stage strip:bytes=1", "--profile nanet-1"] {
        let line = format!("{options} --baseline old {other} -- true");
        desk.fails(&line, "then: --size 1024 --flows 1\n");
    }
    desk.fails("--baseline old -- true", "give --budget 20ms, and add --model");
    desk.fails("--baseline bench-app.html -- true", "cannot read the baseline");
}

#[test]
fn the_model_gives_each_worker_a_core_and_says_where_the_time_goes() {
    let run = |options: &str| {
        let application = "nanet-bench spend 1000 --workers 4";
        Desk::new().report(&format!("--model --budget 50ms {options} -- {application}"))
    };
    // So short that the ring holds it all. Else one stall of the host could make it overflow.
    assert_eq!(outcomes(&run("--trial 20ms --rate 5k")), Value::from(["behind"]));
    let report = run("--trial 200ms --rate 1k --rate 2500");
    assert_eq!(outcomes(&report), Value::from(["in_time"; 2]));
    let trial = &report["trials"][1];
    assert_eq!((&trial["workers"], &trial["answer"]), (&4.into(), &Value::Null));
    assert_near(&trial["cores"], 2.5);
    for (step, expected) in [("filling", 350.0), ("held", 1000.0)] {
        assert_near(&trial["steps"][step]["p50_us"], expected);
    }
    assert_eq!(
        [&trial["steps"]["stages"]["max_us"], &trial["steps"]["waiting"]["p50_us"]],
        [0.0; 2]
    );
}

#[test]
fn the_model_keeps_to_a_profile() {
    // A gigabit carries 114,679 datagrams of 1,024 bytes a second.
    let options = "--model --profile nanet-1 --budget 1s --trial 50ms --rate 110k --rate 120k";
    let report = Desk::new().report(&format!("{options} -- nanet-emu recv"));
    assert_eq!(outcomes(&report), Value::from(["in_time", "profile"]));
}

#[test]
fn a_live_run_passes_intact_datagrams_and_tells_an_overload_from_a_slow_sender() {
    let (desk, options) = (Desk::new(), "--budget 1m --trial 200ms");
    let report = desk.report(&format!("{options} --rate 100 --flows 2 -- nanet-emu recv --verify"));
    assert!(report["trials"][0]["latency"]["buffers"].as_u64() > Some(0), "{report}");

    let report = desk.report(&format!("{options} --rate 300 -- nanet-bench spend 20000"));
    assert_eq!((&report["limit"], &report["highest_rate"]), (&"behind".into(), &0.0.into()));
    assert!(report["trials"][0]["steps"]["held"]["p50_us"].as_f64() >= Some(20_000.0));

    let report =
        desk.report(&format!("{options} --rate 1G -- nanet-emu recv --buffers 4096 --size 16k"));
    assert_eq!((&report["limit"], &report["loss_begins"]), (&"sender".into(), &Value::Null));
}

#[test]
fn a_looped_capture_runs_on_through_a_stage_and_reaches_its_channel() {
    let desk = Desk::new();
    let generate = "nanet-emu gen --out run --count 100 --flows 3 --to 198.18.0.1:9";
    assert!(desk.shell(generate).output().unwrap().status.success());
    let config = "stages = ['reorder:bits=64']\nchannel = [{spec = 'xdp:a:8'}, {spec = 'xdp:b:9'}]";
    fs::write(desk.0.path().join("card"), config).unwrap();
    let in_stages = |options: &str| {
        let common = "--capture run --config card --rate 5k --trial 100ms";
        let report = desk.report(&format!("{common} {options} -- nanet-emu recv --channel 1"));
        report["trials"][0]["in_stages"].as_object().unwrap().len()
    };
    assert_eq!([in_stages("--model --advance u64be@0"), in_stages("--model --loop 1")], [0; 2]);
    assert!(in_stages("--model") > 0);
    in_stages("--advance u64be@0");
    desk.fails("--capture run --port 7 -- true", "no datagram for the ports [7]");
    desk.fails("--capture run --advance u8@2000 -- true", "no datagram is long enough");
    desk.fails("--capture run --stage filter:keep=0 --model -- nanet-emu recv", "does not reach");
}

#[test]
fn the_pauses_between_spills_count_however_long_the_trial_is() {
    let desk = Desk::new();
    // A lull, and then two spills of 20 ms. The mean rate is 1,055 a second, and theirs is 10,000.
    let spill = |start: u64| (0..200).map(move |at| start + 100_000 * at);
    let times =
        (0..22).map(|at| at * 5_000_000).chain(spill(180_000_000)).chain(spill(380_000_000));
    let datagrams = times.map(|time| (time, 0, vec![0; 64]));
    let (path, stop) = (desk.0.path().join("run"), Default::default());
    saved::save(&path, Default::default(), saved::CARD, datagrams, &stop).unwrap();
    // The application takes 5,000 a second, as the spills have at a mean of 527.
    for trial in ["100ms", "400ms", "2s"] {
        let options =
            format!("--model --capture run --budget 8ms --trial {trial} --rate 400 --rate 900");
        let report = desk.report(&format!("{options} -- nanet-bench spend 200"));
        assert_eq!(outcomes(&report), Value::from(["in_time", "late"]), "{trial}");
        assert_near(&report["trials"][1]["load"], 0.18);
    }
}

#[test]
fn a_detectors_frames_run_on_and_wait_in_the_stage_for_their_last_datagram() {
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/../recipes/jungfrau.toml");
    let options =
        format!("--model --format jungfrau --config '{recipe}' --rate 25.6k --budget 100ms");
    let report = Desk::new().report(&format!("{options} --trial 220ms -- nanet-emu recv"));
    assert_near(&report["trials"][0]["records_per_second"], 100.0);
    assert_near(&report["trials"][0]["steps"]["stages"]["max_us"], 10_000.0);
}

#[test]
fn a_trigger_has_answers_and_a_trace_and_its_command_stays_text() {
    let desk = Desk::new();
    let options =
        "--model --format na62-rich --stage na62-rich --rate 4k --trial 20ms --trace trace";
    let command = "sh -c 'rich-trigger run --l0 127.0.0.1:9' '</code><script>\"&lt;'";
    let report = desk.report(&format!("{options} -- {command}"));
    let trial = &report["trials"][0];
    assert!(trial["answer"]["mean_us"].as_f64() > trial["steps"]["filling"]["mean_us"].as_f64());
    assert!(trial["steps"]["stages"]["mean_us"].as_f64() > Some(0.0));

    let page = desk.read("bench-app.html");
    assert!(page.contains("&lt;/code&gt;&lt;script&gt;\"&amp;lt;") && !page.contains("<script"));
    let trace: Value = desk.read("trace").parse().unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let holds = events.iter().filter(|own| own["name"] == "held" && own["ph"] == "b").count();
    assert_eq!(trial["latency"]["buffers"], holds);
}

#[test]
fn an_application_that_fails_gets_a_clear_error_and_leaves_nothing_behind() {
    let cases = [
        (
            "echo oops >&2; exit 7",
            "at 2k datagrams a second: the application has failed, with exit status: 7\n  | oops",
        ),
        // The limit would end it, if all that it says went into a file.
        ("ulimit -f 99; seq 999999 >&2; exit 7", "  | 999999\nhelp:"),
        ("true", "has ended, and registered no CLOP"),
        ("wait", "registered no CLOP and waited on it for 2s"),
        ("nanet-bench spend 100000000", "taken and released no buffer for 2s"),
        ("nanet-emu recv --out - | head -c 1; kill -ABRT $$", "SIGABRT"),
    ];
    let check = |mode| {
        for (script, cause) in cases {
            let desk = Desk::new();
            let script = format!("setsid sleep 100 & echo $! >pid; {script}");
            desk.fails(&format!("{mode} --patience 2s --rate 2k -- sh -c '{script}'"), cause);
            desk.assert_nothing_is_left();
            assert!(!desk.0.path().join("bench-app.html").exists());
        }
    };
    // Side by side, since most of it is waiting.
    thread::scope(|scope| {
        _ = ["--model", "--budget 1ms"].map(|mode| scope.spawn(move || check(mode)))
    });
    Desk::new().fails("-- ./absent", "cannot run ./absent");
}

#[test]
fn a_signal_ends_the_application_too() {
    let desk = Desk::new();
    let line = "nanet-bench app --patience 5m -- sh -c 'sleep 100 & echo $! >pid; wait'";
    let mut bench = Process::spawn(&mut desk.shell(line)).unwrap();
    bench.await_while_running("its start", |_| Ok(desk.read("pid").ends_with('\n'))).unwrap();
    bench.signal(Signal::TERM);
    assert_eq!(bench.await_exit().unwrap(), Some(1));
    desk.assert_nothing_is_left();
}
