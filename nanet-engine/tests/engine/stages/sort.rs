use fastrand::Rng;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, MS, US, assert_same, jitter, key_of, keyed, play};

/// Three senders on one clock, which counts 40 a microsecond from `start`. In the model's order.
fn burst(rng: &mut Rng, began: u64, start: u32) -> Vec<Datagram> {
    let mut datagrams = Vec::new();
    for sender in 0..3 {
        let mut elapsed = 0;
        while elapsed < 10 * MS {
            elapsed += US * rng.u64(1..40 * (1 + u64::from(sender)));
            let time = start.wrapping_add((elapsed / 25) as u32);
            datagrams.push(keyed(began + elapsed, sender, time));
        }
    }
    datagrams.sort_by_key(|datagram| (datagram.at, datagram.sender));
    datagrams
}

fn data(datagrams: &[Datagram]) -> Vec<Vec<u8>> {
    datagrams.iter().map(|datagram| datagram.data.clone()).collect()
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn any_arrival_order_within_half_a_hold_gives_time_order(
        seed: u64, start in prop_oneof![any::<u32>(), u32::MAX - 300_000..], delay in 0..MS / 2,
    ) {
        let mut rng = Rng::with_seed(seed);
        let truth = burst(&mut rng, 0, start);
        let outcome = play(&["sort:hold=1ms"], &jitter(&mut rng, &truth, delay));
        assert_same(&outcome.data(), &data(&truth));
        assert_eq!(outcome.longest_wait(), MS);
    }

    #[test]
    fn a_wild_time_goes_alone_and_a_restart_costs_nothing(
        seed: u64, wild in 1 << 24..u32::MAX - (1 << 24), pause in 0..5 * MS,
        spec in prop::sample::select(&["sort:hold=1ms", "sort:hold=1s,ordered=true", "sort:ordered=true"]),
    ) {
        let mut rng = Rng::with_seed(seed);
        let truth = [burst(&mut rng, 0, 0), burst(&mut rng, 10 * MS + 120 * US + pause, 0)].concat();
        let mut datagrams = truth.clone();
        datagrams.push(keyed(rng.u64(2 * MS..8 * MS), rng.u16(..3), wild));
        datagrams.iter_mut().for_each(|datagram| datagram.at += 200 * US * u64::from(datagram.sender));
        let outcome = play(&[spec], &jitter(&mut rng, &datagrams, 0));
        let (wilds, rest): (Vec<_>, Vec<_>) =
            outcome.data().into_iter().partition(|data| key_of(data) == wild);
        assert_same(&rest, &data(&truth));
        assert_eq!(wilds.len() as u64 + outcome.ledger.dropped.values().sum::<u64>(), 1);
        assert_eq!(outcome.counter("restarts"), 1);
    }
}

#[test]
fn ordered_senders_wait_only_for_each_other_or_for_hold() {
    let is_sent = |&index: &u64| index < 100 || index % 2 == 0;
    let datagrams: Vec<_> =
        (0..400).filter(is_sent).map(|at| keyed(at * 10 * US, at as u16 % 2, at as u32)).collect();
    let outcome = play(&["sort:sources=2,ordered=true,hold=1ms"], &datagrams);
    assert_same(&outcome.data(), &data(&datagrams));
    let waits: Vec<_> = outcome.records.iter().map(|record| record.at - record.arrival).collect();
    // At the start, a sender's first record alone could be an intruder's.
    assert_eq!(waits[..2], [30 * US, 20 * US]);
    assert_eq!((&waits[2..99], &waits[100..150]), (&[10 * US; 97][..], &[MS; 50][..]));
}

#[test]
fn what_comes_after_its_turn_is_late() {
    let on_time = |at: u64| keyed(at * 100 * US, at as u16 % 2, 1000 + at as u32);
    let mut datagrams: Vec<_> = (0..200).map(on_time).collect();
    datagrams.splice(100..100, [keyed(10 * MS, 0, 1010), keyed(10 * MS, 1, 1020)]);
    let outcome = play(&["sort:hold=2ms"], &datagrams);
    assert_same(&outcome.data(), &data(&Vec::from_iter((0..200).map(on_time))));
    assert_eq!(outcome.dropped(), [("late", 2)]);
}

#[test]
fn a_sender_that_restarts_alone_costs_the_other_nothing() {
    let time =
        |at: u64| (if at >= 1000 && at.is_multiple_of(2) { at - 1000 } else { at + 50_000 }) as u32;
    let datagrams: Vec<_> =
        (0..2000).map(|at| keyed(at * 10 * US, at as u16 % 2, time(at))).collect();
    let outcome = play(&["sort:hold=1ms"], &datagrams);
    for sender in 0..2 {
        let own = outcome.records.iter().filter(|record| record.sender == sender);
        assert!(
            own.map(|record| key_of(&record.data)).eq((sender.into()..2000).step_by(2).map(time))
        );
    }
    assert!(outcome.counter("strays") > 400);
}

#[test]
fn a_step_back_is_marked_after_two_restarts_with_nothing_between() {
    let sent = [
        (1000, 1, 1000),
        (1300, 0, 1001),
        (3301, 1, 1000),
        (11_812, 2, 2),
        (11_813, 3, 1006),
        (11_814, 0, 979),
    ];
    let sent = sent.map(|(at, sender, key)| keyed(at * US, sender, key));
    let outcome = play(&["sort:hold=1ms,by=sender,sources=1"], &sent);
    let in_order = outcome.records.iter().filter(|out| !out.is_stray);
    let keys: Vec<_> = in_order.map(|out| (key_of(&out.data), out.starts_run)).collect();
    assert_eq!(outcome.records.len(), sent.len());
    assert!(keys.is_sorted_by(|a, b| b.1 || a.0 <= b.0), "{keys:?}");
}
