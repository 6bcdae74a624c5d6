//! A source whose keys only rise loses nothing, whatever its gaps.

use fastrand::Rng;
use proptest::prelude::*;

use super::one_fault::{read, write};
use crate::cases;
use crate::rig::play::{Datagram, US, assert_same, key_of, keyed, play};

/// Runs of any length down to one, between gaps of up to `1 << bits`.
fn keys(rng: &mut Rng, bits: u8) -> Vec<u32> {
    let (mut keys, mut key, longest) = (Vec::new(), 0, rng.u8(1..9));
    while keys.len() < 600 {
        let most = 1 << rng.u8(..longest);
        let run = rng.u32(1..=most);
        keys.extend(key..key + run);
        let most = 1 << rng.u8(..=bits);
        key += run + rng.u32(..most);
    }
    keys
}

fn with_gaps(keys: &[u32]) -> Vec<(u32, u32)> {
    let gaps = [0].into_iter().chain(keys.windows(2).map(|pair| pair[1] - pair[0] - 1));
    keys.iter().copied().zip(gaps).collect()
}

/// The keys that go out in order with their gaps, and the strays.
fn reordered(spec: &str, step: u64, keys: &[u32]) -> (Vec<(u32, u32)>, Vec<u32>) {
    let datagrams = Vec::from_iter(keys.iter().zip(0..).map(|(&key, n)| keyed(n * step, 1, key)));
    let outcome = play(&[spec], &datagrams);
    assert_eq!(outcome.dropped(), []);
    let (strays, out): (Vec<_>, Vec<_>) = outcome.records.iter().partition(|out| out.is_stray);
    let out = out.iter().map(|out| (key_of(&out.data), out.missing_before));
    (out.collect(), strays.iter().map(|out| key_of(&out.data)).collect())
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn reorder_reports_every_gap_exactly(
        seed: u64, window in 1..100, step in prop::sample::select(&[1, 20, 300, 2000]),
    ) {
        let keys = keys(&mut Rng::with_seed(seed), 22);
        let (out, _) = reordered(&format!("reorder:window={window},hold=1ms"), step * US, &keys);
        assert_same(&out, &with_gaps(&keys));
    }

    #[test]
    fn a_wild_number_among_the_gaps_goes_alone(
        seed: u64, wild in 1 << 28..1_u32 << 31, at in 1..590_usize,
    ) {
        let keys = keys(&mut Rng::with_seed(seed), 14);
        let (out, strays) = reordered("reorder", US, &[&keys[..at], &[wild], &keys[at..]].concat());
        assert_same(&out, &with_gaps(&keys));
        assert_eq!(strays, [wild]);
    }

    #[test]
    fn joined_sources_lose_nothing(
        seed: u64, sources in 1..=4_u8, step in prop::sample::select(&[1, 20, 300, 2000]),
        stage in "sort|merge|na62-mep|na62-rich", skew in 0..130 * US, ordered: bool,
    ) {
        let mut rng = Rng::with_seed(seed);
        let keys = keys(&mut rng, if stage == "na62-mep" { 15 } else { 22 });
        let (mut datagrams, mut counters) = (Vec::new(), [0_u8; 4]);
        for (&key, n) in keys.iter().zip(0..) {
            let sure = rng.u8(..sources);
            for source in (0..sources).filter(|&source| source == sure || rng.bool()) {
                let counter = &mut counters[usize::from(source)];
                let data = write(&stage, source, (*counter).into(), key);
                *counter = counter.wrapping_add(1);
                let at = n * step * US + skew * u64::from(source);
                datagrams.push(Datagram { data, ..keyed(at, source.into(), 0) });
            }
        }
        datagrams.sort_by_key(|datagram| datagram.at);
        // A stray byte keeps the stream open until all have had their time.
        let end = datagrams.last().unwrap().at + 2000 * US;
        datagrams.push(Datagram { data: vec![0], ..keyed(end, 0, 0) });
        // An event counts as whole without a source that is neither stated nor heard yet.
        let stated = if stage == "na62-rich" { String::new() } else { format!("sources={sources},ordered={ordered}") };
        let outcome = play(&[&format!("{stage}:hold=1ms,{stated}")], &datagrams);
        assert_eq!((outcome.dropped(), outcome.counter("restarts")), (vec![("malformed", 1)], 0));
        let mut out = Vec::from_iter(outcome.records.iter().map(|out| read(&stage, out).0));
        if stage == "sort" {
            assert_eq!(out.len(), datagrams.len() - 1);
            out.dedup();
        }
        assert_same(&out, &keys);
        if stage == "na62-mep" {
            let gaps = outcome.records.iter().map(|out| out.missing_before);
            assert_same(&Vec::from_iter(out.into_iter().zip(gaps)), &with_gaps(&keys));
        }
    }
}

#[test]
fn regular_bursts_of_loss_and_a_few_survivors_cost_nothing() {
    let bursts = (0..200_000).filter(|key| *key < 1000 || key % 364 < 64).collect();
    let survivors = (0..1000).chain(1200..1205).chain(1400..2000).collect();
    for keys in [bursts, survivors] as [Vec<u32>; 2] {
        assert_same(&reordered("reorder", 5 * US, &keys).0, &with_gaps(&keys));
    }
}
