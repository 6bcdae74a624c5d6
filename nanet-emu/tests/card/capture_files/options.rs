//! A pcapng file's options and blocks, and the formats that editcap converts to.

use super::{MILLISECOND, SECOND, arrivals, replay, tool, tshark};
use crate::packets::{ETHERNET, Format, plain};
use crate::pcapng::{COMMENT, FLAGS, OFFSET, PcapNg, RESOLUTION, words};

#[test]
fn no_option_or_block_that_is_not_needed_costs_a_packet() {
    let mut odd: Vec<(u16, &[u8])> = vec![(COMMENT, b"5 \xb5s"), (0x8001, b"local"), (2988, b"")];
    // Every option that the format defines, with a length that few of them may have.
    odd.extend((2..20).map(|code| (code, &b"\xff\xfe\xfd"[..])));
    let mut file = PcapNg::default();
    file.section(&odd).interface(ETHERNET, &odd).packet(0, 1000, &plain(b"a"), &odd);
    // Names, statistics, secrets, a vendor's block and an unknown one, none of them well formed.
    for kind in [4, 5, 10, 0xbad, 0x8000_0001] {
        file.block(kind, &[0xff; 6], &[]);
    }
    file.packet(0, 2000, &plain(b"b"), &[(FLAGS, b"")]);
    // An option whose length runs past its block.
    let frame = plain(b"cc");
    let header = words(&[0, 0, 3000, frame.len() as u32, frame.len() as u32]);
    file.block(6, &[header, frame, words(&[0xfff0_0001])].concat(), &[]);

    let replayed = replay(&file.0);
    assert_eq!(replayed.data, b"abcc");
    assert_eq!(arrivals(&replayed), [1, 2, 3].map(|count| count * MILLISECOND));
    assert!(!replayed.exit.succeeded().stderr.contains("warning"));
}

#[test]
fn every_resolution_and_offset_gives_the_time_that_tshark_shows() {
    // Picoseconds since 1970 do not fit in 64 bits, so such a file needs the offset.
    const START: u64 = 1_700_000_000;
    let mut file = PcapNg::default();
    let mut times = Vec::new();
    // The fractions are small, since tshark's arithmetic overflows beyond 18 ms of picoseconds.
    for (second, (resolution, per_second, offset, fraction, nanoseconds)) in (START..).zip([
        (3, 1000, 0, 7, 7_000_000),
        (6, 1_000_000, -3600, 7, 7000),
        (9, SECOND, 0, 7, 7),
        (10, 10 * SECOND, 0, 79, 7),
        (12, 1000 * SECOND, START.cast_signed(), 1_234_567_891, 1_234_567),
        (0x80 | 10, 1 << 10, 0, 2, 1_953_125),
        (0x80 | 32, 1 << 32, 0, 1 << 23, 1_953_125),
    ]) {
        let ticks = second.strict_sub_signed(offset) * per_second + fraction;
        let options =
            [(COMMENT, &b"\xb5"[..]), (RESOLUTION, &[resolution]), (OFFSET, &offset.to_le_bytes())];
        file.section(&[]).interface(ETHERNET, &options).packet(0, ticks, &plain(b"x"), &[]);
        times.push(second * SECOND + nanoseconds);
    }
    assert_eq!(arrivals(&replay(&file.0)), times);
    let Some(theirs) = tshark("frame.time_epoch", &file.0) else { return };
    let theirs = theirs.iter().flat_map(|time| time.replace('.', "").parse::<u64>());
    assert_eq!(Vec::from_iter(theirs), times);
}

#[test]
fn simple_and_obsolete_packet_blocks_are_read() {
    let [old, simple] = [b"old", b"new"].map(|payload| plain(payload));
    let (length, drops) = (old.len() as u32, 5 << 16);
    let mut file = PcapNg::default();
    file.section(&[]).interface(ETHERNET, &[]);
    file.block(2, &[words(&[drops, 0, 1000, length, length]), old].concat(), &[]);
    file.block(3, &[words(&[length]), simple].concat(), &[]);

    let replayed = replay(&file.0);
    assert_eq!((&replayed.data[..], arrivals(&replayed)), (&b"oldnew"[..], vec![MILLISECOND; 2]));
    let Some(theirs) = tshark("udp.payload", &file.0) else { return };
    assert_eq!(theirs, ["6f6c64", "6e6577"]);
}

#[test]
fn what_editcap_converts_reads_the_same() {
    let file = Format::PLAIN.save(&[plain(b"one"), plain(b"two")]);
    let times = arrivals(&replay(&file));
    for options in [
        "-F nsecpcap",
        "-F modpcap",
        "-F pcapng -a 1:note --capture-comment note",
        "-C 14 -L -T rawip",
    ] {
        let Some(converted) = tool(&format!("editcap {options} in -"), &file) else { return };
        let replayed = replay(&converted);
        assert_eq!(replayed.data, b"onetwo", "{options}");
        assert_eq!(arrivals(&replayed), times, "{options}");
    }
}
