//! `--record`.

use std::os::unix::fs::{MetadataExt, chown};
use std::time::SystemTime;

use nanet_traffic::Generator;

use crate::harness::{
    Bench, NOBODY, PORT, Place, ProcessExt, RECV, is_root, large_clop, next, spawn, take,
};
use crate::replay::replay_with;

#[test]
fn a_recording_replays_as_the_same_records_on_the_same_channels() {
    let Some(bench) = Bench::new(2, 9000) else { return };
    let mut card = bench.card("--channel xdp:card0:7 --record recording");
    let mut ring = card.register(large_clop());
    let (socket, end) = (bench.detector_socket(), &bench.wire.card);
    // All at once, so that both channels share batches, and so arrival times.
    card.process.freeze();
    for number in 0..120_usize {
        let address = if number % 5 == 0 { end.ipv6 } else { end.ipv4.to_ipv6_mapped() };
        // Empty, small, in several pieces, and fragmented.
        let payload = vec![number as u8; [0, 64, 8000, 700, 64, 64, 12_000][number % 7]];
        socket.send_to(&payload, (address, [7, PORT][number % 2])).unwrap();
    }
    card.process.thaw();
    let (mut live, mut data) = (Vec::new(), Vec::<u8>::new());
    while live.len() < 120 {
        let buffer = next(&mut ring);
        data.extend(buffer.data());
        let rows = buffer.side_table().iter();
        live.extend(
            rows.map(|row| (u64::from(row.channel()), row.sender().to_string(), row.arrival())),
        );
    }
    assert_eq!(card.stop().recording.unwrap().written, 120);

    for channels in [format!("pcap:0:{PORT} pcap:0:7"), "pcap:0@0 pcap:0@1".into()] {
        let replayed =
            replay_with(&[&card.place.read("recording")], &format!("--channel {channels}"), "");
        let start = replayed.records[0]["arrival"].as_u64().unwrap();
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(today.abs_diff(start / 1_000_000_000) < 600);
        let again = replayed.records.iter().map(|row| {
            let [channel, arrival] = ["channel", "arrival"].map(|key| row[key].as_u64().unwrap());
            (channel, row["sender"].as_str().unwrap().to_string(), arrival - start + live[0].2)
        });
        assert_eq!(again.collect::<Vec<_>>(), live);
        assert!(replayed.data == data);
    }
}

#[test]
fn a_replay_waits_for_its_recorder_which_sees_no_faults() {
    // More than the spool holds, into a pipe that is not read at first.
    let place = Place::generated("--count 1200 --size 60000");
    place.tool("mkfifo pipe").succeeded();
    let mut reader = spawn(place.command("sh -c").arg("exec < pipe; sleep 1; cmp - in"));
    let run = "run --channel pcap:in --wait-clients 0 --fault drop=0.5,corrupt=1 --record pipe";
    place.run(run).succeeded().printed("1200 offered = 1200 written");
    reader.wait().succeeded();
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_card() {
    if !is_root() {
        return;
    }
    let mut card = Place::new().card_by(|place, run| {
        let mut unshare = place.command("unshare --mount sh -c");
        unshare.arg(format!(
            "mkdir disk && mount -t tmpfs -o size=16k none disk && \
             exec nanet-emu {run} --channel udp:127.0.0.1:0 --record disk/file"
        ));
        unshare
    });
    let (mut ring, socket) = (card.register(large_clop()), card.socket_to(0));
    Generator::new(socket.peer_addr().unwrap(), 1000, 40).run(&false.into()).unwrap();
    card.until("it fails", |ledger| ledger.recording.as_ref().unwrap().error.is_some());
    socket.send(b"still here").unwrap();
    assert_eq!(take(&mut ring, 41)[40], b"still here");

    let recording = card.stop_after_loss("write_failed").recording.unwrap();
    assert!(recording.written < 16 && recording.written + recording.dropped["write_failed"] == 41);
    assert!(card.process.stderr().contains("has stopped: No space left on device"));
}

#[test]
fn a_recording_is_for_those_who_may_open_the_device() {
    if !is_root() {
        return;
    }
    let place = Place::generated("--count 300");
    place.install();
    const GROUP: u32 = 4242;
    let sudo = format!("SUDO_UID={NOBODY} SUDO_GID={NOBODY}");
    let group = format!("--group {GROUP}");
    for (environment, options, access) in [
        ("", "", (0, 0, 0o600)),
        ("", &*group, (0, GROUP, 0o640)),
        (&*sudo, "", (NOBODY, 0, 0o600)),
        (&*sudo, &*group, (NOBODY, GROUP, 0o640)),
    ] {
        for (before, record) in [
            ("true", "--record data/run"),
            ("true", "--record data/run --record-size 128k"),
            ("true", "--transmit-capture data/run"),
            ("touch data/run", "--record data/run"),
            ("echo old > data/run", "--record data/run --overwrite"),
        ] {
            let line = format!(
                "umask 0; rm -rf data; mkdir data; {before}; \
                 {environment} emu run --channel pcap:in {options} {record} -- {RECV}"
            );
            place.shell(&line).succeeded();
            assert!(!place.files("data").is_empty(), "{line}");
            for (name, _) in place.files("data") {
                let found = place.path("data").join(name).metadata().unwrap();
                assert_eq!((found.uid(), found.gid(), found.mode() & 0o7777), access, "{line}");
            }
        }
    }
}

#[test]
fn root_keeps_an_old_recording_in_a_users_folder() {
    if !is_root() {
        return;
    }
    let place = Place::generated("--count 10");
    place.shell("mkdir -m 700 home; echo old > home/run").succeeded();
    chown(place.path("home"), Some(NOBODY), None).unwrap();
    let card = "emu run --channel pcap:in --wait-clients 0 --record home/run";
    let line = format!("{card} >&2 && cmp home/run in && cat home/run.~1~");
    assert_eq!(place.shell(&line).succeeded().stdout, "old\n");
}
