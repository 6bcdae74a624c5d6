//! Frames that fill a buffer are written into it as their datagrams come.

use std::os::unix::fs::FileExt;

use clop_abi::reader::Reader;
use fastrand::Rng;
use nanet_engine::counters::Counts;
use nanet_engine::rdma::Shortage;
use nanet_engine::record::Pieces;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, MS, US, address, jitter};
use crate::rig::{ClopSpec, Rig, drain, records};

const SLOTS: u32 = 32;
const SIZE: usize = 2048;
const FRAME: usize = SLOTS as usize * SIZE;
/// One frame fits the first of these buffers, and many share the second.
const SNUG: usize = 100 << 10;
const ROOMY: usize = 1 << 20;

const BY_SLOT: &str = "assemble:key=u32be@0,slot=u32be@4,slots=32,size=2048,skip=12";
const CHAINS: [&[&str]; 7] = [
    &[BY_SLOT],
    &[BY_SLOT, "array:type=u16le"],
    &[BY_SLOT, "array:type=u16be"],
    &["assemble:key=u32be@0,slot=u32be@4,slots=32,size=2048,skip=12,take=length-12,each=source"],
    &["assemble:key=u32be@0,slot=u32be@4,slots=32,size=2048,skip=12,column.a=u64le@8+u8@-1"],
    &["assemble:key=u32be@0,at=u32be@4*2048-u8@8,bytes=65536,skip=12,column.a=u8@1500,hold=9ms"],
    &["assemble:at=(u32be@0*32+u32be@4)*2048-u8@8,bytes=65536,skip=12,by=none"],
];

fn datagram(rng: &mut Rng, at: u64, sender: u16, key: u32, slot: u32) -> Datagram {
    let mut data = [key, slot, 0].map(u32::to_be_bytes).concat();
    data.resize(12 + SIZE, 0);
    rng.fill(&mut data[12..]);
    Datagram { at, channel: 0, sender, data }
}

/// Runs of frames from a few senders, with every kind of fault.
fn traffic(rng: &mut Rng) -> Vec<Datagram> {
    let (senders, rarity) = (rng.u32(1..4), rng.choice([30, 300, 3000]).unwrap());
    let (mut sent, mut at, mut key) = (Vec::new(), 0, 0);
    for _ in 0..20 {
        key = if rng.u8(..10) == 0 { rng.u32(..=key) } else { key + 1 };
        at += rng.choice([0, 0, 0, 5 * MS, 80 * MS, 1500 * MS]).unwrap();
        for slot in 0..SLOTS {
            at += 10 * US;
            let sender = (slot * senders / SLOTS) as u16;
            let mut own = datagram(rng, at, sender, key, slot);
            match rng.u32(..rarity) {
                0 => continue,
                1 => sent.push(own.clone()),
                2 => sent.push(Datagram { sender: 9, ..own.clone() }),
                3 => sent.push(datagram(rng, at, sender, key, slot)),
                4 => own.data[rng.usize(..4)] ^= 1,
                5 => own.data[8] = rng.u8(..),
                6 => own.data.resize(12 + rng.usize(..2 * SIZE), 7),
                7 => own.at += rng.u64(..100 * MS),
                _ => {}
            }
            sent.push(own);
        }
    }
    let most = rng.choice([0, 50 * US, 600 * US]).unwrap();
    jitter(rng, &sent, most)
}

/// A stage's `emitted`, `dropped` and `counters`.
type Counters = (u64, Counts, Counts);

/// What the applications get in all, and the stages' counters. `whims` decides when they read, hand
/// over to another, and are watched by a tap.
fn run(
    stages: &[&str],
    sent: &[Datagram],
    size: usize,
    mut whims: Rng,
) -> (Vec<Vec<u8>>, Vec<Counters>) {
    let mut rig = Rig::with_stages(Shortage::Wait, stages);
    let spec = ClopSpec { timeout: whims.u64(..MS), ..ClopSpec::new(whims.usize(1..4), size) };
    let ((mut id, mut reader), mut got) = (rig.register(&spec), Vec::new());
    for (batch, number) in sent.chunks(1 + sent.len() % 5).zip(0..) {
        while !rig.engine.replay_to(batch[0].at) {
            got.extend(drain(&mut reader));
        }
        match whims.u8(..100) {
            0 => {
                rig.engine.router.finish(rig.engine.now(), id);
                got.extend(drain(&mut reader));
                rig.engine.router.remove(rig.engine.now(), id);
                (id, reader) = rig.register(&spec);
            }
            1 => {
                let mut tap = spec.clone();
                tap.filter.tap = true;
                let (tap, _) = rig.register(&tap);
                rig.engine.router.remove(rig.engine.now(), tap);
            }
            2..50 => got.extend(drain(&mut reader)),
            _ => {}
        }
        let cut = |data: &'_ Vec<u8>| if number % 3 == 0 { data.len() / 2 } else { data.len() };
        let tails = Vec::from_iter(batch.iter().map(|own| [&own.data[cut(&own.data)..]]));
        rig.engine.receive(|intake| {
            for (Datagram { sender, data, .. }, tail) in batch.iter().zip(&tails) {
                let payload = Pieces::new(&data[..cut(data)], tail, data.len()).unwrap();
                intake.payload(0, address(*sender).into(), payload);
            }
        });
    }
    while !rig.engine.flush_stages() {
        got.extend(drain(&mut reader));
    }
    rig.engine.router.finish(rig.engine.now(), id);
    got.extend(drain(&mut reader));
    let stages = rig.balanced_ledger(sent.len() as u64).stages.into_iter();
    (got, stages.map(|own| (own.emitted, own.dropped, own.counters)).collect())
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn they_equal_those_that_are_copied_at_the_end(seed: u64, chain in 0..CHAINS.len()) {
        let mut rng = Rng::with_seed(seed);
        let sent = traffic(&mut rng);
        let [ahead, plain] = [SNUG, ROOMY].map(|size| run(CHAINS[chain], &sent, size, rng.fork()));
        prop_assert_eq!(ahead.1, plain.1);
        prop_assert!(!plain.0.is_empty() && ahead.0 == plain.0);
    }
}

/// A card that has had all but the last datagram of its second frame, and those datagrams.
fn nearly_two_frames(stages: &[&str]) -> (Rig, Reader, Vec<Datagram>) {
    let (mut rig, mut rng) = (Rig::with_stages(Shortage::Drop, stages), Rng::with_seed(1));
    let (_, reader) = rig.register(&ClopSpec::new(2, SNUG));
    let sent = Vec::from_iter((0..64).map(|n| datagram(&mut rng, 0, 0, n / SLOTS, n % SLOTS)));
    sent[..63].iter().for_each(|own| rig.send(0, &own.data));
    (rig, reader, sent)
}

/// The memory of this process, and the address of a slot in the second buffer.
#[allow(clippy::disallowed_types)]
fn slot_in_ring(reader: &Reader, slot: usize) -> (std::fs::File, u64) {
    let memory = std::fs::File::options().read(true).write(true).open("/proc/self/mem").unwrap();
    (memory, reader.data_address() + (SNUG + slot * SIZE) as u64)
}

#[test]
fn a_payload_is_in_its_buffer_before_the_frame_is_complete_and_is_not_copied_again() {
    for chain in [0, 1, 4, 5, 6].map(|chain| CHAINS[chain]) {
        let first = format!("{},ordered=true,sources=1", chain[0]);
        let (mut rig, mut reader, sent) = nearly_two_frames(&[&[&*first], &chain[1..]].concat());
        let ((memory, address), mut found) = (slot_in_ring(&reader, 30), [0; SIZE]);
        memory.read_exact_at(&mut found, address).unwrap();
        assert!(found == sent[62].data[12..], "{chain:?}");

        memory.write_all_at(b"mark", address).unwrap();
        // An application that gets none of the frames does not disturb them.
        let (bystander, _) = rig.register(&ClopSpec::new(2, SNUG));
        rig.engine.router.remove(0, bystander);
        rig.send(0, &sent[63].data);
        rig.engine.router.finish(0, 0);
        let frames = drain(&mut reader);
        assert!(frames[1][30 * SIZE..].starts_with(b"mark"));
        assert_eq!(frames[1][31 * SIZE..FRAME], sent[63].data[12..]);
    }
}

#[test]
fn an_application_that_writes_on_a_frame_cannot_pass_it_to_the_next() {
    for is_spoilt in [false, true] {
        let (mut rig, reader, sent) =
            nearly_two_frames(&[&format!("{BY_SLOT},ordered=true,sources=1")]);
        if is_spoilt {
            let (memory, address) = slot_in_ring(&reader, 7);
            memory.write_all_at(b"mark", address).unwrap();
        }
        rig.engine.router.remove(0, 0);
        let (id, mut next) = rig.register(&ClopSpec::new(2, SNUG));
        rig.send(0, &sent[63].data);
        rig.engine.router.finish(0, id);

        let frame = next.take().map(|buffer| records(&buffer)[0][..FRAME].to_vec());
        let whole = sent[32..].iter().flat_map(|own| own.data[12..].to_vec()).collect();
        assert!(frame == (!is_spoilt).then_some(whole));
        let dropped = &rig.ledger().stages[0].dropped;
        assert_eq!(dropped.get("overwritten"), is_spoilt.then_some(&32));

        let (id, mut third) = rig.register(&ClopSpec::new(2, SNUG));
        (0..SLOTS).for_each(|slot| rig.send(0, &datagram(&mut Rng::new(), 0, 0, 2, slot).data));
        rig.engine.router.finish(0, id);
        assert_eq!(third.take().unwrap().rows()[0].missing_before, u32::from(is_spoilt));
    }
}

#[test]
fn a_dropped_datagram_that_overstates_its_frame_does_not_misplace_it() {
    let spec = "assemble:key=u32be@0,at=u32be@4*2048,bytes=u8@8*2048,max=64k,skip=12,stream=1/u8@9";
    let mut rig = Rig::with_stages(Shortage::Drop, &[&format!("{spec},ordered=true,sources=1")]);
    let ((id, mut reader), mut rng) = (rig.register(&ClopSpec::new(2, SNUG)), Rng::with_seed(1));
    let mut frames = [Vec::new(), Vec::new()];
    for (key, slots) in [(0, 24), (1, 10)] {
        for slot in 0..slots {
            let mut data = datagram(&mut rng, 0, 0, key, slot).data;
            if slot == 1 {
                // Its `stream` has no value, and its frame would need a buffer of its own.
                data[8] = 32;
                rig.send(0, &data);
            }
            (data[8], data[9]) = (slots as u8, 1);
            rig.send(0, &data);
            frames[key as usize].extend(&data[12..]);
        }
    }
    rig.engine.router.finish(0, id);
    let buffer = reader.take().unwrap();
    let got = records(&buffer);
    assert!(got.len() == 2 && got.iter().zip(&frames).all(|(got, sent)| got.starts_with(sent)));
}
