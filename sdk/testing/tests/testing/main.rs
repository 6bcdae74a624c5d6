//! The card inside a test, through its public API alone.
#![allow(clippy::unwrap_used)]

mod clock;
mod endings;
mod harness;
mod look_back;
mod neighbours;
mod refusals;
mod replay;

use std::iter;
use std::time::Duration;

use clop::{Buffer, ClopConfig, Poll, Ring};
use clop_testing::{Card, CardConfig};

const US: Duration = Duration::from_micros(1);

fn start(config: CardConfig, clop: ClopConfig) -> (Card, Ring) {
    let card = Card::start(config).unwrap();
    let ring = card.device().unwrap().register(clop).unwrap();
    (card, ring)
}

/// The buffers that have closed. It never waits, so it shows what a call had done on its return.
fn closed(ring: &mut Ring) -> Vec<Buffer> {
    let next = || if let Ok(Poll::Ready(buffer)) = ring.try_wait() { Some(buffer) } else { None };
    iter::from_fn(next).collect()
}

fn records(buffers: &[Buffer]) -> Vec<&[u8]> {
    buffers.iter().flat_map(Buffer::records).collect()
}
