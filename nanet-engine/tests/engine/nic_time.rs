//! The NIC's receive timestamp and the wait in the link's queue, from the intake to a CLOP's detail table.

use std::iter;
use std::net::SocketAddr;

use clop_abi::layout::Ending;
use clop_abi::reader::{Held, Reader};
use na62::sim::{Beam, Format, Readout};
use nanet_engine::rdma::Shortage;
use nanet_engine::record::{Pieces, Sender};

use crate::rig::{ClopSpec, Rig, records};

fn with_details(buffers: usize, size: usize) -> ClopSpec {
    ClopSpec { details: true, ..ClopSpec::new(buffers, size) }
}

fn sender(port: u16) -> Sender {
    SocketAddr::from(([10, 0, 0, 1], port)).into()
}

/// Each ready record, with its timestamp.
fn stamped(reader: &mut Reader) -> Vec<(Vec<u8>, u64)> {
    let of = |buffer: Held| {
        let times = buffer.details().unwrap().iter().map(|detail| detail.nic_time);
        records(&buffer).into_iter().zip(times).collect::<Vec<_>>()
    };
    iter::from_fn(|| reader.take()).flat_map(of).collect()
}

/// Sends one batch of (sender's port, payload, timestamp), and ends the stream.
fn play(mut rig: Rig, datagrams: &[(u16, Vec<u8>, u64)]) -> Vec<(Vec<u8>, u64)> {
    let (_, mut reader) = rig.register(&with_details(16, 64 << 10));
    rig.engine.receive(|intake| {
        for (port, data, time) in datagrams {
            intake.set_nic_time(*time);
            intake.payload(0, sender(*port), data[..].into());
        }
    });
    rig.engine.end(Ending::Complete);
    stamped(&mut reader)
}

fn staged(stages: &[&str]) -> Rig {
    Rig::with_stages(Shortage::Drop, stages)
}

#[test]
fn a_timestamp_lasts_until_the_next_or_the_end_of_the_batch_and_leaves_arrival_alone() {
    let (mut rig, mut reader) = Rig::live(&with_details(2, 100));
    let mut tap = ClopSpec::new(2, 100);
    tap.filter.tap = true;
    let (_, mut tap) = rig.register(&tap);
    rig.engine.advance(1000);
    let tail: [&[u8]; 1] = [b"D"];
    rig.engine.receive(|intake| {
        intake.payload(0, sender(1), b"a"[..].into());
        intake.set_nic_time(7);
        intake.payload(0, sender(1), b"b"[..].into());
        intake.payload(0, sender(1), b"c"[..].into());
        intake.set_nic_time(u64::MAX);
        intake.payload(0, sender(1), Pieces::new(b"d", &tail, 2).unwrap());
    });
    rig.send(0, b"e");
    rig.engine.end(Ending::Complete);

    let (buffer, copy) = (reader.take().unwrap(), tap.take().unwrap());
    let times: Vec<_> = buffer.details().unwrap().iter().map(|detail| detail.nic_time).collect();
    assert_eq!(times, [0, 7, 7, u64::MAX, 0]);
    assert!(buffer.rows().iter().all(|row| row.arrival == 1000));
    assert_eq!((copy.rows(), copy.data(), copy.details()), (buffer.rows(), &b"abcdDe"[..], None));
}

#[test]
fn full_tables_keep_their_timestamps_round_the_ring_and_through_a_replays_backlog() {
    let mut rig = Rig::new(Shortage::Wait);
    let mut spec = with_details(3, 4096);
    // The side tables alone end just short of a page.
    spec.geometry.max_records = 28;
    let (_, mut reader) = rig.register(&spec);
    let sent: Vec<_> = (0..=255).map(|number| (vec![number; 9], 100 + u64::from(number))).collect();
    rig.engine.receive(|intake| {
        for (data, time) in &sent {
            intake.set_nic_time(*time);
            intake.payload(0, sender(1), data[..].into());
        }
    });
    let mut got = stamped(&mut reader);
    assert_eq!(got.len(), 3 * 28);
    while !rig.engine.resume() {
        got.extend(stamped(&mut reader));
    }
    rig.engine.end(Ending::Complete);
    got.extend(stamped(&mut reader));
    assert_eq!(got, sent);
}

#[test]
fn each_record_keeps_its_timestamp_through_faults_and_stages() {
    let numbers = (0..50_u32).map(|number| number ^ 1);
    let sent: Vec<_> =
        numbers.map(|n| (1, n.to_be_bytes().repeat(2), 100 + u64::from(n))).collect();
    for stages in
        [&[][..], &["strip:bytes=4"], &["reorder"], &["sort"], &["lz4-compress", "lz4-decompress"]]
    {
        let rig = staged(stages).with_faults(0, "duplicate=0.3,reorder=0.3,delay=1ms");
        let got = play(rig, &sent);
        assert!(got.len() >= sent.len(), "{stages:?}");
        for (data, time) in got {
            assert_eq!(time, 100 + u64::from(data[3]), "{stages:?}");
        }
    }
}

#[test]
fn a_merged_record_has_the_earliest_timestamp_that_any_part_has() {
    let events = [[30, 20], [40, 50], [0, 60], [70, 0], [0, 0]];
    let parts = |(key, times): (u32, [u64; 2])| {
        [1, 2].map(|port| (port, key.to_be_bytes().to_vec(), times[usize::from(port) - 1]))
    };
    let sent: Vec<_> = (0..).zip(events).flat_map(parts).collect();
    let times: Vec<_> = play(staged(&["merge"]), &sent).into_iter().map(|(_, time)| time).collect();
    assert_eq!(times, [20, 40, 60, 70, 0]);
}

#[test]
fn a_rich_event_has_the_earliest_timestamp_of_its_packets() {
    let mut rig = staged(&["na62-rich"]);
    let (_, mut reader) = rig.register(&with_details(2, 256 << 10));
    let events: Vec<_> = Beam::new(1).events().take(200).collect();
    // With falling timestamps, the earliest never belongs to the packet that arrived first.
    for (index, packet) in (0..).zip(Readout::new(Format::Mgp).packets(events)) {
        rig.engine.receive(|intake| {
            intake.set_nic_time(1_000_000 - index);
            intake.payload(0, sender(1), packet.bytes[..].into());
        });
        rig.engine.advance(index + 1);
    }
    rig.engine.end(Ending::Complete);
    let buffer = reader.take().unwrap();
    let pairs = buffer.rows().iter().zip(buffer.details().unwrap());
    let leads: Vec<_> = pairs.map(|(row, own)| 1_000_000 - row.arrival - own.nic_time).collect();
    assert_eq!(leads.len(), 200);
    assert!(
        leads.iter().all(|&lead| lead < 100) && leads.iter().any(|&lead| lead > 0),
        "{leads:?}"
    );
}

/// The time at which each record entered its queue, if a wait is known for it.
fn queued_at(buffer: &Held) -> Vec<Option<u64>> {
    let pairs = buffer.rows().iter().zip(buffer.details().unwrap());
    pairs
        .map(|(row, own)| (own.queue_wait > 0).then(|| row.arrival - u64::from(own.queue_wait)))
        .collect()
}

#[test]
fn a_wait_in_the_queue_is_unknown_or_from_1_ns_to_its_limit() {
    let (mut rig, now) = (Rig::new(Shortage::Drop), 10_000_000_000);
    let (_, mut reader) = rig.register(&with_details(2, 100));
    rig.engine.advance(now);
    rig.engine.receive(|intake| {
        for time in [now - 7, 0, now + 5, 1] {
            intake.set_queued_at(time);
            intake.payload(0, sender(1), b"a"[..].into());
        }
    });
    rig.engine.end(Ending::Complete);
    let expected = [Some(now - 7), None, Some(now - 1), Some(now - u64::from(u32::MAX))];
    assert_eq!(queued_at(&reader.take().unwrap()), expected);
}

#[test]
fn an_event_entered_the_queue_with_its_earliest_part_even_if_that_arrived_last() {
    let events: Vec<_> = Beam::new(1).events().take(1).collect();
    let boards = Readout::new(Format::Mgp).packets(events).map(|packet| packet.bytes);
    for (stage, parts) in [("merge", vec![vec![0; 4]; 4]), ("na62-rich", boards.collect())] {
        let mut rig = staged(&[stage]);
        let (_, mut reader) = rig.register(&with_details(2, 4096));
        let is_in_the_event = |part: &Vec<u8>| {
            na62::mgp::Packet::parse(part).map_or(true, |packet| packet.fragments().count() > 0)
        };
        let (mut arrivals, mut earliest) = (Vec::new(), None);
        for (index, part) in (0..).zip(&parts) {
            rig.engine.advance(1000 + index);
            rig.engine.receive(|intake| {
                intake.set_queued_at(900 - index);
                intake.payload(0, sender(index as u16 % 4), part[..].into());
            });
            if is_in_the_event(part) {
                arrivals.push(1000 + index);
                earliest = Some(900 - index);
            }
        }
        rig.engine.end(Ending::Complete);
        let buffer = reader.take().unwrap();
        assert!(arrivals.len() > 1, "{stage}");
        assert_eq!((buffer.rows()[0].arrival, queued_at(&buffer)), (arrivals[0], vec![earliest]));
    }
}
