//! Only the test moves the clock, and a call returns with its work done.

use std::net::SocketAddr;
use std::thread;

use clop::{ClopConfig, Reason, TransmitConfig};
use clop_testing::{CardConfig, Datagram};

use crate::{US, closed, records, start};

#[test]
fn a_buffer_times_out_at_its_very_nanosecond_however_long_the_test_takes() {
    let (card, mut ring) = start(CardConfig::new(), ClopConfig::new(2, 64).timeout(350 * US));
    for round in 0..50 {
        card.send(b"x").unwrap();
        card.advance(350 * US - US / 1000).unwrap();
        if round == 0 {
            thread::sleep(5000 * US);
        }
        assert!(closed(&mut ring).is_empty());
        card.advance(US / 1000).unwrap();
        let event = closed(&mut ring)[0].event();
        assert_eq!((event.reason, event.closed_at), (Reason::Timeout, (round + 1) * 350_000));
    }
}

#[test]
fn one_advance_fires_a_delay_a_hold_and_a_timeout_each_at_its_own_time() {
    let config = CardConfig::new().fault("delay=1ms").stage("sort:hold=5ms");
    let (card, mut ring) = start(config, ClopConfig::new(2, 64).timeout(20 * US));
    card.send([0, 0, 0, 1]).unwrap();
    card.advance(1_000_000 * US).unwrap();
    let event = closed(&mut ring)[0].event();
    assert_eq!((event.first_arrival, event.closed_at), (1_000_000, 6_020_000));
    assert_eq!(card.now().unwrap(), 1_000_000_000);
}

#[test]
fn a_datagram_keeps_its_fields_and_its_time_counts_from_the_call() {
    let clop = ClopConfig::new(2, 64).details(true);
    let (card, mut ring) = start(CardConfig::new().channels(3), clop);
    let [from, to] = ["[fd00::7]:1", "[ff02::5]:2"].map(|own| own.parse::<SocketAddr>().unwrap());
    card.advance(US).unwrap();
    let full = Datagram::new("full").at(70).channel(2).sender(from).destination(to).nic_time(9);
    card.play([full, Datagram::new("past").at(5)]).unwrap();
    card.end().unwrap();

    let buffer = closed(&mut ring).remove(0);
    let rows = buffer.side_table().iter().zip(buffer.details().unwrap()).map(|(row, detail)| {
        (row.arrival(), row.channel(), row.sender(), detail.destination(), detail.nic_time())
    });
    let plain = (1070, 0, Datagram::SENDER, Some(Datagram::CARD), None);
    assert_eq!(Vec::from_iter(rows), [(1070, 2, from, Some(to), Some(9)), plain]);
    assert_eq!(card.ledger().unwrap()["channels"][2]["received"], 1);
}

#[test]
fn an_answer_leaves_at_the_time_when_it_was_queued() {
    let (card, _) = start(CardConfig::new().channels(2), ClopConfig::new(1, 1));
    let mut transmitter = card.device().unwrap().transmitter(TransmitConfig::new(1)).unwrap();
    let mut expected = Vec::new();
    for round in 0..20 {
        // More than the card takes from a queue at once.
        for number in 0..200 {
            transmitter.send(Datagram::SENDER, &[number]).unwrap();
            let answer = Datagram::new([number]).at(round * 1000).channel(1);
            expected.push(answer.sender(Datagram::CARD).destination(Datagram::SENDER));
        }
        card.advance(US).unwrap();
    }
    assert!(card.transmitted() == expected && card.transmitted().is_empty());
    assert_eq!(card.ledger().unwrap()["transmit"]["sent"], 4000);
}

#[test]
fn a_slow_application_loses_records_as_on_a_live_card() {
    let (card, mut ring) = start(CardConfig::new(), ClopConfig::new(2, 1));
    card.play(["a", "b", "c", "d", "e"]).unwrap();
    assert_eq!(records(&closed(&mut ring)), [b"a", b"b"]);
    card.send("f").unwrap();
    assert_eq!(closed(&mut ring)[0].event().lost, 3);
    let ledger = card.ledger().unwrap();
    assert!(ledger["records"]["dropped"]["no_buffer"] == 3 && ledger.lost() == 3, "{ledger}");
}

#[test]
fn a_profiles_rate_goes_by_the_tests_clock() {
    // With its headers and gap, each takes 10 us of a gigabit link, which may run 1 ms ahead.
    let passed = |gap: u64| {
        let (card, _) = start(CardConfig::new().profile("nanet-1"), ClopConfig::new(1, 1));
        card.play((0..1000).map(|number| Datagram::new([0; 1184]).at(number * gap))).unwrap();
        card.ledger().unwrap()["datagrams"]["accepted"].as_u64().unwrap()
    };
    assert_eq!([passed(10_000), passed(0)], [1000, 100]);
}
