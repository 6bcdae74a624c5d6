//! A tap that gets the datagrams before the stages.

use clop_abi::control::Pattern;
use clop_abi::layout::Ending;
use nanet_engine::rdma::Shortage;
use nanet_engine::record::{Pieces, Sender};
use nanet_engine::router::Early;

use crate::rig::{ClopSpec, Rig, drain};

const STAGES: [&str; 2] = ["filter:keep=u8@0!=0x21", "strip:bytes=1"];

fn raw(buffers: usize, size: usize) -> ClopSpec {
    let mut spec = ClopSpec::new(buffers, size);
    spec.filter.raw = true;
    spec
}

#[test]
fn it_gets_each_datagram_once_and_takes_no_record_away() {
    for stages in [&STAGES[..], &[]] {
        let mut rig = Rig::with_stages(Shortage::Drop, stages).with_faults(1, "duplicate=100%");
        let (_, mut tap) = rig.register(&raw(1, 100));
        let mut picky = raw(1, 100);
        picky.filter.pattern = Some(Pattern { offset: 0, bits: 0x21 << 56, ignore: u64::MAX >> 8 });
        let (_, mut picky) = rig.register(&picky);
        let (_, mut taker) = rig.register(&ClopSpec::new(1, 100));

        let allocations = allocation_counter::measure(|| {
            rig.send_batch([(0, &b"one"[..]), (0, b"!two"), (1, b"again")]);
            let jumbo = Pieces::new(b"jum", &[b"bo"], 5).unwrap();
            rig.engine.receive(|intake| intake.payload(0, Sender::default(), jumbo));
        });
        rig.engine.end(Ending::Complete);

        let datagrams = [&b"one"[..], b"!two", b"again", b"again", b"jumbo"];
        let records = [&b"ne"[..], b"gain", b"gain", b"umbo"];
        assert_eq!(drain(&mut tap), datagrams);
        assert_eq!(drain(&mut picky), [b"!two"]);
        assert_eq!(drain(&mut taker), if stages.is_empty() { &datagrams[..] } else { &records });
        assert_eq!(allocations.count_total, 0);
    }
}

#[test]
fn a_full_one_loses_its_own_copies_on_a_live_card_and_holds_up_a_replay() {
    for (shortage, copies) in [(Shortage::Drop, 1), (Shortage::Wait, 3)] {
        let mut rig = Rig::with_stages(shortage, &STAGES);
        let (_, mut tap) = rig.register(&raw(1, 2));
        let (_, mut taker) = rig.register(&ClopSpec::new(1, 100));
        rig.send_batch([(0, &b"ab"[..]); 3]);
        let mut got = drain(&mut tap);
        while !rig.engine.replay_to(1) {
            got.extend(drain(&mut tap));
        }
        rig.engine.end(Ending::Complete);
        got.extend(drain(&mut tap));
        assert_eq!((got.len(), drain(&mut taker).len()), (copies, 3));
        assert_eq!(rig.balanced_ledger(3).lost(), 0);
    }
}

#[test]
fn it_is_a_reader_of_early_records_only_where_they_are_datagrams() {
    for (stages, copies) in [(&STAGES[..], 1), (&[], 2)] {
        let mut rig = Rig::with_stages(Shortage::Drop, stages);
        rig.engine.router.keep_early(Early::new(1 << 20).unwrap());
        rig.send(0, b"early");
        let (_, mut tap) = rig.register(&raw(1, 100));
        rig.send(0, b"later");
        rig.engine.end(Ending::Complete);
        assert_eq!(drain(&mut tap), [b"early", b"later"][2 - copies..]);
        let has_unread_channel = rig.balanced_ledger(2).records.absences.has_unread_channel;
        assert_eq!(has_unread_channel, !stages.is_empty());
    }
}
