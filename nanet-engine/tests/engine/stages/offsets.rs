//! `assemble` with `at`: events of any length, and byte streams.

use std::collections::BTreeMap;
use std::iter;

use clop::Frame;
use fastrand::Rng;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{
    Datagram, MS, Outcome, US, assert_refused, assert_same, jitter, play, refusal,
};

const EVENTS: &str = "assemble:key=u32be@0,at=u32be@4,skip=12,bytes=u32be@8";
const MARKED: &str = "assemble:key=u32be@0,at=u32be@4,skip=12,last=u32be@8==1";

/// `more` is the event's length, or whether this is its last datagram.
fn part(time: u64, key: u32, at: usize, more: usize, payload: &[u8]) -> Datagram {
    let header = [key, at as u32, more as u32].map(u32::to_be_bytes);
    Datagram { at: time, channel: 0, sender: 1, data: [&header.concat(), payload].concat() }
}

/// The frames by key, after a check that their holes are their zeros. No test sends a zero.
fn frames(outcome: &Outcome) -> Vec<(u64, Vec<u8>)> {
    let read = |record: &Vec<u8>| {
        let frame = Frame::parse(record).unwrap();
        let zeros = Vec::from_iter((0..frame.slots()).filter(|&at| record[at] == 0));
        assert!(frame.holes().flatten().eq(zeros.iter().copied()));
        assert_eq!(frame.missing(), zeros.len());
        assert!(Some(record.len()) <= outcome.ledger.record_bytes);
        (frame.key(), frame.array().to_vec())
    };
    outcome.data().iter().map(read).collect()
}

/// The arrays that come of these parts of event 7, each with its offset and its `more`.
fn event(stage: &str, parts: &[(usize, usize, &str)]) -> (Vec<String>, Outcome) {
    let sent = parts.iter().map(|&(at, more, text)| part(0, 7, at, more, text.as_bytes()));
    let outcome = play(&[stage], &Vec::from_iter(sent));
    let text = |(_, array)| String::from_utf8(array).unwrap().replace('\0', ".");
    (frames(&outcome).into_iter().map(text).collect(), outcome)
}

fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    iter::repeat_with(|| rng.u8(1..)).take(length).collect()
}

/// Checks the frames and the counters. `copies` is the number of parts that came twice.
fn assert_delivers(outcome: &Outcome, wanted: BTreeMap<u64, Vec<u8>>, copies: usize) {
    let holes = wanted.values().map(|array| array.iter().filter(|&&byte| byte == 0).count() as u64);
    assert_eq!(outcome.counter("missing_bytes"), holes.clone().sum::<u64>());
    assert_eq!(outcome.counter("incomplete"), holes.filter(|&bytes| bytes > 0).count() as u64);
    assert_same(&frames(outcome), &Vec::from_iter(wanted));
    assert_eq!(
        outcome.dropped(),
        Vec::from_iter((copies > 0).then_some(("duplicate", copies as u64)))
    );
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn events_find_their_bytes_through_loss_disorder_and_duplicates(
        seed: u64, is_marked: bool, senders in 1..4_u16, delay in 0..5 * MS,
    ) {
        let mut rng = Rng::with_seed(seed);
        let (mut sent, mut wanted, mut copies) = (Vec::new(), BTreeMap::new(), 0);
        for key in 0..50 {
            let (length, size) = (rng.usize(1..3000), rng.usize(20..500));
            for (payload, n) in noise(&mut rng, length).chunks(size).zip(0..) {
                let (at, end) = (n * size, n * size + payload.len());
                let more = if is_marked { usize::from(end == length) } else { length };
                let own = part(u64::from(key) * MS, key, at, more, payload);
                let times = [0, 2, 1][rng.usize(..30).min(2)];
                sent.extend(vec![Datagram { sender: n as u16 % senders, ..own }; times]);
                if times > 0 {
                    let array: &mut Vec<u8> = wanted.entry(key.into()).or_default();
                    array.resize(if is_marked { length.min(end + 1) } else { length }, 0);
                    array[at..end].copy_from_slice(payload);
                    copies += times - 1;
                }
            }
        }
        let stage = if is_marked { MARKED } else { EVENTS };
        assert_delivers(&play(&[stage], &jitter(&mut rng, &sent, delay)), wanted, copies);
    }

    #[test]
    fn a_stream_is_cut_wherever_its_datagrams_begin(
        seed: u64, bytes in prop_oneof![1..20_usize, 20..3000_usize], delay in 0..5 * MS,
    ) {
        let mut rng = Rng::with_seed(seed);
        let (mut sent, mut wanted, mut copies) = (Vec::new(), BTreeMap::new(), 0);
        let mut at = rng.usize(..1 << 30);
        for n in 0..60 {
            let (length, times) = (rng.usize(1..400), [0, 2, 1][rng.usize(..30).min(2)]);
            let payload = noise(&mut rng, length);
            sent.extend(vec![part(n * 100 * US, 0, at, 0, &payload); times]);
            for (at, &byte) in (at..).zip(&payload).filter(|_| times > 0) {
                wanted.entry((at / bytes) as u64).or_insert_with(|| vec![0; bytes])[at % bytes] = byte;
            }
            copies += times / 2 * ((at + length - 1) / bytes - at / bytes + 1);
            at += length;
        }
        let stage = format!("assemble:at=u32be@4,skip=12,bytes={bytes}");
        assert_delivers(&play(&[&stage], &jitter(&mut rng, &sent, delay)), wanted, copies);
    }
}

#[test]
fn the_trailer_has_the_documented_bytes() {
    let record = [
        &b"\0\0abc\0\0\0\0\0\0\0\0\0\0\0"[..],
        &[0, 0, 0, 0, 2, 0, 0, 0, 5, 0, 0, 0, 9, 0, 0, 0],
        &[7, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 2, 0, 0, 0, 6, 0, 0, 0, 24, 0, b'A', b'O'],
    ];
    assert_eq!(event(EVENTS, &[(2, 9, "abc")]).1.data(), [record.concat()]);
}

#[test]
fn a_whole_event_after_the_last_goes_at_once() {
    for (stage, more) in [(EVENTS, [4, 4]), (MARKED, [1, 0])] {
        let halves = |key: u32| {
            let time = u64::from(key) * 100 * MS;
            [part(time, key, 2, more[0], b"cd"), part(time + US, key, 0, more[1], b"ab")]
        };
        let outcome = play(&[stage], &Vec::from_iter((0..5).flat_map(halves)));
        assert_same(&frames(&outcome), &Vec::from_iter((0..5).map(|key| (key, b"abcd".into()))));
        assert!(outcome.records[1..].iter().all(|out| out.at - out.arrival == US), "{stage}");
    }
}

#[test]
fn bytes_that_come_twice_do_not_make_an_event_whole() {
    let parts = [(0, &b"abcd"[..]), (1, b"bcd"), (4, b"ef")];
    let send = |key: u32| {
        let time = |at: usize| u64::from(key) * 100 * MS + at as u64 * US;
        parts.map(|(at, payload)| part(time(at), key, at, 6, payload))
    };
    let outcome = play(&[EVENTS], &Vec::from_iter((0..5).flat_map(send)));
    assert_delivers(&outcome, (0..5).map(|key| (key, b"abcdef".into())).collect(), 5);
}

#[test]
fn bytes_that_overlap_others_are_counted_if_they_differ() {
    let (arrays, outcome) = event(EVENTS, &[(2, 7, "cdef"), (0, 7, "abcd")]);
    assert_eq!((arrays, outcome.counter("trimmed")), (vec!["abcdef.".into()], 0));
    let (arrays, outcome) = event(EVENTS, &[(2, 7, "XXef"), (0, 7, "abcd"), (1, 7, "X")]);
    assert_eq!((arrays, outcome.counter("trimmed")), (vec!["abcdef.".into()], 1));
    assert_eq!(outcome.dropped(), [("extra_parts", 1)]);
}

#[test]
fn a_length_beyond_max_costs_only_its_datagram() {
    for (stage, parts) in [
        (EVENTS, [(0, 8, "ab"), (2, 9, "cd"), (4, 8, "efgh")]),
        (EVENTS, [(2, u32::MAX as usize, "cd"), (0, 8, "ab"), (4, 8, "efgh")]),
        (MARKED, [(0, 0, "ab"), (7, 0, "cd"), (4, 1, "efgh")]),
    ] {
        let (arrays, outcome) = event(&format!("{stage},max=8"), &parts);
        assert_eq!((arrays, outcome.dropped()), (vec!["ab..efgh".into()], vec![("too_large", 1)]));
    }
}

#[test]
fn what_lies_beyond_an_events_end_is_counted() {
    let (arrays, outcome) =
        event(EVENTS, &[(0, 3, "abcd"), (3, 3, "d"), (u32::MAX as usize, 3, "")]);
    assert_eq!((arrays, outcome.counter("trimmed")), (vec!["abc".into()], 1));
    assert_eq!(outcome.dropped(), [("malformed", 2)]);
}

#[test]
fn the_greatest_of_an_events_lengths_holds() {
    assert_eq!(event(EVENTS, &[(0, 3, "ab"), (4, 6, "ef"), (2, 4, "c")]).0, ["abc.ef"]);
    assert_eq!(event(MARKED, &[(4, 0, "ef"), (0, 1, "ab")]).0, ["ab..ef"]);
}

#[test]
fn an_event_without_its_last_datagram_ends_in_a_hole() {
    assert_eq!(event(&format!("{MARKED},max=8"), &[(0, 0, "abcdefgh")]).0, ["abcdefgh."]);
}

#[test]
fn a_datagram_may_have_no_payload() {
    assert_eq!(event(EVENTS, &[(0, 0, "")]).0, [""]);
    assert_eq!(event(MARKED, &[(0, 0, ""), (0, 0, "ab"), (2, 1, "")]).0, ["ab"]);
    let (arrays, outcome) =
        event("assemble:at=u32be@4,skip=12,bytes=2", &[(0, 0, "ab"), (2, 0, "")]);
    assert_eq!((arrays, outcome.counter("empty")), (vec!["ab".into()], 1));
}

#[test]
fn skip_and_take_may_be_fields() {
    let parts = [(0, 0x0102, "-ab"), (2, 0x0301, "---c--")];
    let lengths = "key=u32be@0,skip=12+u8@10,take=u8@11";
    assert_eq!(event(&format!("assemble:{lengths},at=u32be@4,bytes=4"), &parts).0, ["abc."]);
    let (_, outcome) =
        event(&format!("assemble:{lengths},at=u32be@4,bytes=4"), &[(0, 0x0900, "a"), (0, 2, "a")]);
    assert_eq!(outcome.dropped(), [("malformed", 2)]);

    let sent = parts.map(|(at, more, text)| part(0, 7, at, more, text.as_bytes()));
    let outcome = play(&[&format!("assemble:{lengths},slot=u32be@4/2,slots=2,size=2")], &sent);
    assert!(outcome.data()[0].starts_with(b"abc\0"));
}

#[test]
fn a_streams_counter_wraps_where_a_frame_ends() {
    for counter in ["u8@7", "u8@7+0,wrap=256"] {
        let sent = (0..50).map(|n| part(n * 10 * MS, 0, n as usize * 24, 0, &[n as u8 + 1; 24]));
        let stage = format!("assemble:skip=12,bytes=16,at={counter}");
        let outcome = play(&[&stage], &Vec::from_iter(sent));
        let (keys, arrays): (Vec<_>, Vec<_>) = frames(&outcome).into_iter().unzip();
        assert_same(&keys, &Vec::from_iter((0..75).map(|key| key % 16)));
        assert_same(&arrays.concat(), &Vec::from_iter((1..=50).flat_map(|byte| [byte; 24])));
        assert_eq!((outcome.counter("restarts"), outcome.counter("missing")), (0, 0));
    }
}

#[test]
fn the_longest_record_has_a_hole_between_all_its_datagrams() {
    let sent = Vec::from_iter((0..5000).map(|n| part(0, 7, 2 * n + 1, 10_001, b"x")));
    let outcome = play(&[&format!("{EVENTS},max=10001")], &sent);
    assert_eq!(outcome.dropped(), [("extra_parts", 5000 - 4096)]);
    assert_eq!(Frame::parse(&outcome.data()[0]).unwrap().holes().count(), 4097);
    assert_eq!(outcome.ledger.record_bytes, Some(outcome.data()[0].len()));
}

#[test]
fn a_later_stage_gets_the_whole_record() {
    let sent = [part(0, 7, 200_000, 200_003, b"ab")];
    let alone = play(&[EVENTS], &sent);
    assert_eq!(frames(&alone)[0].1, [&[0; 200_000][..], b"ab\0"].concat());
    assert_eq!(play(&[EVENTS, "strip:bytes=0"], &sent).data(), alone.data());
}

#[test]
fn bad_options_are_refused_with_the_remedy() {
    let cases = [
        ("key=u8@0,at=u8@1", "add bytes="),
        ("key=u8@0,at=u8@1,bytes=8,last=u8@2", "keep one"),
        ("key=u8@0,at=u8@1,bytes=8,slots=2", "keep one"),
        ("slot=u8@1,slots=2,size=4,bytes=8", "keep one"),
        ("key=u8@0,bytes=8", "add at=FIELD"),
        ("key=u8@0,at=u8@1,bytes=0", "from 1 to 512MiB"),
        ("key=u8@0,at=u8@1,bytes=1GiB", "from 1 to 512MiB"),
        ("key=u8@0,at=u8@1,bytes=u8@2,max=0", "from 1 to 512MiB"),
        ("key=u8@0,at=u8@1,bytes=8,max=4", "leave `max` out"),
        ("key=u8@0,at=u8@1,bytes=8,skip=0-1", "from 0"),
        ("key=u8@0,at=u8@1,bytes=8,take=1/(1-1)", "divide by another"),
        ("key=u8@0,at=8,bytes=8", "give `at` from 0"),
        ("key=u8@0,at=u8@1,last=0", "a test of a field"),
        ("key=u8@0,at=u8@1,bytes=u8@2,memory=1MiB", "or leave it out"),
        ("at=u8@1,bytes=u8@2", "add key=FIELD"),
        ("at=u8@1,last=u8@2", "add key=FIELD"),
        ("at=0,bytes=8", "add key=FIELD"),
        ("at=u8@1,bytes=7,wrap=256", "a multiple of `bytes`"),
    ];
    assert_refused("assemble:", &cases);
}

#[test]
fn too_small_a_memory_is_refused_before_a_frame_is_allocated() {
    for layout in ["at=u8@1,bytes=u8@2,max=500MiB", "slot=u8@1,slots=1000000,size=500"] {
        let stage = format!("assemble:key=u8@0,{layout},memory=1MiB");
        let peak = allocation_counter::measure(|| _ = refusal(&stage)).bytes_max;
        assert!(peak < 1 << 20, "{layout}: {peak}");
    }
}
