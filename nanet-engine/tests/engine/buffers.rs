//! The rules of a CLOP, one by one.

use clop_abi::layout::{Ending, PAGE};
use clop_abi::reader::Next;
use clop_abi::ring::Reason;
use nanet_engine::rdma::Shortage;
use nanet_engine::units::NEVER;

use crate::rig::{ClopSpec, Rig, drain, records};

#[test]
fn the_timeout_runs_from_the_first_write_and_a_trickle_does_not_postpone_it() {
    let (mut rig, mut reader) = Rig::live(&ClopSpec { timeout: 100, ..ClopSpec::new(2, 64) });
    for time in [1000, 1050, 1099] {
        rig.engine.advance(time);
        rig.send(0, b"x");
    }
    assert_eq!((reader.peek(), rig.engine.deadline()), (Next::Pending, 1100));

    rig.engine.advance(1100);
    let event = *reader.take().unwrap().event();
    assert_eq!((event.reason, event.records), (Reason::Timeout, 3));
    assert_eq!((event.first_arrival, event.last_arrival, event.closed_at), (1000, 1099, 1100));

    rig.engine.advance(9999);
    assert_eq!((reader.peek(), rig.engine.deadline()), (Next::Pending, NEVER), "empty: no event");
}

#[test]
fn a_held_buffer_blocks_the_ring_although_later_ones_are_free() {
    let (mut rig, mut reader) = Rig::live(&ClopSpec::new(2, 1));
    rig.send(0, b"a");
    rig.send(0, b"b");
    let held = reader.take().unwrap();
    drop(reader.take());
    rig.send(0, b"c");
    assert_eq!((held.data(), reader.peek()), (&b"a"[..], Next::Pending));

    drop(held);
    rig.send(0, b"d");
    let next = reader.take().unwrap();
    assert_eq!((next.data(), next.event().lost), (&b"d"[..], 1));
    assert_eq!((next.cursor().sequence(), next.cursor().index()), (2, 0));
    assert_eq!(rig.ledger().records.dropped["no_buffer"], 1);
}

#[test]
fn a_record_larger_than_a_buffer_costs_only_itself() {
    let (mut rig, mut reader) = Rig::live(&ClopSpec::new(2, 8));
    for record in [&b"abc"[..], &[0; 9], b"", b"def"] {
        rig.send(0, record);
    }
    rig.engine.end(Ending::Complete);
    let buffer = reader.take().unwrap();
    assert_eq!(records(&buffer), [&b"abc"[..], b"", b"def"]);
    assert_eq!((buffer.event().reason, buffer.event().lost), (Reason::Flush, 1));
    assert_eq!(reader.peek(), Next::Ended(Ending::Complete));
    assert_eq!(rig.ledger().records.dropped["too_large"], 1);
}

#[test]
fn a_copy_follows_the_page_table_across_permuted_pages() {
    let frames = [2, 0, 1, 3];
    let mut rig = Rig::new(Shortage::Drop);
    let (_, mut reader) = rig.register_on_frames(&ClopSpec::new(1, 4 * PAGE), frames.into_iter());
    let mut random = fastrand::Rng::with_seed(1);
    let sent: Vec<u8> = (0..4 * PAGE).map(|_| random.u8(..)).collect();
    sent.chunks(5000).for_each(|record| rig.send(0, record));

    // The reader maps the frames in their plain order, so it sees where each page really went.
    let buffer = reader.take().unwrap();
    for (page, frame) in sent.chunks(PAGE).zip(frames) {
        assert!(page == &buffer.data()[frame as usize * PAGE..][..PAGE], "frame {frame}");
    }
    assert_eq!(rig.engine.router.tlb().misses, 4);
}

#[test]
fn an_address_outside_the_page_table_is_a_counted_fault_and_no_write() {
    let mut rig = Rig::new(Shortage::Drop);
    // The table stops one page short, and leaves out the frame that the reader will look at.
    let spec = ClopSpec::new(1, 2 * PAGE);
    let (_, mut reader) = rig.register_on_frames(&spec, 1..2);
    rig.send(0, &[1; PAGE]);
    rig.send(0, &[2; 100]);
    rig.engine.end(Ending::Complete);

    let buffer = reader.take().unwrap();
    assert_eq!((buffer.event().records, buffer.event().lost), (1, 1));
    assert!(buffer.data().iter().all(|&byte| byte == 0), "frame 0 is in no table");
    assert_eq!(rig.ledger().records.dropped["translation_fault"], 1);
}

#[test]
fn a_replay_fires_a_deadline_before_a_datagram_of_the_same_time() {
    let mut rig = Rig::new(Shortage::Wait);
    let (_, mut reader) = rig.register(&ClopSpec { timeout: 100, ..ClopSpec::new(1, 64) });
    assert!(rig.engine.replay_to(1000));
    rig.send(0, b"a");
    assert!(rig.engine.replay_to(1100));
    rig.send(0, b"b");

    assert!(!rig.engine.replay_to(5000), "the only buffer is ready, so the clock stops");
    assert_eq!(drain(&mut reader), [b"a"]);
    assert!(rig.engine.replay_to(5000));
    let second = reader.take().unwrap();
    assert_eq!((second.data(), second.event().closed_at), (&b"b"[..], 1200));
}

#[test]
fn after_a_pause_a_stage_first_gets_what_lies_in_the_queues() {
    const MS: u64 = 1_000_000;
    let mut rig = Rig::with_stages(Shortage::Drop, &["reorder:bits=8,window=4,hold=5ms"]);
    let (_, mut reader) = rig.register(&ClopSpec::new(8, 1));
    [0, 1, 2, 3, 4, 5, 7].iter().for_each(|&number| rig.send(0, &[number]));
    assert_eq!(drain(&mut reader).len(), 6);
    rig.engine.tick(50 * MS);
    assert!(drain(&mut reader).is_empty());
    rig.send(0, &[6]);
    rig.engine.caught_up();
    rig.engine.tick(50 * MS + 1);
    assert_eq!(drain(&mut reader), [[6], [7]]);

    // Under a flood it never catches up, so the deadline is postponed only as long as the stall.
    rig.send(0, &[9]);
    rig.engine.tick(60 * MS);
    rig.engine.tick(69 * MS);
    assert!(drain(&mut reader).is_empty());
    rig.engine.tick(70 * MS);
    assert_eq!(drain(&mut reader), [[9]]);
}

#[test]
fn a_batch_of_short_records_also_follows_permuted_pages() {
    let (frames, mut rig) = ([1, 0], Rig::new(Shortage::Drop));
    let (_, mut reader) = rig.register_on_frames(&ClopSpec::new(1, 2 * PAGE), frames.into_iter());
    let sent: Vec<u8> = (0..2 * PAGE).map(|index| (index % 251) as u8).collect();
    rig.send_batch(sent.chunks(90).map(|record| (0, record)));
    assert!(reader.take().unwrap().data() == [&sent[PAGE..], &sent[..PAGE]].concat());
}

#[test]
fn long_records_streamed_into_a_large_ring_arrive_whole() {
    let (mut rig, mut reader) = Rig::live(&ClopSpec::new(400, 64 << 10));
    let mut random = fastrand::Rng::with_seed(2);
    let record = |_| (0..random.usize(1000..9000)).map(|_| random.u8(..)).collect();
    let sent: Vec<Vec<u8>> = (0..200).map(record).collect();
    rig.send_batch(sent.iter().map(|record| (0, &record[..])));
    rig.engine.end(Ending::Complete);
    assert!(drain(&mut reader) == sent);
}

#[test]
fn occupancy_follows_releases_and_latency_is_taken_for_each_buffer() {
    let (mut rig, mut reader) = Rig::live(&ClopSpec::new(3, 2));
    for gathering in 1..=100 {
        let start = rig.engine.now();
        rig.send(0, b"a");
        rig.engine.advance(start + gathering);
        rig.send(0, b"b");
        if gathering <= 98 {
            assert_eq!(rig.ledger().clops[0].occupied, 1);
            reader.take();
        }
    }
    let held = reader.take();
    assert_eq!(rig.ledger().clops[0].occupied, 2);
    reader.take();
    assert_eq!(rig.ledger().clops[0].occupied, 1);
    drop(held);
    let clop = &rig.ledger().clops[0];
    assert_eq!(
        (clop.occupied, clop.latency_ns.p50, clop.latency_ns.p99, clop.latency_ns.max),
        (0, 50, 99, 100)
    );
}

#[test]
fn a_latency_on_a_bound_is_within_it_and_one_beyond_them_all_is_still_summed() {
    let (mut rig, _reader) = Rig::live(&ClopSpec::new(8, 2));
    let latencies = [0, 1_000_000, 1_000_001, 60_000_000_000];
    for latency in latencies {
        rig.send(0, b"a");
        rig.engine.advance(rig.engine.now() + latency);
        rig.send(0, b"b");
    }
    let clop = &rig.ledger().clops[0];
    let bounds = [10_000, 500_000, 1_000_000, 2_500_000, 10_000_000_000];
    assert_eq!(bounds.map(|bound| clop.latency_ns.at_most[&bound]), [1, 1, 2, 3, 3]);
    assert_eq!((clop.events, clop.latency_ns.sum), (4, latencies.iter().sum()));
}

#[test]
fn moderation_puts_off_only_the_wakeups_of_a_few_large_full_buffers_and_not_for_long() {
    let mut rig = Rig::new(Shortage::Drop);
    rig.engine.router.moderate_wakeups();
    let (_, mut reader) =
        rig.register(&ClopSpec { timeout: 500_000, ..ClopSpec::new(32, 16 << 10) });
    // The card takes the application's request when it wakes it.
    let mut wakes = |step: &dyn Fn(&mut Rig)| {
        reader.arm();
        step(&mut rig);
        !reader.header().application_wakeup.take()
    };
    let fill = |rig: &mut Rig| rig.send(0, &[0; 16 << 10]);
    assert_eq!([(); 4].map(|()| wakes(&fill)), [false, false, true, false]);
    assert!(!wakes(&|rig| rig.engine.router.wake_applications(99_999)));
    assert!(wakes(&|rig| rig.engine.router.wake_applications(100_000)));
    assert!(!wakes(&|rig| rig.engine.router.wake_applications(NEVER)), "nothing is owed");

    assert!(!wakes(&fill));
    assert!(wakes(&|rig| rig.engine.router.wake_applications(NEVER)));
    assert!(wakes(&|rig| rig.send_batch([(0, &b"x"[..]); 1024])), "full, but small");
    assert!(!wakes(&|rig| rig.send(0, &[0; 16_383])));
    assert!(wakes(&|rig| rig.engine.advance(500_000)), "timed out");
}
