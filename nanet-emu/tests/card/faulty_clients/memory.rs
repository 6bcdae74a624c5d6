//! Clients that misuse a ring's memory or its doorbell.

use std::fs::File;

use clop_abi::control::Reply;
use clop_abi::layout::Geometry;
use fastrand::Rng;
use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals, ftruncate};
use rustix::io::Errno;
use rustix::net::{self, SendFlags, Shutdown};

use super::Target;
use crate::harness::{eventually, until};
use crate::raw::{self, APPLICATION_BELL, ATTACH, DONE, QUEUED, RECORDS, Raw, Shared};

/// Overwrites every word. Sometimes the values are small, since those can pass for valid stamps
/// and counts, and so reach more of the card.
fn scribble(shared: &Shared, random: &mut Rng) {
    let most = random.choice([0, 3, u64::MAX, u64::MAX]).unwrap();
    (0..shared.length).step_by(8).for_each(|offset| shared.set(offset, random.u64(..=most)));
}

pub fn scribble_on_a_clop(target: &Target<'_>, random: &mut Rng) {
    let raw = Raw::after_hello(target.card);
    for _ in 0..8 {
        let (buffers, size) = (random.usize(1..9), random.usize(1..3000));
        let (max_records, align) = (random.usize(1..9), 1 << random.u8(..13));
        let clop =
            raw.offer(&raw::tap(target.channel, Geometry { buffers, size, max_records, align }));
        scribble(&clop, random);
        assert_eq!(raw.ask(&ATTACH).0, Reply::Done);
        for _ in 0..100 {
            target.feed(random.usize(..1473));
            scribble(&clop, random);
        }
        let own = eventually("the card writes to it", || {
            scribble(&clop, random);
            target.feed(1);
            let mut clops = target.card.ledger().clops.into_iter();
            clops.find(|own| own.id == clop.id && own.delivered > 0)
        });
        assert_eq!((own.buffers, own.size), (buffers, size));
        assert!(own.bytes <= own.events * size as u64, "{own:?}");
    }
}

pub fn scribble_on_a_send_queue(target: &Target<'_>, random: &mut Rng) {
    let raw = Raw::after_hello(target.card);
    let queue = raw.attach(&target.send_queue());
    let taken = || target.card.ledger().transmit.queued;
    let (before, mut queued) = (taken(), 0);
    for _ in 0..40 {
        // The count is valid, so that the card reads the slots while they change.
        queued += 16;
        queue.set(DONE, 0);
        until("the card takes the slots", || {
            (raw::ENVELOPE..queue.length).step_by(8).for_each(|at| queue.set(at, random.u64(..)));
            queue.set(QUEUED, queued);
            queue.doorbell.ring();
            queue.get(DONE) == queued
        });
    }
    assert!(taken() - before >= queued);
    for _ in 0..100 {
        scribble(&queue, random);
        queue.doorbell.ring();
    }
    target.good_client.await_progress();
}

pub fn resize_and_punch_holes(target: &Target<'_>, _: &mut Rng) {
    let raw = Raw::after_hello(target.card);
    let resize = |file: &File| [0, 1 << 30].map(|size| ftruncate(file, size));
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let punch =
        |ring: &Shared| [fallocate(&ring.file, hole, 0, 1 << 30), ring.memory.remove_pages()];
    for request in [target.clop(), target.send_queue()] {
        let ring = raw.offer(&request);
        assert_eq!(resize(&ring.file), [Err(Errno::PERM); 2]);
        // Until it is sealed this works, and the card fills the holes.
        assert_eq!(punch(&ring), [Ok(()); 2]);
        assert_eq!(raw.ask(&ATTACH).0, Reply::Done);
        assert_eq!([resize(&ring.file), punch(&ring)], [[Err(Errno::PERM); 2]; 2]);
        if request == target.clop() {
            target.feed_until("the card writes to it", || ring.get(RECORDS) > 0);
        }

        fcntl_add_seals(&raw.offer(&request).file, SealFlags::SEAL).unwrap();
        raw.assert_refused(&ATTACH, "cannot seal");
    }
}

pub fn never_read_the_doorbell(target: &Target<'_>, _: &mut Rng) {
    // More wake-ups than the doorbell's socket can hold, which is some 280.
    const WAKE_UPS: u64 = 600;
    let raw = Raw::after_hello(target.card);
    let clop = raw.attach(&raw::tap(target.channel, Geometry { buffers: 1, ..raw::SMALL }));
    let (ready, released) = (raw::SLOTS, raw::SLOTS + 64);
    for lap in 1..=WAKE_UPS {
        target.feed_until("the card rings", || {
            clop.get(ready) == lap && clop.get(APPLICATION_BELL) == 0
        });
        clop.set(APPLICATION_BELL, 1);
        clop.set(released, lap);
    }
    target.good_client.await_progress();
}

pub fn abuse_doorbells(target: &Target<'_>, _: &mut Rng) {
    let raw = Raw::after_hello(target.card);
    for request in [target.clop(), target.send_queue()] {
        for how in [Shutdown::Read, Shutdown::Write, Shutdown::Both] {
            let ring = raw.attach(&request);
            for flags in [SendFlags::OOB, SendFlags::empty()].repeat(100) {
                let _ = net::send(&ring.doorbell, &[0xff; 999], flags | SendFlags::DONTWAIT);
            }
            net::shutdown(&ring.doorbell, how).unwrap();
            target.feed(8);
            target.good_client.await_progress();
        }
    }
}
