//! The library's ways to wait, against a card on loopback.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use clop::{Buffer, ClopConfig, Error, Poll, wait_any};

use crate::harness::{Card, ProcessExt, TIMEOUT, is_readable, large_clop, next};
use crate::packets::capture_of;

#[test]
fn the_descriptor_starts_armed_and_a_pending_try_wait_arms_it_again() {
    let (mut card, socket) = Card::on_loopback("--poll block");
    let mut ring = card.register(ClopConfig::new(2, 1));
    for byte in 0..200 {
        assert!(!is_readable(&ring, Duration::ZERO));
        socket.send(&[byte]).unwrap();
        assert!(is_readable(&ring, TIMEOUT));
        assert!(matches!(ring.try_wait(), Ok(Poll::Ready(buffer)) if buffer.data() == [byte]));
        assert!(matches!(ring.try_wait(), Ok(Poll::Pending)));
    }
    card.stop();
    assert!(is_readable(&ring, TIMEOUT) && matches!(ring.try_wait(), Ok(Poll::End)));
}

#[test]
fn wait_any_gives_the_oldest_buffer_first_and_ends_when_all_have() {
    let (mut card, first) = Card::on_loopback("--channel udp:127.0.0.1:0");
    let sockets = [first, card.socket_to(1)];
    let device = card.open();
    let mut rings =
        [0, 1].map(|channel| device.register(ClopConfig::new(4, 1).channel(channel)).unwrap());
    assert!(matches!(wait_any(&mut rings, Duration::from_millis(5)), Ok(Poll::Pending)));

    let order = [1, 1, 0, 1, 0];
    for (sent, channel) in (1..).zip(order) {
        sockets[channel].send(b"x").unwrap();
        card.until("it arrives", |ledger| ledger.records.delivered == sent);
    }
    card.stop();
    for channel in order {
        assert!(
            matches!(wait_any(&mut rings, TIMEOUT), Ok(Poll::Ready((found, _))) if found == channel)
        );
    }
    assert!(matches!(wait_any(&mut rings, TIMEOUT), Ok(Poll::End)));
}

#[test]
fn wait_any_says_which_ring_failed_and_goes_on_without_it() {
    let ((alive, socket), (mut dead, _)) = (Card::on_loopback(""), Card::on_loopback(""));
    let mut rings = vec![alive.register(large_clop()), dead.register(large_clop())];
    dead.kill();
    assert!(matches!(wait_any(&mut rings, TIMEOUT), Err(Error::CardGone)));
    assert_eq!(rings.iter().position(|ring| ring.has_failed()), Some(1));

    rings.retain(|ring| !ring.has_failed());
    socket.send(b"x").unwrap();
    assert!(matches!(wait_any(&mut rings, TIMEOUT), Ok(Poll::Ready((0, _)))));
}

#[test]
fn a_first_wait_does_not_wait_for_a_stopped_card_and_still_starts_its_replay() {
    for is_another_thread_asking in [false, true] {
        let card = Card::replaying(&capture_of(&[b"x"]), "");
        let (device, (returned, has_returned)) = (card.open(), mpsc::channel());
        let mut ring = device.register(large_clop()).unwrap();
        card.process.freeze();
        let was_prompt = thread::scope(|scope| {
            if is_another_thread_asking {
                scope.spawn(|| device.stats_json().unwrap());
                // Time to get stuck in its request. If it has not, this case only repeats the other.
                thread::sleep(Duration::from_millis(100));
            }
            scope.spawn(|| {
                let _ = ring.as_fd();
                assert!(matches!(ring.try_wait(), Ok(Poll::Pending)));
                assert!(matches!(ring.wait_for(Duration::from_millis(1)), Ok(Poll::Pending)));
                returned.send(()).unwrap();
            });
            let was_prompt = has_returned.recv_timeout(TIMEOUT).is_ok();
            card.process.thaw();
            was_prompt
        });
        assert!(was_prompt);
        assert_eq!(next(&mut ring).event().records, 1);
        assert!(device.stats_json().unwrap().contains("datagrams"), "replies are out of step");
    }
}

#[test]
fn waits_allocate_nothing_asleep_or_not() {
    let (card, socket) = Card::on_loopback("");
    let (device, config) = (card.open(), ClopConfig::new(2, 1).tap(true));
    let own = device.register_in(config.clone(), vec![[0]; 2]).unwrap();
    let mut rings = [device.register(config).unwrap(), own];
    assert!(matches!(wait_any(&mut rings, Duration::ZERO), Ok(Poll::Pending)));
    let allocations = allocation_counter::measure(|| {
        for _ in 0..10 {
            assert!(matches!(wait_any(&mut rings, Duration::from_millis(1)), Ok(Poll::Pending)));
            socket.send(b"x").unwrap();
            rings.iter_mut().for_each(|ring| drop(next(ring)));
        }
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_buffer_outlives_its_ring_its_device_and_the_card_on_another_thread() {
    let (mut card, socket) = Card::on_loopback("");
    let mut ring = card.register(large_clop().align(8));
    socket.send(b"kept").unwrap();
    let buffer: Buffer = next(&mut ring);
    let (event, row) = (buffer.event(), buffer.side_table()[0]);
    assert_eq!(
        (event.address, row.sender()),
        (buffer.data().as_ptr().addr(), socket.local_addr().unwrap())
    );

    drop(ring);
    assert!(card.stop().clops.is_empty());
    assert_eq!(thread::spawn(move || buffer.data().to_vec()).join().unwrap(), b"kept");
}

#[test]
fn gen_and_recv_carry_verified_traffic_over_a_udp_channel() {
    let (mut card, socket) = Card::on_loopback("");
    let mut recv = card.client("recv --verify --idle-exit 1s");
    // So that a pause of the generator is not taken for the silence after its last datagram.
    recv.freeze();
    let to = socket.peer_addr().unwrap();
    let line = format!("gen --to {to} --size 300 --rate 5k --count 1001 --flows 3 --threads 2");
    assert!(
        card.place.run(&line).succeeded().stdout.starts_with("sent 1001 datagrams of 300 bytes")
    );
    card.until("all have come", |ledger| ledger.records.emitted == 1001);
    recv.thaw();
    recv.wait().succeeded().printed("1001 intact, 0 corrupt, 0 missing");

    let too_fast = card.place.run(&format!("gen --to {to} --rate 1G --count 50k"));
    too_fast.succeeded().logged("less than the 1000000000 asked");
    let exit = card.terminate();
    let ledger = card.final_ledger();
    exit.lost_if(ledger.datagrams.dropped["socket_full"] > 0);
    assert_eq!(ledger.datagrams.received, 51_001, "read, or counted as dropped by the socket");
}

#[test]
fn stats_prints_the_promised_json_fields() {
    let (card, _) = Card::on_loopback("");
    let _ring = card.register(large_clop());
    let json = card.place.run("stats --json").succeeded().stdout;
    let json: serde_json::Value = json.parse().unwrap();
    for pointer in [
        "/datagrams/received",
        "/datagrams/injected",
        "/datagrams/accepted",
        "/datagrams/dropped/malformed",
        "/records/emitted",
        "/records/delivered",
        "/records/pending",
        "/records/dropped/unmatched",
        "/stages/0/emitted",
        "/clops/0/delivered",
        "/upstream/reassembly_failures",
    ] {
        assert!(json.pointer(pointer).is_some_and(|value| value.is_u64()), "{pointer}");
    }
    assert_eq!([&json["channels"][0]["link"], &json["channels"][0]["mode"]], ["udp", "socket"]);
}
