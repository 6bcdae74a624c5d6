//! The first rule: one source's fault never costs another source's data.

use std::collections::BTreeSet;

use clop::{Frame, Merged};
use fastrand::Rng;
use na62::{Time, m2egp, mep, mgp};
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, Emitted, MS, US, assert_same, jitter, key_of, play};

const EVENTS: u32 = 600;
const START: u64 = 5 * MS;
const SKEW: u64 = 300 * US;
const FIRST: u32 = 100_000;
/// The sources from 0 to 3 are boards. This one is none.
const INTRUDER: u8 = 4;

/// When a source sends, and its key.
type Sent = (u64, u32);

#[derive(Clone, Copy, Debug)]
enum Fault {
    WildKeys,
    Reboot,
    Leap,
    Stuck,
    Silent,
    Slow,
    Early,
    Echo,
    Noise,
    Backwards,
}

impl Fault {
    const ALL: [Self; 10] = {
        use Fault::*;
        [WildKeys, Reboot, Leap, Stuck, Silent, Slow, Early, Echo, Noise, Backwards]
    };

    /// Spoils a stretch of a source's traffic, which may reach either end.
    fn spoil(self, rng: &mut Rng, sent: &mut Vec<Sent>) {
        let from = rng.usize(..sent.len()).saturating_sub(100);
        let to = rng.usize(from + 1..sent.len() + 200).min(sent.len());
        let (origin, shift, delay) = (sent[from].1, rng.u32(..) >> rng.u8(..30), rng.u64(..5 * MS));
        let spoil = |(at, key): Sent| match self {
            Self::WildKeys if rng.u8(..20) == 0 => vec![(at, rng.u32(..))],
            Self::WildKeys => vec![(at, key)],
            Self::Reboot => vec![(at, key - origin)],
            Self::Leap => vec![(at, key.wrapping_add(shift))],
            Self::Stuck => vec![(at, origin)],
            Self::Silent => vec![],
            Self::Slow => vec![(at + delay, key)],
            // A source that has yet to be heard has no vote.
            Self::Early => vec![((at - delay).max(START + SKEW), key)],
            Self::Echo => vec![(at, key), (at + delay, key)],
            Self::Noise => vec![(at, rng.u32(..))],
            Self::Backwards => vec![(at, 2 * origin - key)],
        };
        let spoilt: Vec<_> = sent[from..to].iter().copied().flat_map(spoil).collect();
        sent.splice(from..to, spoilt);
    }
}

/// A datagram in the format of `stage`, which its source sends after `count` others.
pub fn write(stage: &str, source: u8, count: usize, key: u32) -> Vec<u8> {
    match stage {
        "na62-mep" => {
            let mut writer = mep::Writer::new(0x1C, source, key);
            writer.push(0, false, &(count as u32).to_le_bytes()).unwrap();
            writer.bytes().to_vec()
        }
        "na62-rich" => {
            let mut writer = mgp::Writer::new(source % 4, count as u8);
            writer.push(Time { coarse: key, fine: 0 }, &[1]).unwrap();
            writer.bytes().to_vec()
        }
        _ => [&key.to_be_bytes()[..], &[source, count as u8]].concat(),
    }
}

/// A record's key, and the sources that have a part in it.
pub fn read(stage: &str, out: &Emitted) -> (u32, BTreeSet<u8>) {
    match stage {
        "reorder" | "sort" => (key_of(&out.data), [out.data[4]].into()),
        "assemble" => {
            let frame = Frame::parse(&out.data).unwrap();
            (frame.key() as u32, (0..5).filter(|&n| frame.slot(n.into()).is_some()).collect())
        }
        "na62-rich" => {
            let event = m2egp::Event::parse(&out.data).unwrap();
            (event.time().coarse, event.hits().map(|id| (id / 512) as u8).collect())
        }
        _ => {
            let event = Merged::parse(&out.data).unwrap();
            let sources = event.fragments().map(|own| own.source.sender.unwrap().port() as u8);
            (event.key() as u32, sources.collect())
        }
    }
}

/// The healthy sources deliver all that they sent. If they are the majority, it is also in order,
/// and joined.
fn check(seed: u64, stage: &str, ordered: bool, boards: u8, faulty: u8, fault: Fault) {
    let mut rng = Rng::with_seed(seed);
    let (period, mut datagrams) = (rng.choice([10, 30, 100]).unwrap() * US, Vec::new());
    let healthy = BTreeSet::from_iter((0..boards).filter(|&source| source != faulty));
    for &source in healthy.iter().chain([&faulty]) {
        let start = START + rng.u64(..SKEW);
        let mut sent = (0..EVENTS).map(|n| (start + u64::from(n) * period, FIRST + n)).collect();
        if source == faulty {
            fault.spoil(&mut rng, &mut sent);
        }
        if source == INTRUDER {
            sent = vec![(rng.u64(..10 * MS), rng.u32(..))];
        }
        datagrams.extend(sent.iter().enumerate().map(|(count, &(at, key))| {
            Datagram::new(at, source.into(), write(stage, source, count, key))
        }));
    }
    let options = match stage {
        "assemble" => format!(",slot=u8@4,slots={},size=6", boards.max(faulty + 1)),
        "reorder" | "na62-rich" => String::new(),
        _ if ordered => format!(",ordered=true,sources={boards}"),
        _ => String::new(),
    };
    let outcome = play(&[&format!("{stage}:hold=1ms{options}")], &jitter(&mut rng, &datagrams, 0));

    let records = Vec::from_iter(outcome.records.iter().map(|out| read(stage, out)));
    for source in &healthy {
        let own = records.iter().filter(|(_, sources)| sources.contains(source));
        let mut keys = Vec::from_iter(own.map(|&(key, _)| key));
        if healthy.len() == 1 {
            keys.sort_unstable();
        }
        assert_same(&keys, &Vec::from_iter(FIRST..FIRST + EVENTS));
    }
    if !["reorder", "sort"].contains(&stage) {
        let is_whole = |own: &BTreeSet<u8>| own.is_superset(&healthy) || own.is_disjoint(&healthy);
        assert_eq!(records.iter().find(|(_, sources)| !is_whole(sources)), None);
    }
}

proptest! {
    #![proptest_config(cases(1000))]

    #[test]
    fn a_faulty_board_costs_the_others_nothing(
        seed: u64, stage in "reorder|sort|merge|assemble|na62-mep|na62-rich", ordered: bool,
        boards in 2..=4_u8, fault in prop::sample::select(&Fault::ALL),
    ) {
        check(seed, &stage, ordered, boards, seed as u8 % boards, fault);
    }
}

proptest! {
    #![proptest_config(cases(200))]

    /// In `na62-rich` a board can fall with another, and a board that comes back seems to fall.
    #[test]
    fn a_board_that_comes_back_takes_no_other_with_it(
        seed: u64, boards in 3..=4_u8,
        fault in prop::sample::select(&[Fault::WildKeys, Fault::Leap, Fault::Noise]),
    ) {
        check(seed, "na62-rich", false, boards, seed as u8 % boards, fault);
    }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn an_intruder_costs_nothing(
        seed: u64, stage in "reorder|sort|merge|assemble|na62-mep", ordered: bool, boards in 1..=4_u8,
    ) {
        check(seed, &stage, ordered, boards, INTRUDER, Fault::Noise);
    }
}

#[test]
fn wild_times_in_a_boards_first_packets_take_no_other_with_them() {
    for (seed, boards, fault) in
        [(98, 3, Fault::WildKeys), (596, 4, Fault::WildKeys), (1218, 3, Fault::Leap)]
    {
        check(seed, "na62-rich", false, boards, seed as u8 % boards, fault);
    }
}
