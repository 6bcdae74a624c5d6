//! `array` after `assemble` with columns: each element is that of the frame without `array`, and a
//! frame with any damage to its ending is refused or reads without a panic.

use clop::{Array, Format, Frame};

use crate::input::Choices;
use crate::rig::play::play_on;
use crate::traffic;

const LAYOUTS: [&str; 4] = [
    "slot=u8@2,slots=4,size=16",
    "at=u8@2*16,bytes=64",
    "at=u8@2*16,bytes=u8@3,max=64",
    "at=u8@2*16,last=u8@3<8,max=64",
];

pub fn check(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let (layout, leader) = (choices.one_of(&LAYOUTS), choices.one_of(&["", "leader=u8@2>3"]));
    let columns = choices.one_of(&["", "column.a=u8@3", "column.a=u64le@-9,column.b=9/u8@2"]);
    let assemble =
        format!("assemble:key=u16le@0,skip=4,take=length-4,{layout},{leader},{columns},memory=96k");
    let (bits, width, is_turned) = (1 + choices.below(32), 1 + choices.below(4), choices.any());
    let (rows, axes) = (choices.one_of(&["-1", "1", "3"]), if is_turned { "1x0" } else { "0x1" });
    let array = format!("array:type=u{bits}le,shape={rows}x{width},axes={axes}");
    let damage: [(u8, u8); 2] = choices.any();
    let sent = traffic::datagrams(choices, |choices, sender, key| {
        let place = ((sender + u16::from(choices.any::<u8>() % 5)) % 5) as u8;
        let header = [*key as u8, (*key >> 8) as u8, place, choices.one_of(&[64, 0, 7, 33, 65])];
        let first = choices.any::<u8>();
        let payload = (0..choices.one_of(&[16, 0, 5, 17])).map(|n| first ^ n ^ n << 4);
        header.into_iter().chain(payload).collect()
    });

    let (bare, typed) = (play_on(2, &[&assemble], &sent), play_on(2, &[&assemble, &array], &sent));
    assert_eq!(bare.records.len(), typed.records.len());
    for (before, after) in bare.records.iter().zip(&typed.records) {
        assert!(Some(before.data.len()) <= bare.ledger.record_bytes);
        assert!(Some(after.data.len()) <= typed.ledger.record_bytes);
        let array = Array::new(&typed.ledger.format, &after.data).unwrap();
        let (sent, frame) = (Frame::parse(&before.data).unwrap(), array.frame().unwrap());
        assert!(frame.key() == sent.key() && frame.columns().eq(sent.columns()));
        let beyond = sent.array().len()..frame.slots() * frame.size();
        assert!(frame.holes().flatten().eq(sent.holes().flatten().chain(beyond)));

        let bit =
            |at: usize| sent.array().get(at / 8).map_or(0, |byte| u32::from(byte >> (at % 8) & 1));
        let elements = array.bytes().chunks(array.dtype().size());
        let rows = elements.len() / width;
        for (at, element) in elements.enumerate() {
            let number = if is_turned { at % rows * width + at / rows } else { at };
            let value: u32 = (0..bits).map(|n| bit(number * bits + n) << n).sum();
            assert_eq!(element, &value.to_le_bytes()[..element.len()]);
        }

        let mut damaged = after.data.clone();
        for (back, byte) in damage {
            damaged[after.data.len().saturating_sub(1 + usize::from(back % 64))] = byte;
        }
        read_all(&typed.ledger.format, &damaged);
    }
}

fn read_all(format: &Format, record: &[u8]) {
    let Some(frame) = Frame::parse(record) else { return };
    assert!(record.starts_with(frame.array()) && frame.columns().count() <= 16);
    assert!(frame.holes().all(|hole| hole.end <= frame.slots() * frame.size()));
    assert!((0..100).filter_map(|number| frame.slot(number)).all(|own| own.len() <= frame.size()));
    if let Some(array) = Array::new(format, record) {
        assert_eq!(array.shape().product::<usize>() * array.dtype().size(), array.bytes().len());
    }
}
