//! Several applications at once, and what keeps them apart.

use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;

use clop::TransmitConfig;
use clop_abi::control::Request;
use clop_abi::layout::{Geometry, Layout};
use clop_abi::send_queue::Shape;
use rustix::process::Signal;

use crate::harness::{Card, ProcessExt, large_clop, receive, take};
use crate::raw::{self, ENVELOPE, QUEUED, Raw};

#[test]
fn the_earliest_registration_gets_the_record_until_its_owner_dies() {
    let (mut card, socket) = Card::on_loopback("");
    let first = card.client("recv --timeout 1h");
    let mut second = card.register(large_clop());
    socket.send(b"for the first").unwrap();
    card.until("it arrives", |ledger| ledger.records.pending == 1);

    first.signal(Signal::KILL);
    card.until("its CLOP goes", |ledger| ledger.clops.len() == 1);
    socket.send(b"for the second").unwrap();
    assert_eq!(take(&mut second, 1), [b"for the second"]);
    let ledger = card.stop_after_loss("1 abandoned records");
    assert_eq!((ledger.records.dropped["abandoned"], ledger.lost()), (1, 1));
}

#[test]
fn a_late_tap_watches_without_disturbing_and_matches_split_a_channel() {
    let (mut card, socket) = Card::on_loopback("");
    let stranger = card.socket_to(0);
    let mut by_sender =
        card.register(large_clop().sender_port(stranger.local_addr().unwrap().port()));
    let mut by_bits =
        card.register(large_clop().match_bits(1, u64::from(b'b') << 56, u64::MAX >> 8));
    let mut rest = card.register(large_clop());
    let mut tap = card.client("recv --tap --from 127.0.0.1 --match 0:61 --out tapped");

    for (from, payload) in [(&socket, "ab"), (&stranger, "ab!"), (&socket, "a"), (&socket, "xb")] {
        from.send(payload.as_bytes()).unwrap();
    }
    assert_eq!(take(&mut by_sender, 1), [b"ab!"]);
    assert_eq!(take(&mut by_bits, 2), [b"ab", b"xb"]);
    assert_eq!(take(&mut rest, 1), [b"a"]);
    assert_eq!(card.stop().records.delivered, 4);
    tap.wait().succeeded();
    assert_eq!(card.place.read("tapped"), b"abab!a");
}

#[test]
fn requests_out_of_turn_or_for_anothers_ring_are_refused() {
    let (card, _) = Card::on_loopback("");
    let _others = card.register(large_clop());
    let raw = Raw::after_hello(&card);
    raw.assert_refused(&Request::Deregister { id: 0 }, "no ring 0");
    raw.assert_refused(&Request::Attach { address: 0 }, "out of turn");
    for address in [1, u64::MAX - 4095] {
        raw.offer(&raw::tap(0, raw::SMALL));
        raw.assert_refused(&Request::Attach { address }, "no CLOP can start at");
    }
    raw.offer(&raw::tap(0, raw::SMALL));
    raw.ask(&Request::Deregister { id: 0 });
    assert_eq!(card.ledger().clops.len(), 1, "withdrawing under another's number took its ring");
}

const SECRET: u8 = 0xe7;

#[test]
fn no_client_sees_anothers_memory_be_it_live_or_recycled() {
    let (card, secrets) = Card::on_loopback("--channel udp:127.0.0.1:0");
    let public = card.socket_to(1);
    // These clients take nothing, so timeouts close only half of the buffers.
    let geometry = Geometry { buffers: 8, size: 1000, max_records: 2, align: 64 };
    let data_at = Layout::new(geometry).unwrap().data_at();
    let delivered = |count| card.until("it arrives", |ledger| ledger.clops[0].delivered == count);

    for _ in 0..20 {
        let owner = Raw::after_hello(&card);
        let old = owner.attach(&raw::tap(0, geometry));
        (0..4).for_each(|_| assert_eq!(secrets.send(&[SECRET; 1000]).unwrap(), 1000));
        delivered(4);
        owner.ask(&Request::Deregister { id: old.id });
        let left_behind = old.bytes();
        assert!(left_behind[data_at..].contains(&SECRET));

        // At the same address, and with the same dimensions.
        let successor = Raw::after_hello(&card);
        let new = successor.attach(&raw::tap(1, geometry));
        assert!(new.bytes()[raw::SLOTS..].iter().all(|&byte| byte == 0));
        assert_ne!(new.file.metadata().unwrap().ino(), old.file.metadata().unwrap().ino());
        for _ in 0..4 {
            secrets.send(&[SECRET; 1000]).unwrap();
            public.send(&[1; 17]).unwrap();
        }
        delivered(4);
        let data: Vec<_> = new.bytes()[data_at..].iter().copied().filter(|&b| b != 0).collect();
        assert_eq!(data, [1; 4 * 17], "padding and slack stay zero");
        assert!(old.bytes() == left_behind, "a mapping that is kept shows nothing new");
        successor.ask(&Request::Deregister { id: new.id });
        card.until("all is in", |ledger| ledger.datagrams.received % 12 == 0);
    }
}

#[test]
fn a_length_without_a_payload_sends_nothing_of_an_earlier_senders() {
    let (card, _) = Card::on_loopback("");
    let listener = UdpSocket::bind("127.0.0.1:0").unwrap();
    let SocketAddr::V4(to) = listener.local_addr().unwrap() else { unreachable!() };
    let mut transmitter = card.open().transmitter(TransmitConfig::new(0)).unwrap();
    transmitter.send(to.into(), &[SECRET; 1000]).unwrap();
    drop(transmitter);
    assert_eq!(receive(&listener).0, [SECRET; 1000]);

    let raw = Raw::after_hello(&card);
    let shape = Shape { slots: 1, max_payload: 1000 };
    let queue = raw.attach(&Request::Transmit { channel: 0, shape });
    let [port, length] = [to.port(), 1000].map(u16::to_ne_bytes);
    queue.write(ENVELOPE, &[&to.ip().to_ipv6_mapped().octets()[..], &port, &length].concat());
    queue.set(QUEUED, 1);
    queue.doorbell.ring();
    assert_eq!(receive(&listener).0, [0; 1000]);
}
