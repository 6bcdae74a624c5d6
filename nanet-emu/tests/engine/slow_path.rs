//! The card's profiles and its recorder, on the engine's slow path.

use nanet_capture::Recorder;
use nanet_emu::config::Profile;
use nanet_engine::impair::{Impairments, Injector, Limits};
use nanet_engine::rdma::Shortage;
use nanet_engine::record::{Pieces, Sender};

use crate::rig::{ClopSpec, Rig};

#[test]
fn a_profile_passes_its_rates_and_names_the_excess() {
    // With IPv6, as the default sender has, these take 10,000 bits of Ethernet.
    const PAYLOAD: usize = 1250 - 86;
    const COUNT: u64 = 20_000;
    let lost = |profile: Profile, channels: u16, gap: u64| {
        let mut rig = Rig::new(Shortage::Wait);
        let limits = Limits::new(profile.rates(), 4, 4, Shortage::Wait);
        rig.engine.impair(Impairments::new(Some(limits), vec![]));
        for turn in 0..COUNT {
            rig.engine.advance(turn * gap);
            (0..channels).for_each(|channel| rig.send(channel, &[0; PAYLOAD]));
        }
        let dropped = rig.balanced_ledger(COUNT * u64::from(channels)).datagrams.dropped;
        [dropped["link_rate"], dropped["router_rate"]]
    };
    // What a rate lets through in the whole run and its burst of 1 ms.
    let fit = |gigabits: f64, gap: u64, bits: usize| {
        (gigabits * ((COUNT - 1) * gap + 1_000_000) as f64 / bits as f64) as u64
    };
    assert_eq!(lost(Profile::Nanet1, 1, 10_000), [0, 0]);
    assert_eq!(lost(Profile::Nanet1, 1, 5000), [COUNT - fit(1.0, 5000, 10_000), 0]);
    assert_eq!(lost(Profile::Nanet3, 4, 2000), [4 * (COUNT - fit(2.5, 2000, 8 * PAYLOAD)), 0]);
    assert_eq!(lost(Profile::Nanet10, 2, 1000), [0, 0]);
    assert_eq!(lost(Profile::Nanet10, 4, 1000), [0, 4 * COUNT - fit(22.4, 1000, 8 * PAYLOAD)]);
}

#[test]
fn the_slow_path_allocates_nothing_and_counts_what_the_recorder_misses() {
    let mut recorder =
        Recorder::claim("/dev/null".as_ref(), Default::default(), None, 4, false).unwrap();
    let limits = Limits::new(Profile::Nanet10.rates(), 4, 4, Shortage::Drop);
    let faults = "drop=0.2,duplicate=0.2,reorder=0.2,corrupt=0.2,delay=50us";
    let injector = Injector::new(0, faults.parse().unwrap());
    let mut rig = Rig::new(Shortage::Drop);
    rig.engine.impair(Impairments::new(Some(limits), vec![injector]));
    rig.engine.mirror_to(Box::new(recorder.feed()));
    let (_, mut reader) = rig.register(&ClopSpec::new(4, 64 << 10));
    let (half, tail) = ([1; 4096], [&[2; 4096][..]]);

    let allocations = allocation_counter::measure(|| {
        for turn in 0..10_000 {
            rig.engine.advance(turn * 10_000);
            let jumbo = Pieces::new(&half, &tail, 8192).unwrap();
            rig.engine.receive(|intake| intake.payload(0, Sender::default(), jumbo));
            while reader.take().is_some() {}
        }
    });
    assert_eq!(allocations.count_total, 0);
    let ledger = rig.balanced_ledger(10_000);
    let recording = ledger.recording.unwrap();
    assert_eq!((recording.pending, recording.dropped["overrun"]), (8192, 1808));
    assert!(ledger.records.delivered > 9000);
}
