//! Captures from a host whose clock jumped.

use super::{MILLISECOND, SECOND, arrivals, replay};
use crate::packets::{ETHERNET, Format, ethernet, ipv4, plain};
use crate::pcapng::{PcapNg, RESOLUTION};
use crate::replay::{Replayed, replay_with};

const START: u64 = 100_000 * SECOND;
const HOUR: i64 = 3600 * SECOND as i64;
const TENTH: i64 = 100 * MILLISECOND as i64;
const COUNT: u64 = 40;

/// Packets at equal intervals, each saved with its time moved by `shift`.
fn steady(interval: u64, shift: impl Fn(u64) -> i64) -> Vec<(u64, Vec<u8>)> {
    let time = |index: u64| (START + index * interval).strict_add_signed(shift(index));
    (0..COUNT)
        .map(|index| (time(index), ethernet(&[], &ipv4(7 + index as u16 % 2, b"x"))))
        .collect()
}

fn save(packets: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let format = Format { nanoseconds: true, ..Format::PLAIN };
    format.save_timed(packets.iter().map(|(time, frame)| (*time, frame)))
}

fn intervals(replayed: &Replayed) -> Vec<u64> {
    arrivals(replayed).windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[track_caller]
fn assert_pace(replayed: &Replayed, interval: u64, warning: &str) {
    assert_eq!(intervals(replayed), [interval; COUNT as usize - 1], "{warning}");
    assert!(replayed.exit.stderr.contains(warning), "{}", replayed.exit.stderr);
}

#[test]
fn after_a_step_back_the_pace_is_kept() {
    for interval in [1000, MILLISECOND, 30 * MILLISECOND] {
        for (step, shown) in [(TENTH, "100.000ms"), (370 * TENTH, "37.000s"), (HOUR, "3600.000s")] {
            let file = save(&steady(interval, |index| -step * i64::from(index >= 10)));
            let warning = format!("warning: the clock of 0 steps back by {shown} at packet 11");
            assert_pace(&replay(&file), interval, &warning);
        }
    }
}

#[test]
fn one_time_far_ahead_or_behind_is_put_between_its_neighbours() {
    for interval in [1000, MILLISECOND, SECOND] {
        for by in [HOUR, -HOUR, -START.cast_signed()] {
            let file = save(&steady(interval, |index| by * i64::from(index == 10)));
            assert_pace(&replay(&file), interval, "the clock of 0 is out of line by");
        }
    }
    let first = save(&steady(MILLISECOND, |index| HOUR * i64::from(index == 0)));
    assert_pace(&replay(&first), MILLISECOND, "at packet 2");
}

#[test]
fn the_channels_of_a_file_stay_in_step_through_many_jumps() {
    let shift = |index| HOUR * i64::from(index % 12 == 9) - 5 * TENTH * (index as i64 / 8);
    let file = save(&steady(MILLISECOND, shift));
    let replayed = replay_with(&[&file], "--channel pcap:0:7 --channel pcap:0:8", "");
    assert_pace(&replayed, MILLISECOND, "jumped 7 times in all");
    assert!((0..).zip(&replayed.records).all(|(index, row)| row["channel"] == index % 2));
}

#[test]
fn a_stray_just_before_a_step_costs_one_interval() {
    let shift = |index| HOUR * i64::from(index == 9) - 5 * TENTH * i64::from(index >= 10);
    let mut expected = [MILLISECOND; COUNT as usize - 1];
    expected[8] = 0;
    assert_eq!(intervals(&replay(&save(&steady(MILLISECOND, shift)))), expected);
}

#[test]
fn a_pause_and_the_disorder_of_a_nics_queues_are_no_jumps() {
    let shift = |index| HOUR * i64::from(index >= 20) - 1_500_000 * i64::from(index == 5);
    let replayed = replay(&save(&steady(MILLISECOND, shift)));
    let mut expected = [MILLISECOND; COUNT as usize - 1];
    (expected[4], expected[5], expected[19]) = (0, 2 * MILLISECOND, HOUR as u64 + MILLISECOND);
    assert_eq!(intervals(&replayed), expected);
    assert!(!replayed.exit.stderr.contains("warning"));
}

fn on_two_interfaces(packets: impl IntoIterator<Item = (u32, u64)>) -> Vec<u8> {
    let mut file = PcapNg::default();
    let options = [(RESOLUTION, &[9][..])];
    file.section(&[]).interface(ETHERNET, &options).interface(ETHERNET, &options);
    for (interface, time) in packets {
        file.packet(interface, time, &plain(b"x"), &[]);
    }
    file.0
}

#[test]
fn a_step_that_two_interfaces_show_is_one_step() {
    let times = steady(MILLISECOND, |index| -HOUR * i64::from(index >= 10));
    let file = on_two_interfaces([0, 1].into_iter().cycle().zip(times.iter().map(|own| own.0)));
    for channels in ["pcap:0", "pcap:0@0 pcap:0@1"] {
        let replayed = replay_with(&[&file], &format!("--channel {channels}"), "");
        let mut intervals = intervals(&replayed);
        // How long the step itself took, the file cannot say.
        assert!(intervals.remove(9) <= 2 * MILLISECOND);
        assert_eq!(intervals, [MILLISECOND; COUNT as usize - 2]);
        let said = replayed.exit.stderr;
        assert!(said.contains("steps back") && !said.contains("times in all"), "{said}");
    }
}

#[test]
fn interfaces_saved_one_after_the_other_are_interleaved_when_each_is_a_channel() {
    let of =
        |interface: u32| (0..20).map(move |n| (interface, (2 * n + u64::from(interface)) * SECOND));
    let file = on_two_interfaces(of(0).chain(of(1)));
    let replayed = replay_with(&[&file], "--channel pcap:0@0 pcap:0@1", "");
    assert_eq!(arrivals(&replayed), Vec::from_iter((0..40).map(|second| second * SECOND)));
    assert!(!replayed.exit.stderr.contains("warning"));
}
