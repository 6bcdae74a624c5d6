//! What an operator types: units, channels, faults and stages.

use std::net::SocketAddr;

use fastrand::Rng;
use na62::{Time, mep, mgp};
use nanet_emu::config::{Fault, Spec};
use nanet_emu::stage::Catalog;
use nanet_engine::units;

use crate::rig::play::{Datagram, MS, play};

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let texts = [
        "1.5MiB",
        "200k",
        "12t",
        "1s 350us",
        "1,4-7",
        "xdp:eth1:7,9",
        "udp:[::1]:7",
        "pcap:run.pcapng@1:7,9",
        "drop=0.01,duplicate=1%,reorder=1,corrupt=0,delay=1ms,seed=7,channel=0",
        "strip:bytes=2",
        "reorder:offset=1,bits=16,endian=big,by=flow,window=8,hold=1ms,memory=96k",
        "sort:by=sender,sources=2,ordered=true,memory=96k",
        "merge:bits=64,tolerance=2,parts=3,by=channel,hold=99years,memory=96k",
        "assemble:key=u8@0/2,slot=u8@1%2,slots=2,size=4,skip=1,take=length%6,step=2,wrap=99,memory=96k",
        "assemble:key=u8@0,at=u8@1,bytes=u8@4+9,max=99,skip=u8@6%4,step=0,each=source,memory=96k",
        "assemble:key=u8@0,at=u8@7*8,last=u8@7==1,max=64,take=8,by=none,memory=96k",
        "assemble:at=u8@0*16+u8@7*8,bytes=12,wrap=48,skip=2,take=8,memory=96k",
        "assemble:key=u8@0,slot=u8@7,slots=2,size=4,leader=u8@7==1,column.a=u8@-1,memory=96k",
        "array:type=i12be,shape=-1x3,axes=1x0,max=99",
        "array:type=f32le,shape=2x1x2,axes=2x0x1,max=99",
        "merge:parts=any,step=0,by=5-tuple,memory=96k",
        "filter:keep=u16le@0>1&&u8@-1!=0",
        "na62-mep:sources=1,hold=0s,memory=96k",
        "na62-rich:window=3,memory=96k",
        "lz4-compress:format=block,max=20",
        "lz4-decompress:format=frame,max=1k",
        "pass:descriptor=a,b",
    ];
    rng.choice(texts).unwrap().into()
}

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    check_units(text);
    if let Ok(Fault { drop, duplicate, reorder, corrupt, .. }) = text.parse() {
        assert!([drop, duplicate, reorder, corrupt].iter().all(|p| (0.0..=1.0).contains(p)));
    }
    // A host name would be looked up.
    if text.strip_prefix("udp:").is_none_or(|address| address.parse::<SocketAddr>().is_ok()) {
        match text.parse::<Spec>() {
            Ok(spec) => assert_eq!(spec.to_string().parse(), Ok(spec)),
            Err(error) => assert!(error.to_string().contains("\nhelp: ")),
        }
    }
    check_stage(text);
}

fn check_units(text: &str) {
    let digits = text.split(char::is_alphabetic).next().unwrap_or_default().trim();
    let is_near = |value: u64, units: &[f64]| {
        let number: f64 = digits.parse().expect("a number that only we accept");
        units.iter().any(|unit| (number * unit - value as f64).abs() <= value as f64 * 1e-12)
    };
    if let Ok(size) = units::size(text) {
        assert!(is_near(size as u64, &[0, 10, 20, 30, 40].map(|shift| 2_f64.powi(shift))));
    }
    if let Ok(count) = units::count(text) {
        assert!(is_near(count, &[1.0, 1e3, 1e6, 1e9]));
    }
    if let Ok(duration) = units::duration(text) {
        assert!(units::nanoseconds(duration) <= u64::MAX / 4, "a deadline could overflow");
    }
    assert!(units::cpu_list(text).map_or(true, |cpus| !cpus.is_empty()));
}

/// A stage that accepts its options works with them.
fn check_stage(text: &str) {
    // A plugin would load any file, and a stage sets aside all the `memory` or `max` that it is given.
    let is_holding =
        ["reorder", "sort", "merge", "assemble", "na62"].iter().any(|own| text.starts_with(own));
    // A `descriptor` takes all that follows it for its own.
    let is_small = text.ends_with(",memory=96k") && !text.contains("descriptor");
    let is_large = text.starts_with("array") && !text.ends_with(",max=99");
    if text.starts_with("plugin") || is_holding && !is_small || is_large {
        return;
    }
    if !matches!(Catalog::default().chain([0].into_iter().collect(), &[text]), Ok(Some(_))) {
        return;
    }
    let datagram = |number: u32| {
        let (board, key) = (number as u8 % 2, [1, 2, 4, 3, 3, 900, 5, 0][number as usize / 2 % 8]);
        let (mut mep, mut mgp) = (mep::Writer::new(0, board, key), mgp::Writer::new(board, 0));
        mep.push(0, false, &[]).and(mgp.push(Time { coarse: key, fine: 0 }, &[1])).unwrap();
        let data = [mep.bytes(), mgp.bytes()][number as usize / 16].into();
        Datagram { at: (1 << 62) + u64::from(number) * MS, channel: 0, sender: board.into(), data }
    };
    let outcome = play(&[text], &Vec::from_iter((0..32).map(datagram)));
    assert_eq!(outcome.ledger.emitted, outcome.records.len() as u64);
    // A byte stream's datagram may be cut into several frames.
    let most = if text.starts_with("assemble") && text.contains("bytes") { 32 * 64 } else { 32 };
    assert!(outcome.ledger.emitted + outcome.ledger.dropped.values().sum::<u64>() <= most);
}
