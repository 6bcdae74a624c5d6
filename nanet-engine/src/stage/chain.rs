//! A chain of stages. Each emits straight into the next, and the last into the router.

use super::{Meta, Record, Report, Stage};
use crate::channels::ChannelSet;
use crate::counters::{self, Counts};
use crate::record::Pieces;
use crate::router::Router;
use crate::units::NEVER;

/// Counters whose names the stage chooses.
struct NamedCounters(Vec<(&'static str, u64)>);

impl Default for NamedCounters {
    /// Has room for the usual number of names, so that counting does not allocate.
    fn default() -> Self {
        Self(Vec::with_capacity(16))
    }
}

impl NamedCounters {
    fn add(&mut self, name: &'static str, count: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => self.0.push((name, count)),
        }
    }

    fn counts(&self) -> Counts {
        self.0.iter().map(|&(name, count)| (name.into(), count)).collect()
    }
}

#[derive(Default)]
struct StepCounters {
    received: u64,
    emitted: u64,
    dropped: NamedCounters,
    counters: NamedCounters,
}

struct Step {
    name: String,
    stage: Box<dyn Stage>,
    counts: StepCounters,
    /// The time of the last call to `expire`, if the stage has had no input since.
    expired_at: Option<u64>,
}

impl Step {
    /// A deadline that `expire` did not move is ignored, or it would stop a replay's clock.
    fn deadline(&self) -> u64 {
        let deadline = self.stage.deadline();
        deadline.filter(|&deadline| Some(deadline) > self.expired_at).unwrap_or(NEVER)
    }
}

/// Where a stage puts its records, and counts what it could not use.
pub struct Output<'a> {
    now: u64,
    counts: &'a mut StepCounters,
    following: &'a mut [Step],
    router: &'a mut Router,
}

impl Output<'_> {
    /// The card's time, in nanoseconds.
    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Passes records on. Their bytes are not needed once this returns.
    #[inline]
    pub fn emit(&mut self, batch: &[Record<'_>]) {
        self.counts.emitted += batch.len() as u64;
        feed(self.following, self.now, batch, self.router);
    }

    /// Passes on a record that lies in pieces. Another stage may join them in `scratch`.
    pub(super) fn emit_pieces(&mut self, meta: Meta, data: Pieces<'_>, scratch: &mut Vec<u8>) {
        self.counts.emitted += 1;
        match enter(self.following, self.now, 1, self.router) {
            Some((stage, mut output)) => stage.process_pieces(meta, data, scratch, &mut output),
            None => self.router.route(self.now, &[(meta, data)], 0),
        }
    }

    /// Counts input that is lost here, under a reason such as `"late"` or `"malformed"`.
    pub fn discard(&mut self, reason: &'static str, count: u64) {
        self.counts.dropped.add(reason, count);
    }

    /// Counts something that is not a loss of the card, such as `"restarts"`.
    pub fn count(&mut self, counter: &'static str, count: u64) {
        self.counts.counters.add(counter, count);
    }
}

/// The stages that a set of channels passes through.
#[doc(hidden)]
pub struct Chain {
    channels: ChannelSet,
    steps: Vec<Step>,
}

impl Chain {
    pub(crate) fn new(channels: ChannelSet, stages: Vec<(String, Box<dyn Stage>)>) -> Self {
        let step =
            |(name, stage)| Step { name, stage, counts: StepCounters::default(), expired_at: None };
        Self { channels, steps: stages.into_iter().map(step).collect() }
    }

    pub fn prefault(&mut self) {
        self.steps.iter_mut().for_each(|step| step.stage.prefault());
    }

    pub(crate) fn channels(&self) -> ChannelSet {
        self.channels
    }

    pub(crate) fn process(&mut self, now: u64, batch: &[Record<'_>], router: &mut Router) {
        feed(&mut self.steps, now, batch, router);
    }

    pub(crate) fn process_pieces(
        &mut self,
        now: u64,
        meta: Meta,
        data: Pieces<'_>,
        scratch: &mut Vec<u8>,
        router: &mut Router,
    ) {
        let (stage, mut output) =
            enter(&mut self.steps, now, 1, router).expect("a chain has a stage");
        stage.process_pieces(meta, data, scratch, &mut output);
    }

    pub(crate) fn deadline(&self) -> u64 {
        self.steps.iter().map(Step::deadline).fold(NEVER, u64::min)
    }

    pub(crate) fn expire(&mut self, now: u64, router: &mut Router) {
        let mut steps = &mut self.steps[..];
        while let [step, following @ ..] = steps {
            if step.deadline() <= now {
                step.stage.expire(&mut Output { now, counts: &mut step.counts, following, router });
                step.expired_at = Some(now);
            }
            steps = following;
        }
    }

    pub(crate) fn flush(&mut self, now: u64, router: &mut Router) {
        let mut steps = &mut self.steps[..];
        while let [step, following @ ..] = steps {
            step.stage.flush(&mut Output { now, counts: &mut step.counts, following, router });
            steps = following;
        }
    }

    pub(crate) fn report(&self) -> impl Iterator<Item = counters::Stage> {
        self.steps.iter().map(|Step { name, stage, counts, .. }| {
            let mut entry = counters::Stage {
                name: name.clone(),
                channels: self.channels.iter().collect(),
                received: counts.received,
                emitted: counts.emitted,
                dropped: counts.dropped.counts(),
                counters: counts.counters.counts(),
                ..Default::default()
            };
            stage.report(&mut Report(&mut entry));
            entry
        })
    }
}

fn feed(steps: &mut [Step], now: u64, batch: &[Record<'_>], router: &mut Router) {
    match enter(steps, now, batch.len(), router) {
        Some((stage, mut output)) => stage.process(batch, &mut output),
        None => router.route(now, batch, 0),
    }
}

/// Counts `count` records into the first of `steps`. Returns its stage, and where that emits.
#[inline]
fn enter<'a>(
    steps: &'a mut [Step],
    now: u64,
    count: usize,
    router: &'a mut Router,
) -> Option<(&'a mut dyn Stage, Output<'a>)> {
    let (step, following) = steps.split_first_mut()?;
    step.counts.received += count as u64;
    step.expired_at = None;
    Some((&mut *step.stage, Output { now, counts: &mut step.counts, following, router }))
}
