//! What a receiver could take from a faster wire: the time in which it drains a backlog.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nanet_traffic::{Generator, Payload};
use rustix::process::Signal;

use super::peers::{Link, Peer, Program, Running, Setting, busy_time};
use super::receivers::{Kind, STOPPED};
use super::search::Subject;
use super::streams::{self, CARD, RECVMMSG, cases, label};
use crate::plan::Plan;
use crate::report::{CapacityRow, median};
use crate::testbed::Offload::{Gro, NoChecksums};
use crate::testbed::Testbed;

/// Asking disturbs a receiver, so it is left alone for longer than most need.
const DRAIN: Duration = Duration::from_millis(100);

const RECORDING: Peer = Peer::card("nanet-emu-record", Link::Xdp, &["--record", "/dev/null"]);
/// Those that only this suite has.
const PEERS: [Peer; 6] = [
    Peer::own("recvmmsg-gro-memcpy", Kind::RecvmmsgGroCopy).with(Gro),
    Peer::card("nanet-emu-checked", Link::Xdp, &[]).with(NoChecksums),
    Peer::card("nanet-emu-unchecked", Link::Xdp, &["--accept-bad-checksums"]).with(NoChecksums),
    RECORDING,
    Peer::card("nanet-emu-udp", Link::Udp, &[]),
    Peer::card("nanet-emu-udp-gro", Link::Udp, &["--udp-gro"]).with(Gro),
];

pub fn run(testbed: &Testbed, plan: &Plan) -> Result<Vec<CapacityRow>> {
    // DPDK's rings are too small for a backlog, and it does not tell work from empty polls.
    let peers = streams::PEERS.into_iter().filter(|peer| peer.program != Program::Dpdk);
    let mut cases = match plan.quick {
        true => vec![(64, CARD), (64, RECVMMSG)],
        false => cases(peers.chain(PEERS), testbed, plan),
    };
    // A backlog of larger ones would overrun the recorder.
    cases.retain(|&(size, peer)| peer != RECORDING || size <= 256);
    let (frames, shrink) = if plan.quick { (1 << 15, 10) } else { (1 << 18, 1) };
    let setting = Setting { is_apart: true, frames };
    let rounds = plan.interleave("capacity", cases, label, |&(size, peer)| {
        let mut running = peer.start(testbed, size, setting, &plan.python)?;
        let count = backlog(peer, size) / shrink;
        // The first one faults in whatever memory the receiver had not touched yet.
        if !plan.quick {
            drain(&mut running, count)?;
        }
        drain(&mut running, count)
    })?;
    let rows = rounds.into_iter().map(|((size, peer), rounds)| CapacityRow {
        receiver: peer.name,
        size,
        drain_ns: median(&rounds, |&ns| ns),
        rounds,
    });
    Ok(rows.collect())
}

/// How many datagrams fit the receiver's frames, or its socket buffer of 64 MiB.
fn backlog(peer: Peer, size: usize) -> u64 {
    let uses_af_xdp = matches!(peer.card, Some((Link::Xdp, _)))
        || matches!(peer.program, Program::Own(Kind::XdpDrop | Kind::XdpCopy));
    match (uses_af_xdp, size > 1472) {
        (true, false) => 200_000,
        (true, true) => 50_000,
        (false, false) => 20_000,
        (false, true) => 3_000,
    }
}

/// Stops the receiver, sends from this thread's namespace, and returns when it let it go on.
pub fn send_backlog(running: &Running<'_>, count: u64, payload: &Payload) -> Result<Instant> {
    let generator = Generator::new(running.testbed.target(running.size), running.size, count);
    running.poller().signal(Signal::STOP);
    thread::sleep(STOPPED);
    let (outcome, now) = (generator.run_with(&false.into(), payload), Instant::now());
    running.poller().signal(Signal::CONT);
    ensure!(outcome?.sent == count, "the backlog could not be sent in a minute");
    Ok(now)
}

/// The receiver's nanoseconds for each datagram of a backlog.
fn drain(running: &mut Running<'_>, count: u64) -> Result<f64> {
    let before = totals(running)?;
    running.testbed.as_sender(|| send_backlog(running, count, &*running.payload()))?;
    let mut after = before;
    while after.0 - before.0 < count {
        thread::sleep(DRAIN);
        let earlier = std::mem::replace(&mut after, totals(running)?);
        ensure!(after.0 > earlier.0, "only {} of a backlog of {count} came", after.0 - before.0);
    }
    Ok((after.1 - before.1) as f64 / count as f64)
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
