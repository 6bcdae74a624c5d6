//! What `array` adds to `assemble`, and `hits` to `pass`, beside what NumPy takes for the same work.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use self::Input::{Frames, Hits};
use super::TRIAL;
use super::feed::Bench;
use super::rings::Pool;
use super::workloads::{DATAGRAMS_PER_SLICE, frames, hits};
use crate::plan::Plan;
use crate::process::Piped;
use crate::report::{ArrayRound, ArrayRow, median};

#[derive(Clone, Copy)]
enum Input {
    /// Frames of so many slots of 8 KiB, and the stage after `assemble`.
    Frames(u64, &'static str),
    /// The hits of so many boards.
    Hits(u8),
}

/// Each case's name, its input, and its work in `numpy_arrays.py`.
const CASES: [(&str, Input, Option<&str>); 8] = [
    ("array: u16le", Frames(128, "array:type=u16le,shape=512x1024"), None),
    ("array: u16be", Frames(128, "array:type=u16be,shape=512x1024"), Some("swap 512 1024")),
    ("array: u12le", Frames(96, "array:type=u12le,shape=512x1024"), Some("unpack 512 1024")),
    (
        "array: turn 512x1024",
        Frames(128, "array:type=u16le,shape=512x1024,axes=1x0"),
        Some("turn 512 1024"),
    ),
    // NumPy is slowest where the rows' length is a power of two, and here it is none.
    (
        "array: turn 500x1000",
        Frames(123, "array:type=u16le,shape=500x1000,axes=1x0"),
        Some("turn 500 1000"),
    ),
    ("hits: 8 boards", Hits(8), Some("argsort 8 2400")),
    ("hits: 64 boards", Hits(64), Some("argsort 64 300")),
    ("hits: 8 boards, NumPy packs its keys", Hits(8), Some("sort_packed 8 2400")),
];

pub fn run(plan: &Plan) -> Result<Vec<ArrayRow>> {
    let cases = Vec::from_iter(CASES.into_iter().filter(|case| plan.wants(case.0)));
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let remedy = "name a Python that has it with --python";
    let mut numpy = plan.or_skip("NumPy", remedy, NumPy::start(&plan.python));
    let (mut pool, trial) = (Pool::default(), plan.scale(TRIAL));
    let measure = |&(_, input, work): &(&str, Input, Option<&str>)| {
        let mut record_us = |has_stage: bool| {
            let (workload, datagrams) = match input {
                Frames(slots, stage) => (frames(slots, has_stage.then_some(stage)), slots),
                Hits(boards) => (hits(boards, has_stage), DATAGRAMS_PER_SLICE),
            };
            let bench = Bench::new(&workload, pool.rings(1, workload.ring)?, None);
            anyhow::Ok(bench.engine()?(trial)? * datagrams as f64 / 1e3)
        };
        let (without_us, with_us) = (record_us(false)?, record_us(true)?);
        let numpy_us = numpy.as_mut().zip(work).map(|(numpy, work)| numpy.time(work, trial));
        Ok(ArrayRound { without_us, with_us, numpy_us: numpy_us.transpose()? })
    };
    let rounds = plan.interleave("arrays", cases, |case| case.0.into(), measure)?;
    let added = |round: &ArrayRound| round.with_us - round.without_us;
    let rows = rounds.into_iter().map(|((case, ..), rounds)| ArrayRow {
        case,
        without_us: median(&rounds, |round| round.without_us),
        added_us: median(&rounds, added),
        numpy_us: median(&rounds, |round| round.numpy_us),
        ratio: median(&rounds, |round| round.with_us / round.without_us),
        share_of_numpy: median(&rounds, |round| Some(added(round) / round.numpy_us?)),
        rounds,
    });
    Ok(rows.collect())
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

    /// Microseconds for one frame or slice.
    fn time(&mut self, work: &str, trial: Duration) -> Result<f64> {
        self.0.write_line(&format!("{work} {}", trial.as_secs_f64()))?;
        self.0.read_after("best")?.trim().parse().context("no time from NumPy")
    }
}
