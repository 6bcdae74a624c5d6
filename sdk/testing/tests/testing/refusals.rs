//! Mistakes in a test.

use std::time::Duration;

use clop::{ClopConfig, TransmitConfig};
use clop_testing::{Card, CardConfig, Datagram, Error};

use crate::start;

#[track_caller]
fn assert_says(error: Error, words: &str) {
    let message = error.to_string();
    assert!(message.contains(words) && message.contains("\nhelp: "), "{message}");
}

#[test]
fn a_wrong_description_is_refused_with_its_cause() {
    let new = CardConfig::new;
    for (config, words) in [
        (new().channels(0), "0 channels"),
        (new().channels(usize::MAX), "from 1 to 64"),
        (new().stage("shuffle"), "no such stage"),
        (new().fault("drop=2"), "not a fault"),
        (new().fault("drop=1,channel=1"), "channel 1, which is not there"),
        (new().profile("nanet-2"), "`nanet-10`"),
        (new().profile("nanet-1").channels(2), "NaNet-1 has 1"),
        (new().file("/nowhere/card.toml"), "cannot read the configuration"),
    ] {
        assert_says(Card::start(config).unwrap_err(), words);
    }
}

#[test]
fn a_wrong_call_is_refused_whole_and_the_card_goes_on() {
    let (card, _) = start(CardConfig::new(), ClopConfig::new(1, 1));
    for (wrong, words) in [
        (Datagram::new("").channel(1), "no channel 1"),
        (Datagram::new([0; 65_508]), "at most 65507"),
        (Datagram::new("").at(u64::MAX), "100 years"),
    ] {
        assert_says(card.play([Datagram::new("good"), wrong]).unwrap_err(), words);
    }
    assert_says(card.advance(Duration::MAX).unwrap_err(), "100 years");
    assert_says(card.records().unwrap_err(), "keep_records");
    assert_says(card.play_capture("/nowhere/run.pcap", 0, &[]).unwrap_err(), "No such file");
    card.send([0; 65_507]).unwrap();
    assert_eq!(card.ledger().unwrap()["datagrams"]["received"], 1);
}

#[test]
fn the_clock_stops_before_a_stage_could_overflow_it() {
    let (card, _) = start(CardConfig::new().stage("sort:hold=1h"), ClopConfig::new(1, 4));
    (0..10).for_each(|_| card.advance(Duration::from_secs(3_000_000_000)).unwrap());
    card.send([0; 4]).unwrap();
    card.end().unwrap();
    assert_eq!(card.now().unwrap(), 1 << 62);
}

#[test]
fn transmitted_datagrams_that_nobody_takes_are_dropped_at_a_limit() {
    let (card, _) = start(CardConfig::new(), ClopConfig::new(1, 1));
    let config = TransmitConfig::new(0).slots(100).max_payload(65_507);
    let mut transmitter = card.device().unwrap().transmitter(config).unwrap();
    let mut send = |hundreds| {
        for _ in 0..hundreds {
            (0..100).for_each(|_| transmitter.send(Datagram::SENDER, &[0; 65_507]).unwrap());
            card.now().unwrap();
        }
        card.transmitted().len()
    };
    let kept = send(42);
    assert!((4000..=4097).contains(&kept) && send(1) == 100, "{kept}");
    assert_eq!(card.ledger().unwrap()["transmit"]["dropped"]["link_dropped"], 4200 - kept);
}
