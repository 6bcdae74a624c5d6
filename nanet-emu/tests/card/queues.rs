//! One interface's queues, shared out among poll threads.

use std::fs;
use std::time::Duration;

use nanet_engine::counters::{Ledger, Stage, State};
use nanet_traffic::Generator;
use serde_json::json;

use crate::harness::{Bench, Card, PORT, ProcessExt, large_clop, take, until};
use crate::network::{Answers, RawWire};

/// Sixty-four flows, which cover every queue.
fn spread(bench: &Bench, count: u64) -> u64 {
    let flows =
        Generator { rate: Some(50_000), flows: 64, ..Generator::new(bench.target(), 256, count) };
    bench.generate(&flows)
}

fn start(bench: &Bench, queues: &[&str], options: &str) -> Card {
    let channels: Vec<_> = queues.iter().map(|own| format!("xdp:card0@{own}:{PORT}")).collect();
    bench.start(&format!("--channel {} {options}", channels.join(" ")))
}

#[test]
fn one_port_is_served_by_a_thread_for_each_list_of_queues_and_read_by_one_recv() {
    let Some(bench) = Bench::new(4, 1500) else { return };
    let mut card = start(&bench, &["0,2", "1", "3"], "--fail-on-loss");
    // Full buffers hold all the traffic, however late `recv` reads them.
    let mut recv = card.client("recv --verify --timeout 1h");
    card.until("it has a CLOP on each thread", |ledger| ledger.clops.len() == 3);
    assert_eq!(spread(&bench, 32_000), 32_000);
    // These are fragmented.
    bench.generate(&Generator::new(bench.target(), 3000, 10));
    let ledger = card.stop();

    recv.wait().succeeded().printed("32010 intact");
    let threads: Vec<_> = ledger.threads.iter().map(|thread| &thread.channels[..]).collect();
    assert_eq!(threads, [[0], [1], [2]]);
    for (channel, queues) in ledger.channels.iter().zip([&[0, 2][..], &[1], &[3]]) {
        assert!(channel.queue_modes.iter().map(|own| own.queue).eq(queues.iter().copied()));
        assert!(channel.received > 10 && channel.received == channel.accepted, "{ledger}");
        assert_eq!(channel.by_kernel, 0);
    }
}

#[test]
fn traffic_on_a_queue_that_no_channel_took_is_counted_and_fails_the_run() {
    let Some(bench) = Bench::new(4, 1500) else { return };
    let mut card = start(&bench, &["1-2"], "--fail-on-loss");
    assert!(card.process.stderr().contains("no channel takes queue(s) 0,3 of card0"));
    let _ring = card.register(large_clop());
    let sent = spread(&bench, 6400);
    card.terminate().failed_with("were dropped");

    let ledger = card.final_ledger();
    let (unclaimed, delivered) =
        (ledger.datagrams.dropped["unclaimed_queue"], ledger.records.delivered);
    assert!(unclaimed > 0 && delivered > 0, "{ledger}");
    assert_eq!((unclaimed + delivered, ledger.lost()), (sent, unclaimed));
}

#[test]
fn each_thread_sends_through_its_own_queue_and_all_fail_with_the_interface() {
    let Some(bench) = Bench::new(4, 1500) else { return };
    let mut card = start(&bench, &["2-3", "0-1"], "--frames 1024");
    for channel in [0, 1] {
        Answers::open(&card, channel, &bench).verify(1000);
    }
    let mut rings = [0, 1].map(|channel| card.register(large_clop().channel(channel)));
    // A card that has failed stays only for applications that have begun to wait.
    assert!(matches!(rings[0].try_wait(), Ok(clop::Poll::Pending)));
    card.process.freeze();
    let sent = spread(&bench, 640);
    bench.near("ip link delete card0");
    card.process.thaw();
    let ledger = card
        .until("both fail", |ledger| ledger.channels.iter().all(|own| own.state == State::Failed));
    for (ring, channel) in rings.iter_mut().zip(&ledger.channels) {
        take(ring, channel.accepted as usize);
        assert!(matches!(ring.wait_for(Duration::MAX), Err(clop::Error::LinkFailed(_))));
    }
    drop(rings);
    card.process.wait().failed_with("card0 was deleted");
    assert_eq!(card.final_ledger().records.delivered, sent);
}

#[test]
fn idle_queues_are_parked_and_wake_the_thread_all_the_same() {
    let Some(bench) = Bench::new(16, 1500) else { return };
    let mut card = bench.card("--frames 256 --poll block");
    let mut ring = card.register(large_clop());
    // The kernel lists what each epoll descriptor holds.
    let parked = |card: &Card| {
        let infos = fs::read_dir(format!("/proc/{}/fdinfo", card.process.id())).unwrap();
        let texts = infos.filter_map(|info| fs::read_to_string(info.ok()?.path()).ok());
        texts.map(|text| text.matches("tfd:").count()).sum::<usize>()
    };
    let raw = RawWire::open(&bench);
    for id in 0..8 {
        until("sixteen queues and the side socket are parked", || {
            // It parks them as it goes to sleep, so it must be woken.
            card.ledger();
            parked(&card) == 17
        });
        bench.send(&[1; 100]);
        assert_eq!(take(&mut ring, 1), [[1; 100]]);
        // Fragments in reverse go by the side socket.
        let frames = raw.datagram(bench.target().ip(), PORT, id, &[2; 3000]);
        frames.iter().rev().for_each(|frame| raw.send(frame));
        assert_eq!(take(&mut ring, 1), [[2; 3000]]);
    }
    assert_eq!(card.stop().records.delivered, 16);
}

#[test]
fn a_chain_on_each_thread_gives_the_records_and_the_ledger_of_one_chain() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    let stages = "--stage filter:keep=u8@3 --stage \
        assemble:key=u8@0,slot=u8@1,stream=u8@2,slots=2,size=4,each=source,hold=1h";
    // The queue is chosen by the flow, so each of these senders may reach both.
    let senders = [(); 16].map(|()| bench.detector_socket());
    let ports = Vec::from_iter((PORT..PORT + 8).map(|port| port.to_string())).join(",");
    let run = |options: &str| {
        let channels = format!("--channel xdp:card0@0:{ports} xdp:card0@1:{ports}");
        let mut card = bench.start(&format!("{channels} {stages} {options}"));
        let mut ring = card.register(large_clop());
        for (sender, port) in senders.iter().flat_map(|own| (0..8).map(move |port| (own, port))) {
            // A whole frame, a heartbeat, and a frame with a hole.
            for datagram in [[0, 1, 5, port + 1], [0, 0, 5, 9], [0; 4], [1, 0, 5, port + 1]] {
                sender.send_to(&datagram, (bench.target().ip(), PORT + u16::from(port))).unwrap();
            }
        }
        let ledger = card.stop();
        let mut records = Vec::new();
        while let Some(buffer) = ring.wait().unwrap() {
            let rows = buffer.side_table().iter().map(|row| (row.channel(), row.sender()));
            records.extend(rows.zip(buffer.records().map(Vec::from)));
        }
        records.sort();
        (records, ledger)
    };
    let cpu = nanet_sys::cpu::allowed().unwrap()[0];
    let ((records, two), (expected, one)) = (run(""), run(&format!("--cpus {cpu}")));
    assert_eq!((two.threads.len(), one.threads.len(), records.len()), (2, 1, 256));
    assert!(two.channels.iter().all(|channel| channel.accepted > 0) && records == expected);
    let sums = |ledger: &Ledger| {
        let sums = |own: &Stage| {
            let received: u64 = own.sources.values().map(|source| source["received"]).sum();
            let Stage { spec, channels, emitted, dropped, counters, .. } = own;
            json!([spec, channels, own.received, emitted, dropped, counters, received])
        };
        Vec::from_iter(ledger.stages.iter().map(sums))
    };
    assert_eq!(sums(&two), sums(&one));
}
