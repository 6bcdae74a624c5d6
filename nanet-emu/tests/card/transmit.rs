//! Applications that answer through the card.

use std::net::IpAddr;

use clop::{Error, TransmitConfig};

use crate::harness::{
    Bench, Card, PORT, ProcessExt, TIMEOUT, large_clop, next, receive, spawn, until,
};
use crate::packets::capture_of;
use crate::replay::replay_with;

#[test]
fn an_ordinary_socket_gets_the_answers_and_tshark_finds_their_checksums_good() {
    let Some(bench) = Bench::new(1, 9000) else { return };
    let (near, far) = (&bench.wire.card, &bench.wire.detector);
    // A third address is reached by way of a gateway.
    bench.far("ip address add 198.19.0.1/32 dev detector0");
    bench.near(&format!("ip route add 198.19.0.0/24 via {}", far.ipv4));
    let mut card = bench.card("");
    let (socket, mut transmitter) = (bench.detector_socket(), card.transmitter());
    let port = socket.local_addr().unwrap().port();

    let checks = "-o udp.check_checksum:TRUE -o ip.check_checksum:TRUE";
    let fields = "-T fields -e udp.checksum.status -e ip.checksum.status";
    let mut tshark = card.place.command(&format!("tshark -i detector0 -c 12 {checks} {fields} -f"));
    let mut tshark = bench.on_detector(|| spawn(tshark.arg(format!("udp src port {PORT}"))));
    tshark.await_log("Capture started");

    let routes: [(IpAddr, IpAddr); 3] = [
        (near.ipv4.into(), far.ipv4.into()),
        (near.ipv6.into(), far.ipv6.into()),
        (near.ipv4.into(), [198, 19, 0, 1].into()),
    ];
    for (source, destination) in routes {
        for size in [0, 1, 1001, 8952] {
            let payload: Vec<u8> = (0..size).map(|index: u32| (index % 251) as u8).collect();
            transmitter.send((destination, port).into(), &payload).unwrap();
            assert!(
                receive(&socket) == (payload, (source, PORT).into()),
                "{size} bytes to {destination}"
            );
        }
    }
    // 1 is good, and IPv6 has no checksum of its own.
    assert_eq!(
        tshark.wait().stdout,
        ["1\t1\n", "1\t\n", "1\t1\n"].map(|line| line.repeat(4)).concat()
    );
    assert_eq!((card.stop().transmit.sent, transmitter.totals().sent), (12, 12));
}

#[test]
fn many_answers_leave_in_order_in_each_poll_mode() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    for mode in ["spin", "adaptive", "block"] {
        let mut card = bench.card(&format!("--poll {mode}"));
        let (socket, mut transmitter) = (bench.detector_socket(), card.transmitter());
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 8 << 20).unwrap();
        let to = (bench.wire.detector.ipv4, socket.local_addr().unwrap().port()).into();
        for round in 0..10 {
            // More at once than there are frames to send from.
            let numbers = || (round * 1000..(round + 1) * 1000).map(u32::to_be_bytes);
            numbers().for_each(|number| transmitter.send(to, &number).unwrap());
            numbers().for_each(|number| assert_eq!(receive(&socket).0, number, "{mode}"));
        }
        assert_eq!(card.stop().transmit.sent, 10_000);
    }
}

#[test]
fn what_cannot_be_sent_is_counted_by_name() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("");
    let mut transmitter = card.transmitter();
    let mut is_lost_as = |reason: &str, to: &str, size: usize| {
        let before = card.ledger().transmit.dropped[reason];
        transmitter.send(to.parse().unwrap(), &vec![0; size]).unwrap();
        assert!(transmitter.flush(TIMEOUT).unwrap());
        let transmit = card.ledger().transmit;
        assert_eq!(transmit.dropped[reason], before + 1, "{reason}: {transmit:?}");
    };
    is_lost_as("too_large", "198.18.0.2:7", 1473);
    is_lost_as("unresolved", "198.18.0.77:7", 1);
    is_lost_as("malformed", "198.18.0.2:0", 1);
    is_lost_as("no_route", "[2001:2:1::1]:7", 1);
    bench.near("ip -4 address flush dev card0");
    is_lost_as("no_address", "198.18.0.3:7", 1);
    bench.far("ip link set detector0 down");
    until("the carrier goes", || bench.near("ip link show card0").contains("NO-CARRIER"));
    is_lost_as("link_down", "198.18.0.4:7", 1);
    assert_eq!(transmitter.totals().dropped, 6);
    assert_eq!(card.stop_after_loss("1 no_route in transmit").transmit.sent, 0);
}

#[test]
fn frames_that_the_driver_drops_are_not_counted_as_sent() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("");
    let (socket, mut transmitter) = (bench.detector_socket(), card.transmitter());
    let to = (bench.wire.detector.ipv4, socket.local_addr().unwrap().port()).into();
    transmitter.send(to, b"first").unwrap();
    receive(&socket);

    bench.far("ip link set detector0 down");
    (0..100).for_each(|_| transmitter.send(to, b"lost").unwrap());
    assert!(transmitter.flush(TIMEOUT).unwrap());
    // Which of the two counters has them depends on how soon the card hears of the carrier.
    let transmit = card.stop_after_loss(" in transmit").transmit;
    assert_eq!(transmit.sent, 1);
    assert_eq!(transmit.dropped["link_dropped"] + transmit.dropped["link_down"], 100);
}

#[test]
fn a_udp_channel_answers_from_its_own_port_and_a_full_queue_is_an_error() {
    let (mut card, socket) = Card::on_loopback("--poll block");
    let mut transmitter =
        card.open().transmitter(TransmitConfig::new(0).slots(2).max_payload(4)).unwrap();
    let to = socket.local_addr().unwrap();
    assert!(matches!(transmitter.send(to, b"large"), Err(Error::Refused(_))));

    card.process.freeze();
    transmitter.send(to, b"one").unwrap();
    transmitter.send(to, b"two").unwrap();
    assert!(matches!(transmitter.send(to, b"full"), Err(Error::QueueFull)));
    card.process.thaw();
    for expected in [b"one", b"two"] {
        assert_eq!(receive(&socket), (expected.into(), socket.peer_addr().unwrap()));
    }

    card.stop();
    for _ in 0..2 {
        assert!(matches!(transmitter.send(to, b"late"), Err(Error::CardGone)));
    }
    assert!(matches!(transmitter.flush(TIMEOUT), Err(Error::CardGone)));
}

#[test]
fn under_replay_answers_go_into_a_capture_even_after_the_end() {
    let mut card = Card::replaying(&capture_of(&[b"ask"]), "--transmit-capture out");
    {
        let (mut ring, mut transmitter) = (card.register(large_clop()), card.transmitter());
        let asker = next(&mut ring).side_table()[0].sender();
        assert!(ring.wait().unwrap().is_none());
        transmitter.send(asker, b"answer").unwrap();
        assert!(transmitter.flush(TIMEOUT).unwrap());
    }
    card.process.wait().succeeded();

    let answers =
        replay_with(&[&card.place.read("out")], "--channel pcap:0:1234 --verify-checksums", "");
    assert_eq!(answers.data, b"answer");
    assert_eq!(answers.records[0]["sender"], "10.0.0.2:7");
}
