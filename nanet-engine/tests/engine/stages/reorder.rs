use fastrand::Rng;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, MS, Outcome, US, assert_same, key_of, keyed, play, refusal};

fn in_a_row(step: u64, keys: impl IntoIterator<Item = u32>) -> Vec<Datagram> {
    keys.into_iter().zip(1..).map(|(key, index)| keyed(index * step, 1, key)).collect()
}

fn keys_and_gaps(outcome: &Outcome, sender: u16) -> Vec<(u32, u32)> {
    let own = outcome.records.iter().filter(|record| record.sender == sender && !record.is_stray);
    own.map(|record| (key_of(&record.data), record.missing_before)).collect()
}

fn gapless(keys: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
    keys.into_iter().map(|key| (key, 0)).collect()
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn shuffled_senders_come_out_in_order_with_their_gaps(
        seed: u64, window in 1..40_usize, start in prop_oneof![any::<u32>(), u32::MAX - 300..],
    ) {
        let mut rng = Rng::with_seed(seed);
        let (mut datagrams, mut models, mut copies) = (Vec::new(), Vec::new(), 0);
        for sender in 0..3 {
            let kept: Vec<u32> = (0..400).filter(|_| rng.u8(..20) > 0).collect();
            let gaps = [0].into_iter().chain(kept.windows(2).map(|pair| pair[1] - pair[0] - 1));
            let mut keys: Vec<_> = kept.iter().map(|key| key.wrapping_add(start)).collect();
            models.push(keys.iter().copied().zip(gaps).collect::<Vec<_>>());
            keys.chunks_mut(window).for_each(|chunk| rng.shuffle(chunk));
            for (key, index) in keys.into_iter().zip(0..) {
                datagrams.push(keyed(index * US, sender, key));
                if rng.u8(..30) == 0 {
                    datagrams.push(keyed((index + rng.u64(..60)) * US, sender, key));
                    copies += 1;
                }
            }
        }
        datagrams.sort_by_key(|datagram| datagram.at);
        let outcome = play(&[&format!("reorder:window={window}")], &datagrams);
        for (model, sender) in models.iter().zip(0..) {
            assert_same(&keys_and_gaps(&outcome, sender), model);
            let missing = model.iter().map(|&(_, gap)| u64::from(gap)).sum::<u64>();
            assert_eq!(outcome.ledger.sources[&format!("10.0.0.1:{sender}")]["missing"], missing);
        }
        assert_eq!(outcome.dropped(), [("duplicate", copies)]);
    }

    #[test]
    fn a_wild_number_goes_alone_or_is_late(wild in 2000..u32::MAX - 2000, at in 1..199_usize) {
        let mut keys: Vec<_> = (1000..1200).collect();
        keys.insert(at, wild);
        let outcome = play(&["reorder:window=8"], &in_a_row(US, keys));
        assert_same(&keys_and_gaps(&outcome, 1), &gapless(1000..1200));
        // The upper half of the range is below the stream.
        let fate = if wild < 1 << 31 { (1, vec![]) } else { (0, vec![("late", 1)]) };
        assert_eq!((outcome.counter("strays"), outcome.dropped()), fate);
    }

    #[test]
    fn a_restart_is_followed_even_when_shuffled_across(
        seed: u64, old in prop_oneof![Just(0), 100..u32::MAX - (2 << 20)], length in 60..200_u32,
    ) {
        let truth: Vec<_> = (old..old + length).chain(0..length).chain(0..length).collect();
        let (mut sent, mut rng) = (in_a_row(0, truth.clone()), Rng::with_seed(seed));
        sent.iter_mut().zip(0..).for_each(|(own, n)| own.data.push((n / length) as u8));
        let firsts = [1, 2].map(|run| sent[run * length as usize].data.clone());
        sent.chunks_mut(8).for_each(|chunk| rng.shuffle(chunk));
        sent.iter_mut().zip(0..).for_each(|(own, n)| own.at = n * US);
        let outcome = play(&["reorder:window=8"], &sent);
        assert_same(&keys_and_gaps(&outcome, 1), &gapless(truth));
        let marked = outcome.records.iter().filter(|out| out.starts_run);
        assert!(marked.map(|out| &out.data).eq(&firsts));
        assert_eq!(outcome.counter("restarts"), 2);
    }
}

#[test]
fn narrow_and_little_endian_counters_wrap_without_loss() {
    for (spec, bytes) in [("bits=8", 1), ("bits=12,endian=little", 2), ("bits=64,endian=little", 8)]
    {
        let data = |index: u64| [&[9], &index.wrapping_sub(700).to_le_bytes()[..bytes]].concat();
        let datagrams: Vec<_> =
            (0..5000).map(|at| Datagram { data: data(at ^ 3), ..keyed(at, 1, 0) }).collect();
        let outcome = play(&[&format!("reorder:offset=1,window=4,{spec}")], &datagrams);
        assert_same(&outcome.data(), &Vec::from_iter((0..5000).map(data)));
        assert!(outcome.ledger.counters.is_empty());
    }
}

#[test]
fn a_gap_is_waited_for_as_long_as_hold_and_then_its_datagram_is_late() {
    let datagrams = [(0, 1), (10, 2), (20, 4), (30, 5), (40, 3), (50, 6)];
    let outcome = play(&["reorder:hold=2ms"], &datagrams.map(|(at, key)| keyed(at * MS, 1, key)));
    assert_eq!(keys_and_gaps(&outcome, 1), [(1, 0), (2, 0), (4, 1), (5, 0), (6, 0)]);
    assert!(outcome.records.iter().map(|record| record.at / MS).eq([2, 10, 22, 30, 50]));
    assert_eq!(outcome.dropped(), [("late", 1)]);
}

#[test]
fn a_long_loss_is_a_gap_and_a_delayed_block_is_late() {
    let with_block = |block| (0..50).chain(5000..5050).chain(block).chain(5050..5100);
    for end in [54, 90] {
        let outcome = play(&["reorder:window=4"], &in_a_row(US, with_block(50..end)));
        let model = [gapless(0..50), vec![(5000, 4950)], gapless(5001..5100)].concat();
        assert_same(&keys_and_gaps(&outcome, 1), &model);
        assert_eq!(outcome.dropped(), [("late", u64::from(end - 50))]);
    }
}

#[test]
fn a_counter_that_starts_again_with_each_frame_loses_only_what_was_lost() {
    let packet = |n: u32| {
        let mut datagram = keyed(u64::from(n) * 10 * US, 1, n % 20);
        datagram.data.push((n / 20) as u8);
        datagram
    };
    for lost in [20, 27, 39] {
        let sent: Vec<_> = (0..400).filter(|&n| n != lost).map(packet).collect();
        let outcome = play(&["reorder"], &sent);
        assert_same(&outcome.data(), &Vec::from_iter(sent.into_iter().map(|own| own.data)));
        assert_eq!(outcome.counter("restarts"), 19);
    }
}

#[test]
fn a_default_hold_outwaits_the_stages_before_it() {
    let both = |key: u32| (0..2).map(move |sender| keyed(u64::from(key) * MS, sender, key));
    let sent = (0..1000).flat_map(both).filter(|own| (own.sender, own.at) != (1, 300 * MS));
    let outcome = play(&["reorder:window=500", "merge"], &Vec::from_iter(sent));
    assert_eq!((outcome.in_order().len(), outcome.dropped()), (1000, vec![]));
    assert_eq!((outcome.counter("incomplete"), outcome.counter("strays")), (1, 0));
}

#[test]
fn a_wild_number_that_is_first_or_alone_costs_no_other() {
    for wild in [7, 5000, 0x7000_0000, 0xF000_0000] {
        for (step, at) in [(US, 0), (1000 * MS, 20)] {
            let mut keys: Vec<_> = (1000..1040).collect();
            keys.insert(at, wild);
            let outcome = play(&["reorder"], &in_a_row(step, keys));
            let keys = outcome.records.iter().map(|record| key_of(&record.data));
            assert!(keys.filter(|&key| key != wild).eq(1000..1040), "{wild} at {at}");
        }
    }
}

#[test]
fn memory_and_senders_are_bounded() {
    let long =
        |key| Datagram { data: [keyed(0, 1, key).data, vec![0; 9000]].concat(), ..keyed(0, 1, 0) };
    let outcome = play(&["reorder:memory=64k"], &Vec::from_iter((0..60).map(|key| long(2 * key))));
    assert_eq!((outcome.records.len(), outcome.dropped()), (60, vec![]));
    assert!(outcome.counter("memory_full") > 0);

    let mut datagrams: Vec<_> = (0..5000).map(|sender| keyed(0, sender, 0)).collect();
    datagrams.push(keyed(1000 * MS, 9999, 0));
    let outcome = play(&["reorder"], &datagrams);
    assert_eq!(outcome.dropped(), [("too_many_sources", 904)]);
    assert_eq!((outcome.records.len(), outcome.ledger.sources.len()), (4097, 4096));
}

#[test]
fn bad_keys_are_refused_with_the_remedy() {
    assert!(refusal("reorder:bits=65").contains("from 4 to 64"));
    assert!(refusal("reorder:bits=8,window=100").contains("from 1 to 64"));
    assert!(refusal("reorder:window=-1").contains("from 1 to 65536"));
    assert!(refusal("reorder:endian=middle").ends_with("endian: `middle`: write big or little"));
    assert!(refusal("reorder:by=port").ends_with("write 5-tuple, flow, sender, channel or none"));
    assert!(refusal("reorder:memory=1k").contains("from 64k"));
    assert!(refusal("reorder:widow=3").contains("window"));
}

#[test]
fn a_bad_number_is_refused_with_its_form() {
    for spec in ["merge:tolerance=1k", "na62-rich:window=0x10"] {
        assert!(refusal(spec).contains("in digits alone"), "{spec}");
    }
}

#[test]
fn a_gap_outlives_the_record_that_reported_it() {
    for (stage, length) in [("strip:bytes=6", 4), ("lz4-compress:max=6", 7)] {
        let mut datagrams = in_a_row(US, [0, 1, 3, 6, 7, 8]);
        datagrams[2..4].iter_mut().for_each(|datagram| datagram.data.resize(length, 0));
        let outcome = play(&["reorder", stage], &datagrams);
        assert!(outcome.records.iter().map(|record| record.missing_before).eq([0, 0, 3, 0]));
    }
}

#[test]
fn a_sender_on_two_channels_has_a_row_for_each() {
    let datagrams =
        [(0, 0), (0, 1), (1, 0)].map(|(channel, key)| Datagram { channel, ..keyed(0, 1, key) });
    for stage in ["reorder", "sort", "merge"] {
        let rows = play(&[stage], &datagrams).ledger.sources;
        let received = |channel| rows[&format!("10.0.0.1:1 on channel {channel}")]["received"];
        assert_eq!([0, 1].map(received), [2, 1]);
    }
}
