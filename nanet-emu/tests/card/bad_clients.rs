//! A faulty client can lose its own rings, but must not affect any other client.

use std::time::{Duration, Instant};
use std::{env, thread};

use clop::ClopConfig;
use clop_abi::control::Request;
use fastrand::Rng;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, Shutdown};

use crate::faulty_clients::{self, Target};
use crate::good_client::GoodClient;
use crate::harness::{Bench, Card, Place, ProcessExt, TIMEOUT, until};
use crate::heap::Heap;
use crate::packets::capture_of;
use crate::raw::{self, Raw};
use crate::usage::Usage;

/// What tables may keep of their busiest moment.
const SPARE_KIB: usize = 64;

/// Does `work` on channel 1, with a good client on channel 0 of the same poll thread.
fn beside_a_good_client(work: impl FnOnce(&Card, &Target<'_>, &Heap) + Send) {
    let Some(bench) = Bench::new(1, 1500) else { return };
    // Without its wire, the namespace has nowhere to send to.
    bench.near("ip link delete card0; ip link set lo up");
    bench.on_card(|| {
        let options = "--channel udp:127.0.0.1:0 udp:127.0.0.1:0 --poll block";
        let (mut card, heap) = Heap::of_new_card(Place::new(), options);
        let (good, bad) = (card.socket_to(0), card.socket_to(1));
        let verified = GoodClient::during(&card, 0, &good, |good_client| {
            work(&card, &Target::new(&card, 1, &bad, good_client), &heap);
        });
        assert_eq!(card.stop_after_loss("unread records").channels[0].received, verified);
        println!("the good client verified {verified} records");
    });
}

#[test]
fn no_faulty_client_harms_a_good_client_or_leaves_anything_behind() {
    let laps = env::var("LAPS").map_or(2, |laps| laps.parse().unwrap());
    beside_a_good_client(|card, target, heap| {
        let (before, mut first) = (Usage::with_clients(card, 1), None);
        for lap in 1..=laps {
            for (name, faulty_client) in faulty_clients::ALL {
                println!("{name}");
                faulty_client(target, &mut Rng::with_seed(lap));
                before.await_return(card);
            }
            let (allocated, resident) = (heap.settled(), Usage::of(card).heap_kib);
            println!("after lap {lap}: {allocated} KiB allocated, {resident} KiB resident");
            assert!(allocated <= *first.get_or_insert(allocated) + SPARE_KIB);
        }
    });
}

#[test]
fn ten_thousand_registrations_leave_memory_and_descriptors_flat() {
    beside_a_good_client(|card, target, heap| {
        // Several at once, since on a busy machine each spends its time waiting to be woken.
        let churn = |each: usize| -> u64 {
            let one = |seed| faulty_clients::churn(target, &mut Rng::with_seed(seed), each);
            thread::scope(|scope| {
                let all: Vec<_> = (0..10).map(|seed| scope.spawn(move || one(seed))).collect();
                all.into_iter().map(|thread| thread.join().unwrap()).sum()
            })
        };
        let idle = Usage::with_clients(card, 1);
        churn(100);
        let before = idle.await_return(card);
        let allocated = heap.settled();
        let records = churn(1000);
        let after = idle.await_return(card);
        let still_allocated = heap.settled();
        println!("{allocated} KiB allocated, and then {still_allocated}");
        assert!(still_allocated <= allocated + SPARE_KIB);
        println!("{before:?}\n{after:?}\n{records} records met a ring");
        assert!(records > 0);
        // The allocator's arenas may grow by 1 MiB. A leak would show, at 37 KiB for each CLOP.
        assert!(after.heap_kib <= before.heap_kib + 1024, "{before:?} became {after:?}");
    });
}

#[test]
fn a_client_that_says_no_hello_or_reads_no_reply_is_cut_off() {
    let (card, _) = Card::on_loopback("");
    let (silent, deaf) = (Raw::connect(&card), faulty_clients::ask_without_reading(&card));
    silent.assert_dismissed("hello");

    let timeout = Timespec::try_from(TIMEOUT).unwrap();
    assert_eq!(poll(&mut [PollFd::new(&deaf.0, PollFlags::RDHUP)], Some(&timeout)), Ok(1));
    // The first answer may be a reset, for the requests that the card left unread.
    let pinned = (0..1000).filter(|_| deaf.receive().is_some()).count();
    assert!((1..=20).contains(&pinned), "it kept {pinned} ledgers in memory");
}

#[test]
fn asking_for_the_ledger_in_a_loop_leaves_the_poll_thread_most_of_its_time() {
    let (card, _) = Card::on_loopback("--poll block");
    let device = card.open();
    // Large rings make a ledger costly, since their occupancy is counted buffer by buffer. That is
    // the work of the thread that asks.
    let config = ClopConfig::new(65536, 1).max_records(1);
    let _rings = [(); 4].map(|()| device.register(config.clone()).unwrap());
    let used = || {
        // User and system time, in ticks of 10 ms.
        let stat = card.poll_thread_stat();
        let ticks = stat[13..15].iter().map(|ticks| ticks.parse::<u64>().unwrap());
        Duration::from_millis(10 * ticks.sum::<u64>())
    };
    let (before, start) = (used(), Instant::now());
    while start.elapsed() < Duration::from_secs(1) {
        device.stats_json().unwrap();
    }
    // Other load on the machine can only lower the poll thread's share.
    let (used, elapsed) = (used() - before, start.elapsed());
    assert!(used < elapsed / 4, "{used:?} of {elapsed:?}");
}

#[test]
fn a_replay_sleeps_while_it_waits_for_a_client_that_has_shut_its_doorbell() {
    for how in [Shutdown::Write, Shutdown::Both] {
        let mut card = Card::replaying(&capture_of(&[&b"x"[..]; 9]), "--wait-clients 1");
        let raw = Raw::after_hello(&card);
        let clop = raw.attach(&raw::tap(0, raw::SMALL));
        net::shutdown(&clop.doorbell, how).unwrap();
        raw.ask(&Request::Start);
        card.until("it waits", |ledger| ledger.clops[0].pending > 0);

        let is_asleep = |_| {
            thread::sleep(Duration::from_millis(2));
            card.poll_thread_stat()[2] == "S"
        };
        until("the poll thread stays asleep", || (0..10).all(is_asleep));
        drop(raw);
        card.process.wait().succeeded();
        assert_eq!(card.final_ledger().datagrams.received, 9);
    }
}
