//! From the sender's system call to the application, on one clock.

mod arrangements;
mod probes;
mod scrapes;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use clop::ClopConfig;
use itertools::iproduct;
use strum::Display;

use self::arrangements::{SIZE, Sender, apart, inline, relayed};
use self::probes::{CardProbe, SocketProbe};
use crate::bare::{BareXdp, FRAMES};
use crate::plan::Plan;
use crate::process::cpu_time;
use crate::report::{Latency, Samples};
use crate::testbed::Testbed;

pub const TRIAL: Duration = Duration::from_millis(600);
const BUFFER_TIMEOUT: Duration = Duration::from_micros(350);

#[derive(Clone, Copy, Display)]
enum Receiver {
    #[strum(to_string = "nanet-emu {0}")]
    Card(&'static str),
    #[strum(to_string = "af_xdp spin")]
    Xdp,
    #[strum(to_string = "socket spin")]
    SpinningSocket,
    #[strum(to_string = "socket block")]
    BlockingSocket,
}

#[derive(Clone, Copy, Display)]
#[strum(serialize_all = "kebab-case")]
enum Arrangement {
    /// The sending thread is the application. A poller on the other core hands each datagram over.
    TwoParties,
    /// Sender, poller and a sleeping application, on two cores.
    ThreeParties,
    /// The application polls for itself, on the other core. Nothing is handed over.
    Direct,
    /// The sending thread polls for itself. Nothing crosses between cores, and nobody ever sleeps.
    OneThread,
    /// Not a latency: how long after its deadline a buffer closes.
    TimeoutLateness,
}

/// The rows, and the share of a core that an idle `adaptive` card takes.
pub fn run(testbed: &Testbed, plan: &Plan) -> Result<(Vec<Latency>, Option<f64>)> {
    use Arrangement::*;
    use Receiver::*;
    let (cards, peers) =
        (["spin", "adaptive", "block"].map(Card), [Xdp, SpinningSocket, BlockingSocket]);
    let groups: [(_, &[Receiver]); 6] = [
        (TwoParties, &cards),
        (TwoParties, &peers),
        // Beside a spinning card, the application would have no core.
        (ThreeParties, &cards[1..]),
        (Direct, &peers),
        (OneThread, &[Xdp, BlockingSocket]),
        (TimeoutLateness, &cards),
    ];
    let cases = groups.into_iter().flat_map(|(how, receivers)| iproduct!([how], receivers));
    let label = |(how, who): &(_, _)| format!("{who}, {how}");
    let rounds = plan.interleave("latency", cases, label, |&(how, &who)| {
        measure(testbed, how, who, plan.scale(TRIAL))
    })?;
    let rows = rounds.iter().map(|((how, who), rounds)| Latency::new(how, who, rounds));
    let mut rows = Vec::from_iter(rows);

    let name = Card(scrapes::POLL);
    let label = |_: &()| format!("{name}, {}", scrapes::ARRANGEMENTS.join(" and "));
    let pairs = plan.interleave("scrapes", [()], label, |()| {
        scrapes::measure(testbed, one_each().spin(Duration::MAX), plan.scale(3 * TRIAL))
    })?;
    for ((), pairs) in pairs {
        let (alone, watched): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        for (how, rounds) in scrapes::ARRANGEMENTS.into_iter().zip([alone, watched]) {
            rows.push(Latency::new(how, name, &rounds));
        }
    }
    let idle = plan.wants("idle").then(|| idle_cpu(testbed, plan.scale(2 * TRIAL))).transpose()?;
    Ok((rows, idle))
}

fn measure(
    testbed: &Testbed,
    how: Arrangement,
    who: Receiver,
    duration: Duration,
) -> Result<Samples> {
    let sender = Sender::new(testbed, duration)?;
    let mut probe: Box<dyn probes::Probe> = match who {
        Receiver::Card(poll) => {
            let card = testbed.card(testbed.cpus.receiver, &["--poll", poll])?;
            let probe = |config| card.device.register(config).map(CardProbe);
            return match how {
                Arrangement::TimeoutLateness => lateness(&sender, &card.device, duration),
                Arrangement::ThreeParties => apart(&sender, &mut probe(one_each())?),
                _ => inline(&sender, &mut probe(one_each().spin(Duration::MAX))?),
            };
        }
        Receiver::Xdp => {
            Box::new(testbed.as_receiver(|| BareXdp::open(testbed.interface(SIZE), FRAMES))?)
        }
        Receiver::SpinningSocket => Box::new(testbed.as_receiver(|| SocketProbe::open(false))?),
        Receiver::BlockingSocket => Box::new(testbed.as_receiver(|| SocketProbe::open(true))?),
    };
    match how {
        Arrangement::TwoParties => relayed(&sender, &mut *probe),
        Arrangement::OneThread => inline(&sender, &mut *probe),
        _ => apart(&sender, &mut *probe),
    }
}

/// A buffer for each datagram.
fn one_each() -> ClopConfig {
    ClopConfig::new(4096, SIZE).max_records(1)
}

fn lateness(sender: &Sender<'_>, device: &clop::Device, duration: Duration) -> Result<Samples> {
    let mut ring = device.register(ClopConfig::new(8, 4096).timeout(BUFFER_TIMEOUT))?;
    sender.testbed.as_sender(|| {
        let mut samples = Samples::default();
        for _ in 0..duration.as_micros() / 500 {
            sender.send()?;
            samples.sent += 1;
            if let clop::Poll::Ready(buffer) = ring.wait_for(Duration::from_secs(1))? {
                let waited = buffer.event().closed_at - buffer.event().first_arrival;
                let late = waited.saturating_sub(BUFFER_TIMEOUT.as_nanos() as u64);
                samples.histogram.record(late)?;
            }
        }
        Ok(samples)
    })
}

fn idle_cpu(testbed: &Testbed, duration: Duration) -> Result<f64> {
    let card = testbed.card(testbed.cpus.receiver, &["--poll", "adaptive"])?;
    let _ring = card.device.register(ClopConfig::new(8, 4096))?;
    let (before, start) = (cpu_time(&card.process), clop::now());
    thread::sleep(duration);
    Ok((cpu_time(&card.process) - before) as f64 / (clop::now() - start) as f64)
}
