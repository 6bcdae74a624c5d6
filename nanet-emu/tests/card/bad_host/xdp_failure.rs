//! Changes to its interface that make an xdp channel fail for good.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use clop::{ClopConfig, Error, Reason, Ring};
use nanet_engine::counters::State;
use nanet_testbed::namespace::Namespace;
use rustix::process::Signal;

use super::{Traffic, await_idle, await_problem};
use crate::harness::{
    Bench, Card, PORT, ProcessExt, TIMEOUT, eventually, folder, large_clop, nanet_emu, next,
    receive,
};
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
        let Some(mut bench) = Bench::new(2, 1500) else { return };
        let (other, place) = (bench.lab.wire(1, 1500).unwrap(), folder());
        let file = place.path().join("card.toml");
        let channels = format!(
            "[{{spec = 'xdp:card0:{PORT}'}}, {{spec = 'xdp:card1:{PORT}', thread = {thread}}}]"
        );
        fs::write(&file, format!("channel = {channels}\nframes = 1024\npoll = '{mode}'")).unwrap();
        let mut card = Card::start_in(&bench.lab.card, &format!("--config {}", file.display()));
        let mut deleted = Traffic::open(&card, 0, &bench.lab, &bench.wire);
        let mut other_traffic = Traffic::open(&card, 1, &bench.lab, &other);
        let tap = ClopConfig::new(2, 1 << 20).timeout(Duration::MAX).tap(true);
        let mut tap = card.register(if thread == 0 { tap } else { tap.channel(0) });

        // Datagrams wait in its rings, and answers in its queue, when the interface goes.
        let sent = card.ledger().transmit.sent;
        card.process.freeze();
        deleted.stream.send(100, 1000);
        deleted.answers.send_unverified(500, 1000);
        bench.near("ip link delete card0");
        card.process.signal(Signal::CONT);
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

        card.process.signal(Signal::TERM);
        card.process.wait().failed_with(&format!("channel 0 has failed: {GONE}"));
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
    let mut recv = card.recv(nanet_emu("recv --verify"));
    bench.detector_socket().send_to(b"held back", bench.target()).unwrap();
    card.until("it is held", |ledger| ledger.stages[0].held == 1);
    recv.freeze();
    bench.far("ip link delete detector0");
    card.process.await_log("waits for its applications to leave");
    recv.signal(Signal::CONT);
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
        lab.card.tool(&format!("ip link set card0 netns {}", away.path())).unwrap();
        if comes_back {
            away.tool(&format!("ip link set card0 netns {}", lab.card.path())).unwrap();
        }
        let home = if comes_back { &lab.card } else { &away };
        home.tool("ip link set card0 up").unwrap();
        eventually("the detector has its carrier", || {
            lab.detector.tool("ip link show detector0").unwrap().contains("state UP").then_some(())
        });
        // The XDP program moved with the interface, and steers these to sockets that are no longer bound.
        let raw = RawWire::open(lab, &bench.wire);
        (0..10).for_each(|_| raw.send_past_the_kernel(&ipv4(PORT, b"stranded")));

        card.process.signal(Signal::CONT);
        card.process.wait().failed_with(GONE);
        let datagrams = card.final_ledger().datagrams;
        assert_eq!((datagrams.received, datagrams.dropped["link_failed"]), (10, 10));
    }
}

#[test]
fn a_failed_channel_keeps_its_counts_and_gives_up_its_port() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (Bench { lab, wire }, away) = (&bench, Namespace::new().unwrap());
    let mut card = bench.card("--channel udp:0.0.0.0:7 --poll block");
    let send = || bench.detector_socket().send_to(&[7; 3000], bench.target()).unwrap();
    send();
    card.until("it arrives", |ledger| ledger.channels[0].accepted == 1);

    lab.card.tool(&format!("ip link set card0 netns {}", away.path())).unwrap();
    await_problem(&card, State::Failed, GONE);
    away.tool(&format!("ip link set card0 netns {}", lab.card.path())).unwrap();
    lab.card.tool(&format!("ip address add {}/24 dev card0", wire.card.ipv4)).unwrap();
    lab.card.tool("ip link set card0 up").unwrap();
    await_path(lab, wire);
    let successor =
        lab.card.run(|| UdpSocket::bind(bench.target())).unwrap().expect("the port is held");
    send();
    assert_eq!(receive(&successor).0, [7; 3000]);

    card.process.signal(Signal::TERM);
    card.process.wait().failed_with(GONE);
    let ledger = card.final_ledger();
    assert_eq!((ledger.channels[0].received, ledger.upstream["fragmented"]), (1, 0));
}
