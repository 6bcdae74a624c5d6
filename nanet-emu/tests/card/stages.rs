//! Stages in the running card: a simulated beam over veth, and real traffic by configuration.

use std::fs;
use std::time::Duration;

use clop::{ClopConfig, Merged, Ring};
use na62::sim::{Beam, Format, Readout};
use nanet_emu::card::testing::{self, CardConfig, Datagram};
use nanet_testbed::skip::captures_folder;
use pcap_file::pcapng::PcapNgReader;

use crate::harness::{Bench, Place, large_clop};
use crate::packets;

const EVENTS: usize = 30_000;
/// Enough for all the datagrams of a run, however late the card reads them.
const FRAMES: usize = 32_768;

fn beam() -> Beam {
    Beam::new(9).rate(50e3).burst_events(12_000)
}

/// Has `gen` send the events of [`beam`], over two burst boundaries.
fn generate(bench: &Bench, format: &str) {
    let to = bench.target();
    let line = format!(
        "gen --to {to} --format {format} --seed 9 --rate 50k --burst-events 12k --count {EVENTS} --skew 1ms"
    );
    bench.on_detector(|| Place::new().run(&line)).succeeded();
}

fn rest_of(ring: &mut Ring) -> Vec<Vec<u8>> {
    let buffers = std::iter::from_fn(|| ring.wait().unwrap());
    buffers.flat_map(|buffer| buffer.records().map(Vec::from).collect::<Vec<_>>()).collect()
}

/// Holds a whole run, since nothing reads it meanwhile.
fn whole_run_clop() -> ClopConfig {
    ClopConfig::new(64, 1 << 20).max_records(8192).timeout(Duration::from_millis(100))
}

#[test]
fn four_skewed_boards_come_out_as_the_true_events_across_bursts() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    // No pause of the generator may end the hold.
    let mut card = bench.card(&format!("--stage na62-rich:hold=1h --frames {FRAMES}"));
    let mut ring = card.register(whole_run_clop());
    generate(&bench, "na62-rich");
    let ledger = card.stop();

    let truth: Vec<_> = beam().events().take(EVENTS).map(|event| event.m2egp()).collect();
    assert!(rest_of(&mut ring) == truth, "{ledger}");
    assert_eq!((ledger.lost(), ledger.stages[0].counters["restarts"]), (0, 2));
}

#[test]
fn meps_are_built_into_complete_events() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card =
        bench.card(&format!("--stage na62-mep:hold=1h,sources=4,ordered=true --frames {FRAMES}"));
    let mut ring = card.register(whole_run_clop());
    generate(&bench, "na62-mep");
    let ledger = card.stop();

    let records = rest_of(&mut ring);
    assert_eq!((records.len(), ledger.lost()), (EVENTS, 0), "{ledger}");
    for (record, event) in records.iter().zip(beam().events()) {
        let merged = Merged::parse(record).unwrap();
        let hits: Vec<u8> =
            merged.fragments().flat_map(|fragment| &fragment.data[8..]).copied().collect();
        assert_eq!((merged.key(), merged.absent().count()), (event.number.into(), 0));
        assert_eq!(hits, event.hits.iter().flat_map(|hit| hit.to_le_bytes()).collect::<Vec<_>>());
    }
}

#[test]
fn with_a_board_cut_off_events_keep_flowing_and_its_absence_is_reported() {
    let events = || beam().events().take(10_000);
    let packets = Readout::new(Format::Mgp).packets(events()).filter(|packet| packet.board != 2);
    let card = CardConfig::new().stage("na62-rich:hold=500ms").keep_records(true);
    let card = testing::Card::start(card).unwrap();
    card.play(packets.map(|packet| Datagram::new(packet.bytes).at(packet.at))).unwrap();
    card.advance(Duration::from_millis(500)).unwrap();

    let mut truth: Vec<_> = events().collect();
    truth.iter_mut().for_each(|event| event.hits.retain(|hit| hit / na62::CHANNELS_PER_BOARD != 2));
    let truth: Vec<_> =
        truth.iter().filter(|event| !event.hits.is_empty()).map(|event| event.m2egp()).collect();
    assert!(card.records().unwrap().iter().map(|record| &record.data).eq(&truth));
    let ledger = card.ledger().unwrap();
    let boards: Vec<_> = ledger["stages"][0]["sources"].as_object().unwrap().values().collect();
    assert_eq!(boards[2]["absent"], truth.len(), "{ledger}");
}

#[test]
fn a_shuffled_real_capture_is_split_by_sender_put_right_and_shows_its_two_gaps() {
    let Some(captures) = captures_folder() else { return };
    let blocks =
        PcapNgReader::new(fs::File::open(captures.join("vmm_example.pcapng")).unwrap()).unwrap();
    let packets = blocks.into_iter().filter_map(|block| block.unwrap().into_enhanced_packet());
    let (times, original): (Vec<_>, Vec<_>) =
        packets.map(|packet| (packet.timestamp.as_nanos() as u64, packet.data.to_vec())).unzip();
    let (mut shuffled, mut random) = (original.clone(), fastrand::Rng::with_seed(4));
    shuffled.chunks_mut(16).for_each(|window| random.shuffle(window));

    let file = packets::Format::PLAIN.save_timed(times.into_iter().zip(&shuffled));
    let place = Place::with("vmm", file);
    let configuration = "stages = ['reorder:offset=0,bits=32,endian=big,window=16']\n[[channel]]\nspec = 'pcap:vmm:6006'";
    place.write("card.toml", configuration);
    let card = place.card("--config card.toml");
    let device = card.open();
    let senders = [([10, 0, 0, 1], 11_888_191), ([10, 0, 0, 2], 11_867_958)];
    let rings = senders
        .map(|(address, _)| device.register(large_clop().sender_address(address.into())).unwrap());

    for (mut ring, (address, absent)) in rings.into_iter().zip(senders) {
        let (mut records, mut gaps) = (Vec::new(), Vec::new());
        while let Some(buffer) = ring.wait().unwrap() {
            for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
                let number = u32::from_be_bytes(*record.first_chunk().unwrap());
                gaps.extend(number - row.missing_before()..number);
                records.push(record.to_vec());
            }
        }
        let sent =
            original.iter().filter(|frame| frame[26..30] == address).map(|frame| &frame[42..]);
        assert!(records.iter().eq(sent));
        assert_eq!(gaps, [absent]);
    }
    let stage = card.ledger().stages.remove(0);
    assert_eq!(stage.sources.values().map(|sender| sender["missing"]).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_live_poll_thread_meets_no_fresh_pages_in_a_stage_a_delay_or_a_recording() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let card = bench.card(&format!(
        "--stage na62-rich:hold=2s --fault delay=1ms --record /dev/null --frames {FRAMES}"
    ));
    let _ring = card.register(whole_run_clop());
    let faults = || card.poll_thread_stat()[9].parse::<u64>().unwrap();
    let before = faults();
    generate(&bench, "na62-rich");
    card.until("the stage has let most events out", |ledger| {
        ledger.records.emitted > EVENTS as u64 / 2
    });
    // The stage, the delay queue and the recorder have each written to some 700 pages.
    assert!(faults() - before < 400, "{}", faults() - before);
}
