//! `reorder`, `sort`, `merge` and `assemble`: each record comes out intact once, or is counted once.

use std::collections::{HashMap, HashSet};

use clop::{Frame, Merged};

use crate::input::Choices;
use crate::rig::play::{Datagram, Outcome};
use crate::traffic::{self, join_options, left_over, play, play_into};

/// A little-endian key at a record's start, and what tells sources apart.
struct Keys {
    bits: u32,
    by: &'static str,
}

impl Keys {
    fn choose(choices: &mut Choices<'_>) -> Self {
        let bits = choices.one_of(&[32, 64, 16, 8, 4, 63]);
        Self { bits, by: choices.one_of(&["flow", "sender", "channel", "none"]) }
    }

    fn options(&self) -> String {
        format!("bits={},endian=little,by={}", self.bits, self.by)
    }

    fn wrap(&self, key: u64) -> u64 {
        key & u64::MAX >> (64 - self.bits)
    }

    fn of(&self, record: &[u8]) -> u64 {
        self.wrap(record.iter().take(8).rfold(0, |key, &byte| key << 8 | u64::from(byte)))
    }
}

/// Each has a serial number after its key, and some are long enough to fill the stage's memory.
/// Most have the `usual` length.
fn datagrams(choices: &mut Choices<'_>, usual: usize) -> Vec<Datagram> {
    let mut serial = 0_u16;
    traffic::datagrams(choices, |choices, _, key| {
        serial += 1;
        let mut data = [&key.to_le_bytes()[..], &serial.to_le_bytes()].concat();
        data.resize(
            choices.one_of(&[usual, usual, usual, usual + 1, 16, 130, 1500, 9000]),
            serial as u8,
        );
        data
    })
}

fn dropped(outcome: &Outcome) -> u64 {
    outcome.ledger.dropped.values().sum()
}

fn check_unchanged(sent: &[Datagram], outcome: &Outcome) {
    let went_in = sent.iter().map(|own| (own.at, own.sender, &own.data));
    let came_out = outcome.records.iter().map(|out| (out.arrival, out.sender, &out.data));
    assert_eq!(left_over(went_in, came_out), dropped(outcome));
}

pub fn reorder(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let keys = Keys::choose(choices);
    let window = choices.one_of(&[4, 1, 2, 20, 64]).min(1_u64 << (keys.bits - 2));
    let sent = datagrams(choices, 10);
    let outcome = play(&format!("reorder:{},window={window}", keys.options()), &sent);
    check_unchanged(&sent, &outcome);

    // But for restarts, a source's numbers go up by one and the gap that is reported.
    let mut latest = HashMap::new();
    for out in outcome.records.iter().filter(|out| !out.is_stray) {
        let source = match keys.by {
            "none" => 0,
            "channel" => out.sender % 2,
            _ => out.sender,
        };
        let (key, gap) = (keys.of(&out.data), out.missing_before);
        let follows = |last: u64| keys.wrap(last.wrapping_add(1 + u64::from(gap))) == key;
        assert!(
            latest.insert(source, key).is_none_or(follows) || gap == u32::MAX || out.starts_run
        );
    }
}

pub fn sort(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let (keys, options) = (Keys::choose(choices), join_options(choices));
    let sent = datagrams(choices, 10);
    let outcome = play(&format!("sort:{},{options}", keys.options()), &sent);
    check_unchanged(&sent, &outcome);

    let is_far_from_wrapping = sent.iter().all(|own| keys.of(&own.data) >> (keys.bits - 3) == 0);
    if is_far_from_wrapping {
        let in_order = outcome.records.iter().filter(|out| !out.is_stray);
        assert!(in_order.is_sorted_by(|a, b| b.starts_run || keys.of(&a.data) <= keys.of(&b.data)));
    }
}

pub fn merge(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let (keys, options) = (Keys::choose(choices), join_options(choices));
    let (tolerance, parts) =
        (choices.one_of(&[0, 0, 1, 3, u64::MAX]), choices.one_of(&[1, 2, 3, usize::MAX]));
    let sent = datagrams(choices, 10);
    let count = if parts == usize::MAX { "any".into() } else { parts.to_string() };
    let stage = format!("merge:{},{options},tolerance={tolerance},parts={count}", keys.options());
    let outcome = play(&stage, &sent);

    let (mut came_out, mut incomplete) = (Vec::new(), 0);
    for out in &outcome.records {
        let event = Merged::parse(&out.data).unwrap();
        let fragments: Vec<_> = event.fragments().collect();
        let mut numbers = HashSet::new();
        let mut by_source = fragments.chunk_by(|a, b| a.source.number == b.source.number);
        assert!(by_source.all(|own| own.len() <= parts && numbers.insert(own[0].source.number)));
        let lead = |data| keys.wrap(keys.of(data).wrapping_sub(event.key()));
        assert!(fragments.iter().any(|part| lead(part.data) == 0));
        assert!(fragments.iter().all(|part| lead(part.data) <= tolerance && part.offset % 8 == 0));
        incomplete += u64::from(event.absent().count() > 0 && !out.is_stray);
        came_out
            .extend(fragments.iter().map(|part| (part.source.sender.unwrap().port(), part.data)));
    }
    let went_in = sent.iter().map(|own| (own.sender, &own.data[..]));
    assert_eq!(left_over(went_in, came_out), dropped(&outcome));
    assert_eq!(incomplete, outcome.counter("incomplete"));
}

pub fn assemble(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let (keys, options) = (Keys::choose(choices), join_options(choices));
    let options =
        choices.one_of(&[&*options, &*options, "each=source", "each=source,step=0", "step=0"]);
    // The last frames take over half a buffer, and so are drafted in the CLOP.
    let (slots, size) = choices.one_of(&[(4, 10), (1, 10), (2, 10), (12, 10), (4, 4200)]);
    let sent = datagrams(choices, size);
    let layout = format!("slot=u8@8%{slots},slots={slots},size={size}");
    let stage = format!("assemble:{},{options},{layout}", keys.options());
    let outcome = play_into((size > 10).then_some(32 << 10), &stage, &sent);

    let (mut came_out, mut missing) = (Vec::new(), 0);
    for out in &outcome.records {
        let frame = Frame::parse(&out.data).unwrap();
        for (slot, bytes) in frame.array().chunks(size).enumerate() {
            if frame.slot(slot).is_some() {
                assert_eq!((keys.of(bytes), usize::from(bytes[8]) % slots), (frame.key(), slot));
                came_out.push(bytes);
            } else {
                assert_eq!(bytes, vec![0; size]);
                missing += u64::from(!out.is_stray);
            }
        }
    }
    let went_in = sent.iter().map(|own| &own.data[..own.data.len().min(size)]);
    assert_eq!(left_over(went_in, came_out), dropped(&outcome));
    assert_eq!(missing, outcome.counter("missing_slots"));
}
