//! Reading a card of several poll threads through one ring.

use std::fs;
use std::time::Duration;

use clop::{ClopConfig, Error, Poll};

use serde_json::{Value, json};

use crate::harness::{Card, ProcessExt, TIMEOUT, is_readable, next, until};

/// A card with one udp channel for each entry of `threads`, on that thread.
fn card(threads: &[usize]) -> Card {
    card_with(threads, "")
}

fn card_with(threads: &[usize], options: &str) -> Card {
    let channel = |thread| format!("[[channel]]\nspec = 'udp:127.0.0.1:0'\nthread = {thread}\n");
    Card::configured(&String::from_iter(threads.iter().map(channel)), options)
}

fn one_record_each() -> ClopConfig {
    ClopConfig::new(4, 64).max_records(1)
}

#[test]
fn one_ring_gives_every_threads_buffers_oldest_first_and_sums_their_totals() {
    let mut card = card(&[0, 1, 0, 2]);
    let mut ring = card.open().register(one_record_each()).unwrap();
    assert_eq!(card.ledger().clops.len(), 3);
    for (sent, channel) in (1..).zip([3, 0, 1, 3, 2]) {
        card.socket_to(channel).send(&[channel as u8; 2]).unwrap();
        until("its buffer closes", || ring.totals().buffers == sent);
    }
    card.stop();

    let mut got = Vec::new();
    while let Some(buffer) = ring.wait().unwrap() {
        got.push((buffer.data()[0], buffer.event().clop, buffer.event().sequence));
    }
    assert_eq!(got, [(3, 2, 0), (0, 0, 0), (1, 1, 0), (3, 2, 1), (2, 0, 1)]);
    assert_eq!((ring.totals().records, ring.totals().bytes), (5, 10));
}

#[test]
fn one_descriptor_tells_of_every_thread_and_of_the_cards_death() {
    let card = card(&[0, 1, 2]);
    let mut ring = card.open().register(one_record_each()).unwrap();
    for channel in [2, 0, 1] {
        assert!(matches!(ring.try_wait(), Ok(Poll::Pending)));
        assert!(!is_readable(&ring, Duration::ZERO));
        card.socket_to(channel).send(b"x").unwrap();
        assert!(is_readable(&ring, TIMEOUT));
        assert_eq!(next(&mut ring).event().clop, channel);
    }
    assert!(matches!(ring.try_wait(), Ok(Poll::Pending)));
    drop(card);
    assert!(is_readable(&ring, TIMEOUT));
    assert!(matches!(ring.wait(), Err(Error::CardGone)));
}

#[test]
fn only_the_wanted_channels_are_registered_and_a_refusal_names_the_remedy() {
    let card = card(&[0, 1, 0, 2]);
    let (device, config) = (card.open(), || one_record_each().channel(3).channel(2));
    let refusal = device.register_in(config(), vec![[0; 64]; 4]).unwrap_err().to_string();
    assert!(refusal.contains("once for each of [0, 2] and [1] and [3]"), "{refusal}");
    let refusal = device.register(config().channel(4)).unwrap_err().to_string();
    assert!(refusal.contains("no channel 4"), "{refusal}");

    let mut ring = device.register_all(config()).unwrap();
    assert_eq!((card.ledger().clops.len(), device.clops_for(&[3, 2])), (2, 2));
    for channel in [0, 2] {
        card.socket_to(channel).send(&[channel as u8]).unwrap();
    }
    assert_eq!(next(&mut ring).data(), [2]);
    card.until("channel 0 is not wanted", |ledger| ledger.datagrams.accepted == 2);
    assert_eq!(ring.totals().records, 1);
    drop(ring);
    assert!(card.ledger().clops.is_empty());
}

#[test]
fn recv_reads_every_thread_within_its_memory_and_says_whose_each_sequence_is() {
    let mut card = card(&[0, 1, 2, 3, 4, 5, 6, 7]);
    let mut recv = card.client("recv --records - --events events");
    let clops = card.until("it has every CLOP", |ledger| ledger.clops.len() == 8).clops;
    assert_eq!(clops.iter().map(|clop| clop.buffers * clop.size).sum::<usize>(), 256 << 20);
    for (sent, channel) in (1..).zip([7, 1, 7]) {
        card.socket_to(channel).send(b"x").unwrap();
        card.until("it is delivered", |ledger| ledger.records.delivered == sent);
    }
    card.stop();

    let places = |lines: String| -> Value {
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        lines.lines().map(parse).map(|line| json!([line["clop"], line["sequence"]])).collect()
    };
    let expected = json!([[7, 0], [1, 0], [7, 1]]);
    assert_eq!(places(recv.wait().succeeded().stdout), expected);
    assert_eq!(places(fs::read_to_string(card.place.path("events")).unwrap()), expected);
}

#[test]
fn a_sender_that_reaches_two_threads_is_the_two_sources_that_it_is_on_one() {
    let rows = |threads: &[usize]| {
        let mut card = card_with(threads, "--stage reorder:key=u8@0,stream=u8@1,hold=1h");
        let (socket, ledger) = (card.socket_to(0), card.ledger());
        for (channel, key) in [(0, 1), (1, 7), (0, 3), (1, 8), (1, 9)] {
            socket.connect(&ledger.channels[channel].spec["udp:".len()..]).unwrap();
            socket.send(&[key, 4]).unwrap();
        }
        let (ledger, sender) = (card.stop(), socket.local_addr().unwrap().to_string());
        let [stage] = &ledger.stages[..] else { panic!("{ledger}") };
        let rows = stage.sources.iter().map(|(name, own)| {
            format!("{}: {} {}", name.replace(&sender, "it"), own["received"], own["missing"])
        });
        Vec::from_iter(rows)
    };
    for threads in [[0, 0], [0, 1]] {
        assert_eq!(
            rows(&threads),
            ["it on channel 0 stream 4: 2 1", "it on channel 1 stream 4: 3 0"]
        );
    }
}
