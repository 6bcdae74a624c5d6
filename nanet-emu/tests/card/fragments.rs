//! IP fragments on an xdp channel: their order, their ids, and the host's own.

use std::net::IpAddr;
use std::thread;

use clop::Ring;
use nanet_engine::counters::Ledger;

use crate::harness::{Bench, Card, PORT, ProcessExt, large_clop, receive, take};
use crate::network::{BadWire, RawWire};

const HOSTS_PORT: u16 = 7;
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]];

struct Setup {
    card: Card,
    ring: Ring,
    raw: RawWire,
    to: IpAddr,
}

/// A payload for three fragments, no two of which are alike.
fn payload(number: u8) -> Vec<u8> {
    let mut bytes = vec![number; 4000];
    fastrand::Rng::with_seed(number.into()).fill(&mut bytes[1..]);
    bytes
}

impl Setup {
    fn new(bench: &Bench, is_ipv6: bool, options: &str) -> Self {
        let (card, end) = (bench.card(options), &bench.wire.card);
        let to = if is_ipv6 { end.ipv6.into() } else { end.ipv4.into() };
        Self { ring: card.register(large_clop()), card, raw: RawWire::open(bench), to }
    }

    /// Sends these fragments of a datagram. Only IPv4 can do without a checksum.
    fn send(&self, port: u16, number: u8, id: u16, has_checksum: bool, order: &[usize]) {
        let mut frames = self.raw.datagram(self.to, port, id, &payload(number));
        if !has_checksum {
            frames[0][40..42].fill(0);
        }
        order.iter().for_each(|&index| self.raw.send(&frames[index]));
    }

    fn stop(mut self) -> (Vec<u8>, Ledger) {
        self.numbers_after(Card::stop)
    }

    fn stop_after_loss(mut self) -> (Vec<u8>, Ledger) {
        self.numbers_after(|card| card.stop_after_loss("incomplete"))
    }

    /// The numbers of all that was delivered, none of which may be spliced.
    fn numbers_after(&mut self, stop: fn(&mut Card) -> Ledger) -> (Vec<u8>, Ledger) {
        let ledger = stop(&mut self.card);
        let records = take(&mut self.ring, ledger.records.delivered as usize);
        assert!(records.iter().all(|own| *own == payload(own[0])[..own.len()]), "spliced");
        (records.iter().map(|record| record[0]).collect(), ledger)
    }
}

#[test]
fn those_that_follow_their_first_take_the_fast_path_and_keep_their_place() {
    for (mtu, mode, is_ipv6) in
        [(1500, "native", false), (1500, "generic", true), (9000, "native", true)]
    {
        let Some(bench) = Bench::new(1, mtu) else { return };
        let mut card = bench.card(&format!("--xdp-mode {mode}"));
        let (mut ring, socket, end) =
            (card.register(large_clop()), bench.detector_socket(), &bench.wire.card);
        let to = (if is_ipv6 { end.ipv6 } else { end.ipv4.to_ipv6_mapped() }, PORT);
        socket.send_to(b"resolves the address", to).unwrap();
        take(&mut ring, 1);

        let sizes = [100, 3000, 100, 20_000, 65_507];
        let sent: Vec<_> = (0..100)
            .map(|own| payload(own).repeat(17)[..sizes[usize::from(own % 5)]].to_vec())
            .collect();
        card.process.freeze();
        sent.iter().for_each(|payload| _ = socket.send_to(payload, to).unwrap());
        card.process.thaw();
        assert!(take(&mut ring, sent.len()) == sent, "{mtu} {mode}");
        let channel = &card.stop().channels[0];
        assert_eq!((channel.received, channel.by_kernel), (101, 0));
    }
}

#[test]
fn any_order_is_delivered() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    for (is_ipv6, has_checksum) in [(false, true), (false, false), (true, true)] {
        let setup = Setup::new(&bench, is_ipv6, "");
        let first_id = if has_checksum { 0 } else { 100 };
        for (number, order) in (0..).zip(&ORDERS) {
            setup.send(PORT, number, first_id + u16::from(number), has_checksum, order);
        }
        let (mut numbers, ledger) = setup.stop();
        numbers.sort();
        assert_eq!(numbers, [0, 1, 2, 3, 4, 5], "{ledger}");
        assert_eq!((ledger.channels[0].by_kernel, ledger.upstream["fragmented"]), (4, 0));
    }
}

#[test]
fn under_a_constant_id_a_checksum_lets_fragments_come_before_their_first() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    for is_ipv6 in [false, true] {
        let setup = Setup::new(&bench, is_ipv6, "");
        // The last order cannot be told from the loss of two fragments.
        for number in 0..20 {
            setup.send(PORT, number, 0, true, &ORDERS[usize::from(number / 2 % 5)]);
        }
        let (mut numbers, ledger) = setup.stop();
        numbers.sort();
        assert!(numbers.into_iter().eq(0..20), "{ledger}");
    }
}

#[test]
fn under_a_constant_id_a_lost_fragment_costs_its_own_datagram_and_no_other() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let remains: [&[usize]; 5] = [&[1, 2], &[0, 2], &[0, 1], &[2], &[0]];
    for (is_ipv6, has_checksum) in [(false, false), (false, true), (true, true)] {
        let setup = Setup::new(&bench, is_ipv6, "");
        // The first loss is as when a card starts in mid-datagram.
        for number in 0..15 {
            let order = if number % 3 == 0 { remains[usize::from(number / 3)] } else { &ORDERS[0] };
            setup.send(PORT, number, 0, has_checksum, order);
        }
        let (numbers, ledger) = setup.stop_after_loss();
        assert!(numbers.into_iter().eq((0..15).filter(|own| own % 3 != 0)), "{ledger}");
        assert_eq!((ledger.datagrams.dropped["incomplete"], ledger.upstream["fragmented"]), (3, 2));
    }
}

#[test]
fn the_hosts_own_reach_the_kernel_in_any_order_and_under_the_same_id() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let host = bench.bind(("::", HOSTS_PORT));
    for is_ipv6 in [false, true] {
        let setup = Setup::new(&bench, is_ipv6, "");
        let to_host = |number, order| {
            setup.send(HOSTS_PORT, number, 9, true, order);
            assert!(receive(&host).0 == payload(number), "{order:?}");
        };
        for (number, order) in (0..).zip(&ORDERS) {
            setup.send(PORT, number, 9, true, &ORDERS[0]);
            to_host(100 + number, order);
        }
        // Even while the card waits for the rest of its own.
        setup.send(PORT, 6, 9, true, &[0, 1]);
        to_host(106, &ORDERS[0]);
        let (numbers, ledger) = setup.stop_after_loss();
        assert_eq!((&numbers[..], ledger.lost()), (&[0, 1, 2, 3, 4, 5][..], 1));
    }
}

#[test]
fn a_sender_whose_fragments_the_nic_parts_among_queues_loses_one_datagram() {
    let Some(bench) = Bench::new(4, 1500) else { return };
    let setup = Setup::new(&bench, true, "");
    for number in 0..30 {
        let mut frames = setup.raw.datagram(setup.to, PORT, number.into(), &payload(number));
        // The flow label, by which veth picks the queue.
        frames[1..].iter_mut().for_each(|frame| frame[17] = number + 1);
        frames.iter().for_each(|frame| setup.raw.send(frame));
    }
    let (numbers, ledger) = setup.stop_after_loss();
    assert_eq!((numbers.len(), ledger.lost()), (29, 1), "{ledger}");
}

#[test]
fn what_waits_in_the_side_socket_is_not_taken_for_lost() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let setup = Setup::new(&bench, false, "");
    let device = setup.card.open();
    thread::scope(|scope| {
        let frames = |id| setup.raw.datagram(setup.to, PORT, id, &payload(1));
        let (raw, all) = (&setup.raw, (0..1000).flat_map(|id| frames(id).into_iter().rev()));
        let all = Vec::from_iter(all);
        let sender = scope.spawn(move || raw.send_all(&all));
        while !sender.is_finished() {
            assert_eq!(nanet_testbed::card::ledger(&device).unwrap().lost(), 0);
        }
    });
    assert_eq!(setup.stop().0.len(), 1000);
}

#[test]
fn a_datagram_that_lacks_a_fragment_is_counted_while_the_card_runs() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let setup = Setup::new(&bench, false, "");
    setup.send(PORT, 0, 1, true, &[0, 1]);
    setup.card.until("it is given up", |ledger| ledger.datagrams.dropped["incomplete"] == 1);
    assert_eq!(setup.stop_after_loss().1.channels[0].received, 1);
}

#[test]
fn the_ledger_balances_when_fragments_find_no_frame() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let setup = Setup::new(&bench, false, "--frames 256");
    setup.card.process.freeze();
    (0..100).for_each(|number| setup.send(PORT, number, 0, false, &ORDERS[0]));
    setup.card.process.thaw();
    // It has 224 frames to receive into.
    let (numbers, ledger) = setup.stop_after_loss();
    assert!(numbers.into_iter().eq(0..74), "{ledger}");
    assert_eq!(["no_frame", "incomplete"].map(|name| ledger.datagrams.dropped[name]), [76, 1]);
}

#[test]
fn mutated_fragments_cost_no_whole_datagram() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--promiscuous --accept-bad-checksums");
    let BadWire { mut good, raw, mut bad, rest: _rest, .. } =
        BadWire::open(&card, 0, &bench, PORT, 1);
    for _ in 0..300 {
        (0..10).for_each(|_| raw.send_all(&bad.mutated_fragments()));
        good.send(2, 4000);
        good.collect();
    }
    let dropped = card.stop_after_loss("incomplete").datagrams.dropped;
    assert!(dropped["incomplete"] > 100 && dropped["malformed"] > 10, "{dropped:?}");
}
