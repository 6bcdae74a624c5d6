//! Runs the datagrams through the card's own stages, and tells what became of them.
//!
//! A probe before each stage, and one after the last, sees what passes there.

use std::sync::mpsc::{self, Receiver};

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{self, Counts, Ledger, Warning};
use nanet_engine::engine::Engine;
use nanet_engine::field::{Expression, Operator};
use nanet_engine::rdma::Shortage;
use nanet_engine::record::Pieces;
use serde::Serialize;

use crate::config::StageSpec;
use crate::error::Result;
use crate::stage::{Catalog, Meta, Output, Record, Stage};

/// How many datagrams are followed one by one. The fates of the first few are told, and then each
/// kind of fate when it first happens.
const FOLLOWED: u64 = 1000;
const TOLD: u64 = 4;
const BYTES: &str = "bytes";

pub struct Trial {
    engine: Engine,
    specs: Vec<String>,
    /// From the probes: a stage's place, and what it reads in a record.
    readings: Receiver<(usize, String)>,
    count: u64,
    fates: Vec<Fate>,
}

#[derive(Serialize)]
pub struct Fate {
    /// Counted from 1.
    pub datagram: u64,
    pub outcome: String,
    pub why: String,
}

#[derive(Serialize)]
pub struct StageResult {
    pub received_bytes: u64,
    pub emitted_bytes: u64,
    #[serde(flatten)]
    pub ledger: counters::Stage,
}

#[derive(Serialize)]
pub struct Outcome {
    pub fates: Vec<Fate>,
    pub stages: Vec<StageResult>,
}

impl Trial {
    /// `None` if the stages would only pass.
    pub fn new(
        catalog: &Catalog,
        channels: ChannelSet,
        stages: &[StageSpec],
    ) -> Result<Option<Self>> {
        let specs = stages.iter().map(|own| (&*own.folder, &*own.text));
        let Some(chain) = catalog.chain_in(channels, specs)? else { return Ok(None) };
        let specs = stages.iter().map(|own| own.text.clone());
        let specs: Vec<_> = specs.filter(|own| own.split(':').next() != Some("pass")).collect();
        let (sender, readings) = mpsc::channel();
        let chain = chain.with_probes(|place| {
            let next = specs.get(place).cloned();
            Box::new(Probe { place, next, left: FOLLOWED, readings: sender.clone() })
        });
        let engine = Engine::new(channels, ChannelSet::default(), vec![chain], Shortage::Wait);
        Ok(Some(Self { engine, specs, readings, count: 0, fates: Vec::new() }))
    }

    pub fn add(&mut self, &Record { data, meta, .. }: &Record<'_>) {
        // Nothing reaches the router, so the engine never has to wait.
        self.engine.replay_to(meta.arrival);
        self.count += 1;
        self.readings.try_iter().for_each(drop);
        let before = (self.count <= FOLLOWED).then(|| self.results());
        self.engine.receive(|intake| {
            intake.payload_to(meta.channel, meta.sender, meta.destination, data.into())
        });
        if let Some(fate) = before.map(|before| self.fate(&before))
            && (self.count <= TOLD || self.fates.iter().all(|told| told.outcome != fate.outcome))
        {
            self.fates.push(fate);
        }
    }

    /// That of the latest datagram, by the counters that it moved.
    fn fate(&self, before: &[StageResult]) -> Fate {
        let readings: Vec<_> = self.readings.try_iter().collect();
        let mut stages = before.iter().zip(self.results()).enumerate();
        let stop = stages.find_map(|(place, (StageResult { ledger: old, .. }, new))| {
            let new = new.ledger;
            let has_grown = |old: &Counts, new: &Counts, name: &str| new.get(name) > old.get(name);
            let dropped =
                new.dropped.keys().find(|name| has_grown(&old.dropped, &new.dropped, name));
            let what = match dropped {
                Some(reason) => format!("dropped as {reason}"),
                None if has_grown(&old.counters, &new.counters, "filtered") => "left out".into(),
                None if has_grown(&old.counters, &new.counters, "trimmed") => "trimmed".into(),
                None if new.emitted == old.emitted || old.held + new.held > 0 => "taken".into(),
                None => return None,
            };
            Some((place, format!("{what} by {}", new.name)))
        });
        let (place, outcome) = stop.unwrap_or((self.specs.len() - 1, "passed".into()));
        let why = readings.into_iter().find(|own| own.0 == place).map(|own| own.1);
        Fate { datagram: self.count, outcome, why: why.unwrap_or_default() }
    }

    fn results(&self) -> Vec<StageResult> {
        let last = self.engine.channels().iter().last().unwrap_or(0);
        let channels = vec![counters::Channel::default(); usize::from(last) + 1];
        let mut ledger = Ledger { channels, ..Ledger::default() };
        self.engine.report(&mut ledger);
        let bytes = |probe: &counters::Stage| counters::count(&probe.counters, BYTES);
        let result = |[before, stage, after]: &[counters::Stage; 3]| StageResult {
            received_bytes: bytes(before),
            emitted_bytes: bytes(after),
            ledger: stage.clone(),
        };
        ledger.stages.array_windows().step_by(2).map(result).collect()
    }

    pub fn finish(mut self) -> Outcome {
        self.engine.flush_stages();
        let mut stages = self.results();
        stages.iter_mut().for_each(StageResult::warn_of_padding);
        Outcome { stages, fates: self.fates }
    }
}

impl StageResult {
    /// Warns of frames that are mostly holes. Few frames may just be cut by the capture's ends.
    fn warn_of_padding(&mut self) {
        let growth = self.emitted_bytes as f64 / self.received_bytes.max(1) as f64;
        if growth >= 2.0 && self.ledger.counters.get("incomplete") > Some(&2) {
            self.ledger.warnings.push(Warning {
                source: "the layout".into(),
                kind: "padding".into(),
                message: format!(
                    "makes {growth:.0} times the bytes that came, and the rest are zeros"
                ),
                help: "a frame's datagrams must have the same `key`, and fill it".into(),
            });
        }
    }
}

struct Probe {
    place: usize,
    /// The spec of the stage that follows. The last probe passes nothing on.
    next: Option<String>,
    left: u64,
    readings: mpsc::Sender<(usize, String)>,
}

impl Stage for Probe {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        output.count(BYTES, batch.iter().map(|record| record.data.len() as u64).sum());
        let Some(spec) = &self.next else { return };
        for record in batch.iter().take(self.left as usize) {
            self.left -= 1;
            let _ = self.readings.send((self.place, reading(spec, record.data)));
        }
        output.emit(batch);
    }

    fn process_pieces(
        &mut self,
        meta: Meta,
        data: Pieces<'_>,
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) {
        // A wrong key can make gigabytes of empty frames, which need not be joined to be counted.
        if self.next.is_none() {
            return output.count(BYTES, data.length() as u64);
        }
        scratch.clear();
        data.append_to(scratch);
        self.process(&[Record::new(scratch, meta)], output);
    }
}

/// The values of a stage's options in a record, or the clause of its `keep` that fails.
fn reading(spec: &str, data: &[u8]) -> String {
    let options = spec.split_once(':').unwrap_or_default().1.split(',');
    let values = options.filter_map(|option| {
        let (name, text) = option.split_once('=')?;
        let expression = text.parse::<Expression>().ok().filter(|own| own.constant().is_none())?;
        match (name.trim(), expression.evaluate(data)) {
            ("keep", Some(0) | None) => failed_clause(text, data),
            ("keep", _) => None,
            (name, Some(value)) => Some(format!("{name}={value}")),
            (name, None) => Some(format!("{name} has no value")),
        }
    });
    Vec::from_iter(values.chain([format!("length={}", data.len())])).join(", ")
}

fn failed_clause(test: &str, data: &[u8]) -> Option<String> {
    let mut start = 0;
    test.match_indices("&&").map(|own| own.0).chain([test.len()]).find_map(|end| {
        // An `&&` within parentheses leaves a text that does not parse, and so ends no clause.
        let (text, clause) = (&test[start..end], test[start..end].parse::<Expression>().ok()?);
        start = end + "&&".len();
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        match (clause.evaluate(data), &clause) {
            (None, _) => Some(format!("`{text}` has no value")),
            (Some(0), Expression::Binary(operator, sides)) if *operator != Operator::Or => {
                Some(format!("`{text}` fails, as its left side is {}", sides[0].evaluate(data)?))
            }
            (Some(0), _) => Some(format!("`{text}` fails")),
            _ => None,
        }
    })
}
