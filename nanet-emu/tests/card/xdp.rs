//! The fast path, end to end on veth.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clop::{ClopConfig, Device, Poll, Reason};
use nanet_traffic::{Generator, pattern};

use crate::harness::{
    Bench, Card, NOBODY, PORT, ProcessExt, TIMEOUT, large_clop, next, receive, take, until,
};
use crate::network::under_flood;
use crate::packets::{Format, ethernet, fragments, ipv4, ipv6, with_options};

/// Fills in the generator's payloads, and holds it back while the card or its application lags.
/// So the outcome does not depend on how fast either is.
fn with_flow_control(device: Device) -> impl Fn(&mut [u8], u64, u64) + Sync {
    // Twice this many datagrams fit the card's frames, and `recv` has twice this many buffers.
    const WINDOW: u64 = 2048;
    let written = AtomicU64::new(0);
    move |payload, sequence, now| {
        let count = written.fetch_add(1, Ordering::Relaxed);
        if count.is_multiple_of(WINDOW / 2) {
            until("the card and the application catch up", || {
                let ledger = nanet_testbed::card::ledger(&device).unwrap();
                let queued = count.saturating_sub(ledger.datagrams.received);
                queued + (ledger.clops[0].occupied as u64) < WINDOW
            });
        }
        pattern::write(payload, sequence, now);
    }
}

fn a_million_arrive_in_order(queues: u32, flows: usize) {
    let Some(bench) = Bench::new(queues, 1500) else { return };
    let mut card = bench.card(&format!("--group {NOBODY}"));
    let mut recv = card.await_client(card.place.as_nobody("recv --verify"));

    let generator = Generator {
        rate: Some(200_000),
        flows,
        duration: 10 * TIMEOUT,
        ..Generator::new(bench.target(), 1024, 1_000_000)
    };
    let payload = with_flow_control(card.open());
    let outcome = bench.on_detector(|| generator.run_with(&false.into(), &payload));
    assert_eq!(outcome.unwrap().sent, 1_000_000);
    let ledger = card.stop();

    println!("{ledger}");
    recv.wait().printed("1000000 intact, 0 corrupt, 0 missing, 0 out of order");
    assert_eq!((ledger.records.delivered, ledger.channels[0].queues), (1_000_000, queues as usize));
}

#[test]
fn a_million_datagrams_reach_an_application_without_privilege() {
    a_million_arrive_in_order(1, 1);
}

#[test]
fn four_queues_lose_none_either() {
    a_million_arrive_in_order(4, 16);
}

#[test]
fn a_lone_datagram_gives_one_timeout_event_in_each_poll_mode() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    for mode in ["spin", "adaptive", "block"] {
        let mut card = bench.card(&format!("--poll {mode}"));
        let mut ring = card.register(ClopConfig::new(4, 4096).timeout(Duration::from_millis(5)));
        bench.send(b"alone");

        let buffer = next(&mut ring);
        let event = buffer.event();
        assert_eq!((buffer.data(), event.reason), (&b"alone"[..], Reason::Timeout), "{mode}");
        assert!(event.closed_at >= event.first_arrival + 5_000_000);
        assert!(matches!(ring.wait_for(Duration::from_millis(50)), Ok(Poll::Pending)));
        assert_eq!(card.stop().threads[0].poll, mode);
        assert!(ring.wait().unwrap().is_none());
    }
}

#[test]
fn a_flooded_interface_does_not_starve_a_quiet_one() {
    let Some([bench, quiet]) = Bench::several([(1, 1500); 2]) else { return };
    let mut card = bench.card(&format!("--channel xdp:card1:{PORT}"));
    let mut ring = card.register(large_clop().channel(1));
    quiet.send(b"resolves the address");
    next(&mut ring);

    // A stopped card wakes to a full ring on one interface, and one datagram on the other.
    let mut both = card.register(ClopConfig::new(2, 8 << 20).timeout(Duration::MAX).tap(true));
    card.process.freeze();
    bench.generate(&Generator::new(bench.target(), 256, 10_000));
    quiet.send(b"quiet");
    card.process.thaw();
    assert_eq!(take(&mut ring, 1), [b"quiet"]);

    under_flood(&bench, || {
        for number in 0..50_u8 {
            quiet.send(&[number]);
            assert_eq!(take(&mut ring, 1), [[number]]);
        }
    });
    let (exit, ledger) = (card.terminate(), card.final_ledger());
    // On a busy machine the flood outruns the card, at its own cost alone.
    exit.lost_if(ledger.lost() > ledger.records.dropped["unmatched"]);
    assert_eq!((ledger.channels[1].received, ledger.records.delivered), (52, 52));
    let place = next(&mut both).side_table().iter().position(|row| row.channel() == 1).unwrap();
    assert!(place < 1000, "it waited behind {place} datagrams of the flood");
}

#[test]
fn a_stalled_application_loses_only_its_own_and_is_told_how_many() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--channel xdp:card0:7");
    let mut stalled = card.register(ClopConfig::new(4, 1000).timeout(Duration::MAX).channel(0));
    let mut other = card.register(large_clop().channel(1));
    for port in [PORT, 7] {
        bench.generate(&Generator::new((bench.wire.card.ipv4, port).into(), 100, 5000));
    }
    assert_eq!((take(&mut other, 5000).len(), other.totals().lost), (5000, 0));
    assert_eq!((take(&mut stalled, 40).len(), stalled.totals().lost), (40, 4960));

    bench.generate(&Generator::new(bench.target(), 100, 1));
    let ledger = card.stop_after_loss("no_buffer records");
    let last = next(&mut stalled).event();
    assert_eq!((last.lost, last.records, last.reason), (4960, 1, Reason::Flush));
    assert_eq!((ledger.records.dropped["no_buffer"], ledger.lost()), (4960, 4960));
}

#[test]
fn the_ledger_balances_after_the_card_stood_still_under_flood() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--frames 2048");
    let _ring = card.register(large_clop());
    under_flood(&bench, || {
        card.until("traffic flows", |ledger| ledger.datagrams.accepted > 0);
        // More than it has frames for, whatever the flood sends meanwhile.
        card.while_frozen(|| bench.generate(&Generator::new(bench.target(), 256, 10_000)));
        let before = card.ledger().datagrams.accepted;
        card.until("every frame is in use again", |ledger| {
            ledger.datagrams.accepted > before + 50_000
        });
    });
    let dropped = card.until("it balances", |ledger| ledger.balances()).datagrams.dropped;
    assert!(dropped["no_frame"] + dropped["ring_full"] > 0);
    // It must also balance when it stops in mid-flood.
    under_flood(&bench, || card.stop_after_loss("in the links"));
}

#[test]
fn options_tags_jumbo_frames_and_malformed_ones_come_through_the_driver() {
    for mode in ["native", "generic"] {
        let Some(bench) = Bench::new(1, 9000) else { return };
        let mut card = bench.card(&format!("--xdp-mode {mode} --frames 256 --promiscuous"));
        let mut ring = card.register(large_clop());

        let jumbo: Vec<u8> = (0..8972_u32).map(|index| (index % 251) as u8).collect();
        let mut lying = ipv4(PORT, b"lies");
        lying[25] = 200;
        let frames = [
            ethernet(&[], &with_options(&ipv4(PORT, b"options"), 3)),
            ethernet(&[], &lying),
            ethernet(&[0x8100], &ipv6(PORT, b"one tag")),
            ethernet(&[0x88a8, 0x8100], &ipv4(PORT, b"two tags")),
            [ethernet(&[], &ipv4(PORT, b"padded")), vec![0xee; 12]].concat(),
            ethernet(&[], &ipv4(PORT, &jumbo)),
        ];
        card.place.write("frames", Format::PLAIN.save(&frames));
        bench.replay(&card.place.path("frames"));

        let expected = [&b"options"[..], b"one tag", b"two tags", b"padded", &jumbo];
        assert_eq!(take(&mut ring, 5), expected, "{mode}");
        let ledger = card.stop_after_loss("1 malformed in the links");
        assert_eq!((ledger.datagrams.dropped["malformed"], ledger.lost()), (1, 1));
        assert_eq!(ledger.channels[0].mode, format!("{mode}-copy"));
    }
}

#[test]
fn jumbo_frames_are_joined_across_batches_and_the_end_of_the_ring() {
    let Some(bench) = Bench::new(1, 9000) else { return };
    let mut card = bench.card("--frames 512");
    let mut recv = card.client("recv --verify");
    for round in 1..=10 {
        // A hundred at once, in 300 pieces.
        card.while_frozen(|| bench.generate(&Generator::new(bench.target(), 8972, 100)));
        card.until("they arrive", |ledger| ledger.datagrams.accepted == round * 100);
    }
    card.stop();
    recv.wait().succeeded().printed("1000 intact, 0 corrupt");
}

#[test]
fn fragmented_datagrams_and_multicast_arrive() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.far("ip route add 239.0.0.0/8 dev detector0");
    let mut card = bench.card("--multicast 239.1.2.3 --multicast ff15::3");
    let mut ring = card.register(large_clop());
    let (socket, end) = (bench.detector_socket(), &bench.wire.card);

    let addresses: [std::net::IpAddr; 4] =
        [end.ipv4.into(), end.ipv6.into(), [239, 1, 2, 3].into(), "ff15::3".parse().unwrap()];
    for (address, size) in
        addresses.into_iter().flat_map(|address| [(address, 100), (address, 60_000)])
    {
        let payload: Vec<u8> = (0..size).map(|index: u32| (index % 251) as u8).collect();
        socket.send_to(&payload, (address, PORT)).unwrap();
        let buffer = next(&mut ring);
        assert!(buffer.data() == payload, "{size} bytes to {address}");
        let sender = buffer.side_table()[0].sender();
        assert_eq!(
            (sender.is_ipv4(), sender.port()),
            (address.is_ipv4(), socket.local_addr().unwrap().port())
        );
    }
    let ledger = card.stop();
    assert_eq!((ledger.datagrams.received, ledger.upstream["fragmented"]), (8, 0));
}

#[test]
fn fragments_that_only_the_kernel_could_join_are_counted_upstream_for_a_foreign_address() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--promiscuous");
    let packets = [ipv4(PORT, &[1; 3000]), ipv6(PORT, &[2; 3000]), ipv4(7, &[3; 3000])];
    let frames: Vec<_> = packets
        .iter()
        .flat_map(|packet| fragments(packet, 1, 1200).into_iter().rev())
        .map(|piece| ethernet(&[], &piece))
        .collect();
    card.place.write("frames", Format::PLAIN.save(&frames));
    bench.replay(&card.place.path("frames"));
    let ledger = card.stop_after_loss("2 fragmented");
    assert_eq!((ledger.datagrams.received, ledger.upstream["fragmented"]), (0, 2));
}

#[test]
fn arp_ping_tcp_and_other_udp_ports_go_on_working() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("");
    let host = bench.wire.card.ipv4;
    bench.far(&format!("ping -c 1 -W 30 {host}"));

    let listener = bench.on_card(|| TcpListener::bind(bench.target())).unwrap();
    let mut client =
        bench.on_detector(|| TcpStream::connect_timeout(&bench.target(), TIMEOUT)).unwrap();
    client.write_all(b"tcp").unwrap();
    let mut heard = [0; 3];
    listener.accept().unwrap().0.read_exact(&mut heard).unwrap();
    assert_eq!(&heard, b"tcp");

    let other = bench.bind((host, 7));
    bench.detector_socket().send_to(b"udp", (host, 7)).unwrap();
    assert_eq!(receive(&other).0, b"udp");
    assert_eq!(card.stop().datagrams.received, 0);
}

#[test]
fn a_configuration_gives_each_interface_a_thread() {
    let Some(benches) = Bench::several([(1, 1500); 2]) else { return };
    let channel =
        |number| format!("[[channel]]\nspec = 'xdp:card{number}:{PORT}'\nthread = {number}\n");
    let mut card = benches[0].on_card(|| Card::configured(&(channel(0) + &channel(1)), ""));

    assert_eq!(card.open().clops_for(&[]), 2);
    let mut rings = [0, 1].map(|channel| card.register(large_clop().channel(channel)));
    for (ring, bench) in rings.iter_mut().zip(&benches) {
        bench.send(&bench.wire.card.ipv4.octets());
        assert_eq!(take(ring, 1), [bench.wire.card.ipv4.octets()]);
    }

    let statuses = card.process.threads();
    let mut pinned: Vec<_> = statuses
        .iter()
        .filter(|s| s["Name"] == "nanet-poll")
        .map(|s| s["Cpus_allowed_list"].clone())
        .collect();
    let mut planned: Vec<_> =
        card.stop().threads.iter().map(|thread| thread.cpu.to_string()).collect();
    pinned.sort();
    planned.sort();
    assert_eq!((pinned.len(), pinned), (2, planned));
}

/// With a smaller ring, a frame leaks about once in ten million packets. Only the soak would see
/// that, so this test checks the size.
#[test]
fn the_fill_ring_holds_every_frame_twice() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let card = bench.card("--frames 4096");
    let maps = fs::read_to_string(format!("/proc/{}/maps", card.process.id())).unwrap();
    // The kernel's XDP_UMEM_PGOFF_FILL_RING.
    let ring = maps.lines().find(|line| line.split(' ').nth(2) == Some("100000000")).unwrap();
    let mut ends = ring.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
    let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
    assert!(end - start >= 2 * 4096 * size_of::<u64>(), "{ring}");
}
