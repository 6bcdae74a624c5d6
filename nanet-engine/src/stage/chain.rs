//! A chain of stages. Each emits straight into the next, and the last into the router.

use clop_abi::format::Format;

use super::{Meta, Record, Report, Snapshot, Stage};
use crate::channels::ChannelSet;
use crate::counters::{self, Counts};
use crate::record::Pieces;
use crate::router::{Ahead, Router};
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

/// A stage that has been built, with its spec and what its records are.
pub(super) type Built = (String, Box<dyn Stage>, Format);

struct Step {
    spec: String,
    format: Format,
    stage: Box<dyn Stage>,
    counts: StepCounters,
    /// What its last `expire` or `flush` came to, if it has had no input since.
    pause: Option<Pause>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// It has emitted all that was due at this time.
    Expired(u64),
    /// It waits for room, which is looked for again at this time.
    Blocked(u64),
    Flushed,
}

impl Step {
    fn deadline(&self) -> u64 {
        let deadline = self.stage.deadline().unwrap_or(NEVER);
        match self.pause {
            // A deadline that `expire` did not move would stop a replay's clock.
            Some(Pause::Expired(at)) if deadline <= at => NEVER,
            Some(Pause::Blocked(until)) => deadline.max(until),
            _ => deadline,
        }
    }

    /// Has the stage `emit`, and pauses it as `done` unless it may have stopped short.
    fn release(
        &mut self,
        emit: fn(&mut dyn Stage, &mut Output<'_>),
        done: Pause,
        following: &mut [Step],
        exit: &mut Exit<'_>,
    ) {
        let emitted = self.counts.emitted;
        let mut output = Output::new(&mut self.counts, following, exit);
        emit(&mut *self.stage, &mut output);
        // Room that has come since the stage found none must not pass for the end of its work.
        self.pause = match output.least_room.map(|least| least.min(output.room())) {
            Some(0) => Some(Pause::Blocked(exit.router.retry_at(exit.now))),
            Some(_) if self.counts.emitted > emitted => None,
            _ => Some(done),
        };
    }
}

/// The end of a chain, at one moment.
struct Exit<'a> {
    now: u64,
    channels: ChannelSet,
    router: &'a mut Router,
}

/// Where a stage puts its records, and counts what it could not use.
pub struct Output<'a> {
    counts: &'a mut StepCounters,
    following: &'a mut [Step],
    exit: Exit<'a>,
    /// The least that [`Self::room`] has answered.
    least_room: Option<usize>,
}

impl<'a> Output<'a> {
    #[inline]
    fn new(
        counts: &'a mut StepCounters,
        following: &'a mut [Step],
        exit: &'a mut Exit<'_>,
    ) -> Self {
        let exit = Exit { router: exit.router, ..*exit };
        Self { counts, following, exit, least_room: None }
    }

    /// The card's time, in nanoseconds.
    #[inline]
    pub fn now(&self) -> u64 {
        self.exit.now
    }

    /// Passes records on. Their bytes are not needed once this returns.
    #[inline]
    pub fn emit(&mut self, batch: &[Record<'_>]) {
        self.counts.emitted += batch.len() as u64;
        feed(self.following, batch, &mut self.exit);
    }

    /// Passes on a record that lies in pieces. Another stage may join them in `scratch`.
    pub(super) fn emit_pieces(&mut self, meta: Meta, data: Pieces<'_>, scratch: &mut Vec<u8>) {
        self.counts.emitted += 1;
        match enter(self.following, 1, &mut self.exit) {
            Some((stage, mut output)) => stage.process_pieces(meta, data, scratch, &mut output),
            None => self.exit.router.route(self.exit.now, &[(meta, data)], 0),
        }
    }

    /// Whether its records reach the router as they are.
    pub(super) fn is_final(&self) -> bool {
        self.following.iter().all(|step| step.stage.changes_nothing())
    }

    /// Where a stage that [is final](Self::is_final) can write its next record ahead.
    #[inline]
    pub(super) fn ahead(&mut self) -> Ahead<'_> {
        self.exit.router.ahead(self.exit.channels)
    }

    /// Passes on the record that was written ahead.
    pub(super) fn emit_ahead(&mut self, meta: &Meta, length: usize) {
        self.counts.emitted += 1;
        for Step { counts, .. } in &mut *self.following {
            (counts.received, counts.emitted) = (counts.received + 1, counts.emitted + 1);
        }
        let now = self.now();
        self.ahead().deliver(now, meta, length);
    }

    /// How many more records the applications have buffers for. A stage that asks may keep the
    /// rest: its `expire` or `flush` is then called again, until it has room and emits nothing.
    pub(crate) fn room(&mut self) -> usize {
        let room = self.exit.router.room(self.exit.now, self.exit.channels);
        self.least_room = Some(self.least_room.map_or(room, |least| least.min(room)));
        room
    }

    /// The longest record that the applications' buffers take.
    pub(crate) fn buffer_size(&self) -> usize {
        self.exit.router.buffer_size(self.exit.channels)
    }

    /// Whether the clock stands still until all that is emitted has been delivered.
    pub(crate) fn is_replay(&self) -> bool {
        self.exit.router.is_replay()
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
    pub(super) fn new(channels: ChannelSet, stages: Vec<Built>) -> Self {
        let step = |(spec, stage, format)| Step {
            spec,
            format,
            stage,
            counts: StepCounters::default(),
            pause: None,
        };
        Self { channels, steps: stages.into_iter().map(step).collect() }
    }

    /// Puts a stage before each of its own, and one after the last. `probe` is given their places.
    #[must_use]
    pub fn with_probes(self, mut probe: impl FnMut(usize) -> Box<dyn Stage>) -> Self {
        let mut probe = |place| ("probe".into(), probe(place), Format::default());
        let mut stages = vec![probe(0)];
        for (place, Step { spec, stage, format, .. }) in (1..).zip(self.steps) {
            stages.extend([(spec, stage, format), probe(place)]);
        }
        Self::new(self.channels, stages)
    }

    pub fn prefault(&mut self) {
        self.steps.iter_mut().for_each(|step| step.stage.prefault());
    }

    pub(crate) fn prefetches(&self) -> bool {
        self.steps.first().is_some_and(|step| step.stage.prefetches())
    }

    pub(crate) fn channels(&self) -> ChannelSet {
        self.channels
    }

    pub(crate) fn process(&mut self, now: u64, batch: &[Record<'_>], router: &mut Router) {
        router.show_to_raw_taps(now, batch);
        feed(&mut self.steps, batch, &mut Exit { now, channels: self.channels, router });
    }

    pub(crate) fn process_pieces(
        &mut self,
        now: u64,
        meta: Meta,
        data: Pieces<'_>,
        scratch: &mut Vec<u8>,
        router: &mut Router,
    ) {
        router.show_to_raw_taps(now, &[(meta, data)]);
        let exit = &mut Exit { now, channels: self.channels, router };
        let (stage, mut output) = enter(&mut self.steps, 1, exit).expect("a chain has a stage");
        stage.process_pieces(meta, data, scratch, &mut output);
    }

    pub(crate) fn deadline(&self) -> u64 {
        self.steps.iter().map(Step::deadline).fold(NEVER, u64::min)
    }

    /// False if a stage has more that is due. Those after it then wait for that.
    pub(crate) fn expire(&mut self, now: u64, router: &mut Router) -> bool {
        let exit = &mut Exit { now, channels: self.channels, router };
        let mut steps = &mut self.steps[..];
        while let [step, following @ ..] = steps {
            if step.deadline() <= now {
                let expire = |stage: &mut dyn Stage, output: &mut Output<'_>| stage.expire(output);
                step.release(expire, Pause::Expired(now), following, exit);
                if step.deadline() <= now {
                    return false;
                }
            }
            steps = following;
        }
        true
    }

    /// False if a stage waits for room, and this must be called again.
    pub(crate) fn flush(&mut self, now: u64, router: &mut Router) -> bool {
        let exit = &mut Exit { now, channels: self.channels, router };
        let mut steps = &mut self.steps[..];
        while let [step, following @ ..] = steps {
            while step.pause != Some(Pause::Flushed) {
                step.release(|stage, output| stage.flush(output), Pause::Flushed, following, exit);
                if let Some(Pause::Blocked(_)) = step.pause {
                    return false;
                }
            }
            steps = following;
        }
        true
    }

    pub(crate) fn sees_gaps(&self) -> bool {
        self.steps.iter().any(|step| step.stage.sees_gaps())
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Snapshot> {
        self.steps.iter().map(|Step { spec, format, stage, counts, .. }| {
            let mut entry = counters::Stage {
                name: spec.split_once(':').map_or(&**spec, |(name, _)| name).into(),
                spec: spec.clone(),
                format: format.clone(),
                channels: self.channels.iter().collect(),
                received: counts.received,
                emitted: counts.emitted,
                dropped: counts.dropped.counts(),
                counters: counts.counters.counts(),
                ..Default::default()
            };
            let mut report = Report(&mut entry, None);
            stage.report(&mut report);
            let rest = report.1;
            Snapshot(entry, rest)
        })
    }
}

fn feed(steps: &mut [Step], batch: &[Record<'_>], exit: &mut Exit<'_>) {
    match enter(steps, batch.len(), exit) {
        Some((stage, mut output)) => stage.process(batch, &mut output),
        None => exit.router.route(exit.now, batch, 0),
    }
}

/// Counts `count` records into the first of `steps`. Returns its stage, and where that emits.
#[inline]
fn enter<'a>(
    steps: &'a mut [Step],
    count: usize,
    exit: &'a mut Exit<'_>,
) -> Option<(&'a mut dyn Stage, Output<'a>)> {
    let (step, following) = steps.split_first_mut()?;
    step.counts.received += count as u64;
    step.pause = None;
    Some((&mut *step.stage, Output::new(&mut step.counts, following, exit)))
}
