//! Cards that start and stop while the wire is full.

use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{iter, thread};

use clop::{Buffer, ClopConfig, Reason};
use nanet_traffic::Generator;
use nanet_traffic::pattern::Verifier;
use rustix::process::Signal;

use crate::harness::{Bench, ProcessExt, SetOnDrop, TIMEOUT, until};

/// Does `work` while the detector floods the card as fast as it can.
pub fn under_flood<T>(bench: &Bench, work: impl FnOnce() -> T) -> T {
    let flood =
        Generator { duration: 5 * TIMEOUT, ..Generator::new(bench.target(), 256, 500_000_000) };
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| bench.on_detector(|| flood.run(&stop)).unwrap());
        let _stop = SetOnDrop(&stop);
        work()
    })
}

/// Starts and stops one card, for use [`under_flood`]. Its ledger must balance, and its last buffer
/// must arrive.
pub fn start_and_stop(bench: &Bench, round: usize) {
    let trickle = bench.detector_socket();
    let poll = ["adaptive", "block", "spin"][round % 3];
    let mut card = bench.card(&format!("--channel xdp:card0:7 --frames 1024 --poll {poll}"));
    let mut rings = [0, 1].map(|channel| {
        card.register(ClopConfig::new(8, 100_000).timeout(Duration::MAX).channel(channel))
    });
    // The flood may fill its last buffer exactly, or find none. The trickle's is partial.
    until("both channels have data", || {
        trickle.send_to(b"last", (bench.wire.card.ipv4, 7)).unwrap();
        card.ledger().clops.iter().all(|clop| clop.matched > 0)
    });
    card.process.signal([Signal::TERM, Signal::INT][round % 2]);
    let (exit, ledger) = (card.process.wait(), card.final_ledger());
    let said = exit.lost_if(ledger.lost() > ledger.records.dropped["unmatched"]).stderr;
    assert!(!said.contains("XDP program"), "{said}");

    let [flood, last] =
        rings.each_mut().map(|ring| iter::from_fn(|| ring.wait().unwrap()).collect::<Vec<_>>());
    let mut verifier = Verifier::default();
    for record in flood.iter().flat_map(Buffer::records) {
        verifier.check(bench.target(), record);
    }
    assert_eq!((verifier.corrupt, verifier.out_of_order), (0, 0));
    let [last] = &last[..] else { panic!("{} buffers of the trickle", last.len()) };
    assert_eq!(last.event().reason, Reason::Flush);
    assert_eq!(last.data(), b"last".repeat(last.records().len()));
    assert_eq!(verifier.intact + last.records().len() as u64, ledger.records.delivered);
    assert_eq!(ledger.records.dropped["abandoned"], 0);
}
