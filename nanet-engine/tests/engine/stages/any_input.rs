//! Whatever comes in, a stage neither panics nor sticks, keeps to `hold`, and accounts for it all.

use clop::Frame;
use fastrand::Rng;
use na62::{Time, m2egp, mep, mgp};
use proptest::prelude::*;

use super::merge::read;
use crate::cases;
use crate::rig::play::{Datagram, MS, Outcome, US, play};

/// Keys that creep, repeat, step back, leap and restart, in one of the formats, sometimes damaged.
/// With `uniform`, every NA62 packet has that many fragments, and every RICH fragment as many hits.
pub fn erratic_traffic(rng: &mut Rng, stage: &str, uniform: Option<u8>) -> Vec<Datagram> {
    let (mut keys, mut counters, mut at) = ([rng.u64(..); 4], [0_u8; 4], 0);
    let (calm, longest_pause) = (rng.u32(8..200), US << rng.u8(..12));
    let mut next = |_| {
        let source = rng.usize(..4);
        let key = &mut keys[source];
        match rng.u32(..calm) {
            0 => *key = rng.u64(..),
            1 => *key = rng.u64(..50),
            2 => *key = key.wrapping_sub(rng.u64(..100)),
            3 => *key = key.wrapping_add(1 << rng.u8(..64)),
            4 => counters[source] = rng.u8(..),
            _ => *key = key.wrapping_add(rng.u64(..6)),
        }
        counters[source] = counters[source].wrapping_add(1);
        let mut key = if rng.u32(..calm) == 0 { rng.u64(..) } else { *key };
        let mut data = if stage.starts_with("na62-rich") {
            let mut writer = mgp::Writer::new(source as u8, counters[source]);
            for _ in 0..uniform.unwrap_or_else(|| rng.u8(..4)) {
                let time = Time { coarse: key as u32, fine: rng.u8(..) };
                let hits = uniform.map_or_else(|| 1 << rng.u8(..10), usize::from);
                writer.push(time, &vec![511; hits]).unwrap();
                key = key.wrapping_add(rng.u64(..4) << if rng.u32(..calm) == 0 { 28 } else { 0 });
            }
            writer.bytes().to_vec()
        } else if stage.starts_with("na62-mep") {
            let mut writer = mep::Writer::new(0x1C, source as u8, key as u32);
            let fragments = uniform.unwrap_or_else(|| rng.u8(..6));
            (0..fragments).for_each(|_| writer.push(0, false, &[1; 70]).unwrap());
            writer.bytes().to_vec()
        } else if stage == "lz4-decompress" {
            let block = [4, 0x22, 0x4D, 0x18, 0x60, 0x40, 0x82, 8, 0, 0, 0];
            [&block[..], &key.to_le_bytes(), &[0; 4]].concat()
        } else {
            [&key.to_le_bytes()[..], &vec![0; (1 << rng.u8(..14)) - 1]].concat()
        };
        match (rng.u8(..40), rng.usize(..data.len())) {
            (0, length) => data.truncate(length),
            (1, index) => data[index] = rng.u8(..),
            _ => {}
        }
        at += rng.u64(..longest_pause);
        Datagram { at, channel: source as u16 % 2, sender: source as u16, data }
    };
    (0..1000).map(&mut next).collect()
}

/// Checks an NA62 stage, which drops whole packets or single fragments, and emits parts of them.
///
/// `packets` has the size of each fragment of each well-formed packet, in the unit of `delivered`.
/// The counters say how many were dropped but not which, so they bound the loss. If all sizes are
/// equal, the bounds meet.
fn assert_accounted(outcome: &Outcome, packets: &[Vec<u64>], delivered: u64) {
    let dropped = |reason| outcome.drops(reason);
    assert_eq!(dropped("malformed"), outcome.ledger.received - packets.len() as u64);
    let late = dropped("late_fragments");
    let whole = outcome.ledger.dropped.values().sum::<u64>() - dropped("malformed") - late;

    let fragments = packets.concat();
    let sums = packets.iter().filter(|own| !own.is_empty()).map(|own| own.iter().sum::<u64>());
    let least = whole * sums.clone().min().unwrap() + late * fragments.iter().min().unwrap();
    let most = whole * sums.max().unwrap() + late * fragments.iter().max().unwrap();
    let lost = fragments.iter().sum::<u64>().checked_sub(delivered).expect("more out than in");
    // The hits beyond an event's 255th are cut off, and only the event is counted.
    let cut = outcome.counter("cut_events");
    assert!(lost >= least + cut && (lost <= most || cut > 0), "{lost} lost: {:?}", outcome.ledger);
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn a_holding_stage_keeps_its_bounds(
        seed: u64, bits in prop::sample::select(&[4, 8, 32, 64]), ordered: bool, stage in 0..6_usize,
        uniform in prop::option::of(1..4_u8),
    ) {
        let key = format!("bits={bits},endian=little");
        let stage = &[
            format!("reorder:{key},window=4"),
            format!("sort:{key},ordered={ordered}"),
            format!("merge:{key},ordered={ordered},tolerance={}", seed % 3),
            format!("na62-mep:ordered={ordered}"),
            format!("na62-rich:window={}", [0, 3, u32::MAX][seed as usize % 3]),
            format!("assemble:{key},ordered={ordered},slot=u8@1%4,slots=4,size=8"),
        ][stage];
        let datagrams = erratic_traffic(&mut Rng::with_seed(seed), stage, uniform);
        let outcome = play(&[&format!("{stage},hold=1ms,memory=66k")], &datagrams);
        assert!(outcome.longest_wait() <= MS);
        let (sent, got) = (datagrams.iter().map(|own| &own.data[..]), outcome.data());
        let fragments = || got.iter().map(|record| read(record).1.len() as u64).sum::<u64>();
        let dropped: u64 = outcome.ledger.dropped.values().sum();
        match stage.split_once(':').unwrap().0 {
            "na62-mep" => {
                let packets = sent.filter_map(|data| mep::Packet::parse(data).ok());
                let sizes = packets.map(|packet| vec![1; packet.fragment_count().into()]);
                assert_accounted(&outcome, &Vec::from_iter(sizes), fragments());
            }
            "na62-rich" => {
                let packets = sent.filter_map(|data| mgp::Packet::parse(data).ok());
                let sizes = packets.map(|own| own.fragments().map(|f| f.hit_count() as u64).collect());
                let hits = got.iter().map(|own| m2egp::Event::parse(own).unwrap().hits().len() as u64);
                assert_accounted(&outcome, &Vec::from_iter(sizes), hits.sum());
            }
            "assemble" => {
                let frames = got.iter().map(|record| Frame::parse(record).unwrap());
                assert_eq!(frames.map(|own| 4 - own.missing() as u64).sum::<u64>() + dropped, 1000);
            }
            "merge" => assert_eq!(fragments() + dropped, 1000),
            _ => assert_eq!(got.len() as u64 + dropped, 1000),
        }
    }

    #[test]
    fn rubbish_is_unpacked_or_counted(seed: u64, stage in "lz4-decompress(:format=block,max=500)?") {
        let datagrams = erratic_traffic(&mut Rng::with_seed(seed), &stage, None);
        let outcome = play(&[&stage], &datagrams[..100]);
        assert_eq!(outcome.ledger.emitted + outcome.ledger.dropped.values().sum::<u64>(), 100);
    }
}
