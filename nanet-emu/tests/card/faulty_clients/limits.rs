//! Clients that ask for more than the card's limits, or register very often.

use std::iter;
use std::time::Duration;

use clop::{ClopConfig, Device, Error, TransmitConfig};
use clop_abi::control::Request;
use clop_abi::layout::Geometry;
use clop_abi::send_queue::Shape;
use fastrand::Rng;

use super::Target;
use crate::harness::{spawn, until};
use crate::raw::{self, Raw, SMALL};
use crate::usage::Usage;

/// Sends the requests directly, since the library would refuse most of these itself.
pub fn ask_for_too_much(target: &Target<'_>, _: &mut Rng) {
    let (raw, channel) = (Raw::after_hello(target.card), target.channel);
    for (geometry, cause) in [
        (Geometry { buffers: 0, ..SMALL }, "0 buffers in a CLOP: ask for 1 to 65536"),
        (Geometry { buffers: 65537, ..SMALL }, "65537 buffers in a CLOP"),
        (Geometry { size: usize::MAX, ..SMALL }, "bytes in a buffer: ask for 1 to 1073741824"),
        (Geometry { max_records: 1 << 61, ..SMALL }, "records in a buffer: ask for 1 to 16777216"),
        (Geometry { align: 3, ..SMALL }, "a power of two up to 4096"),
        (Geometry { align: 8192, ..SMALL }, "a power of two up to 4096"),
        (Geometry { buffers: 65536, size: 1 << 30, ..SMALL }, "half of this machine's memory"),
        (Geometry { buffers: 65536, max_records: 1 << 24, ..SMALL }, "half of this machine's"),
    ] {
        raw.assert_refused(&raw::tap(channel, geometry), cause);
    }
    for (channel, slots, max_payload, cause) in [
        (channel, usize::MAX, 1, "slots in a send queue: ask for 1 to 65536"),
        (channel, 1, 65508, "bytes in a datagram: ask for 1 to 65507"),
        (u16::MAX, 1, 1, "no channel 65535"),
    ] {
        let shape = Shape { slots, max_payload };
        raw.assert_refused(&Request::Transmit { channel, shape }, cause);
    }
    raw.assert_refused(&raw::tap(64, SMALL), "no channel 64");
}

/// Calls `take` until it is refused with `cause`. Another process must still get a CLOP.
fn exhaust<T>(
    target: &Target<'_>,
    cause: &str,
    mut take: impl FnMut() -> Result<T, Error>,
) -> Vec<T> {
    let (observer, mut refusal) = (target.card.open(), String::new());
    let taken = iter::from_fn(|| take().map_err(|error| refusal = error.to_string()).ok());
    let taken = taken.take(2000).collect();
    assert!(refusal.contains(cause) && refusal.contains("help:"), "{refusal}");

    let recv = format!("recv --tap --channel {} --buffers 2", target.channel);
    let other = spawn(&mut target.card.place.emu(&recv));
    until("another process registers", || {
        assert_eq!(other.stderr(), "");
        let ledger = nanet_testbed::card::ledger(&observer).unwrap();
        ledger.clops.iter().any(|clop| clop.pid == other.id())
    });
    taken
}

pub fn exhaust_connections(target: &Target<'_>, _: &mut Rng) {
    let before = Usage::of(target.card);
    exhaust(target, "limit of 64 clients", || Device::open(target.card.device()));
    // The client slots are free only once the card has noticed the disconnections.
    before.await_return(target.card);
}

/// Registers rings over two connections until it is refused, and then asks for the ledger.
pub fn exhaust_rings(target: &Target<'_>, random: &mut Rng) {
    let devices = [target.card.open(), target.card.open()];
    let config = ClopConfig::new(1, 64).channel(target.channel).tap(true);
    let _rings = exhaust(target, "at most 512 rings", || {
        devices[random.usize(..2)].register(config.clone().match_bits(random.u32(..), 1, 0))
    });
    (0..3).for_each(|_| _ = devices[0].stats_json().unwrap());
    target.good_client.await_progress();
}

/// Registers and deregisters `count` rings under traffic: CLOPs of all sizes, and send queues,
/// over ever new connections. Returns how many records they got.
pub fn churn(target: &Target<'_>, random: &mut Rng, count: usize) -> u64 {
    let (mut device, mut records) = (target.card.open(), 0);
    for round in 0..count {
        if round % 50 == 49 {
            device = target.card.open();
        }
        if round % 10 == 9 {
            device.transmitter(TransmitConfig::new(target.channel).slots(8)).unwrap();
            continue;
        }
        let config = ClopConfig::new(random.usize(1..5), random.usize(64..8192));
        let timeout = random.choice([Duration::ZERO, Duration::MAX]).unwrap();
        let config = config.channel(target.channel).timeout(timeout).tap(random.bool());
        let ring = device.register(config).unwrap();
        target.feed(64);
        let meter = ring.meter();
        drop(ring);
        records += meter.totals().records + meter.totals().lost;
    }
    records
}
