//! NA62's whole chain: four boards, the card, `rich-trigger`, and a stand-in for the L0 processor.

mod demo;
mod detector;
mod forwarder;
mod trial;
mod verdict;

use std::time::Duration;

use anyhow::Result;
use itertools::iproduct;
use rich_trigger::find::Algorithm;
use rich_trigger::trigger::{Percentiles, Report};

pub use self::demo::{Demo, demo};
use self::trial::{GATHERING, Network, Outcome, Priority, Trial};
use self::verdict::Verdicts;
use crate::plan::Plan;
use crate::report::{BARE_LOOP, ChainRow, Samples};
use crate::testbed::Testbed;

/// Events a second.
const RATES: [u32; 4] = [50_000, 75_000, 100_000, 125_000];
const TRIAL: Duration = Duration::from_millis(1200);
/// The default of `rich-trigger`, which suits a GPU.
const LONG_GATHERING: Duration = Duration::from_micros(350);

pub fn run(testbed: &Testbed, plan: &Plan) -> Result<Vec<ChainRow>> {
    let best = Priority::highest().unwrap_or_else(|cause| {
        plan.skip(format!("the chain at real-time priority: {cause}"));
        Priority::Normal
    });
    let mut setups =
        vec![(Some(Algorithm::Almagest), best, GATHERING), (None, best, Duration::ZERO)];
    if !plan.quick {
        setups.push((Some(Algorithm::Almagest), best, LONG_GATHERING));
        setups.push((Some(Algorithm::Histogram), best, GATHERING));
        let normal = (Some(Algorithm::Almagest), Priority::Normal, GATHERING);
        setups.extend((best != Priority::Normal).then_some(normal));
    }
    let rates = if plan.quick { &RATES[..1] } else { &RATES };
    let duration = plan.scale(TRIAL);
    let cases = iproduct!(setups, rates).map(|((algorithm, priority, gathering), &rate)| {
        (algorithm, Trial { priority, gathering, rate, duration, seed: 0 })
    });
    let label = |&(algorithm, Trial { priority, rate, gathering, .. }): &_| {
        format!("{}, {priority} at {rate}, gathering {gathering:?}", name(algorithm))
    };
    let mut seed = 0;
    let rounds = plan.interleave("chain", cases, label, |&(algorithm, trial)| {
        seed += 1;
        let trial = Trial { seed, ..trial };
        let Some(algorithm) = algorithm else { return Ok((trial.run_bare(testbed)?, None)) };
        let Outcome { l0, trigger, .. } = trial.run(algorithm, Network::Wire(testbed))?;
        Ok((l0, Some(trigger)))
    })?;
    let mut reports = rounds.iter().flat_map(|(_, rounds)| rounds).flat_map(|round| &round.1);
    if reports.any(|report| report.answered > 0 && report.queueing.is_none()) {
        plan.skip("the link's queue, in the trigger's own share: the kernel gives no times".into());
    }
    Ok(rounds.iter().map(|((algorithm, trial), rounds)| row(*algorithm, trial, rounds)).collect())
}

fn name(algorithm: Option<Algorithm>) -> String {
    algorithm.map_or(BARE_LOOP.into(), |algorithm| algorithm.to_string())
}

fn row(
    algorithm: Option<Algorithm>,
    trial: &Trial,
    rounds: &[(Verdicts, Option<Report>)],
) -> ChainRow {
    let trigger_in_time: Option<u64> =
        rounds.iter().map(|(_, trigger)| Some(trigger.as_ref()?.in_time)).sum();
    let rounds = || rounds.iter().map(|(l0, _)| l0);
    let Samples { histogram: latency, sent: events } =
        Samples::together(rounds().map(|own| &own.events));
    ChainRow {
        algorithm: name(algorithm),
        priority: trial.priority.to_string(),
        gathering_us: trial.gathering.as_micros() as u32,
        rate: trial.rate,
        sent_rate: rounds().map(|round| round.rate).fold(f64::INFINITY, f64::min),
        events,
        unanswered: events - latency.len(),
        out_of_order: rounds().map(|round| round.out_of_order).sum(),
        share_in_time: rounds().map(|round| round.in_time).sum::<u64>() as f64 / events as f64,
        trigger_share_in_time: trigger_in_time.map(|count| count as f64 / events as f64),
        latency: Percentiles::of(&latency),
        stalled_share: rounds().map(|round| round.stalled_share).sum::<f64>()
            / rounds().len() as f64,
        rounds: rounds().map(|round| round.in_time as f64 / round.events.sent as f64).collect(),
    }
}
