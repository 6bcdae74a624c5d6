//! What a stage keeps, how that grows, and how it goes out when a wait ends.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use clop_abi::reader::Reader;
use nanet_engine::channels::ChannelSet;
use nanet_engine::engine::Engine;
use nanet_engine::rdma::Shortage;
use nanet_engine::stage::{Budget, Catalog};

use crate::rig::play::{MS, US};
use crate::rig::{ClopSpec, Rig};

const MIB: usize = 1 << 20;

/// A live card with one stage, and a ring whose buffers hold eight records each.
fn live(stage: &str, budget: &Arc<Budget>, buffers: usize) -> (Rig, Reader) {
    let (mut rig, channels) = (Rig::new(Shortage::Drop), [0].into_iter().collect());
    let chain = Catalog::default()
        .chain_in(budget, channels, [(Path::new(""), stage)].into_iter())
        .unwrap();
    rig.engine =
        Engine::new(channels, ChannelSet::default(), Vec::from_iter(chain), Shortage::Drop);
    let (_, reader) = rig.register(&ClopSpec::new(buffers as _, 64 << 10));
    (rig, reader)
}

fn send(rig: &mut Rig, at: u64, sender: u16, key: u32) {
    let mut data = [0; 8000];
    data[..4].copy_from_slice(&key.to_be_bytes());
    rig.engine.advance(at);
    rig.send_from(sender, &data);
}

/// What the stage holds and has emitted, and how often it has run out of memory.
fn state(rig: &mut Rig) -> (u64, u64, u64) {
    let stage = rig.ledger().stages.pop().unwrap();
    (stage.held, stage.emitted, stage.counters.get("memory_full").copied().unwrap_or(0))
}

#[test]
fn memory_grows_ahead_of_need_until_the_stages_have_spent_their_budget() {
    let asked = Arc::new(AtomicUsize::new(0));
    let tell = Arc::clone(&asked);
    let budget =
        Arc::new(Budget::new(40 * MIB, move |pages| _ = tell.fetch_add(pages.len(), Relaxed)));
    let [(mut first, _one), (mut second, _other)] = [(); 2].map(|()| live("sort", &budget, 4));
    for key in 0..7000 {
        send(&mut first, u64::from(key) * US, 1, key);
        // It starts with 32 MiB.
        assert!(key as usize * 8000 < 24 * MIB + asked.load(Relaxed));
    }
    assert_eq!(state(&mut first), (7000, 0, 0));

    (0..7000).for_each(|key| send(&mut second, u64::from(key) * US, 1, key));
    let (held, _, ran_out) = state(&mut second);
    assert!(ran_out > 0 && held as usize * 8000 <= 32 * MIB && asked.load(Relaxed) <= 40 * MIB);
}

#[test]
fn a_given_memory_is_the_bound_and_one_old_record_does_not_pin_it() {
    let (mut rig, mut reader) = live("sort:memory=1MiB,sources=2,ordered=true", &Arc::default(), 8);
    for key in 0..2000 {
        send(&mut rig, u64::from(key) * US, key as u16 % 2, if key == 50 { 1 << 30 } else { key });
        while reader.take().is_some() {}
    }
    assert!(matches!(state(&mut rig), (..4, _, 0)));
    (2000..3000).for_each(|key| send(&mut rig, u64::from(key) * US, 0, key));
    assert!((64..=131).contains(&state(&mut rig).0));
}

#[test]
fn a_card_that_stops_keeps_what_it_holds_for_a_stalled_application() {
    let (mut rig, mut reader) = live("sort", &Arc::default(), 4);
    (0..100).for_each(|key| send(&mut rig, 0, 1, key));
    rig.engine.router.await_stalled();
    for seconds in 0..5 {
        rig.engine.advance(seconds * 1000 * MS);
        assert!(!rig.engine.flush_stages());
    }
    while !rig.engine.flush_stages() {
        drop(reader.take().unwrap());
    }
    assert_eq!((state(&mut rig), rig.ledger().lost()), ((0, 100, 0), 0));
}

#[test]
fn the_end_of_a_wait_neither_stalls_the_link_nor_overruns_the_ring() {
    for buffers in [4, 1024] {
        let (mut rig, mut reader) = live("sort:sources=2", &Arc::default(), buffers);
        send(&mut rig, 0, 0, 0);
        // The other source falls silent, and for a second everything waits for it.
        let mut emitted = 0;
        for key in 1..4000 {
            send(&mut rig, u64::from(key) * 400 * US, 1, key);
            let (_, total, _) = state(&mut rig);
            assert!((total - emitted) as usize * 8000 < 2 * MIB);
            emitted = total;
            drop(reader.take());
        }
        assert!(emitted > 3700 && rig.engine.now() < 1700 * MS, "{emitted}");
        assert_eq!(rig.ledger().lost(), 0);
    }
}
