//! `inspect`, on headers of counters, constants and noise, with loss and foreign datagrams.

use std::net::{Ipv4Addr, SocketAddr};

use fastrand::Rng;
use nanet_emu::inspect::{Inspection, Trial};
use nanet_emu::stage::{Catalog, Meta, Record};
use nanet_engine::field::Expression;

use crate::input::{Choices, noise};

const DATAGRAMS: u64 = 150;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    noise(rng, 250)
}

/// A field that moves on once in `every` datagrams of a sender.
struct Counter {
    bytes: usize,
    is_big_endian: bool,
    start: u64,
    step: u64,
    every: u64,
    period: u64,
}

pub fn check(input: &[u8]) {
    let mut choices = Choices::new(input);
    let (senders, padding) = (choices.one_of(&[1, 2, 100]), choices.one_of(&[0, 100, 1000]));
    let mut counter = || Counter {
        bytes: choices.one_of(&[1, 2, 3, 4, 8]),
        is_big_endian: choices.any(),
        start: choices.one_of(&[0, 1, 0x1b1b, u64::MAX - 9]),
        step: choices.one_of(&[1, 0, 16, 100, 1000, u64::MAX / 3]),
        every: choices.one_of(&[1, 1, 4, 7]),
        period: choices.one_of(&[u64::MAX, 4, 7]),
    };
    let counters = [(); 5].map(|()| counter());

    let (catalog, channels) = (Catalog::default(), [0].into_iter().collect());
    let stages = ["filter:keep=(u8@0!=3&&length>0)&&u8@1/u8@2<9".into(), "strip:bytes=7".into()];
    let field = ("wide".into(), "u64le@0*u56be@1-u64be@-8*u56le@0".parse().unwrap());
    let mut inspection =
        Inspection::new(&[field], Trial::new(&catalog, channels, &stages).unwrap());
    let (mut meta, mut count) = (Meta::default(), 0);
    for number in 0..DATAGRAMS {
        let mut payload = Vec::new();
        for own in &counters {
            let turns = number / senders / own.every % own.period;
            let value = own.start.wrapping_add(own.step.wrapping_mul(turns));
            let mut bytes = value.to_le_bytes()[..own.bytes].to_vec();
            if own.is_big_endian {
                bytes.reverse();
            }
            payload.extend(bytes);
        }
        payload.resize(payload.len() + padding, 0x1b);
        match choices.any::<u8>() {
            255 => continue,
            253.. => payload.truncate(choices.below(payload.len())),
            250.. => payload.iter_mut().take(70).for_each(|byte| *byte ^= choices.any::<u8>()),
            249 => meta.arrival += u64::from(choices.any::<u32>()),
            _ => meta.arrival += 1000,
        }
        meta.sender = SocketAddr::from((Ipv4Addr::LOCALHOST, (number % senders) as u16)).into();
        inspection.add(&Record::new(&payload, meta));
        count += 1;
    }

    let report = inspection.finish();
    assert_eq!(report.flows.iter().map(|flow| flow.traffic.datagrams).sum::<u64>(), count);
    assert!(report.to_string().bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')));
    serde_json::to_vec(&report).unwrap();
    for field in report.formats.iter().flat_map(|format| &format.fields) {
        field.expression.parse::<Expression>().unwrap();
    }
    // A caret would mark an expression that does not parse.
    assert!(!report.suggestion.doubts.concat().contains('^'), "{report}");
    if let Err(error) = catalog.chain(channels, &report.suggestion.stages) {
        panic!("{error}");
    }
}
