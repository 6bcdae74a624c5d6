//! `nanet-emu replay`.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use super::{MILLISECOND, SECOND};
use crate::harness::{Bench, Exit, PORT, Place, ProcessExt, receive, spawn};
use crate::packets::{ETHERNET, Format, ethernet, plain, udp};
use crate::pcapng::PcapNg;

/// Sends `file`, which `name` calls `in`, to a socket on loopback.
pub fn over_loopback(name: &str, file: &[u8]) -> (Exit, UdpSocket) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let line = format!("replay {name} --to {}", socket.local_addr().unwrap());
    (Place::with("in", file).run(&line).succeeded(), socket)
}

#[test]
fn it_takes_one_interface_of_a_file() {
    let mut file = PcapNg::default();
    file.section(&[]).interface(ETHERNET, &[]).interface(ETHERNET, &[]);
    file.packet(0, 0, &plain(b"first"), &[]).packet(1, 1, &plain(b"second"), &[]);
    let (exit, socket) = over_loopback("in@1", &file.0);
    assert!(exit.stdout.contains("sent 1 datagrams") && receive(&socket).0 == b"second");
    let said = over_loopback("in@2", &file.0).0.stderr;
    assert!(said.contains("the interface after its @ has no whole UDP datagram"), "{said}");
}

#[test]
fn it_does_not_wait_for_a_time_that_is_an_hour_ahead() {
    let frames = [b"a", b"b", b"c"].map(|payload| plain(payload));
    let file = Format::PLAIN.save_timed([0, 3600 * SECOND, MILLISECOND].into_iter().zip(&frames));
    let (exit, _socket) = over_loopback("in", &file);
    assert!(exit.stdout.contains("sent 3 datagrams") && exit.stderr.contains("out of line"));
}

#[test]
fn it_keeps_the_captures_addresses_and_ports() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (card, [original, other]) =
        (&bench.wire.card, [PORT, 7].map(|port| bench.bind(("::", port))));
    // None of the senders is the replaying host. The long ones have to be fragmented.
    let datagrams = [
        ("198.18.0.77:1", IpAddr::from(card.ipv4), vec![1; 10]),
        ("198.18.0.78:4000", card.ipv4.into(), vec![2; 5000]),
        ("[2001:2::77]:65535", card.ipv6.into(), vec![3; 5000]),
    ]
    .map(|(source, address, payload)| (source.parse::<SocketAddr>().unwrap(), address, payload));
    let frames = datagrams
        .each_ref()
        .map(|(from, to, payload)| ethernet(&[], &udp(*from, (*to, PORT), payload)));
    let place = Place::with("in", Format::PLAIN.save(&frames));
    let replay = |options: &str| {
        bench.on_detector(|| place.run(&format!("replay in --keep-addresses {options}")))
    };
    // The receiving kernel checks the checksums.
    let sent = datagrams.map(|(source, _, payload)| (payload, source));
    replay("--interface detector0").succeeded();
    let mut received = [(); 3].map(|()| receive(&original));
    received.sort();
    assert!(received == sent);
    // A capture's destinations may be anywhere, so it does not just follow the routes.
    replay("").failed_with("--to");

    for (option, status) in [("", 3), ("--allow-loss", 0)] {
        let exit = replay(&format!("--to {}:7 {option}", card.ipv4));
        assert!([(); 2].map(|()| receive(&other)) == sent[..2]);
        assert!(exit.code == Some(status) && exit.stderr.contains("1 datagrams were left out"));
    }

    replay("--interface absent").failed_with("cannot send on absent");
    replay("--to 198.19.0.1").failed_with("cannot send from 198.18.0.77:1 to 198.19.0.1");
    let mut unprivileged = place.as_nobody("replay in --keep-addresses --interface detector0");
    bench.on_detector(|| Exit::of(&mut unprivileged)).failed_with("it needs CAP_NET_RAW");
}

#[test]
fn each_sender_has_a_port_of_its_own_and_the_same_one_each_time() {
    // In a namespace, so that no other test's replay has one of the ports.
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip link set lo up");
    let sink = bench.bind("127.0.0.1:0");
    let ports_of = |boards: &[u16]| {
        let frames = boards.iter().map(|board| board.to_be_bytes()).map(|[high, low]| {
            ethernet(&[], &udp(([10, 1, high, low], 6006), ([10, 0, 0, 1], 7), &[high, low]))
        });
        let place = Place::with("in", Format::PLAIN.save(&Vec::from_iter(frames)));
        let line = format!("replay in --rate 2k --to {}", sink.local_addr().unwrap());
        let mut replay = bench.on_card(|| spawn(&mut place.emu(&line)));
        let ports: Vec<_> = boards.iter().map(|_| receive(&sink).1.port()).collect();
        (ports, replay.wait().succeeded().stderr)
    };
    // So that the whole replay fits, however late this thread runs.
    rustix::net::sockopt::set_socket_recv_buffer_size_force(&sink, 8 << 20).unwrap();
    let many = Vec::from_iter(0..600);
    let (ports, log) = ports_of(&many);
    assert_eq!((BTreeSet::from_iter(&ports).len(), &*log), (600, ""));
    assert_eq!(ports_of(&many).0, ports);
    // Another capture, which has some of the boards in another order.
    assert_eq!(ports_of(&[2, 0, 2]).0, [ports[2], ports[0], ports[2]]);

    let _other = bench.bind(("0.0.0.0", ports[0]));
    let (moved, log) = ports_of(&[0]);
    assert!(moved[0] != ports[0] && log.contains(&format!("port {} is in use", ports[0])), "{log}");
}
