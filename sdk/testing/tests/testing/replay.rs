//! A card that waits for its application. sdk/tests compares it with the command's replay.

use std::iter;

use clop::{ClopConfig, Reason};
use clop_testing::{Card, CardConfig, Datagram};

use crate::{US, closed, start};

fn numbered() -> impl Iterator<Item = Datagram> {
    (0..3000_u32).map(|number| Datagram::new(number.to_be_bytes()).at(u64::from(number) * 1000))
}

#[test]
fn an_application_that_comes_later_gets_everything_through_one_buffer() {
    let card = Card::start(CardConfig::new().replay(true)).unwrap();
    card.play(numbered()).unwrap();
    card.advance(50 * US).unwrap();
    card.send(Datagram::new("last").at(7)).unwrap();
    card.end().unwrap();
    assert_eq!(card.now().unwrap(), 0);

    let mut ring =
        card.device().unwrap().register(ClopConfig::new(1, 64).timeout(10 * US)).unwrap();
    let (mut events, mut data) = (Vec::new(), Vec::new());
    for buffer in iter::from_fn(|| ring.wait().unwrap()) {
        events.push((buffer.event().reason, buffer.event().closed_at));
        data.extend_from_slice(buffer.data());
    }
    assert!(data == numbered().flat_map(|own| own.payload).chain(*b"last").collect::<Vec<_>>());
    let timeouts = (1..=300).map(|number| (Reason::Timeout, number * 10_000));
    assert_eq!(events, Vec::from_iter(timeouts.chain([(Reason::Flush, 3_049_007)])));
}

#[test]
fn the_clock_stands_while_no_buffer_is_free_and_the_card_can_be_dropped_then() {
    let (card, mut ring) = start(CardConfig::new().replay(true), ClopConfig::new(2, 4));
    card.play(numbered()).unwrap();
    let held = [(); 2].map(|()| ring.wait().unwrap().unwrap());
    assert_eq!((card.now().unwrap(), closed(&mut ring).len()), (2000, 0));
    drop(held);
    assert_eq!((card.now().unwrap(), card.ledger().unwrap().lost()), (4000, 0));
}
