//! Describes traffic of an unknown format, and suggests stages for it.
//!
//! Flows, the user's fields and the stages see every datagram. Headers are studied in a sample of
//! the first ones. Every table has a bound, so memory does not grow with the traffic.

mod header;
mod motion;
mod report;
mod sample;
mod suggest;
mod tally;
mod trial;

use std::cmp::Reverse;

use nanet_engine::field::Expression;
use rustc_hash::FxHashMap;

use self::header::Header;
pub use self::report::Report;
use self::report::{Traffic, Watched};
use self::sample::{Datagram, FlowId, Format};
use self::suggest::suggest;
pub use self::trial::Trial;
use crate::stage::Record;

/// How many flows have figures of their own, how many formats are described, and how many of a
/// field's values are listed.
const MAX_FLOWS: usize = 4096;
const MAX_FORMATS: usize = 3;
const FIRST_VALUES: usize = 10;

pub struct Inspection {
    all: Traffic,
    flows: FxHashMap<FlowId, Flow>,
    sample: Vec<Datagram>,
    fields: Vec<(Expression, Watched)>,
    trial: Option<Trial>,
}

struct Flow {
    traffic: Traffic,
    /// The latest value of each of the user's fields.
    latest: Vec<Option<i128>>,
}

impl Inspection {
    /// `fields` are expressions to watch, with their names.
    pub fn new(fields: &[(String, Expression)], trial: Option<Trial>) -> Self {
        let watch = |(name, expression)| (expression, Watched { name, ..Watched::default() });
        let (all, flows, sample) = Default::default();
        Self { all, flows, sample, fields: fields.iter().cloned().map(watch).collect(), trial }
    }

    /// Takes the next datagram.
    pub fn add(&mut self, record: &Record<'_>) {
        let id = FlowId::of(record);
        let new = || Flow { traffic: Traffic::default(), latest: vec![None; self.fields.len()] };
        let mut flow = match self.flows.len() < MAX_FLOWS {
            true => Some(self.flows.entry(id).or_insert_with(new)),
            false => self.flows.get_mut(&id),
        };
        count(&mut self.all, record);
        flow.iter_mut().for_each(|flow| count(&mut flow.traffic, record));

        for (index, (expression, watched)) in self.fields.iter_mut().enumerate() {
            let Some(value) = expression.evaluate(record.data) else {
                watched.unreadable += 1;
                continue;
            };
            watched.values.add(value);
            if watched.first.len() < FIRST_VALUES {
                watched.first.push(value);
            }
            if let Some(before) = flow.as_mut().and_then(|flow| flow.latest[index].replace(value)) {
                watched.steps.add(value.saturating_sub(before));
            }
        }
        if self.sample.len() < sample::DATAGRAMS {
            self.sample.push(Datagram::of(record));
        }
        self.trial.iter_mut().for_each(|trial| trial.add(record));
    }

    pub fn is_empty(&self) -> bool {
        self.sample.is_empty()
    }

    pub fn finish(self) -> Report {
        let (mut rest, mut formats, mut advice) = (Vec::from_iter(&self.sample), Vec::new(), None);
        while formats.len() < MAX_FORMATS
            && let Some(format) = Format::extract(&mut rest)
        {
            let header = Header::of(&format);
            advice.get_or_insert_with(|| suggest(&header, &rest));
            formats.push(report::Format::of(header));
        }

        let mut flows = Vec::from_iter(self.flows);
        flows.sort_by_key(|(id, flow)| (Reverse(flow.traffic.bytes), *id));
        let describe = |(id, flow): (FlowId, Flow)| report::Flow {
            channel: id.channel,
            sender: id.sender.to_string(),
            destination: id.destination.to_string(),
            traffic: flow.traffic,
        };
        Report {
            all: self.all,
            flows: flows.into_iter().map(describe).collect(),
            sampled: self.sample.len(),
            formats,
            fields: self.fields.into_iter().map(|own| own.1).collect(),
            trial: self.trial.map(Trial::finish),
            suggestion: advice.unwrap_or_default(),
        }
    }
}

fn count(traffic: &mut Traffic, Record { data, meta, .. }: &Record<'_>) {
    if traffic.datagrams == 0 {
        traffic.first_arrival = meta.arrival;
    }
    traffic.datagrams += 1;
    traffic.bytes += data.len() as u64;
    traffic.duration_ns =
        traffic.duration_ns.max(meta.arrival.saturating_sub(traffic.first_arrival));
    traffic.lengths.add(data.len() as i128);
}
