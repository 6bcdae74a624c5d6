//! What a wire and a host can do to a card, and good traffic that must come through it all.

mod host;
mod traffic;
mod wire;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nanet_emu::traffic::Generator;

pub use self::host::{Upset, await_path, detach_program};
pub use self::traffic::{Answers, Stream};
pub use self::wire::{BadFrames, Fate, RawWire};
use crate::harness::{Bench, PATIENCE};

/// Does `work` while the detector floods the card as fast as it can.
pub fn under_flood<T>(bench: &Bench, work: impl FnOnce() -> T) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let flood =
        Generator { duration: 5 * PATIENCE, ..Generator::new(bench.target(), 256, 500_000_000) };
    let (stop, detector) = (AtomicBool::new(false), &bench.lab.detector);
    thread::scope(|scope| {
        scope.spawn(|| detector.run(|| flood.run(&stop)).unwrap().unwrap());
        let _stop = StopOnDrop(&stop);
        work()
    })
}
