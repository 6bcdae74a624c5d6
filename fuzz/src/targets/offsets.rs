//! `assemble` with `at`: each byte comes out at its own place, unless a counter tells of a loss.

use std::collections::HashSet;

use clop::Frame;

use crate::input::Choices;
use crate::traffic::{self, join_options, play};

/// A key of 16 bits, an offset, a length, and how many bytes follow before the payload.
const HEADER: usize = 5;
const MAX: u64 = 40;

pub fn check(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let stream_bytes = choices.one_of(&[None, None, None, Some(16), Some(1), Some(7), Some(MAX)]);
    let layout = match (stream_bytes, choices.one_of(&["bytes=u8@3", "last=u8@3<8"])) {
        (Some(bytes), _) => format!("at=u16le@0*8+u8@2,bytes={bytes}"),
        (None, end) => format!("key=u16le@0,at=u8@2,{end},max={MAX}"),
    };
    let sources =
        choices.one_of(&["", ",by=none", ",each=source", ",step=0", ",each=source,step=0"]);
    let options = if sources.contains("each") { String::new() } else { join_options(choices) };
    let sent = traffic::datagrams(choices, |choices, sender, key| {
        let at = [8 * (sender % 4) as u8, choices.any()][choices.below(8) / 7];
        let at = if stream_bytes.is_some() { at % 8 } else { at };
        let (length, padding) = (choices.one_of(&[32, 8, 0, 7, 40, 41]), choices.below(3));
        let header = [*key as u8, (*key >> 8) as u8, at, length, padding as u8];
        let first = choices.any::<u8>();
        let payload = (0..choices.one_of(&[8, 8, 0, 1, 13, 50])).map(|n| first.wrapping_add(n) | 1);
        header.into_iter().chain(vec![0; padding]).chain(payload).collect()
    });
    let outcome = play(&format!("assemble:{layout},skip={HEADER}+u8@4{sources},{options}"), &sent);

    // A byte's frame, its place there, and its value.
    let mut went_in = HashSet::new();
    for data in sent.iter().map(|own| &own.data) {
        let Some(&[low, high, at, _, padding]) = data.first_chunk::<HEADER>() else { continue };
        let key = u64::from(u16::from_le_bytes([low, high]));
        for (&byte, at) in data.iter().skip(HEADER + usize::from(padding)).zip(u64::from(at)..) {
            let in_stream = |bytes| ((8 * key + at) / bytes, (8 * key + at) % bytes);
            went_in.insert((stream_bytes.map_or((key, at), in_stream), byte));
        }
    }
    let (mut came_out, mut missing) = (HashSet::new(), 0);
    for out in &outcome.records {
        assert!(Some(out.data.len()) <= outcome.ledger.record_bytes);
        let frame = Frame::parse(&out.data).unwrap();
        assert!(frame.holes().flatten().all(|at| frame.array()[at] == 0));
        assert_eq!(frame.holes().flatten().count(), frame.missing());
        missing += if out.is_stray { 0 } else { frame.missing() as u64 };
        let came = (0..frame.slots()).filter_map(|at| Some((at as u64, frame.slot(at)?[0])));
        came_out.extend(came.map(|(at, byte)| ((frame.key(), at), byte)));
    }
    assert!(came_out.is_subset(&went_in), "made up, or in the wrong place");
    assert_eq!(missing, outcome.counter("missing_bytes"));
    let is_lossless = outcome.dropped().iter().all(|&(reason, _)| reason == "duplicate");
    if is_lossless && outcome.counter("trimmed") == 0 {
        assert_eq!(came_out.len(), went_in.len(), "lost without a count");
    }
}
