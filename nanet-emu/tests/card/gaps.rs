//! What the operator is told of gaps, and of the sources that cause them.

use nanet_engine::counters::{LAG, Ledger, SILENCE, State};
use nanet_engine::units::show_duration;

use crate::harness::{Bench, Card, ProcessExt, large_clop, scrape};
use crate::packets::{Format, ethernet, ipv4, udp};
use crate::replay::{Replayed, replay_with};

/// A datagram's time in milliseconds, the last byte of its sender's address, its key and its slot.
type Sent = (u64, u8, u32, u8);

fn capture(sent: impl IntoIterator<Item = Sent>) -> Vec<u8> {
    let mut sent: Vec<_> = sent.into_iter().collect();
    sent.sort();
    let frame = |&(_, sender, key, slot): &Sent| {
        let payload = [&key.to_be_bytes()[..], &[slot]].concat();
        ethernet(&[], &udp(([10, 0, 0, sender], 1234), ([10, 0, 0, 100], 7), &payload))
    };
    let frames: Vec<_> = sent.iter().map(frame).collect();
    Format::PLAIN.save_timed(sent.iter().map(|(time, ..)| time * 1_000_000).zip(&frames))
}

/// Three boards send 200 keys, one each millisecond. The third is `lag` behind.
fn boards(lag: u64) -> impl Iterator<Item = Sent> {
    let sent = move |key: u32, board: u8| {
        (u64::from(key) + if board == 3 { lag } else { 0 }, board, key, board - 1)
    };
    (0..200).flat_map(move |key| [1, 2, 3].map(|board| sent(key, board)))
}

fn replay(sent: impl Iterator<Item = Sent>, options: &str) -> Replayed {
    replay_with(&[&capture(sent)], &format!("--channel pcap:0 {options}"), "")
}

#[test]
fn a_lagging_board_is_named_once_with_a_hold_that_then_suffices() {
    let Replayed { exit, ledger, .. } = replay(boards(8), "--stage merge:hold=2ms");
    let stage = &ledger.stages[0];
    assert_eq!(stage.sources["10.0.0.3:1234"][LAG], 8_000_000, "{ledger}");
    let needed = show_duration(stage.hold.unwrap().needed_ns);
    for words in [
        "warning: merge: 10.0.0.3:1234 sends its keys up to 8ms after the others",
        "sends its keys",
        &format!("\nhelp: give hold={needed}"),
        &format!("hold: 2ms in force, {needed} would have sufficed"),
        "8ms lag",
    ] {
        assert_eq!(exit.stderr.matches(words).count(), 1, "{words}: {}", exit.stderr);
    }

    let options = format!("--stage merge:hold={needed} --fail-on-loss --fail-on-gaps");
    assert!(!replay(boards(8), &options).exit.succeeded().stderr.contains("warning"));
}

#[test]
fn a_running_card_warns_unasked_and_shows_the_lag_in_stats_and_metrics() {
    let mut card =
        Card::replaying(&capture(boards(8)), "--stage merge:hold=2ms --metrics 127.0.0.1:0");
    // It has started, so the card stays. Nobody reads the ledger until the warning has come.
    let mut ring = card.register(large_clop());
    while ring.wait().unwrap().is_some() {}
    card.process.await_log("warning: merge: 10.0.0.3:1234 ");

    let stats = card.place.run("stats").stdout;
    for words in ["8ms lag", "16ms would have sufficed", "help: give hold=16ms"] {
        assert!(stats.contains(words), "{words}: {stats}");
    }
    let page = scrape(card.metrics_address());
    for line in [
        r#"nanet_source_lag_seconds{position="0",source="10.0.0.3:1234",stage="merge"} 0.008"#,
        r#"nanet_stage_hold_seconds{position="0",stage="merge"} 0.002"#,
        r#"nanet_stage_hold_needed_seconds{position="0",stage="merge"} 0.016"#,
    ] {
        assert!(page.lines().any(|own| own == line), "{line}: {page}");
    }
    card.stop_after_loss("in merge");
    assert_eq!(card.process.stderr().matches("warning: merge").count(), 1);
}

#[test]
fn a_sender_is_a_source_for_each_of_its_destinations() {
    let frame = |(key, port): (u32, u16)| {
        ethernet(&[], &ipv4(port, &[&key.to_be_bytes()[..], &port.to_be_bytes()].concat()))
    };
    let frames: Vec<_> = (0..50).flat_map(|key| [(key, 7), (key, 8)]).map(frame).collect();
    let options = "--channel pcap:0 --stage reorder --fail-on-loss --fail-on-gaps";
    let replayed = replay_with(&[&Format::PLAIN.save(&frames)], options, "");
    assert_eq!(replayed.records.len(), 100);
    let sources = replayed.ledger.stages[0].sources.keys();
    assert!(sources.map(|name| name.rsplit(':').next().unwrap()).eq(["7", "8"]));
    assert!(!replayed.exit.succeeded().stderr.contains("warning"));
}

#[test]
fn a_live_source_that_stops_is_silent_until_it_sends_again() {
    let (mut card, socket) = Card::on_loopback("--stage reorder --metrics 127.0.0.1:0");
    let name = socket.local_addr().unwrap().to_string();
    let counts = |ledger: &Ledger| {
        ledger.stages[0].sources.get(&name).map(|counts| (counts["received"], counts[SILENCE]))
    };
    socket.send(&[0; 4]).unwrap();
    card.until("it is silent", |ledger| matches!(counts(ledger), Some((1, 1_000_000_000..))));
    let series =
        format!(r#"nanet_source_silence_seconds{{position="0",source="{name}",stage="reorder"}} "#);
    let page = scrape(card.metrics_address());
    assert!(page.contains(&series) && !page.contains(&format!("{series}0")), "{page}");
    socket.send(&[0, 0, 0, 1]).unwrap();
    card.until("it is heard", |ledger| counts(ledger) == Some((2, 0)));
    card.stop();
    let replayed = replay(boards(0), "--stage reorder").ledger;
    assert!(!replayed.stages[0].sources["10.0.0.1:1234"].contains_key(SILENCE));
}

#[test]
fn fail_on_gaps_sees_what_never_reached_the_card() {
    let assemble = "assemble:slot=u8@4,slots=3,size=5";
    let one_datagram: fn(&Sent) -> bool = |&(_, board, key, _)| (board, key) == (2, 100);
    let a_whole_key: fn(&Sent) -> bool = |&(_, _, key, _)| key == 100;
    for (stage, is_lost, words) in [
        ("reorder", one_datagram, "1 missing in reorder"),
        ("merge", one_datagram, "1 incomplete in merge"),
        ("merge:step=1", a_whole_key, "1 missing in merge"),
        (assemble, one_datagram, "1 missing_slots in assemble"),
        (assemble, a_whole_key, "1 missing in assemble"),
    ] {
        let gapped = || boards(0).filter(|sent| !is_lost(sent));
        replay(boards(0), &format!("--stage {stage} --fail-on-gaps")).exit.succeeded();
        replay(gapped(), &format!("--stage {stage} --fail-on-loss")).exit.succeeded();
        replay(gapped(), &format!("--stage {stage} --fail-on-gaps")).exit.failed_with(words);
    }
}

#[test]
fn senders_that_take_turns_at_whole_frames_leave_no_gap() {
    let turns = boards(0).map(|(time, _, key, slot)| (time, 1 + key as u8 % 2, key, slot));
    replay(turns, "--stage assemble:slot=u8@4,slots=3,size=5 --fail-on-gaps").exit.succeeded();
}

#[test]
fn fail_on_gaps_sees_an_outage() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let options = format!("--channel udp:{} --stage reorder --fail-on-gaps", bench.target());
    let mut card = bench.start(&options);
    for (how, state) in [("down", State::Down), ("up", State::Up)] {
        bench.near(&format!("ip link set card0 {how}"));
        card.until(how, |ledger| ledger.channels[0].state == state);
    }
    card.terminate().failed_with("1 outage(s) of channel 0");
}

#[test]
fn what_a_filter_leaves_out_is_neither_a_loss_nor_a_gap() {
    let options = "--stage filter:keep=u8@4==0 --stage reorder --fail-on-loss --fail-on-gaps";
    let Replayed { exit, records, ledger, .. } = replay(boards(0), options);
    exit.succeeded();
    assert_eq!((records.len(), ledger.stages[0].counters["filtered"]), (200, 400));
}
