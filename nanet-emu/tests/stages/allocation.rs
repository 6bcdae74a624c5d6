//! Once it has warmed up, no stage allocates.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;
use na62::sim::{Beam, Format};

use crate::card::{self, Datagram, US, address, jitter, keyed};
use crate::rich::traffic;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Plays the same burst six times, and watches the last three.
fn assert_steady(stages: &[&str], burst: &[Datagram]) {
    let (mut rig, mut reader) = card::rig(1, stages);
    let mut warm = (0, 0);
    for round in 0..6 {
        if round == 3 {
            warm = (rig.ledger().records.emitted, ALLOCATIONS.get());
        }
        for Datagram { at, sender, data, .. } in burst {
            while !rig.engine.replay_to(round * burst.last().unwrap().at + at) {
                while reader.take().is_some() {}
            }
            while reader.take().is_some() {}
            rig.engine
                .receive(|intake| intake.payload(0, address(*sender).into(), data[..].into()));
        }
    }
    assert_eq!(ALLOCATIONS.get(), warm.1, "{stages:?}");
    assert!(rig.ledger().records.emitted > warm.0 + 5000, "{stages:?}");
}

#[test]
fn steady_traffic_with_loss_disorder_and_restarts_allocates_nothing() {
    let mut rng = Rng::with_seed(1);
    let mut rough = |mut datagrams: Vec<Datagram>| {
        datagrams.retain(|_| rng.u8(..100) > 0);
        jitter(&mut rng, &datagrams, 100 * US)
    };
    let keyed =
        rough((0..6000).map(|at| keyed(at * 5 * US, at as u16 % 3, at as u32 / 3)).collect());
    for stage in ["reorder:hold=1ms", "sort:hold=1ms", "merge:hold=1ms", "strip:bytes=2"] {
        assert_steady(&[stage], &keyed);
    }
    assert_steady(&["lz4-compress", "lz4-decompress"], &keyed);
    let events: Vec<_> = Beam::new(1).events().take(3000).collect();
    for (stage, format) in [("na62-rich:hold=1ms", Format::Mgp), ("na62-mep:hold=1ms", Format::Mep)]
    {
        assert_steady(&[stage], &rough(traffic(&mut Rng::with_seed(2), format, &events)));
    }
}
