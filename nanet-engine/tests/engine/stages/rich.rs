use std::time::Duration;

use fastrand::Rng;
use na62::sim::{Beam, Event, Format, Readout};
use na62::{Time, m2egp, mgp};
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, MS, Outcome, US, assert_same, jitter, play};

/// Four boards on one channel and one port, with up to 500 us between them.
pub fn traffic(rng: &mut Rng, format: Format, events: &[Event]) -> Vec<Datagram> {
    let skew = [(); 4].map(|()| Duration::from_micros(rng.u64(..500)));
    let packets = Readout::new(format).skew(skew).packets(events.to_vec());
    packets.map(|packet| Datagram::new(packet.at, 1, packet.bytes)).collect()
}

fn truth(events: &[Event]) -> Vec<Vec<u8>> {
    events.iter().map(Event::m2egp).collect()
}

fn absences(outcome: &Outcome) -> [u64; 4] {
    [0, 1, 2, 3].map(|board| outcome.ledger.sources[&format!("board {board}")]["absent"])
}

type Fragment = (Time, u8, Vec<u16>);

/// Sorts all the fragments, and cuts the list wherever one is too long after its group's first.
fn model(mut fragments: Vec<Fragment>, window: u32) -> Vec<(Time, Vec<u16>)> {
    fragments.sort_by_key(|&(time, ..)| time);
    let (mut events, mut rest) = (Vec::new(), &mut fragments[..]);
    while let Some(&(first, ..)) = rest.first() {
        let count =
            rest.iter().take_while(|(time, ..)| time.coarse - first.coarse <= window).count();
        let group = rest.split_off_mut(..count).unwrap();
        group.sort_by_key(|&(_, board, _)| board);
        let ids =
            group.iter().flat_map(|(_, b, hits)| hits.iter().map(|hit| 512 * u16::from(*b) + hit));
        events.push((first, ids.collect()));
    }
    events
}

fn hits(outcome: &Outcome) -> Vec<(Time, Vec<u16>)> {
    let events = outcome.records.iter().map(|record| m2egp::Event::parse(&record.data).unwrap());
    events.map(|event| (event.time(), event.hits().collect())).collect()
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn skewed_and_shuffled_boards_give_the_true_events_across_bursts(
        seed: u64, rate in 5e3..5e5, pause in 0..5_u64, delay in prop_oneof![Just(0), 0..400 * US],
        hold in prop::sample::select(&["2ms", "1s"]),
    ) {
        let (mut rng, burst) = (Rng::with_seed(seed), (rate / 50.0) as u32);
        let beam = Beam::new(seed).rate(rate).burst_events(burst).pause(Duration::from_millis(pause));
        let events: Vec<_> = beam.events().take(5 * burst as usize / 2).collect();
        let datagrams = traffic(&mut rng, Format::Mgp, &events);
        let outcome = play(&[&format!("na62-rich:hold={hold}")], &jitter(&mut rng, &datagrams, delay));
        assert_same(&outcome.data(), &truth(&events));
        assert_eq!((outcome.dropped(), outcome.counter("restarts")), (vec![], 2));
        assert_eq!(absences(&outcome), [0; 4]);
    }

    #[test]
    fn fragments_are_joined_as_a_sorted_list_would_be(
        seed: u64, window in 0..6_u32, start in prop_oneof![Just(0), u32::MAX - 900..],
    ) {
        let mut rng = Rng::with_seed(seed);
        let (mut fragments, mut datagrams) = (Vec::new(), Vec::new());
        for board in 0..4 {
            let (mut time, first_counter) = (0_u32, rng.u8(..));
            for packet in 0..100 {
                let mut writer = mgp::Writer::new(board, first_counter.wrapping_add(packet));
                for _ in 0..rng.u8(..8) {
                    time += rng.u32(1..3000);
                    let count = if rng.u8(..20) == 0 { rng.u16(..300) } else { rng.u16(..15) };
                    let channels: Vec<_> = (0..count).map(|_| rng.u16(..512)).collect();
                    let (coarse, fine) = (time >> 8, time as u8);
                    writer.push(Time { coarse: coarse.wrapping_add(start), fine }, &channels).unwrap();
                    fragments.push((Time { coarse, fine }, board, channels));
                }
                // Packets that share a tick keep the order that they came in.
                time += 256;
                let data = writer.bytes().to_vec();
                datagrams.push(Datagram::new(u64::from(packet) * 20 * US, 1, data));
            }
        }
        let spec = format!("na62-rich:window={window},hold=1ms");
        let outcome = play(&[&spec], &jitter(&mut rng, &datagrams, 100 * US));
        let mut expected = model(fragments, window);
        expected.iter_mut().for_each(|(time, _)| time.coarse = time.coarse.wrapping_add(start));
        let too_long = expected.iter().filter(|(_, hits)| hits.len() > 255).count();
        expected.iter_mut().for_each(|(_, hits)| hits.truncate(255));
        assert_same(&hits(&outcome), &expected);
        assert_eq!(outcome.counter("cut_events"), too_long as u64);
    }

    #[test]
    fn a_wild_timestamp_or_a_repeat_costs_that_packet_at_most(
        seed: u64, shift in prop_oneof![Just(0), 1 << 20..u32::MAX - (1 << 20)], which in 0..3,
    ) {
        let mut rng = Rng::with_seed(seed);
        let events: Vec<_> = Beam::new(seed).rate(2e5).events().take(3000).collect();
        let mut datagrams = traffic(&mut rng, Format::Mgp, &events);
        let at = rng.usize(100..500);
        let victim = datagrams[at].clone();
        let packet = mgp::Packet::parse(&victim.data).unwrap();
        let mut writer = mgp::Writer::new(packet.board(), packet.counter());
        let last = packet.fragments().count() - 1;
        for (index, fragment) in packet.fragments().enumerate() {
            let mut time = fragment.time();
            if [true, index == 0, index == last][which as usize] {
                time.coarse = time.coarse.wrapping_add(shift);
            }
            writer.push(time, &Vec::from_iter(fragment.channels())).unwrap();
        }
        datagrams[at].data = writer.bytes().to_vec();
        if shift == 0 {
            datagrams.insert(at + rng.usize(..40), victim.clone());
        }
        let outcome = play(&["na62-rich:hold=1ms"], &datagrams);
        let (first, last) = packet.ticks().unwrap();
        let is_spared = |event: &Vec<u8>| {
            shift == 0 || !(first..=last).contains(&m2egp::Event::parse(event).unwrap().time().coarse)
        };
        let spared = |events: Vec<_>| Vec::from_iter(events.into_iter().filter(is_spared));
        assert_same(&spared(outcome.in_order()), &spared(truth(&events)));
        let is_stray = outcome.counter("strays") > 0;
        assert_eq!(outcome.ledger.dropped.values().sum::<u64>() + u64::from(is_stray), 1);
    }
}

#[test]
fn events_flow_past_a_silent_board_which_is_reported_and_taken_back() {
    let events: Vec<_> = Beam::new(5).burst_events(3000).events().take(9000).collect();
    let mut datagrams = traffic(&mut Rng::with_seed(5), Format::Mgp, &events);
    let silence = 20 * MS..70 * MS;
    datagrams.retain(|datagram| datagram.data[7] != 1 || !silence.contains(&datagram.at));
    let outcome = play(&["na62-rich:hold=2ms"], &datagrams);

    let others = |hits: &[u16]| Vec::from_iter(hits.iter().copied().filter(|id| id / 512 != 1));
    let seen =
        |(time, hits): (Time, &[u16])| Some((time, others(hits))).filter(|e| !e.1.is_empty());
    let built: Vec<_> =
        hits(&outcome).iter().filter_map(|(time, hits)| seen((*time, hits))).collect();
    assert_same(&built, &Vec::from_iter(events.iter().filter_map(|e| seen((e.time, &e.hits)))));
    assert!(outcome.data().ends_with(&truth(&events[7500..])));
    // A board counts as absent after a `hold` of silence. The events of the last `hold` still wait
    // when it comes back. The boards' skew blurs each end by up to 50 events.
    let counted = silence.start + 2 * MS..silence.end - 2 * MS;
    let lacking = events.iter().filter(|e| counted.contains(&e.at) && !others(&e.hits).is_empty());
    let (lacking, [0, absent, 0, 0]) = (lacking.count() as u64, absences(&outcome)) else {
        panic!("{:?}", absences(&outcome));
    };
    assert!(lacking.abs_diff(absent) <= 100, "{absent} of {lacking}");
    assert_eq!((outcome.longest_wait(), outcome.dropped()), (2 * MS, vec![]));
}

#[test]
fn with_every_board_alive_nothing_waits_for_hold() {
    let events: Vec<_> = Beam::new(6).events().take(5000).collect();
    let outcome =
        play(&["na62-rich:hold=1s"], &traffic(&mut Rng::with_seed(6), Format::Mgp, &events));
    assert!(outcome.longest_wait() < 800 * US, "{}", outcome.longest_wait());
}

#[test]
fn a_lost_packet_is_counted_and_a_long_event_is_cut() {
    let packet = |counter: u8| {
        let mut writer = mgp::Writer::new(0, counter);
        writer.push(Time { coarse: counter.into(), fine: 0 }, &[7; 256]).unwrap();
        Datagram::new(0, 1, writer.bytes())
    };
    let outcome = play(&["na62-rich"], &[0, 1, 4].map(packet));
    assert_eq!(
        (outcome.ledger.sources["board 0"]["missing"], outcome.counter("cut_events")),
        (2, 3)
    );
    assert_eq!((hits(&outcome)[2].1.len(), absences(&outcome)), (255, [0, 3, 3, 3]));
}

#[test]
fn a_repeated_packet_or_a_reset_counter_does_not_keep_later_events_waiting() {
    // A board's counter goes round in a fraction of the hold.
    let events: Vec<_> = Beam::new(1).rate(5e6).events().take(100_000).collect();
    let clean = traffic(&mut Rng::with_seed(1), Format::Mgp, &events);
    let mut repeated = clean.clone();
    repeated.insert(200, Datagram { at: clean[200].at, ..clean[180].clone() });
    let mut reset = clean.clone();
    reset[200..].iter_mut().for_each(|packet| packet.data[2] = packet.data[2].wrapping_sub(30));

    let wait_at_the_end = |datagrams: &[Datagram]| {
        let outcome = play(&["na62-rich"], datagrams);
        assert_same(&outcome.data(), &truth(&events));
        outcome.records[50_000..].iter().map(|event| event.at - event.arrival).max()
    };
    let usual = wait_at_the_end(&clean);
    assert_eq!([wait_at_the_end(&repeated), wait_at_the_end(&reset)], [usual; 2]);
}
