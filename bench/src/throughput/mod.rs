//! The zero-loss rate of each receiver, and the CPU that it takes.

pub mod capacity;
mod peers;
mod receivers;
pub mod search;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use nanet_traffic::{Generator, Outcome};

use self::peers::{Load, Peer, Running};
pub use self::receivers::{Receive, receive};
use self::search::{Reading, Subject, zero_loss};
use crate::effort::Effort;
use crate::progress::Progress;
use crate::report::Throughput;
use crate::testbed::Testbed;

pub const TRIAL: Duration = Duration::from_millis(400);

pub fn run(
    testbed: &Testbed,
    effort: Effort,
    python: &Path,
    progress: &Progress,
    skipped: &mut Vec<String>,
) -> Result<Vec<Throughput>> {
    let cases = cases(&Peer::OF_STREAMS, effort.sizes(), testbed, effort, python, skipped);
    let rounds = progress.interleave("throughput", effort, cases, label, |&(size, peer)| {
        let running = peer.start(testbed, size, Load::Stream, python)?;
        let mut subject = OnTestbed { testbed, size, running };
        zero_loss(&mut subject, effort.scale(TRIAL), effort.quick)
    })?;
    let rows =
        rounds.into_iter().map(|((size, peer), rounds)| Throughput::new(peer.name(), size, rounds));
    Ok(rows.collect())
}

/// Each size with each of `peers` that takes it. One that cannot run is named in `skipped`.
fn cases(
    peers: &[Peer],
    sizes: &[usize],
    testbed: &Testbed,
    effort: Effort,
    python: &Path,
    skipped: &mut Vec<String>,
) -> Vec<(usize, Peer)> {
    let mut peers = peers.to_vec();
    peers.retain(|peer| !(effort.quick && peer.merges()));
    peers.retain(|peer| {
        let Err(why) = peer.check(testbed, python) else { return true };
        let line = format!("{}: {why:#}", peer.name());
        skipped.extend((!skipped.contains(&line)).then_some(line));
        false
    });
    let cases = sizes.iter().flat_map(|&size| peers.iter().map(move |&peer| (size, peer)));
    cases.filter(|(size, peer)| peer.takes(*size)).collect()
}

fn label(&(size, peer): &(usize, Peer)) -> String {
    format!("{} at {size} bytes", peer.name())
}

struct OnTestbed<'a> {
    testbed: &'a Testbed,
    size: usize,
    running: Running<'a>,
}

impl Subject for OnTestbed<'_> {
    fn send(&mut self, rate: Option<u64>, duration: Duration) -> Result<Outcome> {
        let generator = Generator {
            rate,
            duration,
            ..Generator::new(self.testbed.target(self.size), self.size, 1 << 32)
        };
        let payload = self.running.payload();
        self.testbed.as_sender(|| Ok(generator.run_with(&AtomicBool::new(false), &*payload)?))
    }

    fn read(&mut self) -> Result<Reading> {
        self.running.read()
    }
}
