//! `na62-mep` and `na62-rich`: nothing is made up, and the counters cover all that is missing.

use clop::Merged;
use na62::{CHANNELS_PER_BOARD, RICH, Time, m2egp, mep, mgp};

use crate::input::Choices;
use crate::rig::play::Outcome;
use crate::traffic::{datagrams, join_options, left_over, play};

/// The well-formed packets, and the single fragments, that were counted as dropped.
fn dropped(outcome: &Outcome, malformed: usize) -> (u64, u64) {
    let count = |reason| outcome.ledger.dropped.get(reason).copied().unwrap_or(0);
    assert_eq!(count("malformed"), malformed as u64);
    let all: u64 = outcome.ledger.dropped.values().sum();
    (all - count("malformed") - count("late_fragments"), count("late_fragments"))
}

pub fn mep(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let (options, mut serial) = (join_options(choices), 0);
    let sent = datagrams(choices, |choices, board, key| {
        let mut writer = mep::Writer::new(RICH + (board >> 8) as u8, board as u8, *key as u32);
        let (count, length, closes) = choices.one_of(&[
            (2, 4, false),
            (1, 0, false),
            (0, 0, false),
            (8, 3, false),
            (3, 1000, false),
            (2, 4, true),
        ]);
        for left in (0..count).rev() {
            serial += 1;
            writer.push(serial, closes && left == 0, &vec![serial as u8; length]).unwrap();
        }
        *key = key.wrapping_add(count).wrapping_sub(1);
        writer.bytes().into()
    });
    let outcome = play(&format!("na62-mep:{options}"), &sent);

    let packets: Vec<_> =
        sent.iter().filter_map(|own| mep::Packet::parse(&own.data).ok()).collect();
    let went_in = packets.iter().flat_map(|packet| {
        let source = u32::from(packet.source()) << 8 | u32::from(packet.sub_id());
        let events = (packet.first_event()..).map(|event| event % (1 << mep::EVENT_NUMBER_BITS));
        events
            .zip(packet.fragments())
            .map(move |(event, part)| (event.into(), source, part.bytes()))
    });
    let came_out = outcome.records.iter().flat_map(|out| {
        let event = Merged::parse(&out.data).unwrap();
        assert!(event.fragments().is_sorted_by(|a, b| a.source.number < b.source.number));
        event.fragments().map(move |part| (event.key(), part.source.number, part.data))
    });
    let (whole, single) = dropped(&outcome, sent.len() - packets.len());
    let most = packets.iter().map(|packet| packet.fragment_count()).max().unwrap_or(0);
    let lost = left_over(went_in, came_out);
    assert!((single + whole..=single + whole * u64::from(most)).contains(&lost), "{lost} lost");
}

pub fn rich(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let window = choices.one_of(&[0, 0, 1, 5, u32::MAX]);
    let mut counters = [0_u8; 4];
    let sent = datagrams(choices, |choices, sender, key| {
        let board = usize::from(sender) % counters.len();
        let (count, hits, step, skip) = choices.one_of(&[
            (2, 1, 1, 0),
            (1, 4, 0, 0),
            (0, 0, 0, 0),
            (2, 13, 0, 0),
            (9, 2, 3, 0),
            (2, 1, 1 << 29, 0),
            (2, 130, 1, 0),
            (2, 1, 1, 1),
            (2, 1, 1, 254),
            (1, 1, 1, 120),
        ]);
        let mut writer = mgp::Writer::new(board as u8, counters[board].wrapping_add(skip));
        counters[board] = counters[board].wrapping_add(skip).wrapping_add(1);
        for index in 0..count {
            *key = key.wrapping_add(if index == 0 { 0 } else { step });
            let channels = (0..hits).map(|hit| (*key as u16 % 64 * 7 + hit) % CHANNELS_PER_BOARD);
            let time = Time { coarse: *key as u32, fine: counters[board] };
            writer.push(time, &Vec::from_iter(channels)).unwrap();
        }
        writer.bytes().into()
    });
    let outcome = play(&format!("na62-rich:window={window}"), &sent);

    let packets: Vec<_> =
        sent.iter().filter_map(|own| mgp::Packet::parse(&own.data).ok()).collect();
    // With a window, a hit's event may have an earlier tick than its fragment.
    let tick = |time: Time| (window == 0).then_some(time.coarse);
    let hits_of = |packet: &mgp::Packet<'_>| {
        let base = u16::from(packet.board()) * CHANNELS_PER_BOARD;
        let fragments = packet.fragments();
        Vec::from_iter(
            fragments.flat_map(|f| f.channels().map(move |own| (tick(f.time()), base + own))),
        )
    };
    let came_out = outcome.records.iter().flat_map(|out| {
        let event = m2egp::Event::parse(&out.data).unwrap();
        assert_eq!(event.bytes().len(), out.data.len());
        let boards = (0..).zip(event.hits_by_board()).flat_map(|(board, n)| vec![board; n.into()]);
        assert!(event.hits().map(|id| id / CHANNELS_PER_BOARD).eq(boards));
        event.hits().map(move |id| (tick(event.time()), id))
    });
    let lost = left_over(packets.iter().flat_map(hits_of), came_out);
    let (whole, single) = dropped(&outcome, sent.len() - packets.len());
    let most = packets.iter().map(|packet| hits_of(packet).len() as u64).max().unwrap_or(0);
    assert!(outcome.counter("cut_events") > 0 || lost <= (whole + single) * most, "{lost} lost");
}
