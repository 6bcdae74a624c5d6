//! Traffic for the stages that hold records back, with every key and pause up to the fuzzer.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;

use fastrand::Rng;

use crate::input::Choices;
use crate::rig::ClopSpec;
use crate::rig::play::{Datagram, MS, Outcome, US, play_through, rig};

const HOLD: u64 = MS;
/// For the default grace and patience.
const LONG_PAUSES: [u64; 8] = [0, 0, 0, 0, 12 * MS, 50 * MS, 500 * MS, 1000 * MS];
const CHANNELS: u16 = 2;

/// Mostly zeros, which are the calm choices, so that a source settles before it is upset.
pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let calm = rng.u8(2..30);
    let byte = |index| if index < 12 || rng.u8(..calm) == 0 { rng.u8(..) } else { 0 };
    (0..600).map(byte).collect()
}

/// Sources take turns, and each one's key creeps, repeats, steps back, leaps or restarts.
/// `write` makes a datagram of a sender and its key, and may move the key on.
pub fn datagrams(
    choices: &mut Choices<'_>,
    mut write: impl FnMut(&mut Choices<'_>, u16, &mut u64) -> Vec<u8>,
) -> Vec<Datagram> {
    let (sources, start) = (1 + choices.below(4) as u16, choices.one_of(&[0, 1000, u64::MAX - 20]));
    let (mut keys, mut sent) = (HashMap::new(), Vec::<Datagram>::new());
    let (mut at, mut turn) = (0, 0);
    while !choices.is_spent() {
        at += choices.one_of(&[US, 0, 30 * US, 300 * US, HOLD / 2, HOLD - 1, HOLD, 3 * HOLD]);
        at += choices.one_of(&LONG_PAUSES);
        let action = choices.below(16);
        turn += if action == 1 { choices.below(4) as u16 } else { 1 };
        let sender = if action == 2 { choices.below(300) as u16 } else { turn % sources };
        let key = keys.entry(sender).or_insert(start);
        *key = match action {
            3 => *key,
            4 => key.wrapping_add_signed(choices.any::<i8>().into()),
            5 => key.wrapping_add(1 << choices.below(64)),
            6 => key.wrapping_sub(1 << choices.below(64)),
            7 => choices.below(4) as u64,
            _ => key.wrapping_add(1),
        };
        let mut lone_key = if action == 8 { choices.any() } else { 0 };
        let data = write(choices, sender, if action == 8 { &mut lone_key } else { key });
        let mut datagram = Datagram { at, channel: sender % CHANNELS, sender, data };
        let length = datagram.data.len();
        match action {
            9 => datagram.data.truncate(choices.below(length)),
            10 => datagram.data[choices.below(length)] = choices.any(),
            11 if !sent.is_empty() => {
                let back = choices.below(sent.len().min(64));
                datagram = Datagram { at, ..sent[sent.len() - 1 - back].clone() };
            }
            _ => {}
        }
        sent.push(datagram);
    }
    sent
}

/// The options of a stage that joins sources.
pub fn join_options(choices: &mut Choices<'_>) -> String {
    let sources = choices.one_of(&["", ",sources=1", ",sources=2", ",sources=4"]);
    format!("ordered={}{sources}", choices.any::<bool>())
}

pub fn play(stage: &str, sent: &[Datagram]) -> Outcome {
    play_into(None, stage, sent)
}

/// Plays the datagrams, and checks what all of these stages promise. An even number get a `hold`.
/// With a `buffer_size`, the CLOP takes just the stage's channels, so it can be written to ahead.
pub fn play_into(buffer_size: Option<usize>, stage: &str, sent: &[Datagram]) -> Outcome {
    let hold = if sent.len().is_multiple_of(2) { format!(",hold={HOLD}ns") } else { String::new() };
    let memory = (96 << 10) + buffer_size.unwrap_or(0);
    let (mut rig, mut reader) = rig(CHANNELS, &[&format!("{stage}{hold},memory={memory}")]);
    if let Some(size) = buffer_size {
        let mut spec = ClopSpec { timeout: 0, details: true, ..ClopSpec::new(2, size) };
        spec.filter.channels.truncate(CHANNELS.into());
        rig.engine.router.remove(0, 0);
        (_, reader) = rig.register(&spec);
    }
    let outcome = play_through((rig, reader), sent);
    assert_eq!(outcome.ledger.received, sent.len() as u64, "{stage}");
    assert_eq!(outcome.ledger.emitted, outcome.records.len() as u64, "{stage}");
    assert!(
        hold.is_empty() || outcome.records.iter().all(|out| out.at - out.arrival <= HOLD),
        "{stage} held too long"
    );
    outcome
}

/// Checks that all that came out went in, as often at least, and says how much did not come out.
#[track_caller]
pub fn left_over<T: Hash + Eq + Debug>(
    went_in: impl IntoIterator<Item = T>,
    came_out: impl IntoIterator<Item = T>,
) -> u64 {
    let mut stock = HashMap::<T, u64>::new();
    went_in.into_iter().for_each(|item| *stock.entry(item).or_default() += 1);
    for item in came_out {
        match stock.get_mut(&item) {
            Some(count @ 1..) => *count -= 1,
            _ => panic!("made up, or sent out twice: {item:?}"),
        }
    }
    stock.values().sum()
}
