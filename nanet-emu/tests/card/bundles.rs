//! `--udp-gro`: the kernel's bundles come out as the datagrams that were sent.

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::UdpGsoSegment;

use crate::harness::{Card, ProcessExt, large_clop, take};

#[test]
fn a_bundle_is_split_at_its_own_size_and_plain_datagrams_stay_whole() {
    let (mut card, socket) = Card::on_loopback("--udp-gro --queue-times");
    let mut ring = card.register(large_clop());
    let bytes: Vec<u8> = (0..6350).map(|at| (at % 251) as u8).collect();
    let mut sent = Vec::new();
    for segment in [100, 0, 1270] {
        setsockopt(&socket, UdpGsoSegment, &segment).unwrap();
        socket.send(&bytes).unwrap();
        socket.send(b"").unwrap();
        sent.extend(bytes.chunks(if segment == 0 { bytes.len() } else { segment as usize }));
        sent.push(b"");
    }
    assert_eq!(take(&mut ring, sent.len()), sent);
    let ledger = card.stop();
    assert_eq!((ledger.datagrams.received, ledger.lost()), (sent.len() as u64, 0));
}

/// This is why it is not the default.
#[test]
fn only_without_bundles_is_each_dropped_datagram_counted() {
    const BUNDLES: u64 = 1500;
    let received = |options| {
        let (mut card, socket) = Card::on_loopback(options);
        setsockopt(&socket, UdpGsoSegment, &16_000).unwrap();
        card.process.freeze();
        (0..BUNDLES).for_each(|_| assert_eq!(socket.send(&[0; 64_000]).unwrap(), 64_000));
        card.process.thaw();
        let datagrams = card.stop_after_loss("socket_full in the links").datagrams;
        (datagrams.accepted, datagrams.dropped["socket_full"])
    };
    let (accepted, dropped) = received("");
    assert!(dropped > 0 && accepted + dropped == 4 * BUNDLES, "{accepted} and {dropped}");
    let (accepted, dropped) = received("--udp-gro");
    assert!(dropped > 0 && accepted + 4 * dropped == 4 * BUNDLES, "{accepted} and {dropped}");
}
