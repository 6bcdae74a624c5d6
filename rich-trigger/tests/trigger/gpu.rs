//! `--gpu`, with the real NVRTC and the stand-in for the driver, which runs the kernels' source on
//! the host. `NANET_NVRTC` names NVRTC's folder; `scripts/test` sets it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use na62::sim::{Beam, Event};
use na62::{Time, m2egp};
use rich_trigger::find::Algorithm;
use rich_trigger::gpu::{Kernel, Nvrtc, Stream};
use rich_trigger::map::{IDS, TubeMap};
use tempfile::TempDir;

use crate::command::{Exit, command, run, spawn};
use crate::rings::{event_at, event_of, file_of, folder_with};
use crate::run::{Rig, counts, events, expected};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

struct Cuda {
    /// The stand-in's folder, which also holds `ptx`.
    double: PathBuf,
    /// An `LD_LIBRARY_PATH` with the stand-in and NVRTC.
    libraries: OsString,
}

static CUDA: LazyLock<Option<Cuda>> = LazyLock::new(|| {
    let Some(nvrtc) = env::var_os("NANET_NVRTC") else {
        assert!(env::var_os("CI").is_none(), "NANET_NVRTC is not set: run scripts/test");
        eprintln!("skipped the GPU tests, as NANET_NVRTC is not set");
        return None;
    };
    let double = Path::new(env!("CARGO_TARGET_TMPDIR")).join("rich-trigger-cuda");
    fs::create_dir_all(&double).unwrap();
    let print = |line, name| {
        let printed = Exit::from(command(&double, line).env("LD_LIBRARY_PATH", &nvrtc));
        fs::write(double.join(name), printed.expect(0, "").stdout).unwrap();
    };
    // Each compiler takes seconds, so their work is kept until one of its sources changes.
    let sources = format!("{ROOT}/sdk/tests/cuda-double");
    let mut list = Command::new("find");
    list.args(["-L", env!("CARGO_BIN_EXE_rich-trigger"), &sources]).arg(&nvrtc);
    let stamp = Exit::from(list.args(["-type", "f", "-printf", "%p %T@\\n"])).expect(0, "").stdout;
    if !fs::read_to_string(double.join("stamp")).is_ok_and(|old| old == stamp) {
        thread::scope(|scope| {
            scope.spawn(|| print("kernels", "ptx"));
            print("kernels --source", "kernels.cu");
            let mut build = Command::new(format!("{sources}/build"));
            Exit::from(build.arg(&double).arg(double.join("kernels.cu"))).expect(0, "");
        });
        fs::write(double.join("stamp"), stamp).unwrap();
    }
    Some(Cuda { libraries: env::join_paths([double.as_os_str(), &nvrtc]).unwrap(), double })
});

impl Cuda {
    fn command(&self, folder: &Path, line: &str) -> Command {
        let mut command = command(folder, line);
        command.env("LD_LIBRARY_PATH", &self.libraries).env("CUDA_DOUBLE_NO_LEAKS", "1");
        command
    }

    /// With no NVRTC in reach, and no time spent on compiling.
    fn precompiled(&self, folder: &Path, line: &str) -> Command {
        let mut command = self.command(folder, line);
        command.env("LD_LIBRARY_PATH", &self.double).arg("--ptx").arg(self.double.join("ptx"));
        command
    }
}

/// Runs the calling test again in a child process, since `LD_LIBRARY_PATH` is read only at start.
fn with_cuda_in_this_process(test: impl FnOnce(&Path)) {
    if let Some(ptx) = env::var_os("RICH_TRIGGER_TEST_PTX") {
        return test(Path::new(&ptx));
    }
    let Some(cuda) = &*CUDA else { return };
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    again.env("LD_LIBRARY_PATH", &cuda.libraries);
    again.env("RICH_TRIGGER_TEST_PTX", cuda.double.join("ptx"));
    assert!(Exit::from(&mut again).expect(0, "").stdout.contains(" 1 passed"));
}

/// Simulated events, then odd ones, then records that are not one whole event.
fn records() -> Vec<Vec<u8>> {
    let rng = &mut fastrand::Rng::with_seed(1);
    let any_time = |rng: &mut fastrand::Rng| Time { coarse: rng.u32(..), fine: rng.u8(..) };
    let crowded = Beam::new(2).rings(7..=12).events().take(60);
    // Among so many, only bright rings are all kept.
    let bright = Beam::new(3).rings(8..=8).ring_hits(30.0).events().take(20);
    let simulated: Vec<_> = events(2000).into_iter().chain(crowded).chain(bright).collect();
    let mut records: Vec<_> = simulated.iter().map(Event::m2egp).collect();
    for count in [0, 1, 4, 5, 31, 32, 33, 254, 255] {
        // One id, a row of tubes, and ids from anywhere. Thrice, for each order of threads.
        for limit in [1, 12, IDS as u16, IDS as u16 + 2, u16::MAX].into_iter().flat_map(|n| [n; 3])
        {
            let ids: Vec<_> = (0..count).map(|_| rng.u16(..limit)).collect();
            records.push(event_at(any_time(rng), &ids));
        }
    }
    for event in &simulated[..150] {
        let mut ids =
            [&event.hits, &event.hits[..event.hits.len() / 2], &[500, 2048, 65535]].concat();
        rng.shuffle(&mut ids);
        let pair = [event_at(any_time(rng), &ids), event.m2egp()].concat();
        let mut unmarked = pair.clone();
        unmarked[rng.usize(6..8)] = 0;
        records.extend([pair[..rng.usize(..pair.len())].to_vec(), unmarked, Vec::new(), pair]);
    }
    records
}

#[test]
fn the_kernels_give_the_same_bits_as_the_cpu() {
    with_cuda_in_this_process(|ptx| {
        let (map, records) = (TubeMap::generated(), records());
        for algorithm in Algorithm::ALL {
            let on_cpu = |event| map.search(algorithm, event);
            let events = records.iter().flat_map(|record| m2egp::events(record));
            let expected: Vec<_> = events.map(|event| event.ok().map(on_cpu)).collect();
            assert!(
                expected.contains(&None) && expected.iter().flatten().any(|f| f.rings.is_full())
            );

            let kernel = Kernel::load(0, Some(ptx), algorithm, &map).unwrap();
            let found = Stream::search_all(&kernel, &records).unwrap();
            for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert_eq!(found, expected, "event {number}, by {algorithm:?}");
            }
            assert_eq!(found.len(), expected.len());
        }
    });
}

/// The host cannot show this: what the GPU's compiler may fuse, approximate or flush to zero.
#[test]
fn the_ptx_rounds_every_operation_as_ieee_754_does() {
    let Some(cuda) = &*CUDA else { return };
    let ptx = fs::read_to_string(cuda.double.join("ptx")).unwrap();
    let mut seen = 0;
    for word in ptx.split_whitespace().filter(|word| word.ends_with(".f32")) {
        let (operation, form) = word.split_once('.').unwrap();
        assert!(!["fma", "mad", "rsqrt"].contains(&operation) && !form.contains("ftz"), "{word}");
        if ["add", "sub", "mul", "div", "rcp", "sqrt"].contains(&operation) {
            assert_eq!(form, "rn.f32", "{word}");
            seen += 1;
        }
    }
    assert!(seen > 100);
}

#[test]
fn nvrtc_compiles_the_kernel_of_the_librarys_example() {
    with_cuda_in_this_process(|_| {
        let excerpt = |file: &str, from: &str, to: &str| {
            let text = fs::read_to_string(format!("{ROOT}/lib-clop/c/{file}")).unwrap();
            let rest = &text[text.find(from).unwrap()..];
            rest[..rest.find(to).unwrap() + to.len()].to_owned()
        };
        let integers = "typedef unsigned char uint8_t; typedef unsigned short uint16_t; \
                        typedef unsigned uint32_t; typedef unsigned long uint64_t;";
        let row = excerpt("include/clop.h", "typedef struct clop_row {", "} clop_row;");
        let kernel = excerpt("examples/histogram.cu", "__global__", "\n}");
        let nvrtc = Nvrtc::load(12).unwrap();
        assert!(nvrtc.ptx(&[integers, &row, &kernel].concat()).unwrap().contains(".entry"));
        let refusal = nvrtc.ptx(&[integers, &kernel].concat()).unwrap_err().to_string();
        assert!(refusal.contains("\"clop_row\" is undefined"), "{refusal}");
    });
}

#[test]
fn rings_compiles_for_the_gpu_that_is_there_and_prints_what_the_cpu_does() {
    let Some(cuda) = &*CUDA else { return };
    let folder = folder_with(&file_of(&events(30)));
    // No NVRTC knows the last, which gets PTX.
    let cases = [("61", "almagest"), ("90", "histogram"), ("990", "almagest")];
    let compilers = cases.map(|(architecture, algorithm)| {
        let line = format!("rings events --json --algorithm {algorithm}");
        let mut on_gpu = cuda.command(folder.path(), &format!("{line} --gpu"));
        (line, spawn(on_gpu.env("CUDA_DOUBLE_ARCHITECTURE", architecture)))
    });
    for (line, on_gpu) in compilers {
        let on_gpu = Exit::of(on_gpu).expect(0, "");
        assert!(on_gpu.stdout.contains("radius"), "no ring was found");
        assert_eq!(on_gpu.lines(), run(folder.path(), &line).lines());
    }
}

#[test]
fn rings_stops_where_the_cpu_does() {
    let Some(cuda) = &*CUDA else { return };
    // More than a batch, and cut off.
    let [first, last] = [20, 40].map(|count| file_of(&events(count)));
    let folder = folder_with(&[first, event_of(&[]).repeat(4060), last, vec![0; 5]].concat());
    for (line, code) in [("events", 1), ("events --count 4100", 0), ("/dev/null", 0)] {
        let on_cpu = run(folder.path(), &format!("rings {line}")).expect(code, "");
        let mut on_gpu = cuda.precompiled(folder.path(), &format!("rings {line} --gpu 1"));
        assert!(Exit::from(&mut on_gpu).expect(code, &on_cpu.stderr).stdout == on_cpu.stdout);
    }
}

#[test]
fn run_answers_as_the_cpu_does_and_in_order() {
    let Some(cuda) = &*CUDA else { return };
    let events = events(600);
    for (algorithm, options) in [
        (Algorithm::Almagest, "--workers 4 --buffers 3 --size 1000"),
        (Algorithm::Almagest, "--workers 2 --buffers 5 --size 1000 --gpu-memory device"),
        (Algorithm::Histogram, ""),
    ] {
        let rig = Rig::replaying(&events);
        let line = format!("run --gpu --l0 198.18.0.9:9 --json --algorithm {algorithm} {options}");
        let exit = Exit::from(&mut cuda.precompiled(rig.folder.path(), &line)).expect(0, "");
        assert_eq!(counts(&exit.lines()[0], ["events", "answered", "lost"]), [600, 600, 0]);
        assert!(rig.answers() == expected(algorithm, &events), "{options}");
    }
}

#[test]
fn one_worker_keeps_several_kernels_in_flight_and_small_buffers_are_not_copied() {
    let Some(cuda) = &*CUDA else { return };
    let events = events(600);
    let statistics = |options: &str| {
        let rig = Rig::replaying(&events);
        let line = format!("run --gpu --l0 198.18.0.9:9 --buffers 16 --timeout 50us {options}");
        let mut trigger = cuda.precompiled(rig.folder.path(), &line);
        let said = Exit::from(trigger.env("CUDA_DOUBLE_STATISTICS", "1")).expect(0, "").stderr;
        let line = said.split_once("CUDA double: ").unwrap().1;
        Vec::from_iter(line.split(' ').filter_map(|word| word.parse::<u32>().ok()))
    };
    assert!(matches!(statistics("")[..], [0, 2..=8]));
    assert!(matches!(statistics("--size 65k --in-flight 3")[..], [1..=u32::MAX, 2..=3]));
    assert!(matches!(statistics("--gpu-memory device --in-flight 1")[..], [1..=u32::MAX, 1]));
}

#[test]
fn run_counts_malformed_records_and_unknown_ids() {
    let Some(cuda) = &*CUDA else { return };
    let event = event_of(&[1, 500, 9999]);
    // After the first, the others would lie at odd places.
    let records = [b"odd".to_vec(), event.repeat(2), [&event, &event[..17]].concat(), event];
    let rig = Rig::replaying_records(records);
    let mut trigger = cuda.precompiled(rig.folder.path(), "run --gpu --l0 198.18.0.9:9 --json");
    let report = &Exit::from(&mut trigger).expect(0, "not M2EGP events: 2").lines()[0];
    assert_eq!(counts(report, ["answered", "malformed", "unknown_hits"]), [4, 2, 8]);
}

#[test]
fn a_failure_during_a_run_ends_every_worker_with_an_error_and_a_report() {
    let Some(cuda) = &*CUDA else { return };
    let events = events(200);
    for (call, memory) in [
        ("cuLaunchKernel", "host"),
        ("cuLaunchKernel", "device"),
        ("cuStreamSynchronize", "host"),
        ("cuStreamSynchronize", "device"),
        ("cuMemcpyHtoDAsync_v2", "device"),
    ] {
        let rig = Rig::replaying(&events);
        let line = "run --gpu --l0 198.18.0.9:9 --json --workers 3 --size 1k --gpu-memory";
        let mut trigger = cuda.precompiled(rig.folder.path(), &format!("{line} {memory}"));
        trigger.env("CUDA_DOUBLE_FAIL", format!("{call} 4 700"));
        let cause = format!("{} answered CUDA_ERROR_ILLEGAL_ADDRESS", call.trim_end_matches("_v2"));
        let report = &Exit::from(&mut trigger).expect(1, &cause).lines()[0];
        let answers = rig.answers();
        assert!(answers.len() < events.len() && report["answered"] == answers.len(), "{call}");
        // Workers call in any order, so only a failed copy is sure to follow a good buffer.
        assert!(!answers.is_empty() || call != "cuMemcpyHtoDAsync_v2", "{call}");
        assert!(expected(Algorithm::Almagest, &events).starts_with(&answers), "{call}");
    }
}

fn refusal(command: &mut Command, words: &str) {
    let exit = Exit::from(command).expect(1, words).expect(1, "\nhelp: ");
    assert_eq!(exit.stdout, "");
}

#[test]
fn whichever_call_fails_is_named_and_nothing_leaks() {
    let Some(cuda) = &*CUDA else { return };
    let folder = folder_with(&file_of(&events(1)));
    let calls = "cuInit cuCtxPushCurrent_v2 cuModuleLoadData cuModuleGetFunction cuMemAlloc_v2 \
                 cuMemcpyHtoD_v2 cuCtxSynchronize cuMemHostAlloc cuMemHostGetDevicePointer_v2 \
                 cuStreamCreate cuLaunchKernel cuStreamSynchronize";
    for call in calls.split_whitespace() {
        let mut rings = cuda.precompiled(folder.path(), "rings events --gpu");
        let cause = format!("{} answered CUDA_ERROR_OUT_OF_MEMORY", call.trim_end_matches("_v2"));
        refusal(rings.env("CUDA_DOUBLE_FAIL", format!("{call} 0 2")), &cause);
    }
}

#[test]
fn what_is_missing_is_an_error_and_no_fall_back() {
    let Some(cuda) = &*CUDA else { return };
    let (folder, broken) = (folder_with(&file_of(&events(1))), TempDir::new().unwrap());
    // These hide any that the machine has.
    for name in ["libnvrtc.so.12", "libnvrtc.so.13"] {
        fs::write(broken.path().join(name), "").unwrap();
    }
    let no_nvrtc = env::join_paths([broken.path(), &cuda.double]).unwrap();
    for line in ["rings events --gpu", "run --l0 198.18.0.9:9 --gpu"] {
        let with = |options| cuda.command(folder.path(), &format!("{line} {options}"));
        refusal(command(folder.path(), line).env("CUDA_VISIBLE_DEVICES", ""), "error: cannot ");
        refusal(&mut with("2"), "cannot open GPU 2");
        refusal(&mut with("--ptx events"), "events does not hold this version's kernels");
        refusal(with("").env("LD_LIBRARY_PATH", &no_nvrtc), "cannot load NVRTC");
        refusal(with("").env("CUDA_DOUBLE_ARCHITECTURE", "35"), "too new for the GPU, an sm_35");
    }
}
