//! Several channels on one file.

use fastrand::Rng;

use super::{MILLISECOND, arrivals};
use crate::harness::{Place, RECV};
use crate::packets::{ETHERNET, Format, ethernet, ipv4};
use crate::pcapng::PcapNg;
use crate::replay::{Replayed, replay_with};
use crate::wrappers::frame;

/// Its interface, port, time in microseconds, and length.
type Packet = (u32, u16, u64, usize);

/// Its file, the interface that it picks, and its ports.
type Channel<'a> = (usize, Option<u32>, &'a [u16]);

/// Each payload starts with its place in the file.
fn save(packets: &[Packet]) -> Vec<u8> {
    let mut file = PcapNg::default();
    file.section(&[]).interface(ETHERNET, &[]).interface(ETHERNET, &[]);
    for (position, &(interface, port, time, length)) in (0_u32..).zip(packets) {
        let payload = [&position.to_be_bytes()[..], &vec![0; length - 4]].concat();
        file.packet(interface, time, &ethernet(&[], &ipv4(port, &payload)), &[]);
    }
    file.0
}

/// The order that the manual states, by a scan of all channels: each datagram's time, channel and place.
fn model(files: &[Vec<Packet>], channels: &[Channel<'_>]) -> Vec<(u64, usize, usize)> {
    let queue = |&(file, only, ports): &Channel<'_>| {
        let is_taken = |(_, own): &(usize, &Packet)| {
            only.is_none_or(|only| only == own.0) && (ports.is_empty() || ports.contains(&own.1))
        };
        let taken = files[file].iter().enumerate().filter(is_taken);
        let timed = taken.scan(0, |now, (position, packet)| {
            *now = packet.2.max(*now);
            Some((*now * 1000, position))
        });
        Vec::from_iter(timed).into_iter().peekable()
    };
    let (mut queues, mut all) = (Vec::from_iter(channels.iter().map(queue)), Vec::new());
    loop {
        let heads = queues.iter_mut().enumerate().filter_map(|(channel, queue)| {
            queue.peek().map(|&(time, position)| (time, channel, position))
        });
        let is_before = |new: (u64, usize, usize), old: (u64, usize, usize)| {
            new.0 < old.0
                || (new.0 == old.0 && channels[new.1].0 == channels[old.1].0 && new.2 < old.2)
        };
        let Some(next) = heads.reduce(|old, new| if is_before(new, old) { new } else { old })
        else {
            return all;
        };
        queues[next.1].next();
        all.push(next);
    }
}

#[track_caller]
fn assert_as_the_model(files: &[Vec<Packet>], channels: &[Channel<'_>]) -> Replayed {
    let options = channels.iter().map(|(file, only, ports)| {
        let only = only.map_or(String::new(), |only| format!("@{only}"));
        let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(",");
        format!("--channel pcap:{file}{only}{}{ports} ", if ports.is_empty() { "" } else { ":" })
    });
    let saved = Vec::from_iter(files.iter().map(|packets| save(packets)));
    let saved = Vec::from_iter(saved.iter().map(Vec::as_slice));
    let replayed = replay_with(&saved, &options.collect::<String>(), "");
    let mut data = &replayed.data[..];
    let found = replayed.records.iter().zip(arrivals(&replayed)).map(|(row, time)| {
        let [channel, length] =
            ["channel", "length"].map(|key| row[key].as_u64().unwrap() as usize);
        let position =
            u32::from_be_bytes(*data.split_off(..length).unwrap().first_chunk().unwrap());
        (time, channel, position as usize)
    });
    assert_eq!(Vec::from_iter(found), model(files, channels), "{channels:?}");
    assert!(replayed.ledger.channels.iter().all(|channel| !channel.unfinished));
    replayed
}

#[test]
fn channels_are_interleaved_by_time_whatever_they_share() {
    const PORTS: [&[u16]; 7] = [&[], &[1], &[2], &[3], &[1, 2], &[3, 4], &[9]];
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        // Slightly out of order, with many equal times.
        let mut packet = |index: u64| (rng.u32(..2), rng.u16(1..5), index / 8 + rng.u64(..3), 4);
        let files = [(); 2].map(|()| Vec::from_iter((0..200).map(&mut packet)));
        let channel = |_| {
            let only = rng.choice([None, None, Some(0), Some(1)]).unwrap();
            (rng.usize(..2), only, rng.choice(PORTS).unwrap())
        };
        assert_as_the_model(&files, &Vec::from_iter((0..2 + 3 * seed).map(channel)));
    }
}

#[test]
fn a_channel_that_lags_by_more_than_can_wait_still_comes_in_its_turn() {
    // 36 MB on port 1, then 18 MB on port 2, then a little on port 3, all at the same times.
    let run =
        |port, count, length| (0..count).map(move |time| (u32::from(port > 1), port, time, length));
    let early = [(1, 2, 0, 4), (1, 3, 0, 4)].into_iter();
    let packets = early.chain(run(1, 600, 60_000)).chain(run(2, 300, 60_000)).chain(run(3, 9, 4));
    let channels = [&[3][..], &[1], &[9], &[2]].map(|ports| (0, None, ports));
    let said = assert_as_the_model(&[packets.collect()], &channels).exit.stderr;
    assert_eq!((said.matches("had nothing").count(), said.contains("for channel 2")), (1, true));
}

fn round_robin(ports: u16, count: u16, length: usize) -> Vec<Vec<u8>> {
    (0..count).map(|index| ethernet(&[], &ipv4(1 + index % ports, &vec![0; length]))).collect()
}

#[test]
fn sixty_channels_read_their_file_once() {
    let file = Format::PLAIN.save(&round_robin(60, 6000, 8000));
    let channels: String = (1..=60).map(|port| format!(" --channel pcap:in:{port}")).collect();
    let script = format!("{RECV} && head -1 /proc/$PPID/io");
    let said = Place::with("in", &file).run_script(&channels, &script).succeeded().stdout;
    let read = said.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap();
    assert!(said.contains("received 6000 records"), "{said}");
    assert!((file.len()..file.len() * 3 / 2).contains(&read), "{read} of {}", file.len());
}

#[test]
fn a_flaw_of_the_file_is_told_once_and_a_loss_counts_for_its_own_channel() {
    let mut frames = round_robin(2, 4, 1);
    frames.extend([frame([0x88, 0xe5], b"?"), ethernet(&[], &ipv4(2, &[0; 500]))]);
    let times = [900, 901, 902, 3, 4, 5].map(|time| time * MILLISECOND);
    let file =
        Format { snap_length: 96, ..Format::PLAIN }.save_timed(times.into_iter().zip(&frames));
    let Replayed { exit, ledger, .. } = replay_with(&[&file], "--channel pcap:0:1 pcap:0:2", "");
    assert_eq!(Vec::from_iter(ledger.channels.iter().map(|own| own.received)), [2, 3]);
    assert_eq!((ledger.upstream["unknown_ether_type"], ledger.lost()), (1, 1));
    let told = ["steps back", "cannot be read"].map(|words| exit.stderr.matches(words).count());
    assert_eq!(told, [1, 1], "{}", exit.stderr);
}

#[test]
fn all_before_the_damage_is_replayed_though_one_channel_has_run_out() {
    let file = [Format::PLAIN.save(&round_robin(2, 9, 1)), vec![0x7f; 16]].concat();
    let replayed = replay_with(&[&file], "--channel pcap:0:9 pcap:0:1 pcap:0:2", "");
    assert_eq!(replayed.records.len(), 9);
    replayed.exit.failed_with("is damaged");
}
