//! What `array` adds to `assemble`, beside what NumPy takes for the same work.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::TRIAL;
use super::feed::Bench;
use super::rings::Pool;
use super::workloads::frames;
use crate::effort::Effort;
use crate::process::Piped;
use crate::progress::Progress;
use crate::report::{ArrayRound, ArrayRow};

/// Each case's name, the slots of 8 KiB in its frames, its stage, and its work in `numpy_arrays.py`.
const CASES: [(&str, u64, &str, Option<&str>); 5] = [
    (ArrayRow::PLAIN, 128, "array:type=u16le,shape=512x1024", None),
    ("array: u16be", 128, "array:type=u16be,shape=512x1024", Some("swap 512 1024")),
    (ArrayRow::TWELVE_BITS, 96, "array:type=u12le,shape=512x1024", Some("unpack 512 1024")),
    (ArrayRow::TURN, 128, "array:type=u16le,shape=512x1024,axes=1x0", Some("turn 512 1024")),
    // NumPy is slowest where the rows' length is a power of two, and here it is none.
    (
        "array: turn 500x1000",
        123,
        "array:type=u16le,shape=500x1000,axes=1x0",
        Some("turn 500 1000"),
    ),
];

pub fn run(
    effort: Effort,
    python: &Path,
    progress: &Progress,
    skipped: &mut Vec<String>,
) -> Result<Vec<ArrayRow>> {
    let cases = Vec::from_iter(CASES.into_iter().filter(|case| progress.wants(case.0)));
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let mut numpy = NumPy::start(python)
        .map_err(|error| {
            let cause = format!("{error:#}");
            let cause = cause.lines().last().unwrap_or_default();
            skipped.push(format!("NumPy: {cause}; name a Python that has it with --python"));
        })
        .ok();
    let (mut pool, trial) = (Pool::default(), effort.scale(TRIAL));
    let measure = |&(_, slots, stage, work): &(&str, u64, &str, Option<&str>)| {
        let mut frame_us = |stage| {
            let workload = frames("array", slots, stage);
            let bench = Bench::new(&workload, pool.rings(1, workload.ring)?, None);
            anyhow::Ok(bench.engine(trial)? * slots as f64 / 1e3)
        };
        let (assemble_us, both_us) = (frame_us(None)?, frame_us(Some(stage))?);
        let numpy_us = numpy.as_mut().zip(work).map(|(numpy, work)| numpy.time(work, trial));
        Ok(ArrayRound { assemble_us, both_us, numpy_us: numpy_us.transpose()? })
    };
    let rounds = progress.interleave("arrays", effort, cases, |case| case.0.into(), measure)?;
    Ok(rounds.into_iter().map(|(case, rounds)| ArrayRow::new(case.0, rounds)).collect())
}

/// A Python on this thread's core.
struct NumPy(Piped);

impl NumPy {
    fn start(python: &Path) -> Result<Self> {
        let script = include_str!("numpy_arrays.py");
        let mut process = Piped::spawn(Command::new(python).args(["-c", script]))?;
        process.read_after("ready")?;
        Ok(Self(process))
    }

    /// Microseconds for one frame.
    fn time(&mut self, work: &str, trial: Duration) -> Result<f64> {
        self.0.write_line(&format!("{work} {}", trial.as_secs_f64()))?;
        self.0.read_after("best")?.trim().parse().context("no time from NumPy")
    }
}
