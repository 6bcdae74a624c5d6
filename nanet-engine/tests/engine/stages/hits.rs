//! `hits`, against a plain sort of all that was sent.

use std::collections::BTreeMap;

use clop::Slice;
use fastrand::Rng;
use nanet_engine::rdma::Shortage;
use proptest::prelude::*;

use super::progress::in_time_order;
use crate::cases;
use crate::rig::play::{Datagram, Emitted, MS, Outcome, US, assert_refused, assert_same, play};
use crate::rig::{self, ClopSpec, Rig};

const HITS: &str = "hits:skip=8,size=12,time=u64le@0,base=u64le@0,by=flow";

/// A hit's time in nanoseconds, its board, and a serial number.
type Hit = (u64, u16, u32);

/// So many hits of each board, at random times within `span`.
fn random_hits(rng: &mut Rng, counts: &[usize], span: u64) -> Vec<Hit> {
    let boards = counts.iter().zip(0..).flat_map(|(&count, board)| vec![board; count]);
    let mut hits = Vec::from_iter(boards.map(|board| (rng.u64(..span), board, 0)));
    hits.sort_unstable();
    hits.iter().zip(0..).map(|(&(time, board, _), serial)| (time, board, serial)).collect()
}

fn datagram(at: u64, sender: u16, hits: &[Hit]) -> Datagram {
    let base = hits[0].0 / 1000 * 1000;
    let mut data = base.to_le_bytes().to_vec();
    for (time, _, serial) in hits {
        data.extend(time.wrapping_sub(base).to_le_bytes());
        data.extend(serial.to_le_bytes());
    }
    Datagram { at, channel: 0, sender, data }
}

/// Each board sends `each` hits at a time, shuffled, and `lag` after the board before it. `spoil`
/// may change them first.
fn send(
    rng: &mut Rng,
    hits: &[Hit],
    (each, lag): (usize, u64),
    mut spoil: impl FnMut(&mut Rng, &mut Vec<Hit>),
) -> Vec<Datagram> {
    let mut sent = Vec::new();
    for board in 0..=hits.iter().map(|hit| hit.1).max().unwrap() {
        for some in Vec::from_iter(hits.iter().copied().filter(|hit| hit.1 == board)).chunks(each) {
            let (at, mut some) = (some.last().unwrap().0 + u64::from(board) * lag, some.to_vec());
            rng.shuffle(&mut some);
            spoil(rng, &mut some);
            sent.push(datagram(at, board, &some));
        }
    }
    in_time_order(sent)
}

fn hits_of(slice: &Slice<'_>) -> Vec<Hit> {
    let boards = Vec::from_iter(slice.sources().map(|source| source.sender.map(|own| own.port())));
    let serial = |data: &[u8]| u32::from_le_bytes(*data.last_chunk().unwrap());
    slice
        .hits()
        .map(|hit| (hit.time, boards[usize::from(hit.source)].unwrap(), serial(hit.data)))
        .collect()
}

fn slice_of(out: &Emitted) -> Slice<'_> {
    Slice::parse(&out.data).unwrap()
}

/// The hits that went out in order, without the overlap.
fn own_hits(outcome: &Outcome) -> Vec<Hit> {
    let slices = outcome.records.iter().filter(|out| !out.is_stray).map(slice_of);
    slices.flat_map(|own| hits_of(&own).into_iter().take(own.len() - own.overlap())).collect()
}

/// They are in order, and the same but for that of one board's hits at one time.
#[track_caller]
fn assert_sorted(mut got: Vec<Hit>, wanted: &[Hit]) {
    assert!(got.is_sorted_by_key(|&(time, board, _)| (time, board)));
    got.sort_unstable();
    assert_same(&got, wanted);
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn a_slice_has_its_hits_in_order_and_then_the_start_of_the_next(
        seed: u64, counts in prop::collection::vec(1..3000_usize, 1..6), each in 1..100_usize,
        slice in prop::sample::select(&[700 * US, 9 * MS, 1 << 26]), share in 0..=4_u64,
        ordered: bool,
    ) {
        let (rng, overlap) = (&mut Rng::with_seed(seed), slice / 4 * share);
        // Coarse times, so that many are equal.
        let hits = random_hits(rng, &counts, 3000).into_iter();
        let hits = Vec::from_iter(hits.map(|(time, board, n)| (time * 100 * US, board, n)));
        let spec = format!("{HITS},slice={slice},overlap={overlap},ordered={ordered}");
        let outcome = play(&[&spec], &send(rng, &hits, (each, 30 * MS), |_, _| {}));
        prop_assert_eq!((outcome.dropped(), outcome.ledger.counters.len()), (vec![], 0));

        let starts = BTreeMap::from_iter(hits.iter().map(|hit| (hit.0 / slice * slice, ())));
        prop_assert_eq!(outcome.records.len(), starts.len());
        for (got, &start) in outcome.records.iter().map(slice_of).zip(starts.keys()) {
            let (own, more) = (start..start + slice, start + slice..start + slice + overlap);
            let wanted = hits.iter().copied().filter(|hit| (own.start..more.end).contains(&hit.0));
            assert_sorted(hits_of(&got), &Vec::from_iter(wanted));
            prop_assert_eq!(got.overlap(), got.hits_in(more.clone()).len());
            prop_assert_eq!((got.span(), got.overlap_span(), got.part(), got.has_more()), (own, more, 0, false));
        }
    }

    #[test]
    fn wild_times_cost_no_other_hit(
        seed: u64, boards in 1..4_usize, count in prop::sample::select(&[300, 6000]), ordered: bool,
    ) {
        let rng = &mut Rng::with_seed(seed);
        let hits = random_hits(rng, &vec![count; boards], 4000 * MS).into_iter();
        let hits = Vec::from_iter(hits.map(|(time, board, n)| (time + 100_000 * MS, board, n)));
        // The last board is the slowest, and the one with the fault.
        let sent = send(rng, &hits, (20, 200 * MS), |rng, some| {
            let (time, board, _) = some[0];
            let is_hit = usize::from(board) == boards - 1 && some.len() == 20 && rng.u8(..4) == 0;
            for _ in 0..rng.usize(1..=3) * usize::from(is_hit) {
                let wild = if rng.bool() { rng.u64(..time / 2) } else { rng.u64(2 * time..) };
                some.push((wild, board, u32::MAX));
            }
        });
        let outcome = play(&[&format!("{HITS},slice=10000000,overlap=5000,ordered={ordered}")], &sent);
        let mut got = own_hits(&outcome);
        // An early one in the first datagrams may be real, and have waited in its board.
        got.retain(|hit| hit.0 >= 100_000 * MS);
        assert_sorted(got, &hits);
        prop_assert_eq!(outcome.counter("restarts"), 0);

        let all: usize = sent.iter().map(|own| own.data.len() / 12).sum();
        let out: usize = outcome.records.iter().map(slice_of).map(|own| own.len() - own.overlap()).sum();
        prop_assert_eq!(out + outcome.ledger.lost() as usize, all);
    }
}

#[test]
fn a_wild_hit_that_nothing_follows_is_a_stray() {
    let rng = &mut Rng::with_seed(7);
    // One datagram, a short run, and a run that is longer than the hit is ahead.
    for (count, span, ahead) in [(10, MS, 1 << 24), (2000, 300 * MS, 4000), (9000, 6000 * MS, 5500)]
    {
        let hits = random_hits(rng, &[count], span);
        let mut run = send(rng, &hits, (20, 0), |_, _| {});
        let last = run.last_mut().unwrap();
        last.data.extend([&(ahead * MS).to_le_bytes()[..], &[0xff; 4]].concat());
        // The stream ends, or a new run begins before the hit's wait is over.
        let again = run.iter().map(|own| Datagram { at: own.at + span + 200 * MS, ..own.clone() });
        let twice = Vec::from_iter(run.iter().cloned().chain(again));
        for (sent, runs) in [(&run, 1), (&twice, 2)] {
            let outcome = play(&[&format!("{HITS},slice=1000000")], sent);
            assert_eq!((outcome.counter("strays"), outcome.dropped()), (runs, vec![]), "{count}");
            own_hits(&outcome).chunks(count).for_each(|got| assert_sorted(got.to_vec(), &hits));
        }
    }
}

#[test]
fn the_last_hits_of_a_sparse_source_are_not_taken_for_wild() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let hits = random_hits(rng, &[30], (1000 * MS) << (seed % 8));
        let sent = send(rng, &hits, (2 + seed as usize % 5, 0), |_, _| {});
        assert_sorted(own_hits(&play(&[&format!("{HITS},slice=1000000")], &sent)), &hits);
    }
}

#[test]
fn a_silent_board_is_absent_and_keeps_its_number() {
    let rng = &mut Rng::with_seed(1);
    let mut hits = random_hits(rng, &[4000; 3], 8000 * MS);
    // Board 0 joins late, and board 2 pauses.
    let is_silent = |&(time, board, _): &Hit| match board {
        0 => time < 6000 * MS,
        _ => board == 2 && (2000 * MS..5000 * MS).contains(&time),
    };
    hits.retain(|hit| !is_silent(hit));
    let outcome = play(&[&format!("{HITS},slice=100000000")], &send(rng, &hits, (1, 0), |_, _| {}));
    assert_sorted(own_hits(&outcome), &hits);
    let absent = outcome.records.iter().map(slice_of).filter_map(|slice| {
        let sources = Vec::from_iter(slice.sources());
        let ports = sources.iter().map(|source| source.sender.unwrap().port());
        assert!(ports.eq([1, 2, 0].into_iter().take(sources.len())));
        assert!(!sources[0].is_absent);
        sources[1].is_absent.then_some(slice.span().start / (100 * MS))
    });
    let absent = Vec::from_iter(absent);
    assert!(absent.len() >= 28 && absent.iter().all(|n| (20..50).contains(n)), "{absent:?}");
    assert_eq!(outcome.counter("incomplete"), absent.len() as u64);
}

#[test]
fn a_slice_that_outgrows_a_buffer_is_split_in_order() {
    let rng = &mut Rng::with_seed(2);
    let hits = random_hits(rng, &[30_000; 2], 200 * MS);
    let spec = format!("{HITS},slice=100000000,overlap=50000000");
    let outcome = play(&[&spec], &send(rng, &hits, (2000, 0), |_, _| {}));
    assert_sorted(own_hits(&outcome), &hits);
    let marks = outcome.records.iter().map(slice_of).map(|own| (own.part(), own.has_more()));
    let (t, f) = (true, false);
    assert_same(&Vec::from_iter(marks), &[(0, t), (1, t), (2, t), (3, f), (0, t), (1, t), (2, f)]);
    assert_eq!((outcome.counter("split"), outcome.dropped()), (2, vec![]));
}

#[test]
fn a_slice_that_outgrows_memory_or_its_wait_is_split_and_loses_nothing() {
    let rng = &mut Rng::with_seed(3);
    let hits = random_hits(rng, &[40_000; 2], 300 * MS);
    let sent = send(rng, &hits, (50, 0), |_, _| {});
    for limit in ["memory=256k", "hold=10ms"] {
        let outcome = play(&[&format!("{HITS},slice=1000000000,{limit}")], &sent);
        let slices = Vec::from_iter(outcome.records.iter().map(slice_of));
        assert!(slices.len() > 8 && slices.iter().map(Slice::part).eq(0..slices.len() as u32));
        assert!(slices.iter().all(|slice| slice.hits().is_sorted_by_key(|hit| hit.time)));
        let mut got = own_hits(&outcome);
        got.sort_unstable();
        assert_same(&got, &hits);
    }
}

#[test]
fn a_live_card_keeps_the_rest_of_a_slice_until_there_is_room() {
    let rng = &mut Rng::with_seed(4);
    let hits = random_hits(rng, &[20_000], 20 * MS);
    let mut rig = Rig::with_stages(Shortage::Drop, &[&format!("{HITS},slice=10000000,sources=1")]);
    let (_, mut reader) = rig.register(&ClopSpec { timeout: 0, ..ClopSpec::new(4, 8 << 10) });
    for Datagram { at, data, .. } in send(rng, &hits, (100, 0), |_, _| {}) {
        rig.engine.advance(at);
        rig.send_from(0, &data);
    }
    let mut got = Vec::new();
    for time in 21..2000 {
        rig.engine.advance(time * MS);
        if let Some(buffer) = reader.take() {
            got.extend(
                rig::records(&buffer).iter().flat_map(|own| hits_of(&Slice::parse(own).unwrap())),
            );
        }
    }
    assert_sorted(got, &hits);
}

#[test]
fn runs_stay_apart_and_copies_are_dropped() {
    let rng = &mut Rng::with_seed(5);
    let hits = random_hits(rng, &[2000; 2], 100 * MS);
    let run = send(rng, &hits, (30, MS), |_, _| {});
    let delays = [0, 20 * US, 400 * MS, 2000 * MS];
    let sent =
        delays.map(|by| run.iter().map(move |own| Datagram { at: own.at + by, ..own.clone() }));
    let spec = format!("{HITS},slice=1000000,overlap=100000");
    let outcome = play(&[&spec], &in_time_order(sent.into_iter().flatten()));
    assert_eq!((outcome.dropped(), outcome.counter("restarts")), (vec![("duplicate", 4000)], 2));
    own_hits(&outcome).chunks(4000).for_each(|got| assert_sorted(got.to_vec(), &hits));
    let starts =
        outcome.records.iter().filter(|out| out.starts_run).map(|out| slice_of(out).span());
    assert!(starts.eq([0..MS, 0..MS]));
}

#[test]
fn a_copy_of_a_long_datagram_is_dropped_whole() {
    let rng = &mut Rng::with_seed(6);
    let hits = random_hits(rng, &[3000], 10 * MS);
    let sent = send(rng, &hits, (700, 0), |_, _| {});
    let twice = Vec::from_iter(sent.iter().flat_map(|own| [own.clone(), own.clone()]));
    let outcome = play(&[&format!("{HITS},slice=10000000")], &twice);
    assert_sorted(own_hits(&outcome), &hits);
}

#[test]
fn a_time_may_wrap_inside_a_datagram() {
    let times = Vec::from_iter((0..6000_u32).map(|n| (n * 37) as u16));
    let sent = times.chunks(70).zip(0..).map(|(times, n)| {
        let data = times.iter().flat_map(|time| time.to_be_bytes()).collect();
        Datagram { at: n * MS, channel: 0, sender: 0, data }
    });
    let sent = Vec::from_iter(sent);
    for options in ["512", "1000", "1023,overlap=100", "512,ordered=true,overlap=9"] {
        let outcome = play(&[&format!("hits:size=2,time=u16be@0,slice={options}")], &sent);
        let slices = outcome.records.iter().map(slice_of);
        let got = slices.flat_map(|own| own.hits_in(own.span())).map(|hit| hit.time as u16);
        assert_same(&Vec::from_iter(got), &times);
        assert_eq!((outcome.counter("restarts"), outcome.dropped()), (0, vec![]));
    }
}

#[test]
fn a_return_to_zero_during_a_silence_is_a_restart() {
    for (silence, restarts) in [(MS, 0), (10_000 * MS, 1)] {
        let sent = [(0, 50_000_u16), (MS, 51_000), (silence + MS, 3), (silence + 2 * MS, 2000)];
        let sent = sent.map(|(at, time)| Datagram::new(at, 0, time.to_be_bytes()));
        let outcome = play(&["hits:size=2,time=u16be@0,slice=1000,overlap=10"], &sent);
        assert_eq!((outcome.records.len(), outcome.counter("restarts")), (4, restarts));
        assert_eq!(outcome.records[2].starts_run, restarts > 0);
    }
}

#[test]
fn count_keep_and_stream_pick_the_hits_and_the_rest_is_counted() {
    // A header of a stream and a count, and then words of a kind and a time.
    let sent: [&[u8]; 6] = [
        &[7, 3, 1, 30, 0, 99, 1, 10, 1, 5],
        &[4, 2, 1, 30, 1, 20],
        &[4, 1, 0, 0],
        &[4, 0],
        &[4, 2, 1, 1],
        &[4],
    ];
    let sent = sent.map(|data| Datagram { at: 0, channel: 0, sender: 0, data: data.into() });
    let spec = "hits:skip=2,size=2,time=u8@1,slice=64,keep=u8@0==1,stream=u8@0";
    let outcome = play(&[&format!("{spec},count=u8@1")], &sent);
    let [slice] = Vec::from_iter(outcome.records.iter().map(slice_of))[..] else { panic!() };
    assert_eq!(slice.data(), [1, 10, 1, 20, 1, 30, 1, 30]);
    assert!(slice.hits().map(|hit| hit.source).eq([1, 0, 0, 1]));
    assert!(slice.sources().map(|source| source.stream).eq([4, 7]));
    assert_eq!((outcome.counter("filtered"), outcome.counter("empty")), (1, 1));
    assert_eq!(outcome.dropped(), [("malformed", 2)]);

    let odd = Datagram { data: vec![4, 0, 1, 1, 1], ..sent[0].clone() };
    assert_eq!(play(&[spec], &[odd]).counter("trimmed"), 1);
}

#[test]
fn bad_options_are_refused() {
    let cases = [
        ("time=u8@0,slice=1", "`size` is missing"),
        ("size=4,slice=1", "`time` is missing"),
        ("size=4,time=u8@0", "`slice` is missing"),
        ("size=4,time=u8@0,slice=0", "slice"),
        ("size=4,time=u32le@1,slice=9", "cannot read `time` in a hit of 4 bytes"),
        ("size=4,time=u8@0,keep=u8@4,slice=9", "cannot read `keep`"),
        ("size=4,time=u8@0,slice=9,overlap=10", "overlap"),
        ("size=4,time=u8@0,slice=9,wrap=35", "wraps at 35"),
        ("size=4,time=u8@0,slice=9,memory=64k", "has no room"),
    ];
    assert_refused("hits:", &cases);
}
