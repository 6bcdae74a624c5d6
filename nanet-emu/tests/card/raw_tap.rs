//! `recv --raw`, on a card that keeps running.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use nanet_capture::Capture;
use rustix::process::Signal;

use crate::harness::{Card, ProcessExt, large_clop, take};

#[test]
fn one_run_is_recorded_while_the_application_goes_on() {
    let (mut card, first) = Card::on_loopback("--channel udp:127.0.0.1:0 --stage strip:bytes=1");
    let (sockets, mut ring) = ([first, card.socket_to(1)], card.register(large_clop()));
    let mut send = |channel: usize, payload: &str| {
        sockets[channel].send(payload.as_bytes()).unwrap();
        assert_eq!(take(&mut ring, 1), [&payload.as_bytes()[1..]]);
    };
    send(0, "before");
    let path = card.place.path("run42.pcapng.zst");
    let mut recv = card.client("recv --raw --out run42.pcapng.zst");
    send(0, "one");
    send(1, "two");
    recv.signal(Signal::INT);
    recv.wait().succeeded().logged("received 2 records");
    send(0, "after");
    assert_eq!(card.stop().records.delivered, 4);

    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
    let today = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (interface, (socket, payload)) in (0..).zip(sockets.iter().zip([b"one", b"two"])) {
        let mut capture = Capture::open(0, &path, &[]).unwrap().only(Some(interface));
        assert!(today.abs_diff(capture.peek().unwrap().unwrap() / 1_000_000_000) < 600);
        let udp = capture.take().unwrap();
        assert_eq!(udp.sender(), socket.local_addr().unwrap().into());
        assert_eq!(udp.destination(), socket.peer_addr().unwrap());
        assert_eq!(udp.payload(&[]).unwrap().whole().unwrap(), payload);
        assert_eq!(capture.peek(), Ok(None));
    }
}

#[test]
fn a_capture_with_holes_or_of_records_is_an_error() {
    let (card, socket) = Card::on_loopback("");
    card.place.run("recv --out run.pcapng").failed_with("add --raw");
    assert!(!card.place.path("run.pcapng").exists());

    let mut ring = card.register(large_clop());
    let mut recv = card.client("recv --raw --size 4 --out run.pcapng");
    socket.send(b"too large").unwrap();
    take(&mut ring, 1);
    recv.signal(Signal::INT);
    recv.wait().failed_with("run.pcapng lacks 1 datagrams");
}
