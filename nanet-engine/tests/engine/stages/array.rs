//! `array`, against a model that moves one bit and one element at a time.

use clop::{Array, Dtype, Frame, Kind};
use fastrand::Rng;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{Datagram, Outcome, assert_refused, datagrams, play};

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Frame 7 in payloads of `size` bytes, each after its key and its slot.
fn slots(frame: &[u8], size: usize) -> Vec<Datagram> {
    datagrams(frame.chunks(size).zip(0_u8..).map(|(payload, slot)| [&[7, slot], payload].concat()))
}

fn by_slot(slots: usize, size: usize) -> String {
    format!("assemble:key=u8@0,slot=u8@1,slots={slots},size={size},skip=2,take=length-2")
}

/// Each record's shape and bytes.
fn arrays(outcome: &Outcome) -> Vec<(Vec<usize>, Vec<u8>)> {
    let read = |record: &Vec<u8>| {
        assert!(Some(record.len()) <= outcome.ledger.record_bytes);
        let array = Array::new(&outcome.ledger.format, record).unwrap();
        (array.shape().collect(), array.bytes().to_vec())
    };
    outcome.data().iter().map(read).collect()
}

fn unpack(sent: &[u8], bits: usize, is_signed: bool, is_big: bool, count: usize) -> Vec<u8> {
    let bit = |at: usize| u64::from(sent[at / 8] >> if is_big { 7 - at % 8 } else { at % 8 } & 1);
    let sample = |number: usize| {
        let weight = |n| if is_big { bits - 1 - n } else { n };
        let value: u64 = (0..bits).map(|n| bit(number * bits + n) << weight(n)).sum();
        let is_negative = is_signed && value >> (bits - 1) == 1;
        let value = i128::from(value) - (i128::from(is_negative) << bits);
        value.to_le_bytes()[..bits.div_ceil(8).next_power_of_two()].to_vec()
    };
    (0..count).flat_map(sample).collect()
}

#[test]
fn every_width_sign_and_order_unpacks_across_datagrams() {
    const COUNT: usize = 4999;
    for bits in (1..=32).chain([64]) {
        let sent = noise(bits as u64, (COUNT * bits).div_ceil(8));
        for (sign, order) in [("u", "le"), ("u", "be"), ("i", "le"), ("i", "be")] {
            let array = format!("array:type={sign}{bits}{order},shape={COUNT}");
            let expected = [(vec![COUNT], unpack(&sent, bits, sign == "i", order == "be", COUNT))];
            let framed =
                play(&[&by_slot(sent.len().div_ceil(211), 211), &array], &slots(&sent, 211));
            assert!(arrays(&framed) == expected, "{array}");
            assert!(arrays(&play(&[&array], &datagrams([sent.clone()]))) == expected, "{array}");
            assert_eq!(framed.ledger.format.dtype.name().starts_with('u'), sign == "u");
        }
    }
}

#[test]
fn values_have_their_own_type_and_no_other() {
    let outcome =
        play(&["array:type=f32be"], &datagrams([[1.5_f32, -2.0].map(f32::to_be_bytes).concat()]));
    let array = Array::new(&outcome.ledger.format, &outcome.records[0].data).unwrap();
    assert_eq!((array.values(), array.values::<u32>()), (Some(&[1.5_f32, -2.0][..]), None));

    let twelve = |order| {
        let outcome =
            play(&[&format!("array:type=u12{order}")], &datagrams([vec![0x12, 0x34, 0x56]]));
        let array = Array::new(&outcome.ledger.format, &outcome.records[0].data).unwrap();
        array.values::<u16>().unwrap().to_vec()
    };
    assert_eq!([twelve("le"), twelve("be")], [[0x412, 0x563], [0x123, 0x456]]);
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn a_turn_puts_every_element_in_its_place(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let (size, mut shape) = (1 << rng.usize(..4), Vec::new());
        for _ in 0..rng.usize(2..6) {
            let length = rng.choice([1, 2, 2, 3, 4, 4, 8, 16, 17, 32, 67, 130]).unwrap();
            shape.push(if shape.iter().product::<usize>() * length < 20_000 { length } else { 1 });
        }
        let mut axes = Vec::from_iter(0..shape.len());
        rng.shuffle(&mut axes);
        let sent = noise(seed, size * shape.iter().product::<usize>());

        let element = |mut number: usize| {
            let mut at = 0;
            for &axis in axes.iter().rev() {
                at += number % shape[axis] * shape[axis + 1..].iter().product::<usize>();
                number /= shape[axis];
            }
            &sent[at * size..][..size]
        };
        let turned = Vec::from_iter((0..sent.len() / size).flat_map(element).copied());
        let list = |all: &[usize]| Vec::from_iter(all.iter().map(usize::to_string));
        let mut lengths = list(&shape);
        if rng.bool() {
            lengths[rng.usize(..shape.len())] = "-1".into();
        }
        let (lengths, order) = (lengths.join("x"), list(&axes).join("x"));
        let spec = format!("array:type=u{}le,shape={lengths},axes={order}", 8 * size);
        let expected = [(Vec::from_iter(axes.iter().map(|&axis| shape[axis])), turned)];
        assert!(arrays(&play(&[&spec], &datagrams([sent.clone()]))) == expected, "{spec}");
    }
}

#[test]
fn a_plain_type_leaves_a_frame_as_it_is() {
    let (assemble, sent) = (by_slot(4, 6), slots(&noise(1, 24), 6));
    let typed = play(&[&assemble, "filter:keep=1", "array:type=i16le,shape=-1x4"], &sent);
    assert_eq!(typed.records, play(&[&assemble], &sent).records);
    let format = typed.ledger.format;
    assert_eq!((format.kind, format.dtype), (Kind::Slots, Dtype::I16));
    assert_eq!(format.fixed_shape(), Some(vec![3, 4]));
}

#[test]
fn a_frame_keeps_its_key_mask_and_columns_and_has_the_documented_bytes() {
    let mut sent = slots(&[0x21, 0x43, 0x65, 0x87, 0xa9], 2);
    sent.remove(1);
    let assemble = by_slot(3, 2) + ",column.first=u8@2,column.none=u8@9";
    let outcome = play(&[&assemble, "array:type=u4le,shape=2x5,axes=1x0"], &sent);
    let record = [
        &[1, 0, 2, 0, 3, 0, 4, 9, 0, 10, 0, 0, 0, 0, 0, 0][..],
        &[0b101, 0, 0, 0, 0, 0, 0, 0],
        &[0x21, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        &[10, 0, 0, 0, 2, 0, 0b01, 0],
        &[7, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 48, 0, b'A', b'S'],
    ]
    .concat();
    assert_eq!(outcome.data(), [&record[..]]);
    let array = Array::new(&outcome.ledger.format, &record).unwrap();
    assert_eq!(["first", "none", "other"].map(|name| array.column(name)), [Some(0x21), None, None]);
    assert!(array.shape().eq([5, 2]) && array.frame().unwrap().holes().eq(std::iter::once(2..4)));
    assert_eq!((outcome.counter("padding_bytes"), outcome.ledger.warnings.len()), (1, 0));
}

#[test]
fn a_frame_that_is_too_short_ends_in_a_hole() {
    let assemble = "assemble:key=u8@0,at=u8@1,last=u8@2,skip=3";
    let sent = datagrams([
        vec![1, 2, 0, 5, 6],
        vec![2, 0, 1, 7, 8, 9],
        vec![3, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9],
    ]);
    let outcome = play(&[assemble, "array:type=u8,shape=8"], &sent);
    let bytes = [[0, 0, 5, 6, 0, 0, 0, 0], [7, 8, 9, 0, 0, 0, 0, 0], [1, 2, 3, 4, 5, 6, 7, 8]];
    assert_eq!(arrays(&outcome), bytes.map(|own| (vec![8], own.to_vec())));
    let holes = |record: &Vec<u8>| {
        let frame = Frame::parse(record).unwrap();
        (frame.missing(), Vec::from_iter(frame.holes().flat_map(|hole| [hole.start, hole.end])))
    };
    let expected = [(6, vec![0, 2, 4, 8]), (5, vec![3, 8]), (0, vec![])];
    assert_eq!(Vec::from_iter(outcome.data().iter().map(holes)), expected);
    assert_eq!(outcome.counter("missing_bytes"), 3 + 5);
}

#[test]
fn plain_records_that_do_not_fit_are_counted_and_pass_their_gaps_on() {
    let sent = datagrams([vec![0, 1, 2, 3], vec![2, 1, 2], vec![3; 9]]);
    for order in ["le", "be"] {
        let with =
            |more| play(&["reorder:key=u8@0", &format!("array:type=u16{order},{more}")], &sent);
        let fixed = with("shape=2");
        assert_eq!((fixed.dropped(), fixed.records[1].missing_before), (vec![("malformed", 1)], 1));
        assert!(fixed.ledger.warnings[0].message.starts_with("takes 4 of a record's 9 bytes"));
        let free = with("max=6");
        assert!(arrays(&free).iter().map(|(shape, _)| shape[0]).eq([2, 1]));
        assert_eq!((free.dropped(), free.counter("padding_bytes")), (vec![("too_large", 1)], 1));
    }
}

#[test]
fn more_than_padding_beyond_the_shape_is_a_loss() {
    let (frame, record) = (slots(&[1; 400], 100), datagrams([vec![1; 400]]));
    for (is_frame, shape, counts) in [
        (true, "301", [99, 0]),
        (true, "300", [0, 1]),
        (true, "-1x250", [0, 1]),
        (false, "337", [63, 0]),
        (false, "336", [0, 1]),
        (false, "-1x300", [0, 1]),
    ] {
        let array = format!("array:type=u8,shape={shape}");
        let outcome = match is_frame {
            true => play(&[&by_slot(4, 100), &array], &frame),
            false => play(&[&array], &record),
        };
        let found = ["padding_bytes", "trimmed"].map(|name| outcome.counter(name));
        assert_eq!((found, outcome.ledger.warnings.len() as u64), (counts, counts[1]), "{shape}");
    }
}

#[test]
fn samples_in_the_last_slot_are_no_padding_but_a_footer_is() {
    for (samples, counts) in [(300 + 64, [199, 0]), (400, [0, 1])] {
        let mut frame = noise(1, samples);
        frame.resize(500, 0);
        let outcome = play(&[&by_slot(2, 250), "array:type=u8,shape=301"], &slots(&frame, 250));
        assert_eq!(["padding_bytes", "trimmed"].map(|name| outcome.counter(name)), counts);
    }
}

#[test]
fn bad_options_are_refused_with_the_remedy() {
    let cases = [
        ("shape=4", "add type=TYPE"),
        ("type=u16", "write u16le or u16be"),
        ("type=u33le", "1 to 32 or 64 bits"),
        ("type=é", "1 to 32 or 64 bits"),
        ("type=u8,shape=0x4", "such as 512x1024"),
        ("type=u8,shape=-1x-1", "One may be -1"),
        ("type=u8,shape=4294967296x4294967296", "at most 2^30"),
        ("type=u64le,shape=1024x1024x128", "at most 512MiB"),
        ("type=u8,shape=2x3x4,axes=1x0", "as in 2x1x0"),
        ("type=u8,shape=2x3,axes=1x1", "as in 1x0"),
    ];
    assert_refused("array:", &cases);
    for (stages, cause) in [
        (
            [&by_slot(4, 6), "array:type=u16le,shape=13"],
            "needs 26 bytes, and a record has at most 24",
        ),
        (["array:type=u8", "array:type=u8"], "follows another"),
    ] {
        let error = crate::Catalog::default().chain([0].into_iter().collect(), &stages).err();
        assert!(error.unwrap().to_string().contains(cause));
    }
}
