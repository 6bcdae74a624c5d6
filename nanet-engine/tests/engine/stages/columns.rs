//! The columns of `assemble`, in each layout, with and without a leader.

use clop::Frame;
use fastrand::Rng;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, MS, Outcome, US, assert_refused, jitter, play};

const PARTS: u8 = 5;
const LAYOUTS: [&str; 4] = [
    "slot=u8@1-1,slots=5,size=3",
    "at=(u8@1-1)*3,bytes=15",
    "at=(u8@1-1)*3,bytes=u8@2",
    "at=(u8@1-1)*3,last=u8@1==5",
];
const COLUMNS: &str = "column.part=u8@1,column.footer=u8@-1,column.negative=0-length";

/// Part 0 is the leader. The others have three bytes of payload, and all have a footer.
fn datagram(key: u8, part: u8) -> Datagram {
    let payload: &[u8] = if part == 0 { &[] } else { &[key, part, 0xff] };
    let data = [&[key, part, 3 * PARTS * u8::from(part > 0)], payload, &[key ^ part]].concat();
    Datagram { at: u64::from(key) * MS + u64::from(part) * US, channel: 0, sender: 1, data }
}

fn columns_of(datagram: Option<&Datagram>) -> Vec<Option<u64>> {
    let values = datagram.map(|Datagram { data, .. }| {
        [data[1].into(), data[data.len() - 1].into(), (data.len() as u64).wrapping_neg()]
    });
    (0..3).map(|number| values.map(|values| values[number])).collect()
}

fn run(layout: &str, more: &str, sent: &[Datagram]) -> Outcome {
    play(&[&format!("assemble:key=u8@0,skip=3,take=3,{layout},{more}")], sent)
}

fn frames(outcome: &Outcome) -> Vec<Frame<'_>> {
    outcome.records.iter().map(|record| Frame::parse(&record.data).unwrap()).collect()
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn columns_come_from_the_leader_or_else_the_first_part_and_change_nothing_else(
        seed: u64, layout in 0..LAYOUTS.len(), has_leader: bool,
    ) {
        let rng = &mut Rng::with_seed(seed);
        let parts = |key| (u8::from(!has_leader)..=PARTS).map(move |part| datagram(key, part));
        // Part 3 always comes, so that every frame goes out with and without its leader.
        let came = Vec::from_iter((0..40).flat_map(parts).filter(|own| own.data[1] == 3 || rng.u8(..6) > 0));
        let mut sent = jitter(rng, &came, 3 * MS);
        let leader = if has_leader { "leader=u8@1==0" } else { "" };
        let outcome = run(LAYOUTS[layout], &format!("{COLUMNS},{leader}"), &sent);
        sent.retain(|own| own.data[1] > 0);
        let bare = run(LAYOUTS[layout], "", &sent);

        assert_eq!((outcome.records.len(), outcome.dropped()), (40, vec![]));
        assert_eq!(outcome.ledger.format.columns, ["part", "footer", "negative"]);
        let mut lost_leaders = 0;
        for (frame, bare) in frames(&outcome).iter().zip(frames(&bare)) {
            assert!(frame.array() == bare.array() && frame.holes().eq(bare.holes()));
            let first = came.iter().find(|own| u64::from(own.data[0]) == frame.key());
            let header = first.filter(|own| !has_leader || own.data[1] == 0);
            assert_eq!(Vec::from_iter(frame.columns()), columns_of(header));
            lost_leaders += u64::from(header.is_none());
        }
        assert_eq!(outcome.counter("missing_parts"), lost_leaders);
    }
}

#[test]
fn a_frame_goes_at_once_when_it_is_whole_and_its_leader_has_come_first_or_last() {
    for (layout, shift) in LAYOUTS.iter().flat_map(|layout| [(layout, 0), (layout, 1)]) {
        let part =
            |key, n| Datagram { data: datagram(key, (n + shift) % 6).data, ..datagram(key, n) };
        let sent = Vec::from_iter((0..100).flat_map(|key| (0..=PARTS).map(move |n| part(key, n))));
        let outcome = run(layout, "leader=u8@1==0,column.footer=u8@-1", &sent);
        assert!(frames(&outcome).iter().all(|frame| frame.columns().eq([Some(frame.key())])));
        assert_eq!(outcome.records[90].at, 90 * MS + 5 * US, "{layout}");
        assert_eq!(outcome.counter("incomplete"), 0);
    }
}

#[test]
fn a_leader_alone_makes_a_frame_that_is_all_holes() {
    for (layout, length) in LAYOUTS.iter().zip([15, 15, 1, 1]) {
        let outcome = run(layout, "leader=u8@1==0,column.footer=u8@-1", &[datagram(9, 0)]);
        let frame = frames(&outcome)[0];
        assert!(frame.holes().eq(std::iter::once(0..length)) && frame.columns().eq([Some(9)]));
    }
}

#[test]
fn a_streams_frame_takes_them_from_its_first_datagram_that_is_not_cut() {
    let piece = |at: u8| Datagram { data: vec![at, at, at + 1, at + 2], ..datagram(0, at) };
    let sent = Vec::from_iter((0..24).step_by(3).map(piece));
    let outcome = play(&["assemble:at=u8@0,bytes=8,skip=1,column.at=u8@0"], &sent);
    assert!(frames(&outcome).iter().flat_map(Frame::array).copied().eq(0..24));
    assert!(frames(&outcome).iter().flat_map(Frame::columns).eq([0, 9, 18].map(Some)));
}

#[test]
fn bad_options_are_refused_with_the_remedy() {
    let many = String::from_iter((0..17).map(|n| format!("column.c{n}=1,")));
    let cases = [
        ("column.a/b=1", "use letters"),
        ("column.=1", "use letters"),
        ("column.1a=1", "use letters"),
        ("column=1", "column.NAME"),
        (&many, "at most 16"),
        ("leader=u8@0", "give `key`"),
    ];
    assert_refused("assemble:at=u32be@0,bytes=8,", &cases);
}
