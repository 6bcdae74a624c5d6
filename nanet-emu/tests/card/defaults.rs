//! With no option given, nothing is lost that can be kept, and no loss can be missed.

use std::time::Duration;

use clop::{ClopConfig, Poll, TransmitConfig, Workers};

use crate::harness::{Card, Exit, Place, ProcessExt, TIMEOUT, next, spawn, take};

/// Replays `in` to a shell script.
fn replay(place: &Place, options: &str, script: &str) -> Exit {
    place.run_script(&format!("--ledger ledger --channel pcap:in {options}"), script)
}

#[test]
fn the_status_tells_of_a_loss_unless_it_was_asked_for_or_the_command_failed() {
    let place = Place::generated("--count 100");
    let exit = replay(&place, "", "nanet-emu recv --size 512").lost("100 too_large records");
    let says = ["had 1024 bytes", "larger than a buffer", "more buffers"];
    assert_eq!(says.map(|words| exit.stderr.contains(words)), [true, true, false], "{exit:?}");
    for (options, script, status) in [
        ("--allow-loss", "nanet-emu recv --size 512", 0),
        ("--fail-on-loss", "nanet-emu recv --size 512", 1),
        ("", "nanet-emu recv --size 512; exit 7", 7),
        ("--fault drop=10%", "nanet-emu recv", 0),
        ("--fault duplicate=10% --stage reorder:bits=64", "nanet-emu recv", 0),
        ("", "nanet-emu recv --match 7:01", 0),
        ("--wait-clients 1", "nanet-emu recv --tap", 0),
    ] {
        assert_eq!(replay(&place, options, script).code, Some(status), "{options} {script}");
    }
}

#[test]
fn a_channel_that_no_application_reads_is_a_loss_unless_it_is_recorded() {
    let place = Place::generated("--count 100");
    let (both, one) = ("--channel pcap:in --wait-clients 1", "nanet-emu recv --channel 0");
    let exit = replay(&place, both, one).lost("100 unmatched records");
    assert!(!exit.stderr.contains("the replay waits"));
    replay(&place, &format!("{both} --record out"), one).succeeded();
}

#[test]
fn a_replay_says_that_a_channel_has_no_taker_and_waits_for_one() {
    let mut card = Place::generated("--count 100").card("--channel pcap:in pcap:in");
    let _first = spawn(&mut card.place.emu("recv --channel 0"));
    card.process.await_log("no application reads channel 1");
    card.place.run("recv --channel 1").succeeded();
    card.process.wait().succeeded();
    assert_eq!(card.final_ledger().records.delivered, 200);

    replay(&card.place, "--channel pcap:in", "nanet-emu recv --channel 0")
        .lost("100 unmatched records");
}

#[test]
fn what_an_application_leaves_unread_is_a_loss_only_if_the_run_went_on() {
    let place = Place::generated("--count 2000 --rate 1k");
    // The pause lets the card get ahead of it.
    let leaves = "nanet-emu recv --out - | (head -c 1 > /dev/null; sleep 0.2)";
    let read_back = || place.ledger().records;
    replay(&place, "", leaves).succeeded();
    assert!(read_back().dropped["unread"] > 0 && read_back().delivered < 1000);
    replay(&place, "--fail-on-loss", leaves).failed_with("dropped");
    replay(&place, "", &format!("{leaves}; nanet-emu recv")).lost("unread records");
    replay(&place, "", &format!("{leaves}; sleep 3")).lost("unread records");
}

#[test]
fn what_a_process_that_outlives_the_command_has_not_taken_is_unread() {
    let (mut card, socket) = Card::on_loopback("-- nanet-emu recv --tap");
    let _stalled = card.register(ClopConfig::new(8, 1));
    socket.send(b"x").unwrap();
    card.until("it has closed", |ledger| ledger.records.delivered == 1);
    assert_eq!(card.stop_after_loss("1 unread records").records.delivered, 0);
}

#[test]
fn buffers_that_only_the_copying_thread_took_are_unread() {
    let (mut card, socket) = Card::on_loopback("");
    let memory = vec![[0_u8]; 8];
    let mut ring = card.open().register_in(ClopConfig::new(8, 1), memory).unwrap();
    (0..5).for_each(|byte| drop(socket.send(&[byte])));
    card.until("all have closed", |ledger| ledger.records.delivered == 5);
    let _held = [next(&mut ring), next(&mut ring)];
    drop(ring);
    card.process.await_log("3 unread records so far\nhelp: its application left");
    assert_eq!(card.stop_after_loss("3 unread records").records.delivered, 2);
}

#[test]
fn what_arrives_while_the_command_starts_is_kept_for_it() {
    let script =
        "until [ -e go ]; do sleep 0.01; done; exec nanet-emu recv --buffers 2 --size 64 --out out";
    let (mut card, socket) = Card::with_script("", script);
    (0..200_u32).for_each(|number| drop(socket.send(&number.to_be_bytes())));
    card.until("they wait", |ledger| ledger.records.pending == 200);
    card.place.write("go", "");
    card.until("it registers", |ledger| !ledger.clops.is_empty());
    card.stop();
    let sent: Vec<u8> = (0..200).flat_map(u32::to_be_bytes).collect();
    assert_eq!(card.place.read("out"), sent);
}

#[test]
fn one_application_takes_over_from_another_without_loss() {
    let (mut card, socket) = Card::on_loopback("");
    let config = ClopConfig::default().timeout(Duration::MAX);
    let (mut first, mut second) = (card.register(config.clone()), card.register(config));
    socket.send(b"first").unwrap();
    card.until("it arrives", |ledger| ledger.records.pending == 1);
    let mut got = [Vec::new()];
    let keep = |buffer: clop::Buffer, got: &mut Vec<u8>| {
        got.extend(buffer.data());
        Ok::<_, clop::Error>(())
    };
    Workers::new(&mut got).finish_when(&|| true).map_reduce(&mut first, keep, |_, _| {}).unwrap();
    assert!(got == [b"first"] && matches!(first.try_wait(), Ok(Poll::End)));
    socket.send(b"second").unwrap();
    card.until("it arrives", |ledger| ledger.records.pending == 1);
    drop(first);
    card.stop();
    assert_eq!(take(&mut second, 1), [b"second"]);
}

#[test]
fn the_card_sizes_the_buffers_for_its_records() {
    let frames = |slots| format!("--stage assemble:key=u8@0,slot=u16be@1,slots={slots},size=8k");
    for (options, least, buffers) in [
        (String::new(), 1 << 20, 64),
        ("--stage merge".into(), 1 << 20, 64),
        (frames(2), 64 << 10, 1024),
        (frames(2048), 16 << 20, 8),
        (frames(2048) + " --stage strip:bytes=1", 16 << 20, 8),
    ] {
        let (card, _) = Card::on_loopback(&options);
        let _ring = card.register(ClopConfig::default());
        let clop = card.ledger().clops.remove(0);
        assert!((least..least * 9 / 8).contains(&clop.size) && clop.buffers == buffers, "{clop:?}");
    }
}

#[test]
fn a_gap_check_that_cannot_fail_is_refused() {
    let place = Place::generated("--count 100");
    for stage in ["", "--stage sort:bits=64", "--stage strip:bytes=8 --stage lz4-compress"] {
        let options = format!("--fail-on-gaps {stage}");
        replay(&place, &options, "nanet-emu recv").failed_with("no stage can see a gap");
    }
    replay(&place, "--fail-on-gaps --stage reorder:bits=64 --stage lz4-compress", "nanet-emu recv")
        .succeeded();
}

#[test]
fn a_replays_answers_are_the_same_bytes_in_every_run() {
    let answer = |buffers, workers| {
        let place = Place::generated("--count 3000 --size 16 --rate 20k");
        let mut card = place.card("--channel pcap:in --transmit-capture answers");
        let device = card.open();
        let mut ring = device.register(ClopConfig::default().buffers(buffers).size(4096)).unwrap();
        let mut queues =
            [2, 1024].map(|slots| device.transmitter(TransmitConfig::new(0).slots(slots)).unwrap());
        let keep = |buffer: clop::Buffer, own: &mut Vec<u8>| {
            buffer.data().clone_into(own);
            Ok(())
        };
        let send = |own: &mut Vec<u8>| {
            let mut parts = own.chunks(8).enumerate();
            parts.try_for_each(|(at, part)| queues[at % 2].send(([10, 0, 0, 9], 9).into(), part))
        };
        Workers::new(&mut vec![Vec::new(); workers]).map(&mut ring, keep, send).unwrap();
        assert!(queues.iter_mut().all(|queue| queue.flush(TIMEOUT).unwrap()));
        drop((queues, ring, device));
        card.process.wait().succeeded();
        assert_eq!(card.final_ledger().transmit.sent, 6000);
        card.place.read("answers")
    };
    assert!(answer(1, 1) == answer(512, 3));
}
