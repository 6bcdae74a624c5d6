//! The pcap link.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use clop::ClopConfig;
use nanet_engine::counters::Ledger;
use serde_json::{Value, json};

use crate::harness::{Card, Exit, Place, ProcessExt, RECV, gzip, take};
use crate::packets::{
    ETHERNET, Format, capture_of, ether_type, ethernet, fragments, ipv4, ipv6, plain,
};

/// All that comes of `run --channel pcap:... -- recv`.
pub struct Replayed {
    pub exit: Exit,
    pub data: Vec<u8>,
    pub events: Vec<Value>,
    pub records: Vec<Value>,
    pub ledger: Ledger,
}

/// Replays `files`. The options name them as 0, 1 and so on.
pub fn replay_with(files: &[&[u8]], card_options: &str, recv_options: &str) -> Replayed {
    let place = Place::new();
    for (name, file) in files.iter().enumerate() {
        place.write(&name.to_string(), file);
    }
    let recv = format!("{RECV} --out data --events events --records records {recv_options}");
    let exit = place.run(&format!("run --ledger ledger {card_options} -- {recv}"));

    let read = |name| fs::read(place.path(name)).unwrap_or_else(|_| panic!("{exit:#?}"));
    let lines = |name| {
        serde_json::Deserializer::from_slice(&read(name)).into_iter().map(Result::unwrap).collect()
    };
    let ledger = place.ledger();
    assert!(ledger.balances(), "{ledger}");
    let (data, events, records) = (read("data"), lines("events"), lines("records"));
    Replayed { exit, data, events, records, ledger }
}

fn replay(file: &[u8]) -> Replayed {
    replay_with(&[file], "--channel pcap:0:7", "")
}

fn frames(payloads: &[&[u8]]) -> Vec<Vec<u8>> {
    payloads.iter().map(|payload| plain(payload)).collect()
}

pub fn column(lines: &[Value], field: &str) -> Value {
    lines.iter().map(|line| line[field].clone()).collect()
}

#[test]
fn every_way_of_saving_reads_the_same() {
    let packets = [ipv4(7, b"one"), ipv4(8, b"foreign"), ipv6(7, b"two"), ipv4(7, b"")];
    for link_type in [ETHERNET, 113, 276, 101, 0] {
        let wrap = |packet: &Vec<u8>| match link_type {
            ETHERNET => ethernet(&[0x88a8, 0x8100], packet),
            113 => [&[0; 14][..], &ether_type(packet), packet].concat(),
            276 => [&ether_type(packet)[..], &[0; 18], packet].concat(),
            0 => [&[2, 0, 0, 0][..], packet].concat(),
            _ => packet.clone(),
        };
        for bits in 0..8 {
            let [next_generation, big_endian, nanoseconds] = [1, 2, 4].map(|bit| bits & bit != 0);
            let format =
                Format { next_generation, big_endian, nanoseconds, link_type, ..Format::PLAIN };
            let file = format.save(&packets.each_ref().map(wrap));
            let Replayed { exit, data, events, records, .. } =
                replay(&if bits % 3 == 0 { gzip(&file) } else { file });

            assert_eq!((exit.code, &data[..]), (Some(0), &b"onetwo"[..]), "{format:?}");
            let arrivals =
                [0, 2, 3].map(|milliseconds| 1_000_000_000_000_u64 + milliseconds * 1_000_000);
            assert_eq!(column(&records, "arrival"), json!(arrivals), "{format:?}");
            assert_eq!(column(&events, "reason"), json!(["timeout", "timeout", "flush"]));
            assert_eq!(records[0]["sender"], "10.0.0.1:1234");
        }
    }
}

#[test]
fn a_cut_off_last_packet_is_a_warning_and_costs_only_itself() {
    let mut noise = vec![0; 1400];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    for next_generation in [false, true] {
        let file =
            Format { next_generation, ..Format::PLAIN }.save(&frames(&[b"one", b"two", &noise]));
        let cut = |file: &[u8], bytes| file[..file.len() - bytes].to_vec();
        for file in [cut(&file, 1), cut(&file, 60), cut(&file, 1450), cut(&gzip(&file), 200)] {
            let Replayed { exit, data, ledger, .. } = replay(&file);
            assert_eq!((&data[..], ledger.datagrams.dropped["cut_off"]), (&b"onetwo"[..], 1));
            assert!(exit.lost("1 cut_off").stderr.contains("warning: 0 ends in mid-packet"));
        }
    }
}

#[test]
fn a_damaged_length_is_an_error_for_card_and_application() {
    // The second record's start, and the place of its length there.
    for (next_generation, start, field) in [(false, 85, 8), (true, 128, 4)] {
        for (repeats, length) in [(8, 0x7f7f_7f7c_u32), (2, 200_000)] {
            let frames = frames(&[&b"one"[..], &[0; 60_000]].repeat(repeats));
            let mut file = Format { next_generation, ..Format::PLAIN }.save(&frames);
            file[start + field..][..4].copy_from_slice(&length.to_le_bytes());
            let Replayed { exit, data, .. } = replay(&file);
            assert_eq!(data, b"one");
            exit.failed_with(&format!("is damaged: impossible length at byte {start}"));
            exit.failed_with("a link failed: the capture 0 is damaged");
        }
    }
}

#[test]
fn a_quiet_pipe_leaves_the_card_answering_and_a_stop_before_the_end_is_told() {
    let (output, mut input) = std::io::pipe().unwrap();
    let file = capture_of(&[b"one", b"two"]);
    input.write_all(&file[..file.len() - 2]).unwrap();
    let pipe = format!("/proc/{}/fd/{}", std::process::id(), output.as_raw_fd());
    let mut card = Card::start(&format!("--channel pcap:{pipe}"));

    let mut ring = card.register(ClopConfig::new(2, 3));
    assert_eq!(take(&mut ring, 1), [b"one"]);
    assert_eq!(card.ledger().records.delivered, 1);
    card.stop();
    card.process.await_log(&format!("before the end of {pipe}, after 1 datagrams"));
}

#[test]
fn packets_cut_by_a_snap_length_are_counted_and_never_delivered_short() {
    let mut frames = frames(&[b"whole", &[1; 500]]);
    frames
        .extend(fragments(&ipv4(7, &[2; 500]), 1, 200).iter().map(|packet| ethernet(&[], packet)));
    frames.push(ethernet(&[], &ipv4(8, &[3; 500])));
    let Replayed { exit, data, ledger, .. } =
        replay(&Format { snap_length: 96, ..Format::PLAIN }.save(&frames));
    assert_eq!(data, b"whole");
    assert_eq!((ledger.datagrams.dropped["truncated"], ledger.lost()), (2, 2));
    assert!(exit.stderr.contains("2 truncated: cut by the capture's snap length"));
}

#[test]
fn fragments_are_joined_in_any_order_and_a_missing_one_is_counted() {
    let payload: Vec<u8> = (0..5000_u32).map(|index| (index % 251) as u8).collect();
    let mut packets =
        [fragments(&ipv4(7, &payload), 1, 1480), fragments(&ipv6(7, &payload), 1, 1232)].concat();
    packets.extend(fragments(&ipv4(7, &payload), 2, 1480).into_iter().take(2));
    fastrand::Rng::with_seed(2).shuffle(&mut packets);
    let Replayed { data, ledger, .. } =
        replay(&Format { link_type: 101, ..Format::PLAIN }.save(&packets));
    assert!(data == payload.repeat(2));
    assert_eq!((ledger.datagrams.dropped["incomplete"], ledger.lost()), (1, 1));
}

#[test]
fn a_loss_that_looks_like_a_repeated_fragment_is_still_counted() {
    let padded = |fill| fragments(&ipv4(7, &[&[fill; 1472][..], &[0; 528]].concat()), 0, 1480);
    let packets = [&padded(1)[..], &padded(2)[1..]].concat();
    let Replayed { exit, ledger, .. } =
        replay(&Format { link_type: 101, ..Format::PLAIN }.save(&packets));
    assert_eq!((ledger.datagrams.received, ledger.upstream["repeated_fragments"]), (1, 1));
    assert!(exit.stderr.contains("1 repeated_fragments: captured twice, or"), "{exit:#?}");
}

#[test]
fn a_capture_with_nothing_for_its_ports_lists_those_that_it_has() {
    let file = Format::PLAIN.save(&[6006, 53, 6006].map(|port| ethernet(&[], &ipv4(port, b"x"))));
    replay(&file).exit.logged("its UDP ports are 6006 (2 datagrams), 53 (1 datagrams)");
}

#[test]
fn fail_on_loss_sets_the_exit_status() {
    let file = capture_of(&[b"fits", &[0; 65]]);
    let run = |size| replay_with(&[&file], "--channel pcap:0 --fail-on-loss", size).exit;
    run("--size 65").succeeded();
    run("--size 64").failed_with("1 too_large: larger than a buffer");

    let unread = Place::with("in", &file).run("run --channel pcap:in --fail-on-loss -- true");
    unread.failed_with("not replayed to its end");
}

#[test]
fn a_replay_waits_for_its_applications_and_names_the_one_that_holds_it_up() {
    let mut card = Card::replaying(&capture_of(&[b"a", b"b", b"c"]), "--wait-clients 2");
    let config = ClopConfig::new(1, 1).timeout(Duration::MAX);

    let mut first = card.register(config.clone());
    assert!(matches!(first.wait_for(Duration::from_millis(50)), Ok(clop::Poll::Pending)));
    let mut second = card.register(ClopConfig::new(4, 1).tap(true));
    // Its first wait tells the card that this application has started.
    assert_eq!(take(&mut second, 1), [b"a"]);

    card.process.await_log(&format!("waiting for CLOP 0 of process {}", std::process::id()));
    assert_eq!(take(&mut first, 3), [b"a", b"b", b"c"]);
    assert_eq!(take(&mut second, 2), [b"b", b"c"]);
    assert!(first.wait().unwrap().is_none());

    drop((first, second));
    card.process.wait().succeeded();
    assert_eq!(card.final_ledger().records.delivered, 3);
}
