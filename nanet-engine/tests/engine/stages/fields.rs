//! Header fields and expressions, and the options that take them.

use nanet_engine::field::Expression;
use proptest::prelude::*;

use crate::cases;
use crate::rig::play::{assert_same, datagrams, play, refusal};

fn value(text: &str, data: &[u8]) -> Option<i128> {
    text.parse::<Expression>().unwrap().evaluate(data)
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn a_field_is_its_bytes_in_their_order(
        data in prop::collection::vec(any::<u8>(), 0..20), bytes in 2..=8_usize, at in 0..14_usize,
        from in 0..15_u32,
    ) {
        let join = |value: i128, &byte: &u8| (value << 8) | i128::from(byte);
        let (own, bits) = (data.get(at..at + bytes), 8 * bytes);
        let (big, little) =
            (own.map(|own| own.iter().fold(0, join)), own.map(|own| own.iter().rfold(0, join)));
        assert_eq!(value(&format!("u{bits}be@{at}"), &data), big);
        assert_eq!(value(&format!("u{bits}le@{at}"), &data), little);
        let low = little.map(|whole| (whole % (1 << 15)) >> from);
        assert_eq!(value(&format!("u{bits}le@{at}[{from}:15]"), &data), low);
        if own.is_some() {
            assert_eq!(value(&format!("u{bits}be@-{}", data.len() - at), &data), big);
        }
    }
}

#[test]
fn operators_have_their_usual_precedence() {
    for (text, expected) in [
        ("2+3*4", Some(14)),
        ("(2 + 3) * 0x10", Some(80)),
        ("20-5-3", Some(12)),
        ("u8@0/4%2", Some(1)),
        ("(0-u8@0)/4", Some(-2)),
        ("1+1==2 && 3<2 || u8@0>=7", Some(1)),
        ("1 || 0 && 0", Some(1)),
        ("u8@0!=7 && u8@9==1", Some(0)),
        ("u8@1", None),
        ("1/(u8@0-7)", None),
        ("0xffffffffffffffff*0xffffffffffffffff", None),
    ] {
        assert_eq!(value(text, &[7]), expected, "{text}");
    }
}

#[test]
fn a_wrong_expression_has_a_caret_under_the_place() {
    for (text, column, remedy) in [
        ("u8@0+u16@2", 5, "u16le or u16be"),
        ("u12le@0", 0, "the types are"),
        ("u8@1&15", 4, "[FROM:TO]"),
        ("u8@0=1", 4, "=="),
        ("(u8@0+1", 7, "close the parenthesis"),
        ("u32be@-2", 6, "u32be@-4"),
    ] {
        let message = refusal(&format!("filter:keep={text}"));
        let (_, help) = message.split_once("help: ").unwrap();
        assert!(message.contains(&format!("\n    {text}\n    {:column$}^", "")), "{message}");
        assert!(help.contains(remedy), "{message}");
    }
    assert!(refusal("sort:key=u8@0,bits=8").contains("short form"));
    assert!(refusal(&format!("sort:key={}1", "(".repeat(100_000))).contains("at most"));
}

#[test]
fn what_a_filter_leaves_out_is_no_loss() {
    let outcome =
        play(&["filter:keep=u8@0==1"], &datagrams([vec![1, 5], vec![2], vec![], vec![1]]));
    assert_eq!(outcome.data(), [vec![1, 5], vec![1]]);
    assert_eq!((outcome.counter("filtered"), outcome.dropped()), (1, vec![("malformed", 1)]));
}

#[test]
fn declared_keys_wrap_without_a_gap() {
    type Write = fn(u32) -> Vec<u8>;
    let forms: [(&str, Write); 3] = [
        ("key=u8@0[0:4]", |n| vec![(n as u8 % 16) | 0xa0, (n / 16) as u8]),
        ("key=u8@0-1,wrap=255", |n| vec![(n % 255 + 1) as u8, (n / 255) as u8]),
        ("key=u8@1*25+u8@0", |n| vec![(n % 25) as u8, (n / 25) as u8]),
    ];
    for (key, write) in forms {
        let sent = datagrams((0..1000).map(|n| write(n ^ 1)));
        let outcome = play(&[&format!("reorder:{key},window=2")], &sent);
        assert_same(&outcome.data(), &Vec::from_iter((0..1000).map(write)));
        assert!(outcome.ledger.counters.is_empty(), "{key}");
    }
}

#[test]
fn each_stream_of_a_sender_is_a_source() {
    let sent = (0..200_u8).flat_map(|n| [vec![0, n], vec![1, n.wrapping_add(100)]]);
    let sent = datagrams(sent.filter(|data| data != &[1, 150]));
    let outcome = play(&["reorder:key=u8@1,stream=u8@0"], &sent);
    let missing = |n| outcome.ledger.sources[&format!("10.0.0.1:1 stream {n}")]["missing"];
    assert_eq!((outcome.in_order().len(), [0, 1].map(missing)), (399, [0, 1]));
}
