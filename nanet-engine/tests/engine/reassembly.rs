//! Joining IP fragments, whatever the sender does with its ids. etherparse makes the checksums.

use etherparse::PacketBuilder;
use nanet_engine::protocol::reassembly::{Abandoned, Flaw, Reassembly};
use nanet_engine::protocol::{self, Fragment, IPV4, Packet};

const SECOND: u64 = 1_000_000_000;
const PIECE: usize = 16;
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

fn payload(number: u8) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number.into());
    [number].into_iter().chain((1..36).map(|_| random.u8(..))).collect()
}

/// The three IPv4 fragments of a datagram for port 7.
fn fragments(number: u8, id: u16, has_checksum: bool) -> Vec<Vec<u8>> {
    let mut packet = Vec::new();
    let headers = PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9).udp(1234, 7);
    headers.write(&mut packet, &payload(number)).unwrap();
    if !has_checksum {
        packet[26..28].fill(0);
    }
    let fragment = |(index, data): (usize, &[u8])| {
        let place = (index * PIECE / 8) as u16 | u16::from(index < 2) << 13;
        let fields = [20 + data.len() as u16, id, place].map(u16::to_be_bytes);
        [&packet[..2], fields.as_flattened(), &packet[8..20], data].concat()
    };
    packet[20..].chunks(PIECE).enumerate().map(fragment).collect()
}

fn parse(packet: &[u8]) -> Fragment<'_> {
    let Packet::Fragment(fragment) = protocol::network(IPV4, packet) else { panic!() };
    fragment
}

/// The numbers of the datagrams joined, none of which may be spliced, and what was given up.
fn run_timed(packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> (Vec<u8>, Vec<Abandoned>) {
    let (mut reassembly, mut joined, mut lost) = (Reassembly::default(), vec![], vec![]);
    for (now, packet) in packets {
        if let Some(udp) = reassembly.add(now, &parse(&packet), |own| lost.push(own)) {
            let bytes = udp.payload(&[]).unwrap().whole().unwrap();
            assert_eq!(bytes, payload(bytes[0]), "spliced");
            joined.push(bytes[0]);
        }
    }
    reassembly.finish(|own| lost.push(own));
    (joined, lost)
}

fn run(packets: impl IntoIterator<Item = Vec<u8>>) -> (Vec<u8>, Vec<Abandoned>) {
    run_timed(packets.into_iter().map(|packet| (0, packet)))
}

fn in_order(order: &[usize], fragments: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    order.iter().map(|&index| fragments[index].clone()).collect()
}

#[test]
fn any_order_is_joined_with_a_checksum_or_with_changing_ids() {
    for (has_checksum, id_step) in [(true, 0), (true, 1), (false, 1)] {
        let datagram = |(number, order): (u8, &[usize; 3])| {
            in_order(order, fragments(number, u16::from(number) * id_step, has_checksum))
        };
        assert_eq!(run((0..).zip(&ORDERS).flat_map(datagram)), ((0..6).collect(), vec![]));
    }
}

#[test]
fn a_captured_sender_that_starts_with_its_last_fragment_is_not_spliced() {
    let datagram = |number: u8| {
        let [mut first, middle, last] = fragments(number, 0, false).try_into().unwrap();
        first.extend(&middle[20..]);
        first[3] += PIECE as u8;
        let start = u64::from(number) * 100_000;
        [(start, last), (start + 1000, first)]
    };
    let (joined, lost) = run_timed((0..6).flat_map(datagram));
    assert!(joined.is_empty() && lost.len() >= 6, "{joined:?} {lost:?}");
}

#[test]
fn under_a_constant_id_a_loss_costs_its_own_datagram_and_is_counted() {
    for (has_checksum, order) in [(false, ORDERS[0]), (true, ORDERS[0]), (true, ORDERS[5])] {
        // Each bit loses one fragment of datagrams 2 and 3.
        for losses in 0..64 {
            let of = |number: u8| {
                if (2..4).contains(&number) { losses >> (3 * (number - 2)) & 7 } else { 0 }
            };
            // What is left of the two is in order and whole, so only a checksum can tell.
            if !has_checksum && [(0b110, 0b001), (0b100, 0b011)].contains(&(of(2), of(3))) {
                continue;
            }
            let datagram = |number| {
                let kept: Vec<_> =
                    order.into_iter().filter(|at| of(number) >> at & 1 == 0).collect();
                in_order(&kept, fragments(number, 0, has_checksum))
            };
            let (joined, lost) = run((0..6).flat_map(datagram));
            let case = format!("{has_checksum} {order:?} {losses:06b}: {lost:?}");
            assert!(joined.into_iter().eq((0..6).filter(|&number| of(number) == 0)), "{case}");
            let seen_in_part = (0..6).filter(|&number| (1..7).contains(&of(number))).count();
            assert!((seen_in_part.min(1)..=seen_in_part + 1).contains(&lost.len()), "{case}");
        }
    }
}

#[test]
fn one_lost_fragment_is_one_loss_even_in_a_senders_first_datagram() {
    for (has_checksum, gone) in
        [true, false].into_iter().flat_map(|has| (0..6).map(move |at| (has, at)))
    {
        let mut packets: Vec<_> = (0..4).flat_map(|own| fragments(own, 0, has_checksum)).collect();
        packets.remove(gone);
        let (joined, lost) = run(packets);
        assert!(joined.into_iter().eq((0..4).filter(|&own| usize::from(own) != gone / 3)));
        assert!(matches!(lost[..], [Abandoned { flaw: Flaw::Incomplete, .. }]), "{gone}: {lost:?}");
    }
}

#[test]
fn without_a_checksum_a_repeated_id_joins_nothing_out_of_order() {
    for order in &ORDERS[1..] {
        let [a, b, c] = [0, 1, 2].map(|number| fragments(number, 0, false));
        assert_eq!(run([a, in_order(order, b), c].concat()).0, [0, 2], "{order:?}");
    }
}

#[test]
fn a_capture_whose_checksums_are_all_wrong_is_joined_in_order() {
    let mut packets: Vec<_> = (0..3).flat_map(|number| fragments(number, 0, true)).collect();
    packets.iter_mut().step_by(3).for_each(|first| first[26] ^= 1);
    assert_eq!(run(packets), (vec![0, 1, 2], vec![]));
}

#[test]
fn a_mirror_port_that_shows_each_fragment_twice_loses_nothing() {
    for has_checksum in [true, false] {
        let twice = |number| in_order(&[0, 0, 1, 1, 2, 2], fragments(number, 0, has_checksum));
        let (joined, lost) = run((0..3).flat_map(twice));
        assert_eq!(joined, [0, 1, 2]);
        assert!(lost.iter().all(|own| own.flaw == Flaw::Repeated), "{lost:?}");
    }
}

#[test]
fn a_repeat_after_completion_is_told_from_other_bytes_under_its_id() {
    let (a, b) = (fragments(0, 1, false), fragments(1, 1, false));
    let after = |time, more: &[&Vec<u8>]| {
        let more = more.iter().map(|&packet| (time, packet.clone()));
        let (joined, lost) = run_timed(a.iter().map(|packet| (0, packet.clone())).chain(more));
        (joined.len(), lost.iter().map(|lost| lost.flaw).collect::<Vec<_>>())
    };
    assert_eq!(after(0, &[&a[2]]), (1, vec![Flaw::Repeated]));
    assert_eq!(after(0, &[&a[0], &a[1]]), (1, vec![Flaw::Repeated]));
    assert_eq!(after(0, &[&a[0], &a[1], &a[2]]), (2, vec![]));
    assert_eq!(after(0, &[&b[2]]), (1, vec![Flaw::Incomplete]));
    assert_eq!(after(0, &[&a[0], &b[2]]), (1, vec![Flaw::Incomplete]));
    assert_eq!(after(2 * SECOND, &[&a[2]]), (1, vec![Flaw::Incomplete]));
}

#[test]
fn a_reused_id_is_not_joined_to_a_stale_piece() {
    let (old, new) = (fragments(0, 1, false), fragments(1, 1, false));
    let later = new[1..].iter().map(|packet| (2 * SECOND, packet.clone()));
    let lost = [Some(7), None].map(|port| Abandoned { port, flaw: Flaw::Incomplete });
    assert_eq!(run_timed([(0, old[0].clone())].into_iter().chain(later)), (vec![], lost.into()));
}

#[test]
fn live_it_allocates_nothing_even_in_a_flood_which_is_counted() {
    let whole = (0..20_000).flat_map(|id| fragments(1, id, true));
    let firsts = (20_000..21_000).map(|id| fragments(2, id, true).remove(0));
    let packets: Vec<_> = whole.chain(firsts).collect();
    let (mut reassembly, mut joined, mut lost) = (Reassembly::for_live_link(), 0, 0);
    let allocations = allocation_counter::measure(|| {
        for packet in &packets {
            joined += usize::from(reassembly.add(0, &parse(packet), |_| lost += 1).is_some());
        }
        reassembly.finish(|_| lost += 1);
    });
    assert_eq!((allocations.count_total, joined, lost), (0, 20_000, 1000));
}
