//! Every target on its seeds and on fixed mutations of them, so that none can rot.

use std::sync::Mutex;
use std::{panic, thread};

use fastrand::Rng;
use nanet_fuzz::TARGETS;

const MUTANTS_PER_SEED: usize = 8;

fn mutate(rng: &mut Rng, seed: &[u8]) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=input.len());
        match (rng.u8(..8), input.get_mut(at)) {
            (0, _) => input.truncate(at),
            (1, _) | (_, None) => input.insert(at, rng.u8(..)),
            (2..5, Some(byte)) => *byte ^= 1 << rng.u8(..8),
            (_, Some(byte)) => *byte = rng.u8(..),
        }
    }
    input
}

#[test]
fn every_target_holds_on_its_seeds_and_their_mutants() {
    let mut cases = Vec::new();
    for target in TARGETS {
        let mut rng = Rng::with_seed(0);
        for seed in target.seeds() {
            cases.extend((0..MUTANTS_PER_SEED).map(|_| (target, mutate(&mut rng, &seed))));
            cases.push((target, seed));
        }
    }
    let cases = Mutex::new(cases);
    let next = || cases.lock().unwrap().pop();
    let work = || {
        while let Some((target, input)) = next() {
            let holds = panic::catch_unwind(|| target.run(&input)).is_ok();
            assert!(holds, "{} fails on b\"{}\"", target.name, input.escape_ascii());
        }
    };
    let cores = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
}
