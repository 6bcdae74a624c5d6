//! Boards that number their events alike, and the faults that befall them.

use fastrand::Rng;

use super::model::Record;
use crate::rig::play::{MS, US};

const EVENTS: i64 = 60;
const FIRST_KEY: i64 = 1000;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Loss,
    Copies,
    Disorder,
    /// One board's datagrams queue up on the way, and then come at once.
    Stall,
    /// One board stays behind the others.
    Lag,
    Silence,
    WildKey,
    /// One board counts from zero again.
    Reboot,
    /// One board's keys leap ahead, and stay there.
    Leap,
    /// One board sends some old records again.
    Echo,
    /// All boards pause, and count from their first key again.
    Restart,
    Pause,
}

impl Fault {
    pub const ALL: [Self; 12] = {
        use Fault::*;
        [Loss, Copies, Disorder, Stall, Lag, Silence, WildKey, Reboot, Leap, Echo, Restart, Pause]
    };

    fn befall(self, rng: &mut Rng, boards: usize, sent: &mut Vec<Record>) {
        let (board, from) = (rng.usize(..boards), sent[rng.usize(sent.len() / 8..sent.len())]);
        let span = rng.choice([10 * MS, 80 * MS, 400 * MS, 1500 * MS]).unwrap() + rng.u64(..MS);
        let spoil = |mut own: Record| {
            let is_hit = own.source == board && own.key >= from.key;
            match self {
                Self::Loss if rng.u8(..20) == 0 => return vec![],
                Self::Copies if rng.u8(..10) == 0 => {
                    return vec![own, Record { at: own.at + rng.u64(1..5 * MS), ..own }];
                }
                Self::Disorder => own.at += rng.u64(..20 * MS),
                Self::Stall if is_hit => own.at = own.at.max(from.at + span),
                Self::Lag if is_hit => own.at += span,
                Self::Silence if is_hit && own.at < from.at + span => return vec![],
                Self::WildKey if own == from => own.key += rng.i64(10_000..1 << 20),
                Self::Reboot if is_hit => own.key -= from.key,
                Self::Leap if is_hit => own.key += 100_000,
                Self::Echo if is_hit && own.key < from.key + 3 => {
                    return vec![own, Record { at: own.at + span, ..own }];
                }
                Self::Restart if own.key >= from.key => {
                    (own.at, own.key) = (own.at + span, own.key - from.key + FIRST_KEY);
                }
                Self::Pause if own.at >= from.at => own.at += span,
                _ => {}
            }
            vec![own]
        };
        *sent = sent.iter().copied().flat_map(spoil).collect();
    }
}

/// Each board sends `parts` records for each key. They come in order of arrival.
pub fn generate(rng: &mut Rng, boards: usize, parts: usize, faults: &[Fault]) -> Vec<Record> {
    let (period, mut sent) = (rng.choice([3 * MS, 17 * MS, 70 * MS]).unwrap(), Vec::new());
    for event in 0..EVENTS {
        for slot in 0..boards * parts {
            let at = event as u64 * period + slot as u64 * 50 * US + rng.u64(..40 * US);
            let (key, serial) = (FIRST_KEY + event, sent.len() as u32 + 1);
            sent.push(Record { source: slot / parts, key, slot: slot as u8, serial, at });
        }
    }
    faults.iter().for_each(|fault| fault.befall(rng, boards, &mut sent));
    sent.sort_by_key(|record| record.at);
    sent
}
