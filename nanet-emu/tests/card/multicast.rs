//! Groups on named interfaces and from named sources, and what must stay out.

use std::fs;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use clop::Ring;
use nanet_engine::counters::State;
use nanet_testbed::network::End;
use nix::net::if_::if_nametoindex;
use socket2::InterfaceIndexOrAddress::Index;
use socket2::{Domain, Socket, Type};

use crate::harness::{Bench, Card, PORT, Place, ProcessExt, large_clop, take, until};

/// The addresses of one IP version.
struct Version {
    any: &'static str,
    group: &'static str,
    other_group: &'static str,
    /// Each is on every detector interface that [`add_senders`] was given.
    senders: [&'static str; 3],
}

const VERSIONS: [Version; 2] = [
    Version {
        any: "0.0.0.0",
        group: "232.1.2.3",
        other_group: "232.1.2.4",
        senders: ["198.18.0.11", "198.18.0.12", "198.18.0.13"],
    },
    Version {
        any: "::",
        group: "ff35::8000:3",
        other_group: "ff35::8000:4",
        senders: ["2001:2::11", "2001:2::12", "2001:2::13"],
    },
];

fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), port)
}

fn add_senders(bench: &Bench, interface: &str) {
    for sender in VERSIONS.iter().flat_map(|version| version.senders) {
        let flags = if sender.contains(':') { "nodad" } else { "" };
        bench.far(&format!("ip address add {sender} dev {interface} {flags}"));
    }
}

/// Two wires, on which the card's host accepts a sender whichever wire its route names.
fn two_wires() -> Option<Bench> {
    let [bench, _] = Bench::several([(1, 1500); 2])?;
    for interface in ["all", "card1"] {
        let file = format!("/proc/sys/net/ipv4/conf/{interface}/rp_filter");
        bench.on_card(|| fs::write(file, "0")).unwrap();
    }
    add_senders(&bench, "detector0");
    add_senders(&bench, "detector1");
    Some(bench)
}

fn send(bench: &Bench, interface: &str, from: &str, to: SocketAddr, payload: &[u8]) {
    let open = || Socket::new(Domain::for_address(to), Type::DGRAM, None);
    let socket = bench.on_detector(open).unwrap();
    socket.bind_device(Some(interface.as_bytes())).unwrap();
    socket.bind(&at(from, 0).into()).unwrap();
    socket.send_to(payload, &to.into()).unwrap();
}

/// Another program's socket, which makes the host accept `group` from any source on `interfaces`.
fn bystander(bench: &Bench, group: &str, interfaces: &[&str]) -> UdpSocket {
    bench.on_card(|| {
        let socket = Socket::new(Domain::for_address(at(group, 0)), Type::DGRAM, None).unwrap();
        for index in interfaces.iter().map(|&name| if_nametoindex(name).unwrap()) {
            match group.parse().unwrap() {
                IpAddr::V4(group) => socket.join_multicast_v4_n(&group, &Index(index)).unwrap(),
                IpAddr::V6(group) => socket.join_multicast_v6(&group, index).unwrap(),
            }
        }
        socket.into()
    })
}

/// Stops the card, which must have received these and nothing else.
#[track_caller]
fn expect_only(mut card: Card, mut ring: Ring, expected: &[&[u8]]) {
    let mut records = take(&mut ring, expected.len());
    records.sort();
    assert!(records == expected, "{:.20?}", String::from_utf8_lossy(&records.concat()));
    drop(ring);
    let ledger = card.stop();
    assert_eq!((ledger.datagrams.received, ledger.lost()), (expected.len() as u64, 0));
}

#[test]
fn a_udp_channel_gets_no_other_group_and_no_other_interface() {
    let Some(bench) = two_wires() else { return };
    let dual_stack = Version { any: "::", ..VERSIONS[0] };
    for &Version { any, group, other_group, senders } in VERSIONS.iter().chain([&dual_stack]) {
        let _others =
            [group, other_group].map(|group| bystander(&bench, group, &["card0", "card1"]));
        let options = format!("--channel udp:{} --multicast {group}%card1", at(any, PORT));
        let card = bench.start(&options);
        let ring = card.register(large_clop());
        send(&bench, "detector1", senders[0], at(other_group, PORT), b"other group");
        send(&bench, "detector0", senders[0], at(group, PORT), b"other interface");
        send(&bench, "detector1", senders[0], at(group, PORT), b"joined");
        let End { ipv4, ipv6, .. } = bench.wire.card;
        let own = if group.contains(':') { IpAddr::from(ipv6) } else { ipv4.into() };
        bench.detector_socket().send_to(b"unicast", (own, PORT)).unwrap();
        expect_only(card, ring, &[b"joined", b"unicast"]);
    }
}

#[test]
fn a_channel_bound_to_a_group_gets_only_the_named_sources() {
    let Some(bench) = two_wires() else { return };
    for Version { group, senders: [first, second, stranger], .. } in VERSIONS {
        let _other = bystander(&bench, group, &["card0", "card1"]);
        let to = at(group, PORT);
        let sources =
            format!("--multicast {first}@{group}%card1 --multicast {second}@{group}%card1");
        let card = bench.start(&format!("--channel udp:{to} {sources}"));
        let ring = card.register(large_clop());
        send(&bench, "detector1", stranger, to, b"stranger");
        send(&bench, "detector0", first, to, b"other interface");
        send(&bench, "detector1", first, to, b"1");
        send(&bench, "detector1", second, to, b"2");
        expect_only(card, ring, &[b"1", b"2"]);
    }
}

#[test]
fn memberships_add_up_and_a_link_local_group_needs_only_its_interface() {
    let Some(bench) = two_wires() else { return };
    let [first, _, stranger] = VERSIONS[1].senders;
    let groups = format!("--multicast {first}@ff12::3%card1 --multicast ff12::3%card1");
    let card = bench.start(&format!("--channel udp:[ff12::3]:{PORT} {groups}"));
    let ring = card.register(large_clop());
    send(&bench, "detector1", stranger, at("ff12::3", PORT), b"any source");
    expect_only(card, ring, &[b"any source"]);
}

#[test]
fn an_xdp_channel_keeps_to_its_groups_unless_it_is_promiscuous() {
    let Some(bench) = two_wires() else { return };
    let [a, b, c] = [b'a', b'b', b'c'].map(|byte| [byte; 3000]);
    for Version { group, other_group, senders: [named, stranger, _], .. } in VERSIONS {
        let _others = [group, other_group].map(|group| bystander(&bench, group, &["card0"]));
        // The second membership is for the other interface's channel only.
        let groups = format!(
            "--channel xdp:card1:{PORT} --multicast {named}@{group} --multicast {other_group}%card1"
        );
        for (options, expected) in [(&*groups, &[&c[..]][..]), ("--promiscuous", &[&a[..], &b, &c])]
        {
            let card = bench.card(options);
            let ring = card.register(large_clop());
            send(&bench, "detector0", named, at(other_group, PORT), &a);
            send(&bench, "detector0", stranger, at(group, PORT), &b);
            send(&bench, "detector0", named, at(group, PORT), &c);
            expect_only(card, ring, expected);
        }
    }
}

#[test]
fn a_group_is_joined_again_when_its_named_interface_comes_back() {
    for Version { any, group, senders: [named, stranger, _], .. } in VERSIONS {
        let Some(mut bench) = Bench::new(1, 1500) else { return };
        let options = format!("--channel udp:{} --multicast {named}@{group}%card0", at(any, PORT));
        let card = bench.start(&options);
        let ring = card.register(large_clop());
        bench.near("ip link delete card0");
        card.process.await_log("bring card0 back");

        bench.add_wire();
        add_senders(&bench, "detector1");
        bench.near("ip link set card1 down; ip link set card1 name card0; ip link set card0 up");
        bench.near("ip route add 198.18.0.0/24 dev card0");
        card.until("it is up", |ledger| ledger.channels[0].state == State::Up);
        until("the far end is ready", || {
            let routes = bench.far("ip -6 route show table local");
            let link = bench.far("ip link show detector1");
            routes.contains("ff00::/8") && link.contains("state UP")
        });
        send(&bench, "detector1", stranger, at(group, PORT), b"stranger");
        send(&bench, "detector1", named, at(group, PORT), b"again");
        expect_only(card, ring, &[b"again"]);
    }
}

#[test]
fn wrong_memberships_are_refused_with_a_remedy() {
    let Some(bench) = two_wires() else { return };
    let file = "[[channel]]\nspec = 'xdp:card0:7'\nmulticast = ['239.1.2.3%card1']";
    let place = Place::with("card.toml", file);
    let refusal =
        |options: &str| bench.on_card(|| place.run(&format!("run --duration 1s {options}")));
    refusal("--config card.toml").failed_with("xdp:card0:7, so it cannot join 239.1.2.3%card1");
    refusal("--channel xdp:card0:7 --multicast 239.1.2.3%card1").failed_with("no channel is on");
    for (groups, cause) in [
        ("10.1.2.3", "10.1.2.3 is not a multicast group"),
        ("232.1.2.3@10.0.0.1", "232.1.2.3 is not the address of a sender"),
        ("10.0.0.1@ff35::1", "different IP versions"),
        ("@239.1.2.3", "is not an IP address"),
        ("239.1.2.3%", "no interface follows"),
        ("239.1.2.3%card9", "there is no interface card9"),
        ("239.1.2.3", "add a route"),
        ("2001:2::1@ff35::1%card0 --multicast ff35::1%card1", "other sources on each interface"),
    ] {
        refusal(&format!("--channel udp:[::]:7 --multicast {groups}")).failed_with(cause);
    }
}
