//! Each record's destination and run marks, in the detail table.

use std::net::{IpAddr, SocketAddr};

use serde_json::json;

use crate::harness::{Bench, PORT, large_clop, next};
use crate::packets::{Format, ethernet, ipv4, ipv6, plain};
use crate::replay::{column, replay_with};

#[test]
fn every_live_link_gives_the_address_that_a_datagram_was_sent_to() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip address add 198.18.0.77/24 dev card0");
    let (end, socket) = (&bench.wire.card, bench.detector_socket());
    let all: [IpAddr; 3] = [end.ipv4.into(), [198, 18, 0, 77].into(), end.ipv6.into()];
    let own = format!("udp:{}", end.ipv4);
    for (link, addresses) in
        [("udp:0.0.0.0", &all[..2]), ("udp:[::]", &all), (&own, &all[..1]), ("xdp:card0", &all)]
    {
        let mut card = bench.start(&format!("--channel {link}:{PORT}"));
        let mut ring = card.register(large_clop().details(true));
        // The longer one is fragmented, and so reaches an xdp channel by its side socket.
        for (&address, size) in addresses.iter().flat_map(|each| [(each, 64), (each, 4000)]) {
            socket.send_to(&vec![0; size], (address, PORT)).unwrap();
            let detail = next(&mut ring).details().unwrap()[0];
            assert_eq!(detail.destination(), Some(SocketAddr::new(address, PORT)), "{link} {size}");
        }
        card.stop();
    }
}

#[test]
fn a_replay_gives_the_captures_destinations_with_or_without_a_stage() {
    let frames = [ipv4(7, b"0000"), ipv6(8, b"0001")].map(|packet| ethernet(&[], &packet));
    for stage in ["", "--stage sort"] {
        let options = format!("--channel pcap:0 {stage}");
        let records = replay_with(&[&Format::PLAIN.save(&frames)], &options, "").records;
        let ipv6 = "[fcfc:fcfc:fcfc:fcfc:fcfc:fcfc:fcfc:fcfc]:8";
        assert_eq!(column(&records, "destination"), json!(["10.0.0.2:7", ipv6]));
    }
}

#[test]
fn a_restart_and_a_stray_are_marked_on_their_own_records() {
    // A wild key in the first run, and then the same keys again with other bytes.
    let first = (0..150).chain([9_000_000]).chain(150..600).map(|key: u32| (key, 1));
    let keys: Vec<_> = first.chain((0..300).map(|key| (key, 2))).collect();
    let payload = |&(key, run): &(u32, u32)| [key, run].map(u32::to_be_bytes).concat();
    let frames: Vec<_> = keys.iter().map(|key| plain(&payload(key))).collect();
    let file = Format::PLAIN.save(&frames);
    let replayed = replay_with(&[&file], "--channel pcap:0 --stage reorder", "");
    let marked = |mark: &str| {
        let records = replayed.data.chunks(8).zip(&replayed.records);
        records.filter(|(_, row)| row[mark] == true).map(|(data, _)| data).collect::<Vec<_>>()
    };
    assert_eq!(marked("is_stray"), [payload(&(9_000_000, 1))]);
    assert_eq!(marked("starts_run"), [payload(&(0, 2))]);
}
