//! The real path from frame to released buffer, fed from memory. No wire is in these figures.

pub mod arrays;
mod feed;
mod rings;
mod workloads;

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use self::feed::Bench;
use self::rings::Pool;
use self::workloads::Workload;
use crate::effort::Effort;
use crate::progress::Progress;
use crate::report::{EngineRow, LongRun};
use crate::testbed::{Cpus, pinned};

const TRIAL: Duration = Duration::from_millis(60);

pub fn run(
    cpus: Cpus,
    effort: Effort,
    progress: &Progress,
) -> Result<(Vec<EngineRow>, Option<LongRun>)> {
    pinned(cpus.receiver, || run_pinned(cpus, effort, progress))
}

fn run_pinned(
    cpus: Cpus,
    effort: Effort,
    progress: &Progress,
) -> Result<(Vec<EngineRow>, Option<LongRun>)> {
    let (workloads, trial) = (workloads::all(effort), effort.scale(TRIAL));
    let is_also_read = |workload: &Workload| {
        !workload.is_about_scale && (workload.stages.is_empty() || !effort.quick)
    };
    let cases =
        workloads.iter().flat_map(|workload| [(workload, None), (workload, Some(cpus.sender))]);
    let cases = cases.filter(|(workload, reader)| reader.is_none() || is_also_read(workload));

    let mut pool = Pool::default();
    let label = |(workload, reader): &(&Workload, Option<_>)| {
        format!(
            "{} at {} bytes, {}",
            workload.name,
            workload.size(),
            reader.map_or("released", |_| "read")
        )
    };
    let rounds = progress.interleave("engine", effort, cases, label, |&(workload, reader)| {
        let bench =
            Bench::new(workload, pool.rings(workload.filters.len(), workload.ring)?, reader);
        Ok((bench.engine(trial)?, bench.memcpy(trial)?))
    })?;
    let rows = rounds.iter().map(|((workload, reader), rounds)| {
        let events = workload.events.map(|events| events as f64 / workload.frames() as f64);
        EngineRow::new(&workload.name, workload.size(), reader.is_some(), events, rounds)
    });

    let plain = workloads::pass(64);
    let long_run = progress.interleave(
        "long run",
        effort,
        [()],
        |()| "ten times as long".into(),
        |()| {
            let bench = Bench::new(&plain, pool.rings(1, plain.ring)?, None);
            let (short, before) = (bench.engine(trial)?, private_memory()?);
            Ok((bench.engine(10 * trial)? / short, private_memory()? - before))
        },
    )?;
    Ok((rows.collect(), long_run.first().map(|((), rounds)| LongRun::new(rounds))))
}

/// This process's resident memory in KiB, without what it shares.
fn private_memory() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
