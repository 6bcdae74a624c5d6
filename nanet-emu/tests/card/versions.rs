//! A library and a card of different versions work together, or refuse and say why.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::{fs, thread};

use clop::{ClopConfig, Device, Error};
use clop_abi::control::{self, Request};
use clop_abi::doorbell::Doorbell;
use clop_abi::{VERSION, memory};
use rustix::net::{self, SocketAddrUnix};
use serde_json::{Value, json};

use crate::harness::{Card, Place};
use crate::raw::{self, Raw};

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
    let place = Place::new();
    let (device, listener) = (place.path("device"), control::socket().unwrap());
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
