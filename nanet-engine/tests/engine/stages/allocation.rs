//! Once it has warmed up, no stage allocates.

use fastrand::Rng;
use na62::sim::{Beam, Format};
use nanet_engine::rdma::Shortage;

use super::any_input::erratic_traffic;
use super::rich::traffic;
use crate::rig::Rig;
use crate::rig::play::{self, Datagram, MS, US, jitter, keyed};

/// Plays the same burst six times, and watches the last three.
fn assert_steady(stages: &[&str], burst: &[Datagram]) {
    let (mut rig, mut reader) = play::rig(1, stages);
    let mut play = |rig: &mut Rig, round: u64| {
        for Datagram { at, sender, data, .. } in burst {
            while !rig.engine.replay_to(round * burst.last().unwrap().at + at) {
                while reader.take().is_some() {}
            }
            while reader.take().is_some() {}
            rig.send_from(*sender, data);
        }
    };
    (0..3).for_each(|round| play(&mut rig, round));
    let emitted = rig.ledger().records.emitted;
    let allocations =
        allocation_counter::measure(|| (3..6).for_each(|round| play(&mut rig, round)));
    assert_eq!(allocations.count_total, 0, "{stages:?}");
    assert!(rig.ledger().records.emitted > emitted + 5000, "{stages:?}");
}

#[test]
fn steady_traffic_with_loss_disorder_and_restarts_allocates_nothing() {
    let mut rng = Rng::with_seed(1);
    let mut rough = |mut datagrams: Vec<Datagram>| {
        datagrams.retain(|_| rng.u8(..100) > 0);
        jitter(&mut rng, &datagrams, 100 * US)
    };
    let keyed =
        rough((0..6000).map(|at| keyed(at * 5 * US, at as u16 % 3, at as u32 / 3)).collect());
    let assemble = "assemble:slot=u16be@4,slots=3,size=6,hold=1ms";
    for stage in ["reorder:hold=1ms", "sort:hold=1ms", "merge:hold=1ms", assemble] {
        assert_steady(&[stage], &keyed);
    }
    let by_offset = "assemble:key=u32be@0,at=u16be@4*6,last=u16be@4==2,hold=1ms,column.a=u8@3";
    for array in ["array:type=u8,shape=17", "array:type=u12be,shape=-1x2,axes=1x0"] {
        assert_steady(&[assemble, array], &keyed);
        assert_steady(&[by_offset, array, "filter:keep=1"], &keyed);
    }
    assert_steady(&["array:type=i16be"], &keyed);
    assert_steady(&["filter:keep=u8@3%8>0", "strip:bytes=2"], &keyed);
    assert_steady(&["lz4-compress", "lz4-decompress"], &keyed);
    let events: Vec<_> = Beam::new(1).events().take(3000).collect();
    for (stage, format) in [("na62-rich:hold=1ms", Format::Mgp), ("na62-mep:hold=1ms", Format::Mep)]
    {
        assert_steady(&[stage], &rough(traffic(&mut Rng::with_seed(2), format, &events)));
    }
}

#[test]
fn nor_does_an_ordering_stage_on_traffic_that_it_has_never_seen() {
    let assemble = "assemble:slot=u16be@4%512,slots=512,size=2";
    let each = format!("{assemble},each=source");
    let stages = [
        "reorder",
        "sort",
        "sort:ordered=true",
        "merge",
        "merge:parts=any",
        assemble,
        &each,
        "assemble:key=u32be@0,at=u16be@4%512*5,bytes=u8@3*200+2600,max=50k,step=0",
        "assemble:key=u32be@0,at=u16be@4%512*5,last=u8@5==3,max=2k",
        "assemble:at=u32be@0*3+u16be@4,bytes=4",
        "hits:size=2,time=u16be@0,base=u32be@0*7,slice=20,overlap=3",
        "na62-mep",
        "na62-rich",
    ];
    for (stage, limits) in
        stages.iter().flat_map(|stage| ["", "hold=3ms,memory=512k"].map(|own| (stage, own)))
    {
        let rng = &mut Rng::with_seed(1);
        let mut sent = Vec::new();
        if !stage.starts_with("na62") {
            // More senders than the table takes, one long frame, and then keys in any order.
            sent.extend((0..10_000).map(|n| keyed(n * 30 * US, n as u16, (n / 500) as u32)));
            sent.extend((0..5000).map(|n| keyed(400 * MS + n * US, n as u16 % 7, rng.u32(..9000))));
        }
        for pause in 1..4 {
            let erratic = erratic_traffic(rng, stage, None).into_iter();
            sent.extend(erratic.map(|own| Datagram {
                at: own.at + pause * 3000 * MS,
                channel: 0,
                ..own
            }));
        }
        let spec = format!("{stage}{}{limits}", if stage.contains(':') { "," } else { ":" });
        let mut rig = Rig::with_stages(Shortage::Drop, &[&spec]);
        let allocations = allocation_counter::measure(|| {
            for Datagram { at, sender, data, .. } in &sent {
                rig.engine.advance(*at);
                rig.send_from(*sender, data);
            }
            while !rig.engine.flush_stages() {}
        });
        assert_eq!(allocations.count_total, 0, "{spec}");
        assert!(rig.ledger().records.emitted > 1000, "{spec}");
    }
}

#[test]
fn the_poll_threads_part_of_a_report_allocates_no_more_for_many_sources() {
    let allocations = [2, 4096].map(|sources| {
        let (mut rig, _reader) = play::rig(1, &["reorder"]);
        for Datagram { sender, data, .. } in (0..sources).map(|sender| keyed(0, sender, 0)) {
            rig.send_from(sender, &data);
        }
        let mut ledger = rig.ledger();
        assert_eq!(ledger.stages.pop().unwrap().sources.len(), usize::from(sources));
        allocation_counter::measure(|| drop(rig.engine.snapshot(&mut ledger))).count_total
    });
    assert_eq!(allocations[0], allocations[1]);
}
