//! A library and a card of different versions work together, or refuse and say why.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::{fs, thread};

use clop::{ClopConfig, Device, Error};
use clop_abi::control::{self, Reply, Request};
use clop_abi::doorbell::Doorbell;
use clop_abi::{VERSION, memory};
use rustix::net::{self, SocketAddrUnix};
use serde_json::{Value, json};

use crate::harness::{Card, eventually, folder};
use crate::raw::{self, RECORDS, Raw, SLOTS, Shared};

const REMEDY: &str = "help: use a clop library and a nanet-emu of the same release";

fn say(raw: &Raw, message: &Value) -> (Value, Vec<OwnedFd>) {
    control::send(&raw.0, message, &[]).unwrap();
    control::receive(&raw.0).unwrap()
}

fn registration() -> Value {
    json!({"register": {
        "geometry": {"buffers": 2, "size": 100, "max_records": 3, "align": 8},
        "timeout": 0,
        "huge_pages": false,
        "filter": {
            "channels": [0], "address": "127.0.0.1", "port": null, "tap": false,
            "pattern": {"offset": 0, "bits": 0, "ignore": u64::MAX},
        },
    }})
}

/// Programs that are linked statically speak this for ever. Do not edit it: a change that makes it
/// fail must raise `VERSION`.
#[test]
fn a_library_of_version_1_is_served() {
    let (mut card, socket) = Card::on_loopback("");
    let raw = Raw::connect(&card);
    assert_eq!(say(&raw, &json!({"hello": {"version": 1}})).0["welcome"]["channels"], 1);
    let (offer, descriptors) = say(&raw, &registration());
    assert_eq!(offer["offer"]["id"], 0);
    let clop = Shared::new((Reply::Offer { id: 0 }, descriptors));
    assert_eq!(say(&raw, &json!({"attach": {"address": 4096}})).0, "done");
    assert_eq!(say(&raw, &json!("start")).0, "done");

    let word = |at: usize| u32::from_ne_bytes(*clop.bytes()[at..].first_chunk().unwrap());
    for (lap, index) in [(1, 0), (1, 1), (2, 0)] {
        let (slot, row, data) = (SLOTS + 128 * index, 512 + 120 * index, 4096 + 128 * index);
        let payload = [lap as u8, index as u8, 7];
        socket.send(&payload).unwrap();
        eventually("it is ready", || (clop.get(slot) == lap).then_some(()));
        // Bytes, records and reason; then offset and length.
        assert_eq!([slot + 40, slot + 44, slot + 48, row, row + 4].map(word), [3, 1, 2, 0, 3]);
        assert_eq!(clop.get(row + 8), clop.get(slot + 8), "the arrival");
        let (bytes, port) = (clop.bytes(), socket.local_addr().unwrap().port());
        assert_eq!(
            bytes[row + 26..][..8],
            [&[255, 255, 127, 0, 0, 1], &port.to_ne_bytes()[..]].concat()
        );
        assert_eq!(bytes[data..][..3], payload);
        clop.set(slot + 64, lap);
    }
    assert_eq!((word(0), clop.get(RECORDS)), (1, 3));

    let transmit = json!({"transmit": {"channel": 0, "shape": {"slots": 1, "max_payload": 1}}});
    assert_eq!(say(&raw, &transmit).0["offer"]["id"], 1);
    assert_eq!(say(&raw, &json!({"deregister": {"id": 1}})).0, "done");
    assert_eq!(say(&raw, &json!("stats")).0, "ledger");
    card.stop();
    assert_eq!(word(4), 1, "the end");
}

#[test]
fn the_card_refuses_a_library_of_another_version() {
    let (card, _) = Card::on_loopback("");
    for version in [VERSION - 1, VERSION + 1] {
        let raw = Raw::connect(&card);
        let cause = format!("version {version} of the protocol, and the card {VERSION}\n{REMEDY}");
        let hello = json!({"hello": {"version": version, "features": ["later"]}});
        assert!(say(&raw, &hello).0["refused"].as_str().unwrap().ends_with(&cause));
        assert!(raw.receive().is_none());
    }
    Raw::connect(&card).assert_refused(&Request::Stats, REMEDY);
}

#[test]
fn the_card_names_what_it_does_not_know_and_keeps_the_client() {
    let (card, _) = Card::on_loopback("");
    let raw = Raw::connect(&card);
    let hello = json!({"hello": {"version": VERSION, "features": ["later"]}});
    assert!(say(&raw, &hello).0["welcome"].is_object());
    let _clop = raw.attach(&raw::tap(0, raw::SMALL));

    let with_option = |place: &str| {
        let mut request = registration();
        request.pointer_mut(place).unwrap()["later"] = true.into();
        request
    };
    let options = ["", "/geometry", "/filter", "/filter/pattern"];
    let options = options.map(|place| with_option(&format!("/register{place}")));
    let shape = json!({"transmit": {"channel": 0, "shape": {"later": 1}}});
    for request in options.into_iter().chain([shape, json!("later"), json!({"later": {"id": 0}})]) {
        let (reply, _) = say(&raw, &request);
        let why = reply["refused"].as_str().unwrap();
        assert!(why.contains("`later`") && why.ends_with(REMEDY), "{why}");
    }
    assert_eq!(card.ledger().clops.len(), 1);
}

/// Registers with a card that gives these replies in turn, and has this version in its header.
fn register_with(replies: &[Value], header: u32) -> Result<(), Error> {
    let place = folder();
    let (device, listener) = (place.path().join("device"), control::socket().unwrap());
    net::bind(&listener, &SocketAddrUnix::new(&device).unwrap()).unwrap();
    net::listen(&listener, 1).unwrap();
    let memory = fs::File::from(memory::create(1 << 20, false).unwrap());
    memory.write_all_at(&header.to_ne_bytes(), 0).unwrap();
    let (_ours, theirs) = Doorbell::pair().unwrap();

    thread::scope(|scope| {
        scope.spawn(|| {
            let client = net::accept_with(&listener, net::SocketFlags::CLOEXEC).unwrap();
            for reply in replies {
                control::receive::<Request>(&client).unwrap();
                let count = if reply["offer"].is_object() { 2 } else { 0 };
                control::send(&client, reply, &[memory.as_fd(), theirs.as_fd()][..count]).unwrap();
            }
            net::shutdown(&client, net::Shutdown::Both).unwrap();
        });
        Device::open(device)?.register(ClopConfig::new(1, 64)).map(drop)
    })
}

#[test]
fn the_library_works_with_a_later_card_or_says_why_not() {
    let welcome = json!({"welcome": {
        "channels": 1, "threads": [[0]], "sizes": [64], "is_live": true, "later": true,
    }});
    let agreeing = [welcome.clone(), json!({"offer": {"id": 0, "later": true}}), json!("done")];
    register_with(&agreeing, VERSION).unwrap();

    for (replies, header, cause) in [
        (&agreeing[..], VERSION + 1, "its memory out for another version"),
        (&agreeing, VERSION - 1, "its memory out for another version"),
        (&[json!({"later": {}})], VERSION, "`later`"),
        (&[json!({"welcome": {}})], VERSION, "`channels`"),
        (&[welcome, json!("later")], VERSION, "`later`"),
        (&[json!({"refused": format!("too old\n{REMEDY}")})], VERSION, "too old"),
    ] {
        let why = register_with(replies, header).unwrap_err().to_string();
        assert!(why.contains(cause) && why.ends_with(REMEDY), "{why}");
    }
}
