//! The XDP program, run by the kernel on crafted frames.

use std::os::fd::AsFd;

use nanet_ebpf::{Frames, Steering};
use nanet_emu::link::xdp::xsk::{Binding, Memory, Xsk};
use nanet_emu::protocol::{self, Packet};

use crate::harness::Bench;
use crate::packets::{ethernet, fragments, ipv4, ipv6, with_extension, with_options};

const OURS: u16 = 7;
const CHANNEL: u16 = 3;

/// Gives `test` each variant of the program, with a socket on queue 0 and one port steered.
fn with_programs(test: impl Fn(&Steering)) {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (memory, binding) = (
        Memory { frames: 256, frame_size: 2048 },
        Binding { zero_copy: false, multi_buffer: false },
    );
    let (socket, _) =
        bench.lab.card.run(|| Xsk::bind("card0", 0, memory, binding)).unwrap().unwrap();
    for frames in [Frames::MultiBuffer, Frames::SingleBuffer] {
        let mut steering = Steering::load(frames).unwrap();
        steering.steer(OURS, CHANNEL).unwrap();
        assert!(!steering.test_run(&ours()[0]).unwrap(), "a queue without a socket is passed on");
        steering.bind_queue(0, socket.as_fd()).unwrap();
        test(&steering);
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
        with_extension(&ipv6(OURS, b"data"), 44, &[0; 7]),
    ];
    // TCP to the same port, and an ICMP error that quotes our datagram.
    packets
        .extend([changed(9, 6), [&changed(9, 1)[..20], &[3, 3, 0, 0, 0, 0, 0, 0], &four].concat()]);
    // The later fragments start with what looks like our UDP header.
    packets.extend([fragments(&four, 1, 16), fragments(&ipv6(OURS, &four), 1, 16)].concat());

    let mut frames: Vec<_> = packets.iter().map(|packet| ethernet(&[], packet)).collect();
    frames.extend([ethernet(&[0x8100; 3], &four), [&[2; 12][..], &[8, 6], &four].concat()]);
    frames
}

#[test]
fn it_steers_and_counts_the_declared_ports_and_nothing_else() {
    with_programs(|steering| {
        ours().iter().for_each(|frame| assert!(steering.test_run(frame).unwrap(), "{frame:x?}"));
        others().iter().for_each(|frame| assert!(!steering.test_run(frame).unwrap(), "{frame:x?}"));
        assert_eq!(
            [0, CHANNEL].map(|channel| steering.redirects(channel).unwrap()),
            [0, ours().len() as u64]
        );
    });
}

#[test]
fn it_agrees_with_the_parser_on_mutated_frames() {
    with_programs(|steering| {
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
            let parsed = matches!(protocol::ethernet(&frame), Packet::Udp(udp) if udp.destination_port() == OURS);
            assert_eq!(steering.test_run(&frame).unwrap(), parsed, "{frame:x?}");
            verdicts[usize::from(parsed)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 4000), "one-sided: {verdicts:?}");
    });
}
