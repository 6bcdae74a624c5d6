//! What a receiver could take from a faster wire: the time in which it drains a backlog.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nanet_traffic::Generator;
use rustix::process::Signal;

use super::peers::{Load, Peer, Running, busy_time};
use super::receivers::STOPPED;
use super::{cases, label};
use crate::effort::Effort;
use crate::progress::Progress;
use crate::report::CapacityRow;
use crate::testbed::Testbed;

/// Asking disturbs a receiver, so it is left alone for longer than most need.
const DRAIN: Duration = Duration::from_millis(100);

pub fn run(
    testbed: &Testbed,
    effort: Effort,
    python: &Path,
    progress: &Progress,
    skipped: &mut Vec<String>,
) -> Result<Vec<CapacityRow>> {
    let sizes: &[usize] = if effort.quick { &[64] } else { &[64, 1472, 8972] };
    let mut cases = cases(&Peer::OF_BACKLOGS, sizes, testbed, effort, python, skipped);
    cases.retain(|(_, peer)| !effort.quick || matches!(peer, Peer::Card | Peer::Recvmmsg));
    let rounds = progress.interleave("capacity", effort, cases, label, |&(size, peer)| {
        let mut running = peer.start(testbed, size, Load::Backlog, python)?;
        let count = backlog(peer, size) / if effort.quick { 10 } else { 1 };
        let generator = Generator::new(testbed.target(size), size, count);
        // The first one faults in whatever memory the receiver had not touched yet.
        if !effort.quick {
            drain(testbed, &mut running, &generator)?;
        }
        drain(testbed, &mut running, &generator)
    })?;
    let row = |((size, peer), rounds): ((_, Peer), _)| CapacityRow::new(peer.name(), size, rounds);
    Ok(rounds.into_iter().map(row).collect())
}

/// How many datagrams fit the receiver's frames, or its socket buffer of 64 MiB.
fn backlog(peer: Peer, size: usize) -> u64 {
    match (peer.uses_af_xdp(), size > 1472) {
        (true, false) => 200_000,
        (true, true) => 50_000,
        (false, false) => 20_000,
        (false, true) => 3_000,
    }
}

/// Stops the receiver, sends, and lets it go on. Returns its nanoseconds for each datagram.
fn drain(testbed: &Testbed, running: &mut Running<'_>, generator: &Generator) -> Result<f64> {
    let (before, payload) = (totals(running)?, running.payload());
    running.poller().signal(Signal::STOP);
    thread::sleep(STOPPED);
    let sent = testbed.as_sender(|| Ok(generator.run_with(&AtomicBool::new(false), &*payload)?));
    running.poller().signal(Signal::CONT);
    let (sent, mut after) = (sent?.sent, before);
    while after.0 - before.0 < sent {
        thread::sleep(DRAIN);
        let earlier = std::mem::replace(&mut after, totals(running)?);
        ensure!(after.0 > earlier.0, "only {} of a backlog of {sent} came", after.0 - before.0);
    }
    Ok((after.1 - before.1) as f64 / sent as f64)
}

/// The datagrams that a receiver has taken, and its time for them.
fn totals(running: &mut Running<'_>) -> Result<(u64, u64)> {
    let reading = running.read()?;
    let time = match running.ledger()? {
        Some(ledger) => {
            ensure!(ledger.lost() == 0, "the card did not deliver its backlog:\n{ledger}");
            busy_time(&ledger)
        }
        // spead2 has no such count, but it sleeps when it has no work.
        None => reading.busy.or(reading.cpu).context("no time was measured")?,
    };
    Ok((reading.received, time))
}
