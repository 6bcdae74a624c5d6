//! Changes to its interface from which an xdp channel recovers.

use nanet_engine::counters::State;

use super::{Traffic, await_idle, await_problem, await_up};
use crate::harness::{Bench, Card, PORT, ProcessExt, until};
use crate::network::{LinkChange, RawWire, await_path, detach_program};
use crate::packets::ipv4;

fn start(bench: &Bench, options: &str) -> (Card, Traffic) {
    let card = bench.card(&format!("--frames 1024 {options}"));
    let traffic = Traffic::open(&card, 0, bench);
    (card, traffic)
}

#[test]
fn a_link_that_goes_down_at_either_end_is_reported_and_comes_back_in_each_poll_mode() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    for mode in ["block", "adaptive", "spin"] {
        let (mut card, mut traffic) = start(&bench, &format!("--poll {mode}"));
        for (change, words) in [
            (LinkChange::CardDown, "card0 is down"),
            (LinkChange::DetectorDown, "card0 has no carrier"),
        ] {
            // The card is stopped meanwhile, so that it tries to send before it sees the change.
            let sent = card.ledger().transmit.sent;
            card.process.freeze();
            change.apply(&bench);
            traffic.answers.send_unverified(500, 1000);
            card.process.thaw();
            await_problem(&card, State::Down, words);
            traffic.answers.send_unverified(500, 1000);
            traffic.answers.flush();
            await_idle(&card);
            assert_eq!(card.ledger().transmit.sent, sent, "{mode}, {change:?}");

            change.undo(&bench);
            await_up(&card);
            traffic.verify(1000);
        }
        card.process.await_log("channel 0 is up again");
        let ledger = card.stop_after_loss("in transmit");
        assert_eq!(ledger.channels[0].outages, 2);
        assert_eq!(ledger.records.delivered, traffic.stream.sent());
    }
}

#[test]
fn a_card_starts_on_a_link_that_is_down_and_counts_an_outage_that_it_slept_through() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    LinkChange::CardDown.apply(&bench);
    let mut card = bench.card("");
    await_problem(&card, State::Down, "card0 is down");
    LinkChange::CardDown.undo(&bench);
    await_up(&card);
    let mut traffic = Traffic::open(&card, 0, &bench);

    card.process.freeze();
    LinkChange::DetectorDown.apply(&bench);
    LinkChange::DetectorDown.undo(&bench);
    card.process.thaw();
    card.process.await_log("card0 was down for a moment");
    traffic.verify(1000);
    assert_eq!(card.stop().channels[0].outages, 2);
}

#[test]
fn both_directions_follow_the_mtu_and_a_new_name() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (mut card, mut traffic) = start(&bench, "--poll block");
    for mtu in [9000, 1280, 1500] {
        LinkChange::Mtu(mtu).apply(&bench);
        card.process.await_log(&format!("the MTU of card0 is now {mtu}"));
        traffic.verify(mtu as usize - 28);
        traffic.answers.send_unverified(1, mtu as usize - 27);
        traffic.answers.flush();
    }

    LinkChange::Rename.apply(&bench);
    card.process.await_log("card0 is now called renamed");
    await_path(&bench);
    await_up(&card);
    traffic.verify(1000);
    await_idle(&card);
    let ledger = card.stop_after_loss("too_large in transmit");
    assert_eq!((ledger.transmit.dropped["too_large"], ledger.lost()), (3, 3));
}

#[test]
fn added_queues_are_served_through_the_kernel_and_bound_ones_cannot_be_taken_away() {
    let Some(bench) = Bench::new(4, 1500) else { return };
    LinkChange::prepare(&bench);
    let (mut card, mut traffic) = start(&bench, "--poll block");

    LinkChange::MoreQueues.apply(&bench);
    await_problem(&card, State::Degraded, "card0 now has 4 receive queues, not 2");
    await_path(&bench);
    traffic.verify(1000);
    await_idle(&card);
    // For a foreign MAC address, so only those on the two old queues arrive.
    let (raw, before) = (RawWire::open(&bench), card.ledger());
    for flow in 0..64 {
        let mut packet = ipv4(PORT, b"foreign");
        packet[21] = flow;
        raw.send_past_the_kernel(&packet);
    }
    let after = card.until("each is in the ledger", |ledger| {
        ledger.datagrams.received + ledger.upstream["added_queue"] == before.datagrams.received + 64
    });
    assert!(after.upstream["added_queue"] > 0);

    LinkChange::MoreQueues.undo(&bench);
    await_up(&card);
    bench.far("ethtool -L detector0 tx 1");
    bench.lab.card.tool("ethtool -L card0 rx 1").unwrap_err();
    await_path(&bench);
    until("its own end has the carrier back", || {
        bench.near("ip link show card0").contains("state UP")
    });
    traffic.stream.verify(1000);
    card.stop_after_loss("added_queue");
}

#[test]
fn without_its_program_a_channel_goes_on_through_the_kernel() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (mut card, mut traffic) = start(&bench, "--poll block");
    bench.lab.card.tool("ip link set card0 xdpdrv off").unwrap_err();
    detach_program(&bench);
    await_problem(&card, State::Degraded, "the XDP program was taken off card0");
    traffic.verify(1000);
    await_idle(&card);
    assert_eq!(card.stop().datagrams.received, traffic.stream.sent());
}
