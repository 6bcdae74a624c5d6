//! Datagrams of several lengths: `length` in an expression, and `take` in `assemble`.

use crate::rig::play::{datagrams, play, refusal};

/// The arrays of two slots of 3 bytes, and what was dropped.
fn assemble(take: &str, payloads: &[&[u8]]) -> (Vec<Vec<u8>>, u64) {
    let spec = format!("assemble:key=u8@0,slot=u8@1,slots=2,size=3,{take}");
    let outcome = play(&[&spec], &datagrams(payloads));
    assert!(outcome.dropped().iter().all(|&(reason, _)| reason == "malformed"));
    let arrays = outcome.data().iter().map(|frame| frame[..6].to_vec()).collect();
    (arrays, outcome.dropped().iter().map(|&(_, count)| count).sum())
}

#[test]
fn length_guards_a_field_that_short_datagrams_lack() {
    let sent = datagrams([&[][..], &[7], &[0, 7], &[0, 8], &[0, 7, 0]]);
    let outcome = play(&["filter:keep=length==2 && u8@1==7"], &sent);
    assert_eq!(outcome.data(), [[0, 7]]);
    assert_eq!((outcome.counter("filtered"), outcome.dropped()), (4, vec![]));
}

#[test]
fn length_is_no_constant() {
    let outcome = play(&["filter:keep=6/length==3"], &datagrams([&[][..], &[1], &[1, 2]]));
    assert_eq!((outcome.data(), outcome.dropped()), (vec![vec![1, 2]], vec![("malformed", 1)]));
    assert!(refusal("reorder:wrap=length+16").contains("is not a number"));
}

#[test]
fn a_short_payload_leaves_nothing_of_the_frame_before() {
    let sent: [&[u8]; 4] = [&[0, 0, 1, 2, 3], &[0, 1, 4, 5, 6], &[1, 0, 7], &[1, 1]];
    let arrays = vec![vec![1, 2, 3, 4, 5, 6], vec![7, 0, 0, 0, 0, 0]];
    assert_eq!(assemble("skip=2,take=length-2", &sent), (arrays, 0));
}

#[test]
fn a_stated_length_must_fit_the_datagram_and_the_slot() {
    let (before_a_trailer, cut_off) = (&[0, 0, 3, 1, 2, 9], &[0, 1, 4, 1, 2]);
    let (too_long, negative) = (&[0, 1, 5, 1, 2, 3, 4], &[0, 1, 0, 1, 2, 3]);
    let sent: [&[u8]; 4] = [before_a_trailer, cut_off, too_long, negative];
    assert_eq!(assemble("skip=3,take=u8@2-1", &sent), (vec![vec![1, 2, 0, 0, 0, 0]], 3));
}

#[test]
fn a_constant_that_no_slot_can_take_is_refused() {
    let message = refusal("assemble:slot=u8@4,slots=2,size=3,take=4");
    assert!(message.contains("cannot take 4 bytes into a slot of 3"), "{message}");
}
