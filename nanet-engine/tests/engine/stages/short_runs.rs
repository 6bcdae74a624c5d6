//! Streams that give little evidence: short bursts, sparse events, and a wild key at the start.

use std::time::Duration;

use fastrand::Rng;
use na62::sim::{Beam, Format, Readout};
use proptest::prelude::*;

use super::merge::read;
use super::rich::traffic;
use crate::cases;
use crate::rig::play::{Datagram, MS, US, assert_same, key_of, keyed, play};

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn bursts_of_a_few_packets_are_kept_apart(seed: u64, burst in 80..400_u32, pause in 0..3_u64) {
        let pause = Duration::from_millis(pause * 30);
        let beam = Beam::new(seed).burst_events(burst).pause(pause);
        let events: Vec<_> = beam.events().take(3 * burst as usize).collect();
        let rng = &mut Rng::with_seed(seed);

        let outcome = play(&["na62-rich"], &traffic(rng, Format::Mgp, &events));
        assert_same(&outcome.data(), &Vec::from_iter(events.iter().map(|event| event.m2egp())));

        let built = play(&["na62-mep"], &traffic(rng, Format::Mep, &events)).data();
        let built = built.iter().map(|record| read(record)).map(|event| (event.0, event.1.len()));
        let truth = events.iter().map(|event| (event.number.into(), 4));
        assert_same(&Vec::from_iter(built), &Vec::from_iter(truth));
    }

    #[test]
    fn events_further_apart_than_hold_all_come_out(seed: u64, rate in 100.0..2000.0) {
        let events: Vec<_> = Beam::new(seed).rate(rate).events().take(40).collect();
        let datagrams = traffic(&mut Rng::with_seed(seed), Format::Mgp, &events);
        let outcome = play(&["na62-rich:hold=1ms"], &datagrams);
        assert_same(&outcome.data(), &Vec::from_iter(events.iter().map(|event| event.m2egp())));
    }

    #[test]
    fn short_runs_of_a_counter_are_kept_apart(length in 20..70_u32, pause in 0..2_u64) {
        let mut datagrams = Vec::new();
        for (run, key, sender) in (0..6 * length).map(|n| (n / 2 / length, n / 2 % length, n % 2)) {
            let at = u64::from(run) * pause * 200 * MS + datagrams.len() as u64 * US;
            datagrams.push(keyed(at, sender as u16, key));
            datagrams.last_mut().unwrap().data.push(run as u8);
        }
        let truth: Vec<_> = (0..3).flat_map(|_| 0..length).collect();
        let merged = play(&["merge"], &datagrams).data();
        let merged = merged.iter().map(|record| read(record)).filter(|event| event.1.len() == 2);
        assert_same(&Vec::from_iter(merged.map(|event| event.0 as u32)), &truth);
        let ordered = play(&["reorder:window=8"], &datagrams).records;
        let ordered = ordered.iter().filter(|record| record.sender == 0);
        assert_same(&Vec::from_iter(ordered.map(|record| key_of(&record.data))), &truth);
    }

    #[test]
    fn a_wild_time_among_the_first_costs_no_other(
        wild in 1 << 24..u32::MAX - (1 << 24), at in 0..8_usize, hold in "200us|1s",
    ) {
        let mut datagrams: Vec<_> =
            (0..300).map(|n| keyed(u64::from(n) * 10 * US, n as u16 % 2, 5000 + 100 * n)).collect();
        datagrams.insert(at, keyed(at as u64 * 10 * US, 0, wild));
        let sorted = play(&[&format!("sort:hold={hold}")], &datagrams).data();
        let sorted = sorted.iter().map(|data| key_of(data)).filter(|&key| key != wild);
        assert_same(&Vec::from_iter(sorted), &Vec::from_iter((0..300).map(|n| 5000 + 100 * n)));
    }
}

/// A packet that begins a burst, and ends above the last one, can still pass for the old burst's.
#[test]
fn bursts_of_three_events_with_no_pause_hardly_ever_split_one() {
    for seed in 100..110 {
        let events: Vec<_> = Beam::new(seed).rate(1e3).burst_events(3).events().take(300).collect();
        let packets = Readout::new(Format::Mgp).packets(events.clone());
        let sent = packets.map(|packet| Datagram { data: packet.bytes, ..keyed(packet.at, 1, 0) });
        let built = play(&["na62-rich"], &Vec::from_iter(sent)).in_order();
        let whole = events.iter().filter(|event| built.contains(&event.m2egp())).count();
        assert!(whole >= 297, "{whole} with seed {seed}");
    }
}
