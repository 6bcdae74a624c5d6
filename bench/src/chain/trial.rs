//! One run of the chain, at one rate.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use na62::sim::{Beam, Event};
use nanet_engine::counters::Ledger;
use nanet_sys::socket::socket_address;
use nanet_sys::syscall::take_real_time_priority;
use nanet_sys::thread::{join, on_own_thread};
use rich_trigger::find::Algorithm;
use rich_trigger::trigger;
use rustix::process::Signal;

use super::detector::Detector;
use super::forwarder::forward;
use super::verdict::Verdicts;
use crate::bare;
use crate::process::{Card, Cpus, Piped, TRIGGER, myself};
use crate::testbed::{Testbed, pinned};

/// After a stall, a small buffer's answers need not wait for the whole backlog's.
const BUFFERS: [&str; 4] = ["--size", "4k", "--buffers", "1024"];
/// Gathering spreads the cost of a GPU's kernel launch. On a CPU it only spends the budget, so a
/// buffer closes once the boards' packets of one period are in.
pub const GATHERING: Duration = Duration::from_micros(30);

/// How the boards, the card and the trigger are scheduled.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Priority {
    /// Before all else on the machine
    RealTime,
    /// Like any other program
    Normal,
}

#[derive(Clone, Copy)]
pub struct Trial {
    pub priority: Priority,
    /// How long after its first event a buffer closes.
    pub gathering: Duration,
    pub rate: u32,
    pub duration: Duration,
    pub seed: u64,
}

/// Where the chain runs.
#[derive(Clone, Copy)]
pub enum Network<'a> {
    Wire(&'a Testbed),
    /// Needs no privilege.
    Loopback(Cpus),
}

/// The reports of L0, the trigger and the card.
pub struct Outcome {
    pub l0: Verdicts,
    pub trigger: trigger::Report,
    pub ledger: Ledger,
}

impl Priority {
    /// Real-time priority, or why the kernel refuses it.
    pub fn highest() -> io::Result<Self> {
        on_own_thread(take_real_time_priority).map(|()| Self::RealTime)
    }

    /// Runs `work` on a thread of this priority, which the processes that it starts inherit.
    fn run<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            if self == Self::RealTime {
                take_real_time_priority()
                    .context("cannot take real-time priority; give --priority normal")?;
            }
            work()
        })
    }
}

impl Trial {
    pub fn run(self, algorithm: Algorithm, network: Network<'_>) -> Result<Outcome> {
        let (card, address) = self.priority.run(|| network.card())?;
        let mut detector = network.as_detector(|| Detector::new(address, self.events()))?;
        let mut trigger = self.priority.run(|| {
            let l0 = detector.l0_address()?;
            let trigger = start_trigger(algorithm, self.gathering, &card, l0, network.cpus())?;
            network.as_detector(|| detector.run(self.count())).map(|()| trigger)
        })?;

        trigger.process.signal(Signal::INT);
        let (trigger, ledger) = (serde_json::from_str(&trigger.read_after("")?)?, card.ledger()?);
        let l0 = Verdicts::judge(self.events(), &detector, Some(algorithm))?;
        Ok(Outcome { l0, trigger, ledger })
    }

    /// The same beam, answered by a bare loop on the card's core.
    pub fn run_bare(self, testbed: &Testbed) -> Result<Verdicts> {
        let socket = testbed.as_receiver(bare::socket)?;
        let mut detector = testbed.as_sender(|| Detector::new(testbed.target(0), self.events()))?;
        let l0 = detector.l0_address()?;
        self.priority.run(|| {
            thread::scope(|scope| {
                let forwarder = scope.spawn(|| testbed.as_receiver(|| forward(&socket, l0)));
                testbed.as_sender(|| detector.run(self.count())).and(join(forwarder))
            })
        })?;
        Verdicts::judge(self.events(), &detector, None)
    }

    fn count(self) -> usize {
        (self.duration.as_secs_f64() * f64::from(self.rate)).ceil() as usize
    }

    fn events(self) -> impl Iterator<Item = Event> {
        let beam = Beam::new(self.seed).rate(self.rate.into()).rings(1..=3);
        beam.burst_events(self.count() as u32).events().take(self.count())
    }
}

fn start_trigger(
    algorithm: Algorithm,
    gathering: Duration,
    card: &Card,
    l0: SocketAddr,
    cpus: Cpus,
) -> Result<Piped> {
    let mut command = myself()?;
    command.arg0(TRIGGER).args(["run", "--json", "--algorithm", &algorithm.to_string()]);
    command.args(["--timeout", &format!("{}ns", gathering.as_nanos())]);
    command.args(BUFFERS).args(["--l0", &l0.to_string(), "--device"]).arg(card.path());
    let mut trigger = pinned(cpus.receiver, || Piped::spawn(&mut command))?;
    trigger.process.await_while_running("the trigger to register its CLOP", |_| {
        Ok(!card.ledger()?.clops.is_empty())
    })?;
    Ok(trigger)
}

impl Network<'_> {
    fn cpus(self) -> Cpus {
        match self {
            Self::Wire(testbed) => testbed.cpus,
            Self::Loopback(cpus) => cpus,
        }
    }

    /// A running card, and where the boards send to.
    fn card(self) -> Result<(Card, SocketAddr)> {
        let options = ["--stage", "na62-rich", "--queue-times"];
        match self {
            Self::Wire(wire) => Ok((wire.card(wire.cpus.receiver, &options)?, wire.target(0))),
            Self::Loopback(cpus) => {
                let card = Card::start(&format!("udp:{}:0", Ipv4Addr::LOCALHOST), &options, cpus)?;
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
