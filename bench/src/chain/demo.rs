//! `na62`: the chain once, with the reports of the card, the trigger and L0.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use nanet_engine::counters::Channel;
use nanet_engine::units;
use rich_trigger::find::Algorithm;
use rich_trigger::trigger::Percentiles;

use super::trial::{GATHERING, Network, Outcome, Priority, Trial};
use super::verdict::Verdicts;
use crate::process::Cpus;
use crate::testbed::Testbed;

/// The packets and the answers are all kept in memory.
const MOST_EVENTS: f64 = 5e6;
/// Timestamps wrap after 107 s.
const LONGEST: Duration = Duration::from_secs(100);
/// Well within the time for which L0 listens after the last packet.
const LONGEST_GATHERING: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Demo {
    /// How long the beam lasts
    #[arg(long, value_name = "D", default_value = "5s", value_parser = units::duration)]
    duration: Duration,
    /// Events a second
    #[arg(long, value_name = "N", default_value = "50k", value_parser = units::count)]
    rate: u64,
    /// How rings are found
    #[arg(long, default_value = "almagest")]
    algorithm: Algorithm,
    /// How the boards, the card and the trigger are scheduled [default: the highest allowed]
    #[arg(long)]
    priority: Option<Priority>,
    /// The gathering time: a buffer closes this long after its first event [default: 30us]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
}

pub fn demo(&Demo { duration, rate, algorithm, priority, timeout }: &Demo) -> Result<()> {
    ensure!(
        (100.0..=MOST_EVENTS).contains(&(duration.as_secs_f64() * rate as f64))
            && duration <= LONGEST
            && rate <= 1_000_000,
        "cannot simulate {duration:?} at {rate} events a second\n\
         help: ask for 100 to 5M events, within 100s, at a --rate of at most 1M"
    );
    let gathering = timeout.unwrap_or(GATHERING);
    ensure!(
        gathering <= LONGEST_GATHERING,
        "L0 would not wait for a buffer that gathers for {gathering:?}\n\
         help: give a --timeout of at most {LONGEST_GATHERING:?}"
    );
    let cpus = Cpus::pick()?;
    let testbed = Testbed::new(cpus).inspect_err(|refusal| {
        let cause = refusal.to_string();
        let _ = writeln!(
            io::stderr(),
            "no private wire ({}); using the udp link on loopback\n\
             help: run it as root, with iproute2 and ethtool, to see AF_XDP",
            cause.lines().next().unwrap_or_default()
        );
    });
    let priority = priority.or_else(|| Priority::highest().ok()).unwrap_or(Priority::Normal);
    let _ = writeln!(
        io::stderr(),
        "simulating {duration:?} of beam, at {rate} events a second and {priority} priority"
    );
    let trial = Trial { priority, gathering, rate: rate as u32, duration, seed: 62 };
    let Outcome { l0, trigger, ledger } =
        trial.run(algorithm, testbed.as_ref().map_or(Network::Loopback(cpus), Network::Wire))?;

    let percent = |count: u64, of: u64| (count as f64 / of.max(1) as f64 * 1e4).floor() / 100.0;
    let latency =
        Percentiles::of(&l0.events.histogram).map(|times| times.to_string()).unwrap_or_default();
    let first_seen =
        if trigger.queueing.is_some() { "the link's queue" } else { "the card's poll" };
    let Channel { spec, mode, .. } = &ledger.channels[0];
    let Verdicts { rate, right, wrong, out_of_order, in_time, .. } = l0;
    let events = l0.events.sent;
    write!(
        io::stdout(),
        "4 boards -> {spec} ({mode}) -> na62-rich -> CLOP -> rich-trigger ({algorithm}) -> L0\n\
         \nThe card\n{ledger}\
         \nThe trigger, from {first_seen} until the answer is on the link\n{trigger}\n\
         \nL0, from the first fragment's send to receipt\n\
         events     {events} at {rate:.0} a second\n\
         answers    {right} as the true hits give, {wrong} wrong, {out_of_order} out of order\n\
         truth      the number of rings in {count:.1}%, a ring's radius in {radius:.1}%\n\
         in time    {share:.2}% ({in_time}) within 1000 us\n\
         us          {latency}\n",
        count = percent(l0.true_count, right),
        radius = percent(l0.true_radius, right),
        share = percent(in_time, events),
    )?;
    ensure!(
        l0.is_explained(ledger.lost()),
        "answers are wrong, missing or out of order, and no counter says why\n\
         help: please report this output"
    );
    ensure!(
        l0.agrees_with_the_truth(),
        "too few answers have the true rings\nhelp: please report this output"
    );
    Ok(())
}
