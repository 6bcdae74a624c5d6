//! The three ways in which a stream ends.

use clop::{ClopConfig, Error, Poll, Reason, TransmitConfig};
use clop_testing::{CardConfig, Datagram};

use crate::{closed, records, start};

#[test]
fn the_end_flushes_the_stages_and_answers_still_go() {
    let (card, mut ring) = start(CardConfig::new().stage("sort:hold=1h"), ClopConfig::new(2, 64));
    let mut transmitter = card.device().unwrap().transmitter(TransmitConfig::new(0)).unwrap();
    card.play([[0, 0, 0, 2], [0, 0, 0, 1]]).unwrap();
    card.end().unwrap();
    let buffers = closed(&mut ring);
    assert_eq!(records(&buffers), [[0, 0, 0, 1], [0, 0, 0, 2]]);
    assert!(buffers[0].event().reason == Reason::Flush && matches!(ring.try_wait(), Ok(Poll::End)));

    transmitter.send(Datagram::SENDER, b"last").unwrap();
    card.end().unwrap();
    assert_eq!(card.transmitted()[0].payload, b"last");
    assert!(card.send("x").unwrap_err().to_string().contains("has ended"));
}

#[test]
fn a_killed_card_leaves_its_closed_buffers_and_what_was_transmitted() {
    let (card, mut ring) = start(CardConfig::new(), ClopConfig::new(2, 6));
    let mut transmitter = card.device().unwrap().transmitter(TransmitConfig::new(0)).unwrap();
    card.play(["closed", "open"]).unwrap();
    transmitter.send(Datagram::SENDER, b"answer").unwrap();
    card.kill();

    assert_eq!(records(&closed(&mut ring)), [b"closed"]);
    assert!(matches!(ring.wait(), Err(Error::CardGone)));
    assert!(matches!(card.device(), Err(Error::Open { .. })));
    assert_eq!(card.transmitted()[0].payload, b"answer");
    assert!(card.ledger().unwrap_err().to_string().contains("killed"));
    assert!(!card.path().parent().unwrap().exists());
}

#[test]
fn a_failed_link_ends_only_the_rings_that_read_it() {
    let clop = |channel| ClopConfig::new(2, 64).channel(channel);
    let (card, mut working) = start(CardConfig::new().channels(2), clop(0));
    let mut failing = card.device().unwrap().register(clop(1)).unwrap();
    card.send(Datagram::new("last").channel(1)).unwrap();
    card.fail(1).unwrap();
    assert_eq!(records(&closed(&mut failing)), [b"last"]);
    assert!(matches!(failing.try_wait(), Err(Error::LinkFailed(_))));
    assert_eq!(card.ledger().unwrap()["channels"][1]["state"], "failed");
    assert!(card.send(Datagram::new("").channel(1)).unwrap_err().to_string().contains("failed"));

    card.send("more").unwrap();
    card.end().unwrap();
    assert_eq!(records(&closed(&mut working)), [b"more"]);
    assert!(matches!(working.try_wait(), Ok(Poll::End)));
}
