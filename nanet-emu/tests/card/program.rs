//! The XDP program, run by the kernel on crafted frames.

use std::net::IpAddr;
use std::os::fd::AsFd;

use nanet_ebpf::xsk::{Binding, Memory, Xsk};
use nanet_ebpf::{Counters, Destinations, Frames, Steering};
use nanet_engine::protocol::{self, Packet};

use crate::harness::Bench;
use crate::packets::{ethernet, fragments, ipv4, ipv6, udp, with_extension, with_options};

const OURS: u16 = 7;
const CHANNEL: u16 = 3;

/// One variant of the program.
struct Program {
    steering: Steering,
    destinations: Destinations,
    frames: Frames,
}

impl Program {
    fn redirects(&self, frame: &[u8]) -> bool {
        self.steering.test_run(self.frames, frame).unwrap()
    }

    fn counters(&self, channel: u16) -> Counters {
        self.steering.maps.counters(channel).unwrap()
    }
}

/// Gives `test` each variant of the program, with a socket on queue 0 and one port steered.
fn with_programs(test: impl Fn(&mut Program)) {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let memory = Memory { frames: 256, frame_size: 2048, ..Memory::default() };
    let bind = || Xsk::bind("card0", 0, memory, Binding::default());
    let (socket, _) = bench.on_card(bind).unwrap();
    for frames in [Frames::MultiBuffer, Frames::SingleBuffer] {
        let (steering, destinations) = Steering::load(None).unwrap();
        let mut program = Program { steering, destinations, frames };
        program.steering.maps.set_port(OURS, 1 << CHANNEL).unwrap();
        program.steering.maps.set_queue(0, 1 << CHANNEL, None).unwrap();
        program.destinations.set_wildcards(u64::MAX, 1 << CHANNEL).unwrap();
        assert!(!program.redirects(&ours()[0]), "a queue without a socket is passed on");
        program.steering.maps.set_socket(0, socket.as_fd()).unwrap();
        test(&mut program);
    }
}

/// Our IPv6 datagram behind this many extension headers, of each kind in turn.
fn extended(count: usize) -> Vec<u8> {
    let kinds = [60, 43, 0].into_iter().cycle().take(count);
    kinds.fold(ipv6(OURS, b"data"), |packet, kind| with_extension(&packet, kind, &[0; 7]))
}

fn ours() -> Vec<Vec<u8>> {
    let (four, six) = (ipv4(OURS, b"data"), ipv6(OURS, b"data"));
    vec![
        ethernet(&[], &four),
        ethernet(&[], &six),
        ethernet(&[], &ipv4(OURS, b"")),
        ethernet(&[], &with_options(&four, 10)),
        ethernet(&[0x8100], &with_options(&four, 1)),
        ethernet(&[0x88a8, 0x8100], &six),
        ethernet(&[], &with_extension(&with_extension(&six, 60, &[0; 7]), 0, &[1; 15])),
        ethernet(&[0x8100, 0x88a8], &extended(3)),
    ]
}

fn others() -> Vec<Vec<u8>> {
    let four = ipv4(OURS, &[0, 9, 0, OURS as u8].repeat(20));
    let changed = |at: usize, byte: u8| [&four[..at], &[byte], &four[at + 1..]].concat();
    let mut packets = vec![
        ipv4(8, b"data"),
        ipv6(8, b"data"),
        changed(0, 0x44),
        changed(0, 0x55),
        four[..27].into(),
        extended(4),
    ];
    // TCP to the same port, and an ICMP error that quotes our datagram.
    packets
        .extend([changed(9, 6), [&changed(9, 1)[..20], &[3, 3, 0, 0, 0, 0, 0, 0], &four].concat()]);
    // Without their first, these fragments start with what looks like our UDP header.
    for packet in [&four, &ipv6(OURS, &four)] {
        packets.extend(fragments(packet, 1, 16).into_iter().skip(1));
    }

    let mut frames: Vec<_> = packets.iter().map(|packet| ethernet(&[], packet)).collect();
    frames.extend([ethernet(&[0x8100; 3], &four), [&[2; 12][..], &[8, 6], &four].concat()]);
    frames
}

#[test]
fn it_steers_and_counts_the_declared_ports_and_nothing_else() {
    with_programs(|program| {
        ours().iter().for_each(|frame| assert!(program.redirects(frame), "{frame:x?}"));
        others().iter().for_each(|frame| assert!(!program.redirects(frame), "{frame:x?}"));
        assert_eq!(
            [0, CHANNEL].map(|channel| program.counters(channel).redirects),
            [0, ours().len() as u64]
        );
    });
}

#[test]
fn it_agrees_with_the_parser_on_mutated_frames() {
    with_programs(|program| {
        let (mut random, seeds) =
            (fastrand::Rng::with_seed(5), [ours(), ours(), others()].concat());
        let mut verdicts = [0; 2];
        for _ in 0..20_000 {
            let mut frame = random.choice(&seeds).unwrap().clone();
            for _ in 0..random.u8(..3) {
                let at = random.usize(12..frame.len());
                frame[at] = match random.u8(..3) {
                    0 => random.u8(..),
                    1 => frame[at] ^ 1 << random.u8(..8),
                    _ => random.choice([0, 17, 43, 44, 60]).unwrap(),
                };
            }
            frame.truncate(random.usize(14..200));
            let parsed = match protocol::ethernet(&frame) {
                Packet::Udp(udp) => udp.destination_port() == OURS,
                // Its verdict depends on earlier frames.
                Packet::Fragment(_) => continue,
                _ => false,
            };
            assert_eq!(program.redirects(&frame), parsed, "{frame:x?}");
            verdicts[usize::from(parsed)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 4000), "one-sided: {verdicts:?}");
    });
}

#[test]
fn it_picks_the_channel_by_port_and_queue_and_counts_a_queue_that_has_none() {
    with_programs(|program| {
        let frame = &ours()[0];
        for channel in 0..64 {
            let before = program.counters(channel).redirects;
            program.steering.maps.set_port(OURS, u64::MAX).unwrap();
            program.steering.maps.set_queue(0, 1 << channel, None).unwrap();
            assert!(program.redirects(frame));
            assert_eq!(program.counters(channel).redirects, before + 1, "channel {channel}");
        }
        program.steering.maps.set_port(OURS, 0b110).unwrap();
        assert!(!program.redirects(frame));
        assert_eq!([1, 2].map(|channel| program.counters(channel).unclaimed), [1, 0]);
    });
}

#[test]
fn it_leaves_to_the_kernel_a_frame_that_the_socket_has_no_room_for() {
    with_programs(|program| {
        program.steering.maps.set_queue(0, 1 << CHANNEL, Some(1000)).unwrap();
        let of_length = |length: usize| ethernet(&[], &ipv4(OURS, &vec![0; length - 42]));
        assert_eq!([1000, 1001].map(|length| program.redirects(&of_length(length))), [true, false]);
        assert_eq!(program.counters(CHANNEL).oversize, 1);
    });
}

#[test]
fn a_channel_that_names_groups_gets_only_those_from_their_sources() {
    with_programs(|program| {
        const FILTERING: u16 = 9;
        let address = |text: &str| text.parse::<IpAddr>().unwrap();
        let maps = &mut program.steering.maps;
        maps.set_port(OURS, 1 << FILTERING).unwrap();
        maps.set_queue(0, 1 << FILTERING, None).unwrap();
        for (group, source) in [
            ("239.1.1.1", None),
            ("232.1.1.1", Some("10.0.0.1")),
            ("ff15::1", None),
            ("ff35::1", Some("fd00::1")),
        ] {
            program.destinations.join(FILTERING, address(group), source.map(address)).unwrap();
        }
        for (source, destination, is_taken) in [
            ("10.0.0.2", "239.1.1.1", true),
            ("10.0.0.2", "239.1.1.2", false),
            ("10.0.0.1", "232.1.1.1", true),
            ("10.0.0.2", "232.1.1.1", false),
            ("10.0.0.2", "10.0.0.3", true),
            ("10.0.0.2", "255.255.255.255", true),
            ("fd00::2", "ff15::1", true),
            ("fd00::2", "ff15::2", false),
            ("fd00::1", "ff35::1", true),
            ("fd00::2", "ff35::1", false),
            ("fd00::2", "fd00::3", true),
        ] {
            let packet = udp((address(source), 1234), (address(destination), OURS), b"");
            let frame = ethernet(&[0x8100], &packet);
            assert_eq!(program.redirects(&frame), is_taken, "{source} to {destination}");
        }
    });
}
