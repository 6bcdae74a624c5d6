//! The real path from frame to released buffer, fed from memory. No wire is in these figures.

pub mod arrays;
mod feed;
mod rings;
mod workloads;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use nanet_sys::thread::join;

use self::feed::{Bench, Timed};
use self::rings::Pool;
use self::workloads::Workload;
use crate::plan::Plan;
use crate::process::Cpus;
use crate::report::{EngineRow, median};
use crate::testbed::pinned;

const TRIAL: Duration = Duration::from_millis(60);

pub fn run(cpus: Cpus, plan: &Plan) -> Result<Vec<EngineRow>> {
    let (workloads, trial) = (workloads::all(plan), plan.scale(TRIAL));
    let is_also_read = |workload: &Workload| {
        !workload.is_about_scale && (workload.stages.is_empty() || !plan.quick)
    };
    let cases =
        workloads.iter().flat_map(|workload| [(workload, None), (workload, Some(cpus.sender))]);
    let cases = cases.filter(|(workload, reader)| reader.is_none() || is_also_read(workload));

    let mut pool = Pool::default();
    let label = |(workload, reader): &(&Workload, Option<_>)| {
        let how = reader.map_or("released", |_| "read");
        format!("{} at {} bytes, {how}", workload.name, workload.size())
    };
    let rounds = plan.interleave("engine", cases, label, |&(workload, reader)| {
        let rings = pool.rings(workload.filters.len(), workload.ring)?;
        if workload.has_two_threads {
            let [a, b] = [0, 1].map(|channel| Bench::of_channel(workload, rings, channel));
            let engine = side_by_side(cpus, trial, a.engine()?, b.engine()?)?;
            return Ok((engine, side_by_side(cpus, trial, a.memcpy()?, b.memcpy()?)?));
        }
        let bench = Bench::new(workload, rings, reader);
        let engine = bench.engine()?(trial)?;
        Ok((engine, bench.memcpy()?(trial)?))
    })?;
    let rows = rounds.iter().map(|((workload, reader), rounds)| {
        let engine_ns = median(rounds, |round| round.0);
        let events = workload.events.map(|events| events as f64 / workload.frames() as f64);
        EngineRow {
            workload: workload.name.clone(),
            size: workload.size(),
            reader: reader.is_some(),
            engine_ns,
            memcpy_ns: median(rounds, |round| round.1),
            ratio: median(rounds, |round| round.0 / round.1),
            events_per_second: events.map(|events| events * 1e9 / engine_ns),
            rounds: rounds.iter().map(|round| round.0).collect(),
        }
    });
    Ok(rows.collect())
}

/// Nanoseconds for each datagram of both, while each runs on a core of its own.
fn side_by_side(cpus: Cpus, trial: Duration, a: impl Timed, b: impl Timed) -> Result<f64> {
    thread::scope(|scope| {
        let other = scope.spawn(move || pinned(cpus.sender, move || b(trial)));
        Ok(1.0 / (1.0 / a(trial)? + 1.0 / join(other)?))
    })
}
