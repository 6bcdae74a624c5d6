//! Applications that come late, stall or leave.

use clop_abi::control::{Filter, Pattern};
use clop_abi::layout::Ending;
use clop_abi::reader::{Next, Reader};
use nanet_engine::rdma::Shortage;
use nanet_engine::router::Early;

use crate::rig::play::{MS, US};
use crate::rig::{ClopSpec, Rig, drain};

const SECOND: u64 = 1000 * MS;

fn record(number: u32) -> Vec<u8> {
    [&number.to_be_bytes()[..], &vec![number as u8; number as usize % 300]].concat()
}

fn records(numbers: impl Iterator<Item = u32>) -> Vec<Vec<u8>> {
    numbers.map(record).collect()
}

fn on_channel(channel: u16, buffers: usize) -> ClopSpec {
    let filter = Filter { channels: vec![channel], ..Filter::default() };
    ClopSpec { filter, timeout: 100 * US, ..ClopSpec::new(buffers, 1024) }
}

fn keeping(memory: usize) -> Rig {
    let mut rig = Rig::new(Shortage::Drop);
    rig.engine.router.keep_early(Early::new(memory).unwrap());
    rig
}

/// Lets `time` pass in short steps, while the application reads.
fn read_for(rig: &mut Rig, reader: &mut Reader, time: u64) -> Vec<Vec<u8>> {
    let step = |_| {
        rig.engine.advance(rig.engine.now() + 100 * US);
        drain(reader)
    };
    (0..time / (100 * US)).flat_map(step).collect()
}

fn dropped(rig: &Rig) -> Vec<(String, u64)> {
    rig.ledger().records.dropped.into_iter().filter(|&(_, count)| count > 0).collect()
}

#[test]
fn early_records_go_out_in_order_at_the_rings_pace_and_hold_nobody_else_up() {
    let mut rig = keeping(1 << 20);
    let (_, mut other) = rig.register(&on_channel(1, 2));
    (0..1000).for_each(|number| rig.send(0, &record(number)));
    rig.engine.advance(4 * SECOND);
    assert_eq!(rig.balanced_ledger(1000).records.pending, 1000);

    let (_, mut late) = rig.register(&on_channel(0, 2));
    let mut got = Vec::new();
    for number in 1000..1100 {
        rig.send_batch([(0, &record(number)[..]), (1, &record(number)[..])]);
        assert_eq!(read_for(&mut rig, &mut other, 100 * US), [record(number)]);
        got.extend(drain(&mut late));
    }
    got.extend(read_for(&mut rig, &mut late, 100 * MS));
    assert!(got == records(0..1100) && dropped(&rig).is_empty());
    assert!(rig.engine.router.take_spent(5 * SECOND).is_some());
}

#[test]
fn each_late_application_gets_its_own_early_records_and_a_tap_gets_copies() {
    let mut rig = keeping(1 << 20);
    (0..90).for_each(|number| rig.send(0, &record(number)));
    let with = |spoil: &dyn Fn(&mut Filter)| {
        let mut spec = on_channel(0, 64);
        spoil(&mut spec.filter);
        spec
    };
    let (_, mut tap) = rig.register(&with(&|filter| filter.tap = true));
    assert_eq!(read_for(&mut rig, &mut tap, MS), records(0..90));
    for rest in [1, 0] {
        let pattern = Pattern { offset: 3, bits: u64::from(rest) << 56, ignore: !(3 << 56) };
        let (_, mut reader) = rig.register(&with(&|filter| filter.pattern = Some(pattern)));
        assert_eq!(read_for(&mut rig, &mut reader, MS), records((rest..90).step_by(4)));
    }
    rig.engine.advance(6 * SECOND);
    let ledger = rig.balanced_ledger(90).records;
    assert_eq!([ledger.dropped["unmatched"], ledger.left_out, ledger.pending], [44, 44, 0]);
}

#[test]
fn the_oldest_early_records_yield_to_the_bounds_of_time_and_memory() {
    for (memory, pause) in [(1 << 20, 6 * SECOND), (64 << 10, 0)] {
        let mut rig = keeping(memory);
        (0..1500).for_each(|number| rig.send(0, &record(number)));
        // The time counts from the first application's registration.
        rig.engine.advance(pause / 3);
        let _other = rig.register(&on_channel(1, 2));
        rig.engine.advance(pause);
        (1500..1600).for_each(|number| rig.send(0, &record(number)));
        rig.engine.advance(pause + pause / 3);
        let (_, mut reader) = rig.register(&on_channel(0, 8));
        let got = read_for(&mut rig, &mut reader, 100 * MS);
        let lost = 1600 - got.len() as u32;
        assert!((1000..=1500).contains(&lost) && got == records(lost..1600), "{lost}");
        assert_eq!(dropped(&rig), [("unmatched".into(), lost.into())]);
        assert!(rig.ledger().records.absences.has_unread_channel);
    }
}

#[test]
fn early_records_are_kept_however_slowly_the_command_starts() {
    let mut rig = keeping(1 << 20);
    (0..200).for_each(|number| rig.send(number as u16 % 2, &record(number)));
    let mut tap = on_channel(0, 64);
    tap.filter.tap = true;
    let _monitor = rig.register(&tap);
    for (channel, second) in [(0, 60), (1, 64)] {
        rig.engine.advance(second * SECOND);
        let (_, mut reader) = rig.register(&on_channel(channel, 64));
        assert!(read_for(&mut rig, &mut reader, MS) == records((channel.into()..200).step_by(2)));
    }
}

#[test]
fn early_records_that_an_application_leaves_behind_are_not_left_out() {
    let mut rig = keeping(1 << 20);
    (0..100).for_each(|number| rig.send(0, &record(number)));
    let (id, _reader) = rig.register(&on_channel(0, 1));
    rig.engine.advance(MS);
    rig.send(0, b"behind the others");
    rig.engine.router.remove(MS, id);
    rig.send(0, b"not early");
    assert_eq!(rig.ledger().records.dropped["unmatched"], 1);
    rig.engine.end(Ending::Complete);
    let ledger = rig.balanced_ledger(102).records;
    assert_eq!([ledger.delivered, ledger.left_out, ledger.pending], [0; 3]);
}

#[test]
fn what_an_application_takes_after_the_card_has_gone_is_not_lost_to_it() {
    let mut rig = Rig::new(Shortage::Drop);
    let (id, mut reader) = rig.register(&on_channel(0, 2));
    rig.send(0, b"last");
    rig.engine.end(Ending::Complete);
    rig.engine.router.remove(0, id);
    assert_eq!(drain(&mut reader), [b"last"]);
    assert_eq!(reader.header().totals.lost.load(std::sync::atomic::Ordering::Relaxed), 0);
}

#[test]
fn finish_hands_over_at_the_next_record_even_while_a_replay_waits() {
    for (shortage, buffers) in [(Shortage::Drop, 64), (Shortage::Wait, 1)] {
        let mut rig = Rig::new(shortage);
        let (id, mut first) = rig.register(&on_channel(0, buffers));
        let (_, mut second) = rig.register(&on_channel(0, 64));
        (0..100).for_each(|number| rig.send(0, &record(number)));
        rig.engine.router.finish(0, id);
        (100..150).for_each(|number| rig.send(0, &record(number)));
        let mut got = Vec::new();
        for _ in 0..100 {
            got.extend(drain(&mut first));
            rig.engine.resume();
        }
        assert!(got == records(0..100) && first.peek() == Next::Ended(Ending::Complete));
        rig.engine.router.remove(0, id);
        assert_eq!(read_for(&mut rig, &mut second, MS), records(100..150));
        assert_eq!(dropped(&rig), []);
    }
}

#[test]
fn a_stalled_application_has_the_rings_bytes_and_not_its_timeouts_to_come_back_in() {
    let (mut rig, mut reader) = Rig::live(&on_channel(0, 8));
    for number in 0..1000_u32 {
        rig.send(0, &number.to_be_bytes());
        rig.engine.advance(rig.engine.now() + MS);
    }
    let got = read_for(&mut rig, &mut reader, MS);
    assert!(got.into_iter().eq((0..1000_u32).map(u32::to_be_bytes)));
}

#[test]
fn a_replay_waits_at_a_channel_without_a_taker_until_it_is_told_not_to() {
    let mut rig = Rig::new(Shortage::Wait);
    rig.engine.router.await_takers();
    rig.send(1, b"kept");
    assert!(!rig.engine.replay_to(MS) && rig.engine.router.awaited_channel() == Some(1));
    let (_, mut reader) = rig.register(&on_channel(1, 2));
    assert!(rig.engine.replay_to(MS) && drain(&mut reader) == [b"kept"]);

    rig.send(2, b"lost");
    assert!(!rig.engine.resume());
    rig.engine.router.stop_awaiting();
    rig.send(3, b"lost");
    assert!(rig.engine.resume());
    assert_eq!(rig.balanced_ledger(3).records.dropped["unmatched"], 2);
}

/// Frames of 512 bytes, none of which is ever whole.
const HALF_FRAMES: &str = "assemble:key=u32be@0,slot=u8@4,slots=2,size=256,skip=5,hold=10ms";

fn send_half_frames(rig: &mut Rig) {
    for key in 0..500_u32 {
        rig.send(0, &[&key.to_be_bytes()[..], &[0; 257]].concat());
    }
}

#[test]
fn a_stage_keeps_a_burst_while_the_ring_is_full() {
    for shortage in [Shortage::Drop, Shortage::Wait] {
        let mut rig = Rig::with_stages(shortage, &[HALF_FRAMES]);
        let (_, mut reader) = rig.register(&on_channel(0, 4));
        send_half_frames(&mut rig);
        let mut got = 0;
        for step in 0..1000 {
            rig.engine.replay_to(step * 200 * US);
            // A replay has a backlog for as much as one call lets out.
            assert!(shortage == Shortage::Wait || rig.ledger().records.pending < 8);
            got += drain(&mut reader).len();
        }
        assert_eq!((got, dropped(&rig)), (500, vec![]));
    }
}

#[test]
fn a_live_stage_gives_up_on_a_ring_that_has_freed_nothing_for_a_second() {
    let mut rig = Rig::with_stages(Shortage::Drop, &[HALF_FRAMES]);
    let _stalled = rig.register(&on_channel(0, 4));
    send_half_frames(&mut rig);
    rig.engine.replay_to(SECOND);
    assert_eq!(dropped(&rig), []);
    rig.engine.replay_to(SECOND + 20 * MS);
    assert_eq!(dropped(&rig), [("no_buffer".into(), 496)]);
}

#[test]
fn a_tap_neither_hides_a_loss_nor_causes_one() {
    let mut tap = on_channel(0, 64);
    tap.filter.tap = true;
    // The first record fills its 768 bytes, and yields to the second.
    let mut rig = keeping(1024);
    let (id, _gone) = rig.register(&tap);
    rig.engine.router.remove(0, id);
    let _monitor = rig.register(&tap);
    rig.send(0, &[0; 768]);
    rig.send(0, b"kept");
    assert_eq!(rig.ledger().records.left_out, 1, "the tap may be the only application");
    let (_, mut reader) = rig.register(&on_channel(0, 2));
    assert_eq!(read_for(&mut rig, &mut reader, MS), [b"kept"]);
    let records = rig.ledger().records;
    assert!(records.left_out == 0 && records.absences.has_unread_channel);

    let mut rig = Rig::new(Shortage::Wait);
    rig.engine.router.await_takers();
    let (_, mut monitor) = rig.register(&tap);
    rig.send(0, b"awaited");
    assert!(!rig.engine.resume());
    let (_, mut reader) = rig.register(&on_channel(0, 2));
    assert!(rig.engine.replay_to(MS));
    assert_eq!([drain(&mut reader), drain(&mut monitor)], [[b"awaited"]; 2]);
}

#[test]
fn a_ring_that_finishes_while_it_catches_up_gets_all_that_had_come() {
    let mut rig = keeping(1 << 20);
    (0..100).for_each(|number| rig.send(0, &record(number)));
    let (id, mut first) = rig.register(&on_channel(0, 2));
    let (_, mut second) = rig.register(&on_channel(0, 64));
    rig.engine.router.finish(0, id);
    (100..150).for_each(|number| rig.send(0, &record(number)));
    assert!(read_for(&mut rig, &mut first, 10 * MS) == records(0..100));
    assert_eq!(first.peek(), Next::Ended(Ending::Complete));
    assert!(drain(&mut second) == records(100..150));
}
