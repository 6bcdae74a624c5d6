//! NA62's whole chain: four boards, the card, `rich-trigger`, and a stand-in for the L0 processor.

mod demo;
mod detector;
mod verdict;

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use na62::sim::Beam;
use nanet_emu::config::socket_address;
use nanet_emu::ledger::Ledger;
use rich_trigger::find::Algorithm;
use rich_trigger::trigger;

pub use self::demo::{Demo, demo};
use self::detector::Detector;
pub use self::verdict::Verdicts;
use crate::Effort;
use crate::process::{Card, PATIENCE, Process, TRIGGER, myself};
use crate::report::{ChainRow, Progress};
use crate::testbed::{Cpus, PORT, Testbed, pinned};

/// Events a second.
const RATES: [u32; 6] = [25_000, 50_000, 75_000, 100_000, 125_000, 150_000];
const TRIAL: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy)]
struct Trial {
    algorithm: Algorithm,
    rate: u32,
    duration: Duration,
    seed: u64,
}

/// Where the chain runs.
#[derive(Clone, Copy)]
enum Site<'a> {
    Wire(&'a Testbed),
    /// Needs no privilege.
    Loopback(Cpus),
}

/// What each of the three parties says.
pub struct Outcome {
    pub l0: Verdicts,
    pub trigger: trigger::Report,
    pub ledger: Ledger,
}

pub fn run(testbed: &Testbed, effort: Effort, progress: &Progress) -> Result<Vec<ChainRow>> {
    let (algorithms, rates) = match effort.quick {
        true => (&[Algorithm::Almagest][..], &RATES[1..2]),
        false => (&Algorithm::ALL[..], &RATES[..]),
    };
    let cases = algorithms.iter().flat_map(|&a| rates.iter().map(move |&rate| (a, rate)));
    let label =
        |(algorithm, rate): &(Algorithm, u32)| format!("chain, {} at {rate}", algorithm.name());
    let mut seed = 0;
    let rounds = progress.interleave("chain", effort, cases, label, |&(algorithm, rate)| {
        seed += 1;
        Trial { algorithm, rate, duration: effort.scale(TRIAL), seed }.run(Site::Wire(testbed))
    })?;
    let rows = rounds
        .iter()
        .map(|((algorithm, rate), rounds)| ChainRow::new(algorithm.name(), *rate, rounds));
    rows.collect()
}

impl Trial {
    fn run(self, site: Site<'_>) -> Result<Outcome> {
        let count = (self.duration.as_secs_f64() * f64::from(self.rate)).ceil() as u32;
        let beam = Beam::new(self.seed).rate(self.rate.into()).rings(1..=3).burst_events(count);
        let events = || beam.events().take(count as usize);

        let (card, address) = site.card()?;
        let mut detector = site.as_detector(|| Detector::new(address, events()))?;
        let mut trigger = self.start_trigger(&card, detector.l0_address()?, site.cpus())?;
        site.as_detector(|| detector.run(count as usize))?;

        let (trigger, ledger) = (serde_json::from_str(&trigger.interrupt()?)?, card.ledger()?);
        Ok(Outcome { l0: Verdicts::judge(events(), &detector, self.algorithm)?, trigger, ledger })
    }

    fn start_trigger(self, card: &Card, l0: SocketAddr, cpus: Cpus) -> Result<Process> {
        let mut command = myself()?;
        command.arg0(TRIGGER).args(["run", "--json", "--algorithm", self.algorithm.name()]);
        command.args(["--l0", &l0.to_string(), "--device"]).arg(card.path());
        let mut trigger = pinned(cpus.receiver, || Process::spawn(&mut command))?;
        let start = Instant::now();
        while card.ledger()?.clops.is_empty() {
            trigger.check_alive()?;
            ensure!(start.elapsed() < PATIENCE, "the trigger has not registered its CLOP");
            thread::sleep(Duration::from_millis(2));
        }
        Ok(trigger)
    }
}

impl Site<'_> {
    fn cpus(self) -> Cpus {
        match self {
            Self::Wire(testbed) => testbed.cpus,
            Self::Loopback(cpus) => cpus,
        }
    }

    /// A running card, and where the boards send to.
    fn card(self) -> Result<(Card, SocketAddr)> {
        let (options, cpu) = (["--stage", "na62-rich"], self.cpus().receiver);
        match self {
            Self::Wire(testbed) => {
                let channel = format!("xdp:{}:{PORT}", testbed.interface(0));
                Ok((
                    testbed.as_receiver(|| Card::start(&channel, &options, cpu))?,
                    testbed.target(0),
                ))
            }
            Self::Loopback(_) => {
                let card = Card::start(&format!("udp:{}:0", Ipv4Addr::LOCALHOST), &options, cpu)?;
                let channel = card.ledger()?.channels.remove(0);
                Ok((card, socket_address(channel.spec.trim_start_matches("udp:"))?))
            }
        }
    }

    fn as_detector<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match self {
            Self::Wire(testbed) => testbed.as_sender(work),
            Self::Loopback(cpus) => pinned(cpus.sender, work),
        }
    }
}
