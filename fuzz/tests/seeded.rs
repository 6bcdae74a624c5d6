//! Every target on its seeds and on fixed mutations of them, so that none can rot.

use std::fs::File;
use std::panic;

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
fn every_target_holds_on_its_seeds_and_their_mutants() -> std::io::Result<()> {
    // The reader of captures warns of each damaged file, past the test harness.
    let stderr = rustix::io::dup(std::io::stderr())?;
    rustix::stdio::dup2_stderr(File::create("/dev/null")?)?;
    let finding = TARGETS.iter().find_map(|target| {
        let mut rng = Rng::with_seed(0);
        let mut inputs = target.seeds().flat_map(|seed| {
            let mutants: Vec<_> = (0..MUTANTS_PER_SEED).map(|_| mutate(&mut rng, &seed)).collect();
            [seed].into_iter().chain(mutants)
        });
        let input = inputs.find(|input| panic::catch_unwind(|| target.run(input)).is_err())?;
        Some(format!("{} fails on b\"{}\"", target.name, input.escape_ascii()))
    });
    rustix::stdio::dup2_stderr(stderr)?;
    assert!(finding.is_none(), "{}", finding.unwrap_or_default());
    Ok(())
}
