//! The times that a datagram spends outside the engine: in the link's queue, and in a send queue.

use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::Duration;

use clop::{ClopConfig, TransmitConfig};

use crate::harness::{Bench, Card, ProcessExt, TIMEOUT, next};

const STALL: Duration = Duration::from_millis(50);

/// Sends two datagrams to a stopped card, and checks that each one's wait began at its own send.
fn check_waits(card: &Card, socket: &UdpSocket, to: SocketAddr, bytes: usize) {
    let mut ring = card.register(ClopConfig::new(4, 64 << 10).max_records(1).details(true));
    // This also resolves the card's address, and gives the kernel time to begin stamping.
    socket.send_to(b"first", to).unwrap();
    next(&mut ring);
    card.process.freeze();
    let spans = [(); 2].map(|()| {
        let before = clop::now();
        socket.send_to(&vec![0; bytes], to).unwrap();
        thread::sleep(STALL);
        before..clop::now()
    });
    card.process.thaw();
    for span in spans {
        let buffer = next(&mut ring);
        let detail = buffer.details().unwrap()[0];
        let wait = detail.queue_wait().unwrap().as_nanos() as u64;
        // A socket's stamp is converted from the wall clock, which can err by a preemption.
        let queued_at = buffer.side_table()[0].arrival() - wait + STALL.as_nanos() as u64 / 2;
        assert!(span.contains(&queued_at), "{queued_at} is not in {span:?}");
        assert_eq!(detail.destination(), Some(to));
    }
}

#[test]
fn the_wait_in_a_socket_is_measured_if_asked_for() {
    for address in ["127.0.0.1", "[::1]"] {
        let card = Card::start(&format!("--channel udp:{address}:0 --queue-times"));
        let to = card.ledger().channels[0].spec.trim_start_matches("udp:").parse().unwrap();
        check_waits(&card, &UdpSocket::bind(format!("{address}:0")).unwrap(), to, 64);
    }

    let (card, socket) = Card::on_loopback("");
    let mut ring = card.register(ClopConfig::new(1, 1).details(true));
    socket.send(b"x").unwrap();
    assert_eq!(next(&mut ring).details().unwrap()[0].queue_wait(), None);
}

#[test]
fn the_wait_in_an_xdp_channels_side_socket_is_measured() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    // What the host sends to itself passes no driver.
    bench.near("ip link set lo up");
    let own = bench.bind("0.0.0.0:0");
    check_waits(&bench.card("--queue-times"), &own, bench.target(), 8000);
}

/// Some kernels refuse the program for it. scripts/test-drivers has a guest that must take it.
#[test]
fn the_wait_in_an_af_xdp_ring_is_measured_or_the_card_says_why_not() {
    for (options, bytes) in [("", 64), ("", 8000), ("--xdp-mode generic", 64)] {
        let Some(bench) = Bench::new(1, 9000) else { return };
        let (card, socket) =
            (bench.card(&format!("--queue-times {options}")), bench.detector_socket());
        if card.process.stderr().contains("will have no queue times: the kernel refuses") {
            let mut ring = card.register(ClopConfig::new(1, 1).details(true));
            socket.send_to(b"x", bench.target()).unwrap();
            assert_eq!(next(&mut ring).details().unwrap()[0].queue_wait(), None);
        } else {
            check_waits(&card, &socket, bench.target(), bytes);
        }
    }
}

#[test]
fn a_receipt_says_when_the_card_sent_a_datagram_or_that_it_dropped_it() {
    let (card, socket) = Card::on_loopback("");
    let mut transmitter = card.open().transmitter(TransmitConfig::new(0)).unwrap();
    card.process.freeze();
    for to in [socket.local_addr().unwrap(), "127.0.0.1:0".parse().unwrap()] {
        transmitter.send(to, b"x").unwrap();
    }
    thread::sleep(STALL);
    assert_eq!(transmitter.receipt(0), None);
    let resumed = clop::now();
    card.process.thaw();
    socket.recv(&mut [0]).unwrap();
    let heard = clop::now();
    assert!(transmitter.flush(TIMEOUT).unwrap());
    let [sent, dropped] = [0, 1].map(|number| transmitter.receipt(number).unwrap());
    assert!((resumed..heard).contains(&sent.time) && !sent.was_dropped && dropped.was_dropped);
}
