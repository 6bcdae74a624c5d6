//! `clop::Workers`, on a card.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use clop::{Buffer, ClopConfig, Error, Ring, Workers};

use crate::harness::{Card, until};
use crate::packets::capture_of;

const BUFFERS: u64 = 300;

/// A replay of [`BUFFERS`] datagrams, one to a buffer.
fn replay() -> (Card, Ring) {
    let card = Card::replaying(&capture_of(&[&[0; 1024][..]; BUFFERS as usize]), "");
    let ring = card.register(ClopConfig::new(16, 1024));
    (card, ring)
}

/// Notes the buffer's number, and takes so uneven a time that workers overtake each other.
fn note(buffer: Buffer, output: &mut u64) -> Result<(), Error> {
    *output = buffer.event().sequence;
    thread::sleep(Duration::from_micros(*output * 7 % 5 * 200));
    Ok(())
}

fn failure(number: u64) -> Result<(), Error> {
    Err(Error::Refused(number.to_string()))
}

#[test]
fn results_come_in_order_and_work_in_flight_is_bounded() {
    for (workers, depth) in [(1, 1), (5, 1), (1, 4), (3, 8)] {
        let ((_card, mut ring), mut delivered) = (replay(), Vec::new());
        let (in_flight, most) = (AtomicU64::new(0), AtomicU64::new(0));
        let start = |buffer, output: &mut u64| {
            most.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            note(buffer, output)
        };
        let finish = |output: &mut u64| {
            *output += 1;
            Ok(())
        };
        let deliver = |output: &mut u64| {
            in_flight.fetch_sub(1, SeqCst);
            delivered.push(*output);
            Ok(())
        };
        let outputs = &mut vec![0; workers * depth];
        Workers::new(outputs).map_pipelined(&mut ring, depth, start, finish, deliver).unwrap();
        assert_eq!(delivered, Vec::from_iter(1..=BUFFERS));
        assert!((outputs.len().min(2)..=outputs.len()).contains(&(most.into_inner() as usize)));
    }
}

#[test]
fn workers_run_at_once_on_the_rings_own_memory() {
    let ((_card, mut ring), all_three) = (replay(), Barrier::new(3));
    let fold = |buffer: Buffer, addresses: &mut Vec<usize>| {
        if buffer.event().sequence < 3 {
            all_three.wait();
        }
        addresses.push(buffer.data().as_ptr().addr());
        Ok::<_, Error>(())
    };
    let outputs = &mut vec![Vec::new(); 3];
    let all = Workers::new(outputs).map_reduce(&mut ring, fold, |all, part| all.extend(part));
    let mut all = all.unwrap().clone();
    assert_eq!(all.len() as u64, BUFFERS);
    all.sort_unstable();
    all.dedup();
    assert_eq!(all, Vec::from_iter((0..16).map(|index| all[0] + index * 1024)));
}

#[test]
fn the_earliest_failure_is_returned_after_all_that_came_before_it() {
    for (failing_step, depth) in (0..3).flat_map(|step| [(step, 1), (step, 3)]) {
        let ((_card, mut ring), mut delivered) = (replay(), Vec::new());
        let unfinished = AtomicU64::new(0);
        let check = |step, number| {
            if step == failing_step && number >= 100 { failure(number) } else { Ok(()) }
        };
        let start = |buffer, output: &mut u64| {
            note(buffer, output).and_then(|()| check(0, *output))?;
            unfinished.fetch_add(1, SeqCst);
            Ok(())
        };
        let finish = |output: &mut u64| {
            unfinished.fetch_sub(1, SeqCst);
            check(1, *output)
        };
        let deliver = |output: &mut u64| check(2, *output).map(|()| delivered.push(*output));
        let outcome =
            Workers::new(&mut [0; 6]).map_pipelined(&mut ring, depth, start, finish, deliver);
        assert_eq!(outcome.unwrap_err().to_string(), "100");
        assert_eq!((delivered, unfinished.into_inner()), (Vec::from_iter(0..100), 0));
    }

    let (_card, mut ring) = replay();
    let fold = |buffer, output: &mut u64| {
        note(buffer, output).and_then(|()| if *output >= 100 { failure(*output) } else { Ok(()) })
    };
    let outputs = &mut [0; 6];
    let outcome = Workers::new(outputs).map_reduce(&mut ring, fold, |_, _| panic!("joined"));
    assert_eq!(outcome.unwrap_err().to_string(), "100");
}

#[test]
fn a_panic_reaches_the_caller_and_nothing_later_is_delivered() {
    for panics_in_delivery in [false, true] {
        let ((_card, mut ring), mut delivered) = (replay(), Vec::new());
        let check = |is_delivery, number| {
            assert!(is_delivery != panics_in_delivery || number != 50, "on purpose");
        };
        let work = |buffer, output: &mut u64| note(buffer, output).map(|()| check(false, *output));
        let deliver = |output: &mut u64| {
            check(true, *output);
            delivered.push(*output);
            Ok(())
        };
        let run = || Workers::new(&mut [0; 4]).map(&mut ring, work, deliver);
        let payload = panic::catch_unwind(AssertUnwindSafe(run)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"on purpose"));
        assert!(delivered.len() <= 50 && delivered.iter().copied().eq(0..delivered.len() as u64));
    }
}

/// No traffic follows the one buffer, so each ending must also reach the workers that wait.
#[test]
fn idle_workers_end_on_a_stop_a_failure_or_the_cards_death() {
    for ending in ["stop", "failure", "death"] {
        let (mut card, socket) = Card::on_loopback("");
        let (mut ring, delivered) = (card.register(ClopConfig::new(2, 1)), AtomicBool::new(false));
        let stop = || ending == "stop" && delivered.load(SeqCst);
        let deliver = |_: &mut u64| {
            delivered.store(true, SeqCst);
            if ending == "failure" { failure(0) } else { Ok(()) }
        };
        let outputs = &mut [0; 6];
        let workers = Workers::new(outputs).stop_when(&stop);
        let outcome = thread::scope(|scope| {
            let run =
                scope.spawn(|| workers.map_pipelined(&mut ring, 2, note, |_| Ok(()), deliver));
            socket.send(b"x").unwrap();
            until("the lone buffer is delivered", || delivered.load(SeqCst));
            if ending == "death" {
                card.kill();
            }
            run.join().unwrap()
        });
        assert!(matches!(
            (ending, outcome),
            ("stop", Ok(()))
                | ("failure", Err(Error::Refused(_)))
                | ("death", Err(Error::CardGone))
        ));
    }
}

#[test]
fn outputs_that_cannot_be_shared_out_are_refused() {
    let (_card, mut ring) = replay();
    for (count, depth) in [(0, 1), (4, 0), (4, 3)] {
        let outputs = &mut vec![0; count];
        let outcome =
            Workers::new(outputs).map_pipelined(&mut ring, depth, note, |_| Ok(()), |_| Ok(()));
        assert!(matches!(outcome, Err(Error::Refused(_))));
    }
}
