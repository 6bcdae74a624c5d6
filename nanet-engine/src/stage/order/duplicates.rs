//! Duplicates: one source's same key and slot, with the same bytes. One that comes within the grace
//! is dropped at once. A later copy is parked first, as it may be of an identical run.

use super::seen::{Name, Seen};
use super::track::Track;
use super::{ANY_PARTS, Part, Position, Rules};

/// Stands for the slot in the entry that counts a source's parts of a key.
const COUNT: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    /// The source had sent so many parts of the key before.
    New(u32),
    Duplicate,
    /// A duplicate that has come after the grace, and within the patience.
    Copy,
    /// Its place is taken, and it is neither.
    Repeat,
}

/// The parts of an event have no slots, so their bytes tell them apart.
#[inline(always)]
fn place_of(part: &Part, rules: &Rules) -> (Position, u32) {
    (part.position, if rules.parts > 1 { part.hash as u32 >> 1 } else { part.slot })
}

#[inline(always)]
fn name(track: &Track, (position, slot): (Position, u32)) -> Name {
    Name { position: position as u64, slot, track: track.number }
}

/// The comparison of tuples takes three times as many steps.
#[inline(always)]
fn is_above(Track { ceiling, .. }: &Track, (position, slot): (Position, u32)) -> bool {
    position + Position::from(slot > ceiling.1) > ceiling.0
}

/// Whether a part at this position is above all that its source has sent, and so is new.
#[inline(always)]
pub fn is_above_all(track: &Track, position: Position, part: &Part, rules: &Rules) -> bool {
    is_above(track, (position, place_of(part, rules).1))
}

#[inline(always)]
pub fn novelty(track: &Track, part: &Part, rules: &Rules, seen: &mut Seen) -> Novelty {
    let place = place_of(part, rules);
    if is_above_all(track, part.position, part, rules) {
        return Novelty::New(0);
    }
    match seen.find(name(track, place)) {
        Some(twin) if twin.value == part.hash => match part.since - twin.time {
            age if age < rules.grace => Novelty::Duplicate,
            age if age < rules.patience => Novelty::Copy,
            _ => Novelty::Repeat,
        },
        Some(_) if rules.parts == 1 => Novelty::Repeat,
        _ if matches!(rules.parts, 1 | ANY_PARTS) => Novelty::New(0),
        _ => match seen
            .find(name(track, (part.position, COUNT)))
            .map_or(0, |count| count.value as u32)
        {
            count if count < rules.parts => Novelty::New(count),
            _ => Novelty::Repeat,
        },
    }
}

/// Whether a copy's bytes also came a lap of the key earlier, so that it may just be the next lap's.
pub fn comes_each_lap(track: &Track, copy: &Part, rules: &Rules, seen: &mut Seen) -> bool {
    let lap_before = (copy.position - rules.wrap.range, place_of(copy, rules).1);
    rules.wrap.is_narrow()
        && seen.find(name(track, lap_before)).is_some_and(|old| old.value == copy.hash)
}

/// Remembers a part, before which its source had sent `count` of the key.
#[inline(always)]
pub fn remember_part(track: &mut Track, part: &Part, count: u32, rules: &Rules, seen: &mut Seen) {
    remember(track, place_of(part, rules), part.hash, part.since, seen);
    if !matches!(rules.parts, 1 | ANY_PARTS) {
        remember(track, (part.position, COUNT), u64::from(count) + 1, part.since, seen);
    }
}

#[inline(always)]
pub fn remember(track: &mut Track, place: (Position, u32), value: u64, time: u64, seen: &mut Seen) {
    if is_above(track, place) {
        track.ceiling = place;
    }
    seen.add(name(track, place), value, time);
}
