//! Ways to share a ring among workers: which way the input goes, and which way the results.

mod master;
mod task;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clop::{Buffer, ClopConfig, Ring, Workers};
use itertools::{Itertools, iproduct};
use nanet_testbed::wait;
use nanet_traffic::saved;
use strum::IntoEnumIterator;

use self::master::{Input, Results};
use self::task::{Digest, Task};
use crate::plan::Plan;
use crate::process::{Card, Cpus};
use crate::report::{WorkersRow, median};

const DATAGRAM: usize = 8 << 10;
const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    Master(Input, Results),
    Map,
}

const SCHEMES: [(&str, Scheme); 5] = [
    ("Workers::map", Scheme::Map),
    ("master copies, results to the master", Scheme::Master(Input::Copied, Results::Masters)),
    ("master copies, results stay", Scheme::Master(Input::Copied, Results::Workers)),
    ("read in place, results to the master", Scheme::Master(Input::InPlace, Results::Masters)),
    ("read in place, results stay", Scheme::Master(Input::InPlace, Results::Workers)),
];

pub fn run(cpus: Cpus, plan: &Plan) -> Result<Vec<WorkersRow>> {
    let (bytes, workers) =
        (if plan.quick { 2 << 20 } else { 128 << 20 }, thread::available_parallelism()?.get());
    let folder = tempfile::tempdir()?;
    let capture = folder.path().join("run.pcapng");
    write_capture(&capture, bytes)?;

    let cases = iproduct!(Task::iter(), SCHEMES);
    let label = |(task, (scheme, _)): &(Task, (&str, _))| format!("{task}: {scheme}");
    let results = plan.interleave("workers", cases, label, |&(task, (_, scheme))| {
        let (_card, mut ring) = filled_ring(&capture, bytes, cpus)?;
        let start = Instant::now();
        let digest = match scheme {
            Scheme::Master(input, results) => master::run(&mut ring, task, workers, input, results),
            Scheme::Map => map(&mut ring, task, workers),
        }?;
        Ok((digest, bytes as f64 / start.elapsed().as_nanos() as f64))
    })?;

    let rows = results.iter().map(|&((task, (scheme, _)), ref rounds)| {
        let of_task = || results.iter().filter(|((other, _), _)| *other == task);
        let mut digests = of_task().flat_map(|(_, rounds)| rounds).map(|round| round.0);
        ensure!(digests.all_equal(), "the schemes' results differ");
        let map = of_task().filter(|((_, (_, scheme)), _)| *scheme == Scheme::Map);
        let pairs = rounds.iter().zip(map.flat_map(|(_, rounds)| rounds)).collect_vec();
        let ratio = median(&pairs, |(own, map)| own.1 / map.1);
        let (task, gb_per_s) = (task.to_string(), median(rounds, |round| round.1));
        let rounds = rounds.iter().map(|round| round.1).collect();
        Ok(WorkersRow { task, scheme, workers, gb_per_s, ratio, rounds })
    });
    rows.collect()
}

fn write_capture(path: &Path, bytes: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let datagrams = (0..(bytes / DATAGRAM) as u64).map(|time| {
        let mut payload = vec![0; DATAGRAM];
        random.fill(&mut payload);
        (time, 0, payload)
    });
    Ok(saved::save(path, Default::default(), saved::CARD, datagrams, &false.into()).map(drop)?)
}

/// A ring that holds the whole capture, so that the card takes no time from the workers.
fn filled_ring(capture: &Path, bytes: usize, cpus: Cpus) -> Result<(Card, Ring)> {
    let card = Card::start(&format!("pcap:{}", capture.display()), &[], cpus)?;
    let config = ClopConfig::new(bytes / BUFFER, BUFFER).timeout(Duration::MAX);
    let ring = card.device.register(config)?;
    card.device.start()?;
    wait::value("the replay's end", || Ok((ring.totals().bytes == bytes as u64).then_some(())))?;
    Ok((card, ring))
}

fn map(ring: &mut Ring, task: Task, workers: usize) -> Result<Digest> {
    let mut digest = Digest::default();
    let work = |buffer: Buffer, output: &mut Vec<u32>| {
        task.run(buffer.data(), output);
        anyhow::Ok(())
    };
    Workers::new(&mut vec![Vec::new(); workers]).map(ring, work, |output| {
        digest.add(output);
        Ok(())
    })?;
    Ok(digest)
}
