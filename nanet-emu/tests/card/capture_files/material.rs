//! A part of a capture, with shorter pauses, or in a loop.

use std::net::UdpSocket;

use super::sending::over_loopback;
use super::{MILLISECOND, SECOND, arrivals};
use crate::harness::{Place, receive};
use crate::packets::{Format, ethernet, fragments, ipv4, plain};
use crate::replay::replay_with;

/// A capture with a datagram at each of these seconds, whose one byte is that second.
fn at_seconds(seconds: &[u8]) -> Vec<u8> {
    let frames = Vec::from_iter(seconds.iter().map(|&second| plain(&[second])));
    Format::PLAIN.save_timed(seconds.iter().map(|&own| u64::from(own) * SECOND).zip(&frames))
}

#[test]
fn from_and_until_count_from_the_earliest_capture_or_are_dates() {
    let files = [at_seconds(&[10, 11, 12, 13, 14]), at_seconds(&[12, 13, 14, 15])];
    for (options, expected) in [
        ("--from 2s --until 4s", &[12, 12, 13, 13][..]),
        ("--until 1.5s", &[10, 11]),
        ("--from 1970-01-01T00:00:14Z", &[14, 14, 15]),
    ] {
        let options = format!("--channel pcap:0 --channel pcap:1 {options}");
        let replayed = replay_with(&[&files[0], &files[1]], &options, "");
        assert_eq!((replayed.exit.code, &*replayed.data), (Some(0), expected), "{options}");
    }
    let said = replay_with(&[&files[0]], "--channel pcap:0 --from 1h", "").exit.stderr;
    assert!(said.contains("had nothing") && said.contains("--from"), "{said}");
}

#[test]
fn a_datagram_that_an_end_of_the_part_cuts_is_no_loss() {
    let pieces = fragments(&ipv4(7, &[1; 100]), 1, 64);
    let [first, second] = [0, 1].map(|piece| ethernet(&[], &pieces[piece]));
    let file = Format::PLAIN.save(&[plain(b"a"), first, second]);
    for (options, bytes) in [("--from 2ms", 100), ("--until 2ms", 1)] {
        let replayed = replay_with(&[&file], &format!("--channel pcap:0 {options}"), "");
        assert_eq!((replayed.exit.code, replayed.data.len()), (Some(0), bytes), "{options}");
    }
}

#[test]
fn a_pause_is_shortened_for_all_captures_alike() {
    let files = [at_seconds(&[1, 2, 90]), at_seconds(&[50, 91])];
    let options = "--channel pcap:0 --channel pcap:1 --max-gap 3s";
    let replayed = replay_with(&[&files[0], &files[1]], options, "");
    assert_eq!(arrivals(&replayed), [1, 2, 5, 8, 9].map(|second| second * SECOND));

    let (_, socket) = over_loopback("in --from 1s --until 200s --max-gap 1ms", &files[0]);
    assert_eq!([(); 2].map(|()| receive(&socket).0), [[2], [90]]);
}

#[test]
fn the_parts_of_a_set_that_lie_outside_are_not_read() {
    let (place, socket) = (Place::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for (number, seconds) in [(1, [0, 1]), (2, [2, 3]), (3, [4, 5]), (4, [6, 7])] {
        let mut part = at_seconds(&seconds);
        if matches!(number, 1 | 4) {
            part.extend([0xff; 64]);
        }
        place.write(&format!("set.part00000{number}.pcap"), part);
    }
    let to = socket.local_addr().unwrap();
    let replay = |options| place.run(&format!("replay set.pcap --to {to} --rate 1k {options}"));
    assert!(replay("--from 3s --until 5s").succeeded().stdout.contains("sent 2 datagrams"));
    assert_eq!([(); 2].map(|()| receive(&socket).0), [[3], [4]]);
    replay("--until 5s").failed_with("is damaged");
    replay("--from 3s").failed_with("is damaged");
    replay("--from 3s --until 3s").failed_with("--until is not after --from");
    place.run("run --channel udp:127.0.0.1:0 --from 1s").failed_with("pcap channels");
}

#[test]
fn a_loop_keeps_its_pace_and_its_counters_and_times_run_on() {
    // A counter, and two hits, each of a time and a value.
    let frames = [[254, 0, 7, 10, 7], [255, 20, 7, 30, 7]].map(|payload| plain(&payload));
    let file = Format::PLAIN.save_timed([0, 40 * MILLISECOND].into_iter().zip(&frames));
    let (exit, socket) = over_loopback("in --loop 3 --advance u8@0 --advance u8@1,every=2", &file);
    for (counter, time) in [254, 255, 0, 1, 2, 3].into_iter().zip((0..).step_by(20)) {
        assert_eq!(receive(&socket).0, [counter, time, 7, time + 10, 7]);
    }
    let seconds = exit.stdout.strip_prefix("sent 6 datagrams, 30 bytes, in ").unwrap();
    assert!(seconds.split(' ').next().unwrap().parse::<f64>().unwrap() >= 0.2, "{seconds}");
}
