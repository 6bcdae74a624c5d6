//! An xdp channel delivers what a socket would: addresses, groups and checksums.

use std::net::{IpAddr, Ipv4Addr};
use std::{fs, thread, time};

use nanet_engine::counters::Ledger;
use nanet_traffic::Generator;

use crate::harness::{Bench, Card, PORT, Place, ProcessExt, large_clop, receive, take};
use crate::network::RawWire;
use crate::packets::{Format, ethernet, ipv4};
use crate::replay::replay_with;

const OWN: [&str; 7] = [
    "198.18.0.1",
    "2001:2::1",
    "192.0.2.7",
    "198.18.0.255",
    "255.255.255.255",
    "239.1.2.3",
    "ff15::3",
];
const FOREIGN: [&str; 5] = ["198.18.0.77", "2001:2::77", "127.0.0.1", "239.9.9.9", "ff15::9"];

/// Sends each address its own name, at two sizes, and returns the names that arrive.
fn deliveries(bench: &Bench, mut card: Card, addresses: &[&str]) -> (Vec<String>, Ledger, String) {
    let (mut ring, raw) = (card.register(large_clop()), RawWire::open(bench));
    for (address, size) in addresses.iter().flat_map(|own| [(own, 100), (own, 3000)]) {
        let name = format!("{address:size$}");
        raw.send_all(&raw.datagram(address.parse().unwrap(), PORT, 1, name.as_bytes()));
    }
    let ledger = card.stop();
    let name = |record: Vec<u8>| String::from_utf8(record).unwrap().trim().to_owned();
    let names = take(&mut ring, ledger.records.delivered as usize).into_iter().map(name).collect();
    (names, ledger, card.process.stderr())
}

fn twice(names: &[&str]) -> Vec<String> {
    names.iter().flat_map(|&name| [name.to_owned(), name.to_owned()]).collect()
}

fn host_with_another_address() -> Option<Bench> {
    let bench = Bench::new(1, 1500)?;
    bench.near("ip link set lo up; ip address add 192.0.2.7/32 dev lo");
    Some(bench)
}

#[test]
fn it_takes_the_addresses_and_groups_that_a_socket_takes_and_names_the_others() {
    let Some(bench) = host_with_another_address() else { return };
    let (all, groups) =
        ([&OWN[..], &FOREIGN].concat(), "--multicast 239.1.2.3%card0 --multicast ff15::3%card0");
    let socket = bench.start(&format!("--channel udp:[::]:{PORT} {groups}"));
    assert_eq!(deliveries(&bench, socket, &all).0, twice(&OWN));

    let (names, ledger, log) = deliveries(&bench, bench.card(groups), &all);
    assert_eq!(names, twice(&OWN));
    let channel = &ledger.channels[0];
    assert_eq!((channel.foreign, channel.by_kernel, ledger.lost()), (10, 0, 0), "{ledger}");
    for address in FOREIGN {
        let words = format!("datagrams for {address} to the kernel");
        assert_eq!(log.matches(&words).count(), 1, "{log}");
    }
}

#[test]
fn promiscuous_mode_and_a_port_without_an_ipv4_address_take_everything() {
    let Some(bench) = host_with_another_address() else { return };
    let all = [&OWN[..], &FOREIGN].concat();
    assert_eq!(deliveries(&bench, bench.card("--promiscuous"), &all).0, twice(&all));

    let ip = |line: &str| bench.near(&format!("ip {line}"));
    ip("-4 address flush dev card0");
    let (names, _, log) = deliveries(&bench, bench.card(""), &all);
    assert_eq!(names, twice(&all));
    assert!(log.contains("card0 has no IPv4 address"), "{log}");
    let named =
        deliveries(&bench, bench.card("--multicast 239.1.2.3"), &["239.9.9.9", "239.1.2.3"]);
    assert_eq!(named.0, twice(&["239.1.2.3"]));

    ip("link add name bridge type bridge");
    ip("link set card0 master bridge");
    ip("address add 198.18.0.1/24 dev bridge");
    let of_master = deliveries(&bench, bench.card(""), &["198.18.0.77", "198.18.0.1"]);
    assert_eq!(of_master.0, twice(&["198.18.0.1"]));
}

#[test]
fn it_follows_the_hosts_addresses_as_they_come_and_go() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("");
    let (mut ring, raw) = (card.register(large_clop()), RawWire::open(&bench));
    let added: IpAddr = "198.18.0.50".parse().unwrap();
    let send = || raw.send(&raw.datagram(added, PORT, 0, b"added")[0]);
    bench.near(&format!("ip address add {added}/24 dev card0"));
    // The kernel delivers it until the program knows of the address.
    let sent = (1..=500).find(|&count| {
        send();
        assert_eq!(take(&mut ring, 1), [b"added"]);
        card.ledger().channels[0].by_kernel < count
    });
    assert!(sent.is_some(), "it never took the fast path");

    let before = card.ledger().channels[0].foreign;
    bench.near(&format!("ip address del {added}/24 dev card0"));
    let is_foreign = |_| {
        thread::sleep(time::Duration::from_millis(10));
        send();
        card.ledger().channels[0].foreign > before
    };
    assert!((0..500).any(is_foreign), "the address was kept");
    card.stop();
}

#[test]
fn a_group_that_only_another_program_has_joined_stays_out() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("");
    let (mut ring, raw) = (card.register(large_clop()), RawWire::open(&bench));
    let group: Ipv4Addr = "239.9.9.9".parse().unwrap();
    let other = bench.bind("0.0.0.0:7");
    other.join_multicast_v4(&group, &bench.wire.card.ipv4).unwrap();
    for (to, port) in [(group, PORT), (group, 7), (bench.wire.card.ipv4, PORT)] {
        raw.send(&raw.datagram(to.into(), port, 0, &to.octets())[0]);
    }
    assert_eq!(receive(&other).0, group.octets());
    assert_eq!(take(&mut ring, 1), [bench.wire.card.ipv4.octets()]);
    assert_eq!(card.stop().datagrams.received, 1);
}

/// Which datagrams of a recording pass a check of their checksums, by their first bytes.
fn intact_in(recording: &[u8]) -> (Vec<u8>, u64) {
    let replayed = replay_with(&[recording], "--channel pcap:0 --verify-checksums", "");
    let mut data = &replayed.data[..];
    let lengths = replayed.records.iter().map(|row| row["length"].as_u64().unwrap() as usize);
    let firsts = lengths.map(|length| data.split_off(..length).unwrap()[0]).collect();
    (firsts, replayed.ledger.datagrams.dropped["bad_checksum"])
}

#[test]
fn damage_is_dropped_unless_it_is_accepted_and_is_never_recorded_as_intact() {
    let Some(bench) = Bench::new(1, 9000) else { return };
    let (raw, end) = (RawWire::open(&bench), &bench.wire.card);
    let toml = format!("[[channel]]\nspec = 'xdp:card0:{PORT}'\naccept_bad_checksums = true");
    let by_option = format!("--channel xdp:card0:{PORT} --accept-bad-checksums");
    let by_default = format!("--channel xdp:card0:{PORT}");
    for (run, options) in [&by_default, &by_option, "--config toml"].iter().enumerate() {
        let mut card =
            bench.on_card(|| Place::with("toml", &toml).card(&format!("{options} --record run")));
        let mut ring = card.register(large_clop());
        // In one batch: whole, in several pieces and fragmented, and the odd ones are damaged.
        card.process.freeze();
        for number in 0..12_u8 {
            let to = if number < 6 { end.ipv4.into() } else { end.ipv6.into() };
            let payload = vec![number; [1000, 8000, 20_000][usize::from(number % 6 / 2)]];
            let mut frames = raw.datagram(to, PORT, number.into(), &payload);
            *frames.last_mut().unwrap().last_mut().unwrap() ^= number % 2;
            raw.send_all(&frames);
        }
        card.process.thaw();
        let (even, accepts) = (vec![0, 2, 4, 6, 8, 10], run > 0);
        let ledger = if accepts { card.stop() } else { card.stop_after_loss("6 bad_checksum") };

        let wanted = if accepts { (0..12).collect() } else { even.clone() };
        assert_eq!(Vec::from_iter(take(&mut ring, wanted.len()).iter().map(|own| own[0])), wanted);
        assert_eq!(ledger.datagrams.dropped["bad_checksum"], if accepts { 0 } else { 6 });
        assert_eq!(intact_in(&card.place.read("run")), (even, if accepts { 6 } else { 0 }));
    }
}

#[test]
fn a_captures_damage_is_replayed_by_default_and_stays_damage_in_its_recording() {
    let mut packets = [0, 1, 2, 3].map(|number| ipv4(7, &[number; 9]));
    packets[1][30] ^= 1;
    // The source address, which no UDP checksum covers here.
    packets[2][15] ^= 1;
    packets[2][26..28].fill(0);
    // As offload leaves the IP header's checksum.
    packets[3][10..12].fill(0);
    let (capture, place) =
        (Format::PLAIN.save(&packets.map(|own| ethernet(&[], &own))), Place::new());
    let file = place.path("recording");
    let replayed =
        replay_with(&[&capture], &format!("--channel pcap:0 --record {}", file.display()), "");
    assert_eq!(replayed.records.len(), 4);
    assert_eq!(intact_in(&fs::read(file).unwrap()), (vec![0, 3], 2));
}

#[test]
fn a_udp_channel_counts_a_damaged_datagram_that_is_too_short_to_reach_its_socket() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.start(&format!("--channel udp:[::]:{PORT}"));
    let (raw, end) = (RawWire::open(&bench), &bench.wire.card);
    for to in [end.ipv4.into(), end.ipv6.into()] {
        let mut frame = raw.datagram(to, PORT, 0, b"short").remove(0);
        *frame.last_mut().unwrap() ^= 1;
        raw.send(&frame);
    }
    card.terminate();
    assert_eq!(card.final_ledger().upstream["checksum_errors"], 2);
}

#[test]
fn a_fall_back_to_generic_mode_merges_no_datagrams_that_a_local_sender_has_bundled() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip link set lo up");
    let mut card = bench.start(&format!("--channel xdp:lo:{PORT}"));
    let mut ring = card.register(large_clop());
    let bundles = Generator::new(([127, 0, 0, 1], PORT).into(), 100, 500);
    bench.on_card(|| bundles.run(&false.into())).unwrap();
    assert!(take(&mut ring, 500).iter().all(|record| record.len() == 100));
    assert_eq!(card.stop().channels[0].mode, "generic-copy");
}
