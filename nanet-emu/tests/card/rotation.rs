//! Recordings that are rotated, compressed, piped or cut short.

use std::os::unix::fs::MetadataExt;

use crate::harness::{Card, NOBODY, Place, RECV, is_root, side_by_side};
use crate::packets::{Format, plain};

const RUN: &str = "emu run --wait-clients 0 --channel";
/// Each suffix, and the tool that is not ours which unpacks it.
const PACKINGS: [(&str, &str); 4] =
    [("", "cat"), (".gz", "gzip -dc"), (".zst", "zstd -dc"), (".xz", "xz -dc")];

/// The payloads that a capture replays as, and the card's log.
fn replay(place: &Place, capture: &str) -> (Vec<u8>, String) {
    let exit =
        place.run(&format!("run --channel pcap:{capture} -- {RECV} --out payloads --overwrite"));
    let is_cut = exit.stderr.contains("ends in mid-packet");
    let exit = exit.lost_if(is_cut);
    (place.read("payloads"), exit.stderr)
}

fn replay_cleanly(place: &Place, capture: &str) -> Vec<u8> {
    let (payloads, log) = replay(place, capture);
    assert!(!log.contains("warning"), "{log}");
    payloads
}

/// The number and length of each part in `place`.
fn parts(place: &Place) -> Vec<(u32, u64)> {
    let part =
        |(name, size): (String, _)| Some((name.split_once(".part")?.1[..6].parse().unwrap(), size));
    place.files(".").into_iter().filter_map(part).collect()
}

fn await_written(card: &Card, count: u64) {
    card.until("it is written", |ledger| ledger.recording.as_ref().unwrap().written == count);
}

#[test]
fn the_suffix_compresses_as_other_tools_expect() {
    // Several blocks.
    let place = &Place::generated("--count 3000");
    let payloads = replay_cleanly(place, "in");
    for (suffix, unpack) in &PACKINGS[1..] {
        for write in ["emu gen --count 3000 --out".into(), format!("{RUN} pcap:in --record")] {
            let file = format!("out.pcapng{suffix}");
            place.shell(&format!("{write} {file} && {unpack} {file} | cmp - in")).succeeded();
            assert!(place.read(&file).len() < place.read("in").len(), "{file}");
            assert!(replay_cleanly(place, &file) == payloads, "{file}");
        }
    }
}

#[test]
fn a_dash_is_stdout_and_all_else_goes_to_stderr() {
    let place = Place::generated("--count 100");
    for line in [
        "emu gen --count 100 --out -".into(),
        format!("{RUN} pcap:in --record -"),
        format!("emu gen --count 100 --out - | {RUN} pcap:- --record -"),
        format!("emu run --channel pcap:in --record - -- {RECV}"),
        format!("mkdir etc; echo 'record = \"-\"' > etc/a; {RUN} pcap:in --config etc/a"),
    ] {
        let said = place.shell(&format!("{line} | cmp - in")).succeeded().stderr;
        assert!(said.contains("100 "), "{line}: {said}");
    }
    assert_eq!(place.names(), ["etc", "in"]);
    place.shell("emu gen --count 1M --out - | true").failed_with("its reader has left");
}

#[test]
fn a_set_replays_as_one_stream_and_goes_on_after_a_restart() {
    for (suffix, unpack) in PACKINGS {
        let (place, set) = (&Place::generated("--count 1000"), format!("run.pcapng{suffix}"));
        let payloads = replay_cleanly(place, "in");
        let record = format!("{RUN} pcap:in --record {set} --record-size 128k");
        place.shell(&record).succeeded();
        let first = parts(place);
        assert!(first.len() > 2 && first.iter().all(|&(_, size)| size <= 128 << 10), "{first:?}");
        assert!(replay_cleanly(place, &set) == payloads);
        // The times too are those of one stream.
        place.shell(&format!("{RUN} pcap:{set} --record - | cmp - in")).succeeded();

        place.shell(&record).succeeded();
        let both = parts(place);
        assert!(both.starts_with(&first));
        assert!(both.iter().map(|own| own.0).eq(1..=2 * first.len() as u32));
        assert!(replay(place, &set).0 == payloads.repeat(2));
        // Each part is a capture of its own.
        let line = format!(
            "for part in run.part*; do {unpack} $part || exit; done | tshark -r - -T fields -e udp.length"
        );
        assert!(place.shell(&line).succeeded().stdout == "1032\n".repeat(2000));
    }
}

#[test]
fn only_the_newest_parts_are_kept_and_no_other_file_is_touched() {
    let place = &Place::generated("--count 3000");
    let payloads = replay_cleanly(place, "in");
    let others = ["run.20261227.pcapng", "run.part000001.pcapng.gz", "run.part1.pcapng"];
    let toml = "record = 'run.pcapng'\nrecord_size = '128k'\nrecord_keep = 524288";
    place.write("set/card.toml", toml);
    others.iter().for_each(|name| place.write(&format!("set/{name}"), ""));

    for _ in ["start", "restart"] {
        place.shell(&format!("{RUN} pcap:in --config set/card.toml")).succeeded();
        let kept: u64 = place.files("set").iter().map(|(_, size)| size).sum();
        assert!((384 << 10..=512 << 10).contains(&(kept - toml.len() as u64)), "{kept}");
        let newest = replay_cleanly(place, "set/run.pcapng");
        assert!(newest.len() > 300 << 10 && payloads.ends_with(&newest));
    }
    assert!(others.iter().all(|name| place.path("set").join(name).exists()));
}

#[test]
fn parts_end_by_time() {
    let place = Place::generated("--rate 10 --count 35");
    place.shell(&format!("{RUN} pcap:in --record run --record-time 1s")).succeeded();
    let count = |number| replay_cleanly(&place, &format!("run.part{number:06}")).len() / 1024;
    let counts: Vec<_> = parts(&place).iter().map(|&(number, _)| count(number)).collect();
    assert_eq!(counts, [10, 10, 10, 5]);
}

#[test]
fn a_part_that_is_cut_empty_or_gone_costs_only_itself() {
    for (suffix, _) in PACKINGS {
        let place = &Place::generated("--rate 100 --count 700");
        let part = |number| format!("run.part00000{number}{suffix}");
        let all = replay_cleanly(place, "in");
        let [cut, empty, gone] = [2, 4, 6].map(part);
        let line = format!(
            "{RUN} pcap:in --record run{suffix} --record-time 1s --record-size 256k &&
             truncate -s -100 {cut} && : > {empty} && rm {gone}"
        );
        place.shell(&line).succeeded();

        let (payloads, log) = replay(place, &format!("run{suffix}"));
        let of_part = |number: usize| &all[(number - 1) * 100 * 1024..][..100 * 1024];
        let before = payloads.strip_suffix(&[3, 5, 7].map(of_part).concat()[..]).unwrap();
        assert!(all.starts_with(before) && (180..200).contains(&(before.len() / 1024)), "{suffix}");
        for words in [&cut, &empty, "lacks the parts between 5 and 7"] {
            assert!(log.contains(words), "{log}");
        }
    }
}

#[test]
fn a_killed_card_leaves_all_that_it_had_written() {
    for rotation in ["", "--record-keep 1M"] {
        side_by_side(PACKINGS, |(suffix, unpack)| {
            let (place, name) = (&Place::new(), format!("run{suffix}"));
            let options = format!("--record {} {rotation}", place.path(&name).display());
            let record = |word: &[u8]| {
                let (mut card, socket) = Card::on_loopback(&options);
                // So little that only time can make the recorder write it.
                for count in 1..=2 {
                    socket.send(word).unwrap();
                    await_written(&card, count);
                }
                card.kill();
            };
            record(b"a");
            record(b"b");
            place.shell(&format!("cat run* | {unpack} > /dev/null")).succeeded();
            let mut all = replay(place, &name).0;
            if rotation.is_empty() {
                all.splice(..0, replay(place, &format!("{name}.~1~")).0);
            }
            assert_eq!(all, b"aabb", "{options}");
        });
    }
}

#[test]
fn a_full_disk_leaves_a_whole_file_with_all_that_counts_as_written() {
    if !is_root() {
        return;
    }
    // Noise, which fills the disk however it is compressed.
    let mut all = vec![0; 2000 * 1024];
    fastrand::Rng::with_seed(0).fill(&mut all);
    let frames: Vec<_> = all.chunks(1024).map(plain).collect();
    let place = &Place::with("in", Format::PLAIN.save(&frames));
    for (suffix, unpack) in PACKINGS {
        for rotation in ["", "--record-size 512k"] {
            let line = format!(
                "rm -rf disk copy; mkdir disk; export -f emu; unshare --mount bash -ec '
                     mount -t tmpfs -o size=1200k none disk
                     {RUN} pcap:in --record disk/run{suffix} {rotation} --ledger ledger --allow-loss && exit 1
                     cp -r disk copy' && {unpack} copy/run* > /dev/null"
            );
            place.shell(&line).succeeded().logged("has stopped: No space left");
            let written = place.ledger().recording.unwrap().written as usize;
            let payloads = replay_cleanly(place, &format!("copy/run{suffix}"));
            assert!(written > 0 && payloads == all[..written * 1024], "{suffix} {rotation}");
        }
    }
}

#[test]
fn root_rotates_in_a_users_private_folder_after_dropping_its_capabilities() {
    if !is_root() {
        return;
    }
    let place = Place::generated("--count 1000");
    place.shell(&format!("install -d -m 700 -o {NOBODY} home home/data")).succeeded();
    let line = format!("{RUN} pcap:in --record home/data/run --record-keep 256k");
    assert!(place.shell(&line).succeeded().stdout.contains("1000 offered = 1000 written"));
    let [(first, _), (second, _)] = place.files("home/data").try_into().unwrap();
    assert!(first.as_str() > "run.part000002", "{first}");
    assert_eq!(place.path("home/data").join(first).metadata().unwrap().uid(), NOBODY);
    // It reads the parts as their owner. One that it may not read is an error, and has not gone.
    place.shell(&format!("{RUN} pcap:home/data/run")).succeeded();
    place.tool(&format!("chmod 0 home/data/{second}")).succeeded();
    place.shell(&format!("{RUN} pcap:home/data/run")).failed_with("Permission denied");
}

#[test]
fn a_rotation_that_cannot_work_is_refused_and_deletes_nothing() {
    let place = &Place::generated("--count 1000");
    place.shell(&format!("{RUN} pcap:in --record run --record-size 128k")).succeeded();
    let _other =
        Card::on_loopback(&format!("--record {} --record-time 1h", place.path("busy").display()));
    let before = (place.names(), parts(place));
    for (options, cause) in [
        ("pcap:in --record-keep 1G", "no recording to rotate"),
        ("pcap:in --record run --record-size 100", "128k or more"),
        ("pcap:in --record run --record-time 0s", "too small"),
        ("pcap:in --record run --record-size 1M --record-keep 1M", "two of its parts"),
        ("pcap:in --record - --record-size 1M", "a name that is free"),
        ("pcap:run --record in --record-size 1M", "a name that is free"),
        ("pcap:in --record absent/run --record-size 1M", "absent/run"),
        ("pcap:in --record busy --record-size 1M", "another card is recording"),
        ("pcap:run --record run --record-keep 256k", "would overwrite"),
        ("pcap:run.part000002 --record run --record-keep 256k", "would overwrite"),
        ("pcap:run --record run.part000002", "would overwrite"),
        ("pcap:in --record run --record-keep 256k --channel pcap:absent", "absent"),
    ] {
        place.shell(&format!("{RUN} {options}")).failed_with(cause);
        assert_eq!((place.names(), parts(place)), before, "{options}");
    }
}
