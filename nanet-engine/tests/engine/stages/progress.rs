//! The rules of order, on traffic that a timer would cut in the wrong places.

use clop::Frame;
use fastrand::Rng;

use super::merge::read;
use crate::rig::play::{Datagram, MS, Outcome, US, assert_same, jitter, key_of, keyed, play};

pub const FRAMES: &str = "assemble:slot=u8@6,size=7";

pub fn in_time_order(datagrams: impl IntoIterator<Item = Datagram>) -> Vec<Datagram> {
    jitter(&mut Rng::with_seed(0), &Vec::from_iter(datagrams), 0)
}

/// A datagram with one more byte: its slot, or whatever tells it from others.
pub fn tagged(at: u64, sender: u16, key: u32, tag: u8) -> Datagram {
    let mut datagram = keyed(at, sender, key);
    datagram.data.push(tag);
    datagram
}

/// Frames of 8 slots from each module. `when` is given the frame, the module and its slot.
pub fn frames(count: u32, modules: u16, when: impl Fn(u64, u64, u64) -> u64) -> Vec<Datagram> {
    let places = (0..count).flat_map(|key| (0..8 * modules).map(move |slot| (key, slot)));
    in_time_order(places.map(|(key, slot)| {
        tagged(when(key.into(), (slot / 8).into(), (slot % 8).into()), slot / 8, key, slot as u8)
    }))
}

/// Nothing was dropped, missed, or taken for a stray or a restart.
#[track_caller]
pub fn assert_clean(outcome: &Outcome, records: usize) {
    assert_eq!((outcome.records.len(), outcome.dropped()), (records, vec![]));
    assert!(outcome.ledger.counters.is_empty(), "{:?}", outcome.ledger.counters);
}

#[test]
fn the_manuals_example() {
    let sent = [(0, 0, 1), (80, 1, 1), (100, 0, 2), (200, 0, 3), (280, 1, 3), (300, 0, 4)];
    let mut sent = Vec::from(sent.map(|(at, board, key)| keyed(at * MS, board, key)));
    // A stray byte keeps the stream open.
    sent.push(Datagram { data: vec![0], ..keyed(2000 * MS, 0, 0) });
    let outcome = play(&["merge:step=1,sources=2,ordered=true"], &sent);
    let events =
        outcome.records.iter().map(|out| (out.at / MS, read(&out.data).0, read(&out.data).2));
    assert_same(
        &Vec::from_iter(events),
        &[(80, 1, vec![]), (280, 2, vec![1]), (280, 3, vec![]), (1300, 4, vec![1])],
    );
}

#[test]
fn a_frame_may_pause_be_slow_or_have_a_late_module() {
    let paused = frames(20, 1, |frame, _, slot| {
        (frame * 8 + slot) * US + 900 * MS * u64::from(frame * 8 + slot > 43)
    });
    let slow = frames(20, 1, |frame, _, slot| (frame * 8 + slot) * 400 * MS);
    let late = frames(20, 2, |frame, module, slot| frame * 20 * MS + slot * US + module * 300 * MS);
    for (slots, sent) in [(8, paused), (8, slow), (16, late)] {
        assert_clean(&play(&[&format!("{FRAMES},slots={slots}")], &sent), 20);
    }
}

#[test]
fn boards_that_are_delayed_are_waited_for_or_late_and_never_a_restart() {
    let truth = Vec::from_iter((0..6400).map(|n| keyed(u64::from(n) * 60 * US, n as u16 % 8, n)));
    let pause = 100 * MS..180 * MS;
    let sent = in_time_order(truth.iter().cloned().map(|own| {
        match own.sender < 5 && pause.contains(&own.at) {
            true => Datagram { at: pause.end, ..own },
            false => own,
        }
    }));
    let outcome = play(&["sort"], &sent);
    assert_clean(&outcome, 6400);
    assert!(outcome.records.iter().map(|out| key_of(&out.data)).eq(0..6400));

    let outcome = play(&["sort:hold=50ms"], &sent);
    assert!(outcome.in_order().is_sorted() && outcome.ledger.dropped["late"] > 0);
    assert_eq!(outcome.counter("restarts"), 0);
}

#[test]
fn short_runs_stay_apart_when_ports_change_or_a_board_is_quiet() {
    for (length, ports, is_quiet) in [(3, 0, false), (1, 0, false), (40, 2, false), (40, 0, true)] {
        let events = (0..6).flat_map(|run| (0..length).map(move |key| (run, key)));
        let sent = events.clone().flat_map(|(run, key): (u16, u32)| {
            let at = u64::from(run) * 400 * MS + u64::from(key) * 5 * MS;
            let boards = (0..2)
                .filter(move |&board| board == 0 || !is_quiet || key == 5 + 6 * u32::from(run));
            boards.map(move |board| {
                tagged(at + u64::from(board) * US, board + ports * run, key, run as u8)
            })
        });
        let outcome = play(&["merge"], &Vec::from_iter(sent));
        let got = outcome.records.iter().map(|out| {
            let (key, fragments, _) = read(&out.data);
            assert!(fragments.iter().all(|own| own.1[6] == fragments[0].1[6]), "runs are mixed");
            (u16::from(fragments[0].1[6]), key as u32)
        });
        assert_same(&Vec::from_iter(got), &Vec::from_iter(events));
        assert_eq!((outcome.dropped(), outcome.counter("restarts")), (vec![], 5));
        assert_eq!(outcome.ledger.sources.len(), 2);
    }
}

#[test]
fn a_port_that_sends_again_is_a_source_of_its_own() {
    let sent = (0..30).map(|n| keyed(u64::from(n) * 100 * MS, n as u16 % 3, n));
    let outcome = play(&["sort"], &Vec::from_iter(sent));
    assert_clean(&outcome, 30);
    assert_eq!(outcome.ledger.sources.len(), 3);
}

#[test]
fn two_paths_fill_each_others_gaps() {
    let copies = (0..2000_u32).flat_map(|key| [0, 1].map(|path| (key, path)));
    let sent =
        copies.filter(|&(key, path)| key / 100 % 2 != path || key % 100 < 80).map(|(key, path)| {
            Datagram {
                channel: path as u16,
                sender: path as u16,
                ..keyed(u64::from(key + 7 * path) * 20 * US, 0, key)
            }
        });
    let outcome = play(&["reorder:by=none"], &in_time_order(sent));
    assert!(outcome.records.iter().map(|out| key_of(&out.data)).eq(0..2000));
    assert_eq!(outcome.dropped(), [("duplicate", 1600)]);
}

#[test]
fn a_copy_that_comes_after_the_grace_is_a_duplicate_and_splits_nothing() {
    // It comes in a pause in the middle of a frame, between frames, or after the last.
    for (copied, next) in [(0, 4), (0, 44), (1, 4), (43, 44), (20, 44), (47, 48), (79, 80)] {
        let pause = |n: u64| n * US + 400 * MS * u64::from(n >= next);
        let mut sent = frames(10, 1, |frame, _, slot| pause(frame * 8 + slot));
        sent.extend([100, 200].map(|at| Datagram { at: at * MS, ..sent[copied].clone() }));
        sent.push(Datagram { data: vec![], ..keyed(3000 * MS, 0, 0) });
        let sent = in_time_order(sent);
        for (stage, records) in [
            (&format!("{FRAMES},slots=8")[..], 10),
            ("assemble:at=u32be@0*56+u8@6*7,bytes=56", 10),
            ("merge:parts=8", 10),
            ("reorder:key=u32be@0*8+u8@6", 80),
        ] {
            let outcome = play(&[stage], &sent);
            assert_eq!(outcome.dropped(), [("duplicate", 2), ("malformed", 1)], "{stage} {copied}");
            assert_eq!((outcome.records.len(), outcome.ledger.counters.len()), (records, 0));
        }
    }
}

#[test]
fn a_second_path_may_be_more_than_a_grace_behind() {
    let both = |n: u32| {
        let (run, at) = (n / 2000, u64::from(n + n / 2000 * 400) * MS);
        [0, 300 * MS].map(|lag| tagged(at + lag, 0, n % 2000, run as u8))
    };
    let outcome = play(&["reorder:by=none"], &in_time_order((0..4000).flat_map(both)));
    assert!(outcome.records.iter().map(|out| key_of(&out.data)).eq((0..2000).chain(0..2000)));
    assert_eq!((outcome.dropped(), outcome.counter("restarts")), (vec![("duplicate", 4000)], 1));
}

#[test]
fn a_row_of_copies_in_a_pause_is_no_run() {
    let mut sent = frames(20, 1, |frame, _, slot| (frame * 8 + slot) * US + frame / 10 * 600 * MS);
    sent.extend_from_within(48..80);
    sent[160..].iter_mut().for_each(|copy| copy.at += 200 * MS);
    let outcome = play(&[&format!("{FRAMES},slots=8")], &in_time_order(sent));
    assert_eq!((outcome.records.len(), outcome.dropped()), (20, vec![("duplicate", 32)]));
    assert!(outcome.ledger.counters.is_empty());
}

#[test]
fn a_counter_that_goes_round_in_an_outage_repeats_nothing() {
    // The bytes were the same a lap before, or else the row is longer than a few.
    let rows = [(700, 0, 160), (700, 0, 250), (700, 0, 255), (100, 0, 200), (700, 500, 160)];
    for (before, changes_at, lost) in rows {
        let send = |n| Datagram::new(n * MS, 1, [n as u8, (n < changes_at).into()]);
        let sent = Vec::from_iter((0..before).chain(before + lost..2000).map(send));
        let outcome = play(&["reorder:key=u8@0"], &sent);
        let told = (outcome.records.len(), outcome.dropped(), outcome.counter("restarts"));
        assert_eq!(told, (sent.len(), vec![], 1), "{before} {lost}");
    }
    // Payloads that differ from lap to lap show that this is a copy.
    let sent = (0..700)
        .chain([690])
        .chain(700..900)
        .zip(0_u64..)
        .map(|(key, n)| keyed((n + 200 * n.saturating_sub(699).min(2)) * MS, 1, key));
    let outcome = play(&["reorder:key=u8@3"], &Vec::from_iter(sent));
    assert_eq!((outcome.dropped(), outcome.counter("restarts")), (vec![("duplicate", 1)], 0));
}

#[test]
fn an_identical_run_that_lacks_its_first_record_and_is_cut_short_is_a_run() {
    let run = |start: u64, keys: std::ops::Range<u32>| {
        keys.map(move |key| keyed(start + u64::from(key) * US, 1, key))
    };
    let outcome = play(&["reorder"], &Vec::from_iter(run(0, 0..100).chain(run(300 * MS, 1..45))));
    assert_eq!((outcome.records.len(), outcome.counter("restarts")), (144, 1));
}

#[test]
fn a_board_with_only_its_first_record_in_an_identical_run_keeps_it() {
    let run = |start| frames(5, 4, move |frame, _, slot| start + (frame * 8 + slot) * US);
    let mut again = run(200 * MS);
    let first = again.iter().find(|own| own.sender == 0).unwrap().data.clone();
    again.retain(|own| own.sender != 0 || own.data == first);
    let outcome = play(&[&format!("{FRAMES},slots=32")], &[run(0), again].concat());
    assert_eq!((outcome.records.len(), outcome.dropped()), (10, vec![]));
    assert_eq!(["restarts", "missing_slots"].map(|name| outcome.counter(name)), [1, 39]);
}

#[test]
fn an_identical_run_is_a_run_whichever_datagram_is_lost() {
    for lost in 0..80 {
        let run = |start| frames(5, 1, move |frame, _, slot| start + (frame * 8 + slot) * US);
        let mut sent = [run(0), run(200 * MS)].concat();
        sent.remove(lost);
        let outcome = play(&[&format!("{FRAMES},slots=8")], &sent);
        assert_eq!((outcome.records.len(), outcome.dropped()), (10, vec![]), "{lost}");
        assert_eq!(["restarts", "missing_slots"].map(|name| outcome.counter(name)), [1, 1]);
    }
}

#[test]
fn records_that_only_look_like_copies_are_delivered() {
    let run = |start: u64, keys: std::ops::Range<u32>, changes_at: u32| {
        keys.map(move |key| {
            tagged(start * MS + u64::from(key) * US, 1, key, (key >= changes_at).into())
        })
    };
    // A counter goes nearly round in an outage, under a constant payload.
    let lapped = (0..300).chain(500..900).map(|n| Datagram::new(n * MS, 1, [0, 0, 0, n as u8]));
    // A new run is like the last in its first record alone, and then pauses.
    let slow =
        |until| run(0, 0..100, 100).chain(run(200, 0..1, 1)).chain(run(until, 1..100, 1)).collect();
    // A new run loses its first record, and differs only later.
    let alike = |changes_at| run(0, 0..100, 100).chain(run(200, 1..100, changes_at)).collect();
    // A late copy comes between two identical runs.
    let between = run(0, 0..100, 0).chain(run(100, 99..100, 0)).chain(run(300, 0..100, 0));
    for (sent, copies) in [
        (lapped.collect(), 0),
        (slow(400), 0),
        (slow(1500), 0),
        (alike(5), 0),
        (alike(30), 0),
        (Vec::from_iter(between), 1),
    ] {
        let outcome = play(&["reorder:key=u8@3"], &sent);
        assert_eq!(
            (outcome.in_order().len(), outcome.drops("duplicate")),
            (sent.len() - copies, copies as u64)
        );
        assert_eq!(outcome.counter("restarts"), 1);
    }
}

#[test]
fn a_source_that_repeats_its_run_alone_sends_strays() {
    let all = |key: u32| {
        (0..3).map(move |n| keyed(u64::from(key) * 10 * MS, n, if n == 2 { key % 50 } else { key }))
    };
    let sent = (0..300).flat_map(all).filter(|own| own.sender < 2 || own.at < 1000 * MS);
    let outcome = play(&["merge:by=flow"], &Vec::from_iter(sent));
    assert_eq!((outcome.counter("strays"), outcome.dropped()), (50, vec![]));
}

#[test]
fn any_number_of_parts_go_when_their_sources_have_moved_on() {
    let mut rng = Rng::with_seed(1);
    let counts = Vec::from_iter((0..200).map(|_| [rng.u8(1..40), rng.u8(1..40)]));
    let sent = counts.iter().zip(0..).flat_map(|(counts, key)| {
        let at = move |part| u64::from(key) * 10 * MS + u64::from(part) * US;
        (0..2).flat_map(move |n| {
            (0..counts[n]).map(move |part| tagged(at(part), n as u16, key, part))
        })
    });
    let sent = in_time_order(sent);
    for (options, longest) in [("", 80 * MS), (",ordered=true", 10 * MS)] {
        let outcome = play(&[&format!("merge:parts=any,sources=2{options}")], &sent);
        assert_clean(&outcome, 200);
        let sizes = outcome.records.iter().map(|out| read(&out.data).1.len());
        assert!(sizes.eq(counts.iter().map(|counts| usize::from(counts[0] + counts[1]))));
        assert!(outcome.longest_wait() <= longest, "{}", outcome.longest_wait());
    }
}

#[test]
fn each_source_can_make_frames_of_its_own_with_keys_that_leap() {
    let places = (0..300_u32).flat_map(|n| (0..4).map(move |slot| (n, slot)));
    let key = |n: u32| n % 3 * 1_000_000 + n * n;
    let sent = places.map(|(n, slot)| tagged(u64::from(n) * MS, n as u16 % 3, key(n), slot));
    let outcome = play(&[&format!("{FRAMES},slots=4,each=source,step=0")], &Vec::from_iter(sent));
    assert_clean(&outcome, 300);
    for sender in 0..3 {
        let own = outcome.records.iter().filter(|out| out.sender == sender);
        let keys = own.map(|out| Frame::parse(&out.data).unwrap().key() as u32);
        assert!(keys.eq((sender.into()..300).step_by(3).map(key)));
    }
}

#[test]
fn a_leap_through_zero_is_a_restart_only_after_a_silence() {
    for (silence, missing, restarts) in [(500 * MS, 5, 0), (1500 * MS, 0, 1)] {
        let sent = [keyed(0, 1, u32::MAX - 3), keyed(MS, 1, u32::MAX - 2), keyed(silence, 1, 3)];
        let outcome = play(&["reorder"], &sent);
        assert_eq!((outcome.counter("missing"), outcome.counter("restarts")), (missing, restarts));
    }
}
