//! Changes to its interface that make an xdp channel fail for good.

use std::time::Duration;

use clop::{ClopConfig, Error, Reason, Ring};
use nanet_engine::counters::State;
use nanet_testbed::namespace::Namespace;

use super::{Traffic, await_idle, await_problem};
use crate::harness::{Bench, Card, PORT, ProcessExt, TIMEOUT, large_clop, next, receive, until};
use crate::network::{RawWire, await_path};
use crate::packets::ipv4;

const GONE: &str = "card0 was deleted, or moved to another namespace";

#[track_caller]
fn assert_failed(ring: &mut Ring) {
    let outcome = ring.wait_for(TIMEOUT);
    assert!(matches!(outcome, Err(Error::LinkFailed(_))), "{outcome:?}");
}

#[test]
fn a_deleted_interface_ends_its_clops_after_their_data_while_other_channels_go_on() {
    for (mode, thread) in [("block", 0), ("adaptive", 1), ("spin", 0)] {
        let Some([bench, other]) = Bench::several([(2, 1500), (1, 1500)]) else { return };
        let config = format!(
            "channel = [{{spec = 'xdp:card0:{PORT}'}}, {{spec = 'xdp:card1:{PORT}', thread = {thread}}}]
             frames = 1024\npoll = '{mode}'"
        );
        let mut card = bench.on_card(|| Card::configured(&config, ""));
        let mut deleted = Traffic::open(&card, 0, &bench);
        let mut other_traffic = Traffic::open(&card, 1, &other);
        let tap = ClopConfig::new(2, 1 << 20).timeout(Duration::MAX).tap(true);
        let mut tap = card.register(if thread == 0 { tap } else { tap.channel(0) });

        // Datagrams wait in its rings, and answers in its queue, when the interface goes.
        let sent = card.ledger().transmit.sent;
        card.process.freeze();
        deleted.stream.send(100, 1000);
        deleted.answers.send_unverified(500, 1000);
        bench.near("ip link delete card0");
        card.process.thaw();
        await_problem(&card, State::Failed, GONE);
        deleted.stream.collect();
        deleted.answers.flush();
        let transmit = card.ledger().transmit;
        assert_eq!((transmit.sent, transmit.dropped["link_down"]), (sent, 500));

        other_traffic.verify(1000);
        let last = next(&mut tap).event();
        assert_eq!((last.records, last.reason), (100, Reason::Flush));
        assert_failed(&mut tap);
        let why = tap.wait().unwrap_err().to_string();
        assert!(why.contains(&format!("channel 0: {GONE}\nhelp: start the card again")), "{why}");
        assert_eq!(other_traffic.stream.ring.failure(), None);
        assert_failed(&mut card.register(large_clop().channel(0)));
        await_idle(&card);

        card.terminate().failed_with(&format!("channel 0 has failed: {GONE}"));
        assert_failed(&mut deleted.stream.ring);
        assert_eq!(deleted.stream.ring.failure(), None, "the card has gone");
        assert!(other_traffic.stream.ring.wait().unwrap().is_none());
        let ledger = card.final_ledger();
        assert_eq!((ledger.channels[1].state, ledger.lost()), (State::Up, 500));
    }
}

#[test]
fn with_its_last_channel_the_card_flushes_its_stages_and_exits_with_an_error() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--stage reorder:hold=1h --poll spin");
    let mut recv = card.client("recv --verify");
    bench.send(b"held back");
    card.until("it is held", |ledger| ledger.stages[0].held == 1);
    recv.freeze();
    bench.far("ip link delete detector0");
    card.process.await_log("waits for its applications to leave");
    recv.thaw();
    let exit = recv.wait();
    exit.failed_with(&format!("a link failed: channel 0: {GONE}"));
    exit.failed_with("verification failed");
    assert!(exit.stdout.contains("received 1 records") && exit.stdout.contains("verified: "));
    card.process.wait().failed_with(GONE);
    assert_eq!(card.final_ledger().records.delivered, 1);
}

#[test]
fn a_failure_is_reported_once_and_still_sets_the_status() {
    for (options, status) in [("", 1), ("--retry-status 75", 75)] {
        let Some(bench) = Bench::new(1, 1500) else { return };
        let mut card = bench.card(options);
        bench.near("ip link delete card0");
        let exit = card.process.wait();
        let printed = format!("{}{}", exit.stdout, exit.stderr);
        let times = [GONE, "error: ", "help: "].map(|words| printed.matches(words).count());
        assert_eq!((exit.code, times), (Some(status), [1; 3]), "{printed}");
        assert!(exit.stdout.contains("failed: the log has the cause"), "{printed}");
        assert!(card.final_ledger().channels[0].problem.as_ref().unwrap().contains(GONE));
    }
}

#[test]
fn an_interface_that_left_the_namespace_is_given_up_even_if_it_is_back() {
    for comes_back in [false, true] {
        let Some(bench) = Bench::new(1, 1500) else { return };
        let (lab, away) = (&bench.lab, Namespace::new().unwrap());
        let mut card = bench.card("");
        card.ledger();
        card.process.freeze();
        bench.near(&format!("ip link set card0 netns {}", away.path()));
        if comes_back {
            away.tool(&format!("ip link set card0 netns {}", lab.card.path())).unwrap();
        }
        let home = if comes_back { &lab.card } else { &away };
        home.tool("ip link set card0 up").unwrap();
        until("it has its carrier", || bench.far("ip link show detector0").contains("state UP"));
        // The XDP program moved with the interface, and steers these to sockets that are no longer bound.
        let raw = RawWire::open(&bench);
        (0..10).for_each(|_| raw.send_past_the_kernel(&ipv4(PORT, b"stranded")));

        card.process.thaw();
        card.process.wait().failed_with(GONE);
        let datagrams = card.final_ledger().datagrams;
        assert_eq!((datagrams.received, datagrams.dropped["link_failed"]), (10, 10));
    }
}

#[test]
fn a_failed_channel_keeps_its_counts_and_gives_up_its_port() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (mut card, away) =
        (bench.card("--channel udp:0.0.0.0:7 --poll block"), Namespace::new().unwrap());
    bench.send(&[7; 3000]);
    card.until("it arrives", |ledger| ledger.channels[0].accepted == 1);

    bench.near(&format!("ip link set card0 netns {}", away.path()));
    await_problem(&card, State::Failed, GONE);
    away.tool(&format!("ip link set card0 netns {}", bench.lab.card.path())).unwrap();
    bench.near("ip address add 198.18.0.1/24 dev card0; ip link set card0 up");
    await_path(&bench);
    let successor = bench.bind(bench.target());
    bench.send(&[7; 3000]);
    assert_eq!(receive(&successor).0, [7; 3000]);

    card.terminate().failed_with(GONE);
    let ledger = card.final_ledger();
    assert_eq!((ledger.channels[0].received, ledger.upstream["fragmented"]), (1, 0));
}
