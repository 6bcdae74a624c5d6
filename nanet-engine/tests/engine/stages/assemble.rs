use clop::Frame;
use fastrand::Rng;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{
    Datagram, MS, Outcome, US, assert_refused, assert_same, jitter, keyed, play,
};

const SPEC: &str = "assemble:key=u32be@0,slot=u16be@6,skip=8,size=4,hold=1ms";

/// A frame's key, and each slot's bytes if it came.
type Model = (u64, Vec<Option<Vec<u8>>>);

fn payload(key: u32, slot: u16) -> Vec<u8> {
    vec![key as u8, slot as u8, (slot >> 8) as u8, 0xff]
}

fn datagram(at: u64, sender: u16, key: u32, slot: u16) -> Datagram {
    let mut datagram = keyed(at, sender, key);
    datagram.data.extend([&slot.to_be_bytes()[..], &payload(key, slot)].concat());
    datagram
}

/// The frames that went out in order, after a check that their holes are zero.
fn frames(outcome: &Outcome) -> Vec<Model> {
    let read = |record: &Vec<u8>| {
        let frame = Frame::parse(record).unwrap();
        let slots = Vec::from_iter((0..frame.slots()).map(|n| frame.slot(n).map(<[u8]>::to_vec)));
        let array = slots.iter().flat_map(|own| own.clone().unwrap_or(vec![0; 4]));
        assert!(record.starts_with(&Vec::from_iter(array)));
        assert_eq!(slots.iter().filter(|own| own.is_none()).count(), frame.missing());
        (frame.key(), slots)
    };
    outcome.in_order().iter().map(read).collect()
}

fn whole(key: u32, slots: u16) -> Model {
    (key.into(), (0..slots).map(|slot| Some(payload(key, slot))).collect())
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn slots_find_their_places_through_loss_disorder_and_duplicates(
        seed: u64, slots in 1..100_u16, senders in 1..5_u16, delay in 0..450 * US,
        start in prop_oneof![any::<u32>(), u32::MAX - 30..],
    ) {
        let mut rng = Rng::with_seed(seed);
        let (mut sent, mut model, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
        let (mut copies, mut gap) = (0, 0);
        for n in 0..60 {
            let (key, is_lost) = (start.wrapping_add(n), rng.u8(..10) == 0);
            let mut frame = whole(key, slots);
            for slot in 0..slots {
                let at = u64::from(n) * 200 * US + u64::from(slot) * US;
                let times = if is_lost { 0 } else { [0, 2, 1][rng.usize(..20).min(2)] };
                sent.extend(vec![datagram(at, slot % senders, key, slot); times]);
                copies += u64::from(times == 2);
                frame.1[usize::from(slot)].take_if(|_| times == 0);
            }
            if frame.1.iter().any(Option::is_some) {
                gaps.push(if model.is_empty() { 0 } else { gap });
                model.push(frame);
                gap = 0;
            } else {
                gap += 1;
            }
        }
        let outcome = play(&[&format!("{SPEC},slots={slots}")], &jitter(&mut rng, &sent, delay));
        assert_same(&frames(&outcome), &model);
        assert_same(&Vec::from_iter(outcome.records.iter().map(|out| out.missing_before)), &gaps);
        let holes = model.iter().flat_map(|frame| &frame.1).filter(|slot| slot.is_none()).count();
        assert_eq!(outcome.counter("missing_slots"), holes as u64);
        assert_eq!(outcome.ledger.dropped.values().sum::<u64>(), copies);
        assert_eq!(outcome.drops("duplicate"), copies);
    }
}

#[test]
fn the_trailer_has_the_documented_bytes() {
    let outcome = play(&[&format!("{SPEC},slots=3")], &[datagram(0, 1, 7, 2)]);
    let record = [
        &[0, 0, 0, 0, 0, 0, 0, 0, 7, 2, 0, 0xff, 0, 0, 0, 0][..],
        &[0b100, 0, 0, 0, 0, 0, 0, 0],
        &[7, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 0, 24, 0, b'A', b'S'],
    ];
    assert_eq!(outcome.data(), [record.concat()]);
}

#[test]
fn whole_frames_from_4096_senders_go_at_once() {
    let all = |key: u32| (0..4096).map(move |n| datagram(u64::from(key) * 2 * MS, n, key, n));
    let outcome = play(&[&format!("{SPEC},slots=4096")], &Vec::from_iter((0..4).flat_map(all)));
    assert_same(&frames(&outcome), &Vec::from_iter((0..4).map(|key| whole(key, 4096))));
    assert!(outcome.records.iter().map(|out| out.at - out.arrival).eq([MS, 0, 0, 0]));
}

#[test]
fn a_bad_datagram_is_counted_and_costs_nothing_else() {
    let good = |n: u32| datagram(u64::from(n) * 10 * US, 1, n / 16, n as u16 % 16);
    let mut sent: Vec<_> = (0..1600).map(good).collect();
    let mut short = good(800);
    short.data.pop();
    sent.splice(801..801, [short, datagram(8 * MS, 1, 50, 16), datagram(8 * MS, 1, 1 << 30, 3)]);
    let outcome = play(&[&format!("{SPEC},slots=16")], &sent);
    assert_same(&frames(&outcome), &Vec::from_iter((0..100).map(|key| whole(key, 16))));
    assert_eq!(outcome.dropped(), [("malformed", 2), ("wild", 1)]);
}

#[test]
fn the_warning_names_a_slow_frame_or_a_sender_on_anothers_slots() {
    let warning = |sent: Vec<Datagram>| {
        let warnings = play(&[&format!("{SPEC},slots=16")], &sent).ledger.warnings;
        let [own] = &warnings[..] else { panic!("{warnings:?}") };
        format!("{} {}: {}", own.source, own.kind, own.help)
    };
    let slow = |n: u32| datagram(u64::from(n) * 100 * US, 1, n / 16, n as u16 % 16);
    assert!(warning((0..160).map(slow).collect()).starts_with("10.0.0.1:1 hold: give hold=1."));

    let mut both = [1, 2].map(|sender| datagram(0, sender, 7, 3));
    both[1].data[8] ^= 1;
    assert!(warning(both.into()).starts_with("10.0.0.1:2 collision"));
}

#[test]
fn a_slot_stays_with_its_owner_when_another_sender_takes_it_too() {
    let send = |key: u32, sender: u16| {
        let is_thief = sender == 0 && key >= 5;
        let mut own =
            datagram(u64::from(key) * 2 * MS, sender, key, if is_thief { 3 } else { sender });
        own.data[8] ^= u8::from(is_thief);
        own
    };
    let sent = (0..10).flat_map(|key| (0..4).map(move |sender| send(key, sender)));
    let outcome = play(&[&format!("{SPEC},slots=4")], &Vec::from_iter(sent));
    let model = (0..10).map(|key| {
        let mut frame = whole(key, 4);
        frame.1[0].take_if(|_| key >= 5);
        frame
    });
    assert_same(&frames(&outcome), &Vec::from_iter(model));
    assert!(outcome.ledger.warnings.iter().map(|own| &own.source).eq(["10.0.0.1:0"]));
}

#[test]
fn acquisitions_that_all_have_one_key_go_on_after_a_loss() {
    let send = |n: u64| {
        let mut own = datagram(n / 4 * 10 * MS + n % 4 * US, 1, 0, n as u16 % 4);
        own.data[8] = (n / 4) as u8;
        own
    };
    for lost in 12..16 {
        let sent = Vec::from_iter((0..40).filter(|&n| n != lost).map(send));
        for (spec, counter) in [
            (&format!("{SPEC},slots=4")[..], "missing_slots"),
            ("merge:parts=4,hold=1ms", "missing_parts"),
        ] {
            let outcome = play(&[spec], &sent);
            assert_eq!(
                (outcome.in_order().len(), outcome.dropped()),
                (10, vec![]),
                "{spec} {lost}"
            );
            assert_eq!((outcome.counter(counter), outcome.counter("restarts")), (1, 9));
        }
    }
}

#[test]
fn options_that_do_not_fit_the_datagrams_show() {
    let sent = Vec::from_iter((0..16).map(|slot| datagram(0, 1, 7, slot)));
    let with = |size| play(&[&format!("assemble:slot=u16be@6,slots=16,skip=8,size={size}")], &sent);
    assert_eq!([3, 4].map(|size| with(size).counter("trimmed")), [16, 0]);
    assert!(with(5).ledger.warnings[0].message.ends_with("one had 12 bytes, for slot 15"));
}

#[test]
fn a_divided_time_gives_slices() {
    let sent = Vec::from_iter((0..40).map(|n| datagram(u64::from(n) * US, 1, 100 + n, 0)));
    let spec = "assemble:key=u32be@0/4,slot=u32be@0%4,slots=4,skip=8,size=4";
    let slice = |n: u32| (n.into(), (0..4).map(|at| Some(payload(4 * n + at, 0))).collect());
    assert_same(&frames(&play(&[spec], &sent)), &Vec::from_iter((25..35).map(slice)));
}

#[test]
fn bad_options_are_refused_with_the_remedy() {
    let cases = [
        ("slots=2,size=8", "add slot=FIELD"),
        ("slot=u8@4,size=8", "add slots=N"),
        ("slot=u8@4,slots=2", "add size=N"),
        ("slot=u8@4,slots=0,size=8", "from 1 to 1048576"),
        ("slot=u8@4,slots=1024,size=1MiB", "at most 512MiB"),
        ("slot=u8@4,slots=128,size=8192,memory=1MiB", "or leave it out"),
    ];
    assert_refused("assemble:", &cases);
}
