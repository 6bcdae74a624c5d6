//! The stages that order records, against a plain model of their rules, on random faulty traffic.

mod model;
mod source;
mod traffic;

use clop::{Frame, Merged};
use fastrand::Rng;

use self::model::{Complete, Record, Release, Rules, Verdict, WINDOW};
use self::traffic::Fault;
use crate::cases;
use crate::rig::play::{Datagram, MS, play};

const SECOND: u64 = 1000 * MS;
const STAGES: [&str; 5] = ["reorder", "sort", "merge", "slots", "offsets"];

/// A stage with its options, the rules that the manual gives it, and some traffic.
struct Case {
    stage: String,
    rules: Rules,
    sent: Vec<Record>,
}

impl Case {
    fn new(seed: u64, stage: &str, hold: Option<u64>, faults: &[Fault]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let boards = if stage == "reorder" { 1 } else { rng.usize(1..=4) };
        let (slots, frame) = (2 * boards, Complete::Slots(2 * boards));
        let (parts, complete, options) = match stage {
            "reorder" => (1, Complete::Slots(1), format!("reorder:window={WINDOW}")),
            "sort" => (1, Complete::OneSource, "sort:".into()),
            "merge" => (1, Complete::EverySource, "merge:step=1".into()),
            "slots" => (2, frame, format!("assemble:skip=5,slot=u8@4,slots={slots},size=4")),
            _ => (2, frame, format!("assemble:skip=5,at=u8@4*4,bytes={slots}*4")),
        };
        let grace = hold.unwrap_or(if stage == "reorder" { 100 * MS } else { 50 * MS });
        let (patience, has_hold) = (hold.unwrap_or(SECOND), hold.is_some());
        let hold = hold.map_or(String::new(), |hold| format!(",hold={hold}ns"));
        Self {
            stage: format!("{options},key=u32be@0,by=flow,memory=1MiB{hold}"),
            rules: Rules { grace, patience, has_hold, complete },
            sent: traffic::generate(&mut rng, boards, parts, faults),
        }
    }

    fn datagram(record: &Record) -> Datagram {
        let key = (record.key as u32).to_be_bytes();
        let data = [&key[..], &[record.slot], &record.serial.to_be_bytes()].concat();
        Datagram { at: record.at, channel: 0, sender: record.source as u16, data }
    }

    /// The serial numbers in one of the stage's records.
    fn serials(&self, record: &[u8]) -> Vec<u32> {
        let parts: Vec<&[u8]> = match self.rules.complete {
            Complete::EverySource => {
                Merged::parse(record).unwrap().fragments().map(|own| own.data).collect()
            }
            Complete::Slots(2..) => Frame::parse(record).unwrap().array().chunks(4).collect(),
            _ => vec![record],
        };
        let serials = parts.iter().map(|part| u32::from_be_bytes(*part.last_chunk().unwrap()));
        let mut serials = Vec::from_iter(serials.filter(|&serial| serial > 0));
        serials.sort_unstable();
        serials
    }

    fn run_engine(&self) -> Verdict {
        let mut datagrams = Vec::from_iter(self.sent.iter().map(Self::datagram));
        // A malformed datagram keeps the stream open until every wait has run out.
        let end = datagrams.last().unwrap().at + 3 * SECOND;
        datagrams.push(Datagram { at: end, channel: 0, sender: 0, data: Vec::new() });
        let outcome = play(&[&self.stage], &datagrams);

        let mut verdict = Verdict::default();
        for out in &outcome.records {
            let serials = self.serials(&out.data);
            let (at, starts_run, missing_before) = (out.at, out.starts_run, out.missing_before);
            match out.is_stray {
                true => verdict.strays.extend(serials),
                false => verdict.in_order.push(Release { at, serials, starts_run, missing_before }),
            }
        }
        verdict.strays.sort_unstable();
        let dropped = outcome.dropped().into_iter().filter(|&dropped| dropped != ("malformed", 1));
        verdict.dropped = dropped.map(|(reason, count)| (reason.into(), count)).collect();
        verdict
    }

    /// The first difference between the engine and the model.
    fn difference(&self) -> Option<String> {
        let (mut got, wanted) = (self.run_engine(), model::run(self.rules, &self.sent));
        // The engine sets no alarm for the end of the wait for a source of strays, or for a mark
        // that a restart has moved. It then acts on the next datagram or tick.
        let has_restart = wanted.in_order.iter().any(|release| release.starts_run);
        let slack = if wanted.strays.is_empty() && !has_restart { 0 } else { self.rules.grace };
        for (got, wanted) in got.in_order.iter_mut().zip(&wanted.in_order) {
            if got.at.abs_diff(wanted.at) <= slack {
                got.at = wanted.at;
            }
            if got != wanted {
                return Some(format!("{}: {got:?}, and not {wanted:?}", self.stage));
            }
        }
        (got != wanted).then(|| format!("{}: {got:?}, and not {wanted:?}", self.stage))
    }
}

/// Tries so many cases, with this number of faults in each. Returns those that differ.
fn differences(count: u32, faults: usize) -> Vec<String> {
    let try_one = |seed: u64| {
        let mut rng = Rng::with_seed(!seed);
        let (stage, hold) = (rng.choice(STAGES).unwrap(), rng.bool().then_some(30 * MS));
        let faults = rng.choose_multiple(Fault::ALL, faults);
        let difference = Case::new(seed, stage, hold, &faults).difference()?;
        Some(format!("seed {seed}, {faults:?}, {difference}"))
    };
    (0..count.into()).filter_map(try_one).collect()
}

#[test]
fn with_one_fault_the_stages_follow_the_model() {
    let found = differences(cases(1500).cases, 1);
    assert!(found.is_empty(), "{found:#?}");
}

/// The model asks all sources at every step, where the engine keeps a census and samples of their
/// keys. When faults coincide, that tips a verdict in about one case in a thousand.
#[test]
fn with_three_faults_they_nearly_always_do() {
    let count = cases(1500).cases;
    let found = differences(count, 3);
    assert!(found.len() <= count as usize / 200, "{found:#?}");
}

#[test]
fn the_comparison_notices_other_rules() {
    let changes: [fn(&mut Rules); 3] = [
        |rules| rules.grace += rules.grace / 2,
        |rules| rules.patience = rules.grace,
        |rules| rules.grace -= rules.grace / 5,
    ];
    for (change, stage) in changes.iter().flat_map(|change| STAGES.map(|stage| (change, stage))) {
        let is_noticed = (0..100).any(|seed| {
            let mut case = Case::new(seed, stage, None, &[Fault::Loss]);
            assert_eq!(case.difference(), None);
            change(&mut case.rules);
            case.difference().is_some()
        });
        assert!(is_noticed, "{stage}");
    }
}
