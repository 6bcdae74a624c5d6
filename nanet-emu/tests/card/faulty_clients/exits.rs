//! Clients that stop, or die, at the wrong moment.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use clop_abi::control::{self};
use fastrand::Rng;

use super::target::{STEPS, Target};
use crate::harness::spawn;
use crate::raw::{self, Raw};

pub fn stall_at_each_step(target: &Target<'_>, _: &mut Rng) {
    target.await_progress_despite(|| {
        let stalled = [target.clop(), target.send_queue()]
            .map(|ring| STEPS.map(|step| target.client_at(step, &ring)));
        Raw::after_hello(target.card).attach(&target.clop());
        stalled.into_iter().flatten().collect()
    });
}

/// Disconnects before each request, and again without waiting for its reply.
pub fn leave_at_each_step(target: &Target<'_>, _: &mut Rng) {
    for ring in [target.clop(), target.send_queue()] {
        for (step, next) in STEPS.into_iter().zip([&raw::HELLO, &ring, &raw::ATTACH, &ring]) {
            target.client_at(step, &ring);
            control::send(&target.client_at(step, &ring).0, next, &[]).unwrap();
            target.feed(8);
        }
    }
}

/// Kills `recv` at random moments between its connecting and its receiving.
pub fn be_killed(target: &Target<'_>, random: &mut Rng) {
    let recv = format!("recv --channel {} --buffers 64", target.channel);
    let clients = || -> HashSet<String> {
        let threads = target.card.process.threads().into_iter();
        threads.filter(|own| own["Name"] == "nanet-client").map(|own| own["Pid"].clone()).collect()
    };
    for _ in 0..30 {
        let before = clients();
        let process = spawn(&mut target.card.place.emu(&recv));
        target.feed_until("it connects", || !clients().is_subset(&before));
        for _ in 0..random.u8(..60) {
            target.feed(1000);
            thread::sleep(Duration::from_micros(100));
        }
        drop(process);
    }
    let registered = target.card.client(&recv);
    let pid = registered.id();
    target.feed(1000);
    drop(registered);
    target.card.until("its CLOP goes", |ledger| ledger.clops.iter().all(|clop| clop.pid != pid));
}

/// The connection outlives the process that made it, as when a forked child has inherited it.
pub fn die_and_leave_a_child(target: &Target<'_>, _: &mut Rng) {
    let (opener, mut inherited) = Raw::from_another_process(target.card, 1);
    let child = inherited.remove(0);
    let clop = child.attach(&target.clop());
    let is_there = || target.card.ledger().clops.iter().any(|own| own.id == clop.id);
    assert!(is_there());

    drop(opener);
    child.assert_dismissed("has exited");
    assert!(child.receive().is_none() && !is_there());
}
